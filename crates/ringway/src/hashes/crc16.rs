//! CRC-16/XMODEM, eight bytes a step. The crates for it take twice as long on a short key.

const POLYNOMIAL: u16 = 0x1021;

/// `TABLES[n][byte]` is the CRC of `byte` followed by n zero bytes.
static TABLES: [[u32; 256]; 8] = {
    let mut tables = [[0; 256]; 8];
    let mut byte = 0;
    while byte < 256 {
        let (mut crc, mut bit) = ((byte as u16) << 8, 0);
        while bit < 64 {
            crc = (crc << 1) ^ ((crc >> 15) * POLYNOMIAL);
            tables[bit / 8][byte] = crc as u32;
            bit += 1;
        }
        byte += 1;
    }
    tables
};

#[inline]
pub(crate) fn xmodem(key: &[u8]) -> u16 {
    let fresh = |bytes: &[u8]| {
        bytes
            .iter()
            .rev()
            .zip(&TABLES)
            .fold(0, |crc, (&byte, table)| crc ^ table[usize::from(byte)])
    };
    // The odd bytes go first, where there is no state to fold in.
    let (head, words) = key.as_rchunks::<8>();
    words.iter().fold(fresh(head), |crc, word| {
        let [high, low] = (crc as u16).to_be_bytes();
        TABLES[7][usize::from(word[0] ^ high)]
            ^ TABLES[6][usize::from(word[1] ^ low)]
            ^ fresh(&word[2..])
    }) as u16
}

/// twemproxy's form, which never cuts its state to 16 bits. The low half is [`xmodem`].
pub(crate) fn with_leftover_state(key: &[u8]) -> u32 {
    key.iter()
        .fold(0, |state, &byte| state << 8 ^ TABLES[0][usize::from((state >> 8) as u8 ^ byte)])
}
