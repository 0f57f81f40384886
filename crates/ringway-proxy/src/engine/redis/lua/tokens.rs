//! Cuts a Lua script into tokens, and pairs its brackets and blocks.

use std::ops::Range;

pub(super) struct Tokens<'a> {
    words: Vec<&'a str>,
    /// For each token that opens or closes something, the other end. For the rest, itself.
    partners: Vec<usize>,
    /// Whether each is directly inside a table's braces, where `=` assigns no variable.
    is_in_table: Vec<bool>,
}

impl<'a> Tokens<'a> {
    /// `None` if a string, a bracket or a block has no end.
    pub(super) fn read(source: &'a str) -> Option<Self> {
        let mut rest =
            if source.starts_with("#!") { &source[line_length(source)..] } else { source };
        let mut tokens = Self { words: Vec::new(), partners: Vec::new(), is_in_table: Vec::new() };
        let mut open: Vec<usize> = Vec::new();
        loop {
            rest = rest.trim_start();
            if rest.is_empty() {
                return open.is_empty().then_some(tokens);
            }
            let word;
            (word, rest) = rest.split_at_checked(token_length(rest)?)?;
            if word.starts_with("--") {
                continue;
            }
            let at = tokens.words.len();
            tokens.is_in_table.push(open.last().is_some_and(|&it| tokens.words[it] == "{"));
            tokens.words.push(word);
            tokens.partners.push(at);
            match word {
                "(" | "[" | "{" | "function" | "if" | "do" | "repeat" => open.push(at),
                ")" | "]" | "}" | "end" | "until" => tokens.partners.swap(open.pop()?, at),
                _ => {}
            }
        }
    }

    pub(super) fn len(&self) -> usize {
        self.words.len()
    }

    /// Past either end, a token is empty.
    pub(super) fn at(&self, at: usize) -> &'a str {
        self.words.get(at).copied().unwrap_or_default()
    }

    pub(super) fn before(&self, at: usize) -> &'a str {
        self.at(at.wrapping_sub(1))
    }

    pub(super) fn within(&self, range: Range<usize>) -> &[&'a str] {
        self.words.get(range).unwrap_or_default()
    }

    pub(super) fn partner(&self, at: usize) -> usize {
        self.partners.get(at).copied().unwrap_or(at)
    }

    pub(super) fn is_assignment(&self, at: usize) -> bool {
        self.at(at) == "=" && !self.is_in_table[at]
    }

    /// Whether it is a name, and not that of a table's field.
    pub(super) fn is_variable(&self, at: usize) -> bool {
        is_name(self.at(at)) && !matches!(self.before(at), "." | ":")
    }

    /// The expressions of the list that starts at `start`.
    pub(super) fn expressions(&self, mut start: usize) -> Vec<Range<usize>> {
        let mut list = Vec::new();
        loop {
            let end = self.expression_end(start);
            list.extend((end > start).then_some(start..end));
            if self.at(end) != "," {
                return list;
            }
            start = end + 1;
        }
    }

    fn expression_end(&self, mut at: usize) -> usize {
        let mut has_operand = false;
        loop {
            has_operand = match self.at(at) {
                "" | "," | ";" | "=" | ")" | "]" | "}" | "end" | "until" => return at,
                "and" | "or" | "not" => false,
                word if is_name(word) && has_operand => return at,
                "(" | "[" | "{" | "..." => true,
                word => word.starts_with(is_in_name) || text(word).is_some(),
            };
            at = self.partner(at) + 1;
        }
    }
}

/// What a string holds, with any escapes as they were written.
pub(super) fn text(word: &str) -> Option<&str> {
    let quote = if word.starts_with(['"', '\'']) { 1 } else { long_bracket(word)? + 2 };
    word.get(quote..word.len() - quote)
}

fn is_name(word: &str) -> bool {
    word.starts_with(|first: char| is_in_name(first) && !first.is_ascii_digit())
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn token_length(rest: &str) -> Option<usize> {
    let (body, dashes) = rest.strip_prefix("--").map_or((rest, 0), |body| (body, 2));
    if let Some(level) = long_bracket(body) {
        let closing = format!("]{}]", "=".repeat(level));
        return Some(dashes + level + 2 + body[level + 2..].find(&closing)? + closing.len());
    } else if dashes > 0 {
        return Some(line_length(rest));
    }
    let run = |holds: fn(char) -> bool| rest.find(|c| !holds(c)).unwrap_or(rest.len());
    Some(match rest.as_bytes()[0] {
        quote @ (b'"' | b'\'') => {
            let mut is_escaped = true;
            1 + rest.bytes().position(|byte| {
                let ends = byte == quote && !is_escaped;
                is_escaped = byte == b'\\' && !is_escaped;
                ends
            })?
        }
        b'0'..=b'9' => run(|c| is_in_name(c) || c == '.'),
        b'.' => run(|c| c == '.'),
        b'=' | b'~' | b'<' | b'>' if rest[1..].starts_with('=') => 2,
        _ => run(is_in_name).max(1),
    })
}

fn line_length(rest: &str) -> usize {
    rest.find(['\n', '\r']).unwrap_or(rest.len())
}

/// The number of `=` in an opening such as `[==[`.
fn long_bracket(rest: &str) -> Option<usize> {
    let inside = rest.strip_prefix('[')?;
    let after = inside.trim_start_matches('=');
    after.starts_with('[').then_some(inside.len() - after.len())
}
