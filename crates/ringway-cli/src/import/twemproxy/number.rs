//! Numbers as twemproxy reads them: digits, into 32 bits that may overflow.

/// Returns what twemproxy takes `digits` for, and a warning if that is another number.
pub fn read(what: &str, digits: &str) -> Option<(u32, Option<String>)> {
    if let Ok(number) = digits.parse() {
        return Some((number, None));
    }
    let append =
        |number: u32, digit: char| Some(number.wrapping_mul(10).wrapping_add(digit.to_digit(10)?));
    let number = digits.chars().try_fold(0, append).filter(|_| !digits.is_empty())?;
    // twemproxy refuses one that overflows into a negative.
    i32::try_from(number).ok()?;
    Some((
        number,
        Some(format!("{what} overflows, and is read as {number}, as twemproxy reads it")),
    ))
}
