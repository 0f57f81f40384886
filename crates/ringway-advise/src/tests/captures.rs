use crate::lines::{LONGEST_WORD, Lines};

type Read = Vec<(u32, Vec<u8>, Vec<Vec<u8>>)>;

fn read(text: &[u8], piece_bytes: usize) -> (Read, Option<u64>) {
    let (mut lines, mut read) = (Lines::default(), Vec::new());
    let mut take = |line: &crate::lines::Line<'_>| {
        read.push((line.database, line.client.to_vec(), line.words().map(<[u8]>::to_vec).collect()))
    };
    text.chunks(piece_bytes).for_each(|piece| lines.read(piece, &mut take));
    lines.finish(&mut take);
    (read, lines.first_unreadable)
}

#[test]
fn lines_read_the_same_in_pieces_of_any_size() {
    let text = b"OK\r\n+1.5 [3 [::1]:7] \"SET\" \"\\xff\\\"\\\\ \\n\\a\" \"\"\r\n\n1.6 [0 lua] \"get\" \"k\"\n1.7 [0 lua] \"get\" \"cu";
    let words = |words: &[&[u8]]| words.iter().map(|word| word.to_vec()).collect();
    let expected = vec![
        (3, b"[::1]:7".to_vec(), words(&[b"SET", b"\xff\"\\ \n\x07", b""])),
        (0, b"lua".to_vec(), words(&[b"get", b"k"])),
    ];
    for size in 1..=text.len() {
        assert_eq!(read(text, size), (expected.clone(), None), "in pieces of {size}");
    }
}

#[test]
fn a_long_value_is_cut_and_the_words_after_it_are_kept() {
    let text =
        format!("1.5 [0 a:1] \"MSETNX\" \"a\" \"{}\" \"b\" \"v\"\n", "\\x00v".repeat(1 << 20));
    let (lines, _) = read(text.as_bytes(), 4096);
    assert_eq!(lines[0].2.iter().map(Vec::len).collect::<Vec<_>>(), [6, 1, LONGEST_WORD + 1, 1, 1]);
}

#[test]
fn a_damaged_line_is_counted_and_the_next_is_read() {
    for damaged in
        ["1.5 [0 a:1] \"GET\" \"cut", "1.5 [x a:1] \"GET\"", "1.5 [0 a:1] \"\\xzz\"", "hello"]
    {
        let (lines, first) = read(format!("OK\n{damaged}\n1.6 [0 a:1] \"PING\"\n").as_bytes(), 7);
        assert_eq!((lines.len(), first), (1, Some(2)), "{damaged}");
    }
}
