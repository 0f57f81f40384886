//! Reads the lines that `MONITOR` prints, in pieces of any size and in bounded memory.
//!
//! ```text
//! 1339518083.107412 [0 127.0.0.1:60866] "SET" "k\xff" "value"
//! ```

use ringway_proxy::LONGEST_SOURCE;

/// Of a longer word, one byte more than this is kept, which shows that it was cut.
pub(crate) const LONGEST_WORD: usize = 1 << 10;
const MOST_WORDS: usize = 1 << 19;
/// Of all that is kept of a line's words.
const MOST_BYTES: usize = 16 << 20;
const LONGEST_HEAD: usize = 512;

pub(crate) struct Line<'a> {
    /// By the server's clock.
    pub(crate) seconds: f64,
    pub(crate) database: u32,
    pub(crate) client: &'a [u8],
    bytes: &'a [u8],
    ends: &'a [usize],
}

#[derive(Default)]
pub(crate) struct Lines {
    state: State,
    /// What comes before the first word.
    head: Vec<u8>,
    bytes: Vec<u8>,
    ends: Vec<usize>,
    count: u64,
    pub(crate) unreadable: u64,
    pub(crate) first_unreadable: Option<u64>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Head,
    Word,
    Backslash,
    Hex(Option<u8>),
    BetweenWords,
    Unreadable,
}

impl<'a> Line<'a> {
    pub(crate) fn word(&self, at: usize) -> &'a [u8] {
        &self.bytes[at.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[at]]
    }

    pub(crate) fn words(&self) -> impl ExactSizeIterator<Item = &'a [u8]> {
        (0..self.ends.len()).map(|at| self.word(at))
    }
}

impl Lines {
    pub(crate) fn read(&mut self, mut piece: &[u8], mut take: impl FnMut(&Line<'_>)) {
        while let Some(end) = memchr::memchr2(b'\n', b'\r', piece) {
            self.read_within_line(&piece[..end]);
            if !self.end_line(&mut take) {
                self.unreadable += 1;
                self.first_unreadable.get_or_insert(self.count + 1);
            }
            self.count += u64::from(piece[end] == b'\n');
            piece = &piece[end + 1..];
        }
        self.read_within_line(piece);
    }

    /// Takes a last line that has no end. It is no fault if that was cut short.
    pub(crate) fn finish(&mut self, mut take: impl FnMut(&Line<'_>)) {
        let is_cut = self.head.first().is_some_and(|&byte| byte.is_ascii_digit() || byte == b'+');
        if !self.end_line(&mut take) && !is_cut {
            self.unreadable += 1;
            self.first_unreadable.get_or_insert(self.count + 1);
        }
    }

    fn read_within_line(&mut self, mut rest: &[u8]) {
        while let Some(&byte) = rest.first() {
            let mut used = 1;
            self.state = match (self.state, byte) {
                (State::Unreadable, _) => return,
                (State::Head | State::BetweenWords, b'"') => State::Word,
                (State::Head, _) => {
                    used = memchr::memchr(b'"', rest).unwrap_or(rest.len());
                    let fits = self.head.len() + used <= LONGEST_HEAD;
                    self.head.extend(if fits { &rest[..used] } else { &[] });
                    if fits { State::Head } else { State::Unreadable }
                }
                (State::BetweenWords, b' ' | b'\t') => State::BetweenWords,
                (State::BetweenWords, _) => State::Unreadable,
                (State::Word, b'"') => {
                    self.ends.push(self.bytes.len());
                    let fits = self.ends.len() <= MOST_WORDS && self.bytes.len() <= MOST_BYTES;
                    if fits { State::BetweenWords } else { State::Unreadable }
                }
                (State::Word, b'\\') => State::Backslash,
                (State::Word, _) => {
                    used = memchr::memchr2(b'"', b'\\', rest).unwrap_or(rest.len());
                    self.keep(&rest[..used])
                }
                (State::Backslash, b'x') => State::Hex(None),
                (State::Backslash, _) => self.keep(&[unescaped(byte)]),
                (State::Hex(high), _) => match (high, char::from(byte).to_digit(16)) {
                    (None, Some(digit)) => State::Hex(Some(digit as u8)),
                    (Some(high), Some(low)) => self.keep(&[high << 4 | low as u8]),
                    (_, None) => State::Unreadable,
                },
            };
            rest = &rest[used..];
        }
    }

    fn keep(&mut self, part: &[u8]) -> State {
        let longest = if self.is_in_source() { LONGEST_SOURCE } else { LONGEST_WORD };
        let room = self.ends.last().unwrap_or(&0) + longest + 1 - self.bytes.len();
        self.bytes.extend_from_slice(&part[..part.len().min(room)]);
        State::Word
    }

    /// Whether the present word is a script.
    fn is_in_source(&self) -> bool {
        let is = |name: &[u8]| self.bytes[..self.ends[0]].eq_ignore_ascii_case(name);
        match self.ends.len() {
            1 => is(b"eval") || is(b"eval_ro"),
            2 => is(b"script"),
            _ => false,
        }
    }

    /// Returns whether the line was one that a capture has.
    fn end_line(&mut self, take: &mut impl FnMut(&Line<'_>)) -> bool {
        // The plus sign is there in what the server sends, and not in what redis-cli prints.
        let head = self.head.trim_ascii();
        let head = head.strip_prefix(b"+").unwrap_or(head);
        let is_readable = match (std::mem::take(&mut self.state), parse_head(head)) {
            (State::BetweenWords, Some((seconds, database, client))) => {
                take(&Line { seconds, database, client, bytes: &self.bytes, ends: &self.ends });
                true
            }
            (state, _) => state == State::Head && matches!(head, b"" | b"OK"),
        };
        self.head.clear();
        self.bytes.clear();
        self.ends.clear();
        is_readable
    }
}

fn parse_head(head: &[u8]) -> Option<(f64, u32, &[u8])> {
    let (seconds, rest) = head.split_at(memchr::memchr(b'[', head)?);
    let rest = rest[1..].strip_suffix(b"]")?;
    let (database, client) = rest.split_at(memchr::memchr(b' ', rest)?);
    // A logger may have put its own words in front.
    let seconds = str::from_utf8(seconds).ok()?.trim_ascii_end().rsplit(' ').next()?;
    let seconds = seconds.parse().ok().filter(|it: &f64| it.is_finite())?;
    Some((seconds, str::from_utf8(database).ok()?.parse().ok()?, &client[1..]))
}

fn unescaped(byte: u8) -> u8 {
    match byte {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'a' => 0x07,
        b'b' => 0x08,
        other => other,
    }
}
