//! Finds where a request and each of its words end.

use std::ops::Range;

use bytes::Bytes;

use super::{encode, inline};
use crate::wire::Limits;

const MAX_INLINE_BYTES: usize = 64 << 10;
/// More than any count within the limits has.
const MAX_DIGITS: usize = 12;
const KEPT_WORDS: usize = 64;

/// It goes on from where it stopped, so a request that arrives in pieces is scanned once.
#[derive(Default)]
pub(crate) struct Parser {
    position: usize,
    /// How many words are to come, once the header has been read.
    missing: Option<usize>,
    words: Vec<Range<u32>>,
    /// An inline command, written as an array. `words` then lie in this.
    encoded: Option<Bytes>,
}

/// A whole request. One of no words is a blank line or an empty array.
#[derive(Clone, Copy)]
pub(crate) struct Command<'a> {
    pub(crate) frame: &'a [u8],
    words: &'a [Range<u32>],
}

type Parsed<T> = Result<Option<T>, &'static str>;

impl Parser {
    /// Returns the length of the request that starts `input`, and the same again until `reset`.
    pub(crate) fn parse(&mut self, input: &[u8], limits: Limits) -> Parsed<usize> {
        match input.first() {
            _ if self.missing == Some(0) => Ok(Some(self.position)),
            None => Ok(None),
            Some(b'*') => self.parse_array(input, limits),
            Some(_) => self.parse_inline(input, limits),
        }
    }

    /// `input` is what was parsed, or the frame taken from it.
    pub(crate) fn command<'a>(&'a self, input: &'a [u8]) -> Command<'a> {
        let frame = self.encoded.as_deref().unwrap_or_else(|| &input[..self.position]);
        Command { frame, words: &self.words }
    }

    pub(crate) fn encoded(&self) -> Option<&Bytes> {
        self.encoded.as_ref()
    }

    /// Of the request that is arriving, beside its own bytes.
    pub(crate) fn held_bytes(&self) -> usize {
        size_of_val(&self.words[..])
    }

    pub(crate) fn reset(&mut self) {
        (self.position, self.missing, self.encoded) = (0, None, None);
        self.words.clear();
        self.words.shrink_to(KEPT_WORDS);
    }

    fn parse_array(&mut self, input: &[u8], limits: Limits) -> Parsed<usize> {
        let mut missing = match self.missing {
            Some(missing) => missing,
            None if b"*-1\r\n".starts_with(input) && input.len() < 5 => return Ok(None),
            None if input.starts_with(b"*-1\r\n") => {
                self.position = 5;
                0
            }
            None => {
                let Some((count, end)) = count(input, 1)? else { return Ok(None) };
                if count > limits.arguments {
                    return Err("too many arguments; send fewer at once, or authenticate first");
                }
                self.position = end;
                count
            }
        };
        while missing > 0 && self.parse_word(input, limits)? {
            missing -= 1;
        }
        self.missing = Some(missing);
        Ok((missing == 0).then_some(self.position))
    }

    fn parse_word(&mut self, input: &[u8], limits: Limits) -> Result<bool, &'static str> {
        match input.get(self.position) {
            Some(b'$') => {}
            Some(_) => return Err("expected '$'; a request is a flat array of strings"),
            None => return Ok(false),
        }
        let Some((length, start)) = count(input, self.position + 1)? else { return Ok(false) };
        let end = start.saturating_add(length);
        if end > limits.request_bytes {
            return Err("the request is too large; send less at once, or authenticate first");
        }
        match input.get(end..end + 2) {
            Some(b"\r\n") => {}
            Some(_) => return Err("a string is longer than its stated length"),
            None => return Ok(false),
        }
        self.words.push(start as u32..end as u32);
        self.position = end + 2;
        Ok(true)
    }

    fn parse_inline(&mut self, input: &[u8], limits: Limits) -> Parsed<usize> {
        let most = MAX_INLINE_BYTES.min(limits.request_bytes);
        let searched = &input[self.position..input.len().min(most)];
        let Some(end) = memchr::memchr(b'\n', searched).map(|it| self.position + it) else {
            self.position += searched.len();
            let is_too_long = self.position == most;
            return if is_too_long { Err("too big inline request") } else { Ok(None) };
        };
        let encoded = encode(inline::words(&input[..end]).ok_or("unbalanced quotes in request")?);
        self.parse_array(&encoded, limits)?;
        (self.position, self.encoded) = (end + 1, Some(encoded));
        Ok(Some(self.position))
    }
}

/// Reads digits and a line end, and returns the number and where the next line starts.
///
/// It is as strict as Redis, which would close a shared connection on `$03` or `$+3`.
#[inline]
fn count(input: &[u8], start: usize) -> Parsed<(usize, usize)> {
    let (mut count, mut end) = (0_usize, start);
    loop {
        match input.get(end) {
            Some(digit @ b'0'..=b'9')
                if (count > 0 || end == start) && end - start < MAX_DIGITS =>
            {
                count = count.saturating_mul(10).saturating_add(usize::from(digit - b'0'));
                end += 1;
            }
            Some(b'\r') if end > start && input.get(end + 1).is_none_or(|&it| it == b'\n') => {
                return Ok((end + 1 < input.len()).then_some((count, end + 2)));
            }
            Some(_) => return Err("invalid length"),
            None => return Ok(None),
        }
    }
}

impl<'a> Command<'a> {
    pub(crate) fn len(self) -> usize {
        self.words.len()
    }

    /// Word 0 is the command's name. Past the end, a word is empty.
    #[inline]
    pub(crate) fn word(self, index: usize) -> &'a [u8] {
        self.words
            .get(index)
            .map_or(&[], |word| &self.frame[word.start as usize..word.end as usize])
    }

    pub(crate) fn words_from(self, first: usize) -> impl Iterator<Item = &'a [u8]> + Clone {
        (first..self.len()).map(move |at| self.word(at))
    }

    /// The same request, with other words at some positions.
    pub(crate) fn with_words(self, others: &[(usize, impl AsRef<[u8]>)]) -> Bytes {
        let mut words: Vec<_> = self.words_from(0).collect();
        others.iter().for_each(|(at, word)| words[*at] = word.as_ref());
        encode(words)
    }

    pub(crate) fn word_is(self, index: usize, expected: &str) -> bool {
        // Redis reads an option as a C string, which ends at a NUL.
        let word = self.word(index).split(|&byte| byte == 0).next().unwrap_or_default();
        word.eq_ignore_ascii_case(expected.as_bytes())
    }

    /// Words after the name, with their headers and line ends.
    pub(crate) fn framed(self, words: Range<usize>) -> &'a [u8] {
        let end_of = |word: usize| self.words[word - 1].end as usize + 2;
        &self.frame[end_of(words.start)..end_of(words.end)]
    }
}
