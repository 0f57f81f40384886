//! HAProxy's configuration as lines of words.

use super::Fault;

pub struct Line {
    pub number: usize,
    /// At least one.
    pub words: Vec<String>,
    /// It is between `.if` and `.endif`.
    pub is_conditional: bool,
}

pub fn lines(text: &str) -> Result<Vec<Line>, Fault> {
    let (mut lines, mut depth) = (Vec::new(), 0_usize);
    for (text, number) in text.lines().zip(1..) {
        let words =
            words(text).ok_or_else(|| Fault::at(number, "a quote is never closed; close it"))?;
        match words.first().map(String::as_str) {
            Some(".if") => depth += 1,
            Some(".endif") => depth = depth.saturating_sub(1),
            Some(_) => lines.push(Line { number, words, is_conditional: depth > 0 }),
            None => {}
        }
    }
    Ok(lines)
}

fn words(line: &str) -> Option<Vec<String>> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut characters = line.chars().peekable();
    while let Some(character) = characters.next() {
        match (character, quote) {
            ('#', None) => break,
            (_, None) if character.is_whitespace() => words.extend(word.take()),
            ('"' | '\'', None) => (quote, word) = (Some(character), word.or(Some(String::new()))),
            _ if quote == Some(character) => quote = None,
            ('\\', None | Some('"')) => {
                let escaped = characters.next_if(|next| " #\\'\"$".contains(*next));
                word.get_or_insert_default().push(escaped.unwrap_or(character));
            }
            _ => word.get_or_insert_default().push(character),
        }
    }
    words.extend(word);
    quote.is_none().then_some(words)
}
