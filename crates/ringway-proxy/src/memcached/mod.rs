//! memcached's text and meta protocols.

mod reply;
mod request;
mod retrieval;
mod session;
mod tokens;

pub(crate) use reply::Framer;
pub(crate) use retrieval::Merge;
pub(crate) use session::Session;

/// A line's words, without its end. memcached parts them at spaces only.
fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    line.split(|&byte| byte == b' ').filter(|word| !word.is_empty())
}

/// With its end.
fn first_line(input: &[u8]) -> Option<&[u8]> {
    Some(&input[..=memchr::memchr(b'\n', input)?])
}
