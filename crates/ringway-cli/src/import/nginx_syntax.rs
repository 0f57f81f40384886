//! Splits an nginx configuration into statements. Nesting is not tracked, so any depth is safe.

use std::iter::Peekable;
use std::str::Chars;

pub struct Statement {
    pub line: usize,
    pub words: Vec<String>,
    /// `;`, `{` or `}`, or `None` at the end of the text.
    pub end: Option<char>,
}

pub struct Statements<'a> {
    chars: Peekable<Chars<'a>>,
    line: usize,
}

impl<'a> Statements<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { chars: text.chars().peekable(), line: 1 }
    }

    fn take_if(&mut self, wanted: impl Fn(char) -> bool) -> Option<char> {
        self.chars.next_if(|&c| wanted(c)).inspect(|&c| self.line += usize::from(c == '\n'))
    }

    /// Quotes, `#` and `}` are special only where a word begins, and `{` is not after a `$`.
    fn word(&mut self) -> String {
        let quote = self.take_if(|c| c == '"' || c == '\'');
        let mut word = String::new();
        loop {
            let after_dollar = word.ends_with('$');
            let goes_on = |c: char| {
                quote.is_some()
                    || !(c.is_ascii_whitespace() || c == ';' || (c == '{' && !after_dollar))
            };
            match self.take_if(goes_on) {
                Some('\\') => word.extend(self.take_if(|_| true)),
                Some(c) if Some(c) != quote => word.push(c),
                _ => return word,
            }
        }
    }
}

impl Iterator for Statements<'_> {
    type Item = Statement;

    fn next(&mut self) -> Option<Statement> {
        let mut statement = Statement { line: self.line, words: Vec::new(), end: None };
        loop {
            while self.take_if(|c| c.is_ascii_whitespace()).is_some() {}
            if statement.words.is_empty() {
                statement.line = self.line;
            }
            match self.chars.peek() {
                None => return Some(statement).filter(|last| !last.words.is_empty()),
                Some('#') => while self.take_if(|c| c != '\n').is_some() {},
                Some(';' | '{' | '}') => {
                    return Some(Statement { end: self.chars.next(), ..statement });
                }
                Some(_) => statement.words.push(self.word()),
            }
        }
    }
}
