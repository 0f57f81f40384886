//! Splits a command that was typed as one line, with quotes and escapes as Redis reads them.

/// Returns `None` if a quote is left open, or is closed in the middle of a word.
pub(crate) fn words(line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let (mut words, mut rest) = (Vec::new(), line.trim_ascii_start());
    while !rest.is_empty() {
        let is_end = |byte: &u8| byte.is_ascii_whitespace() || b"\"'".contains(byte);
        let (bare, after) = rest.split_at(rest.iter().position(is_end).unwrap_or(rest.len()));
        let mut word = bare.to_vec();
        rest = match after {
            [quote @ (b'"' | b'\''), quoted @ ..] => unquote(*quote, quoted, &mut word)?,
            _ => after,
        };
        words.push(word);
        rest = rest.trim_ascii_start();
    }
    Some(words)
}

/// Returns what follows the closing quote.
fn unquote<'a>(quote: u8, mut rest: &'a [u8], word: &mut Vec<u8>) -> Option<&'a [u8]> {
    let hex = |high: &u8, low: &u8| {
        Some((char::from(*high).to_digit(16)? << 4 | char::from(*low).to_digit(16)?) as u8)
    };
    loop {
        let (byte, length) = match (quote, rest) {
            (b'"', [b'\\', b'x', high, low, ..]) if let Some(byte) = hex(high, low) => (byte, 4),
            (b'"', [b'\\', b'n', ..]) => (b'\n', 2),
            (b'"', [b'\\', b'r', ..]) => (b'\r', 2),
            (b'"', [b'\\', b't', ..]) => (b'\t', 2),
            (b'"', [b'\\', b'b', ..]) => (0x08, 2),
            (b'"', [b'\\', b'a', ..]) => (0x07, 2),
            (b'"', [b'\\', byte, ..]) | (_, [b'\\', byte @ b'\'', ..]) => (*byte, 2),
            (_, [byte, after @ ..]) if *byte == quote => {
                return after.first().is_none_or(u8::is_ascii_whitespace).then_some(after);
            }
            _ => (*rest.first()?, 1),
        };
        word.push(byte);
        rest = &rest[length..];
    }
}
