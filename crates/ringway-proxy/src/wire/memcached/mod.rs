//! memcached's text and meta protocols.

pub(crate) mod reply;
pub(crate) mod request;

pub(crate) use reply::Framer;

/// A line's words, without its end. memcached parts them at spaces only.
pub(crate) fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    line.split(|&byte| byte == b' ').filter(|word| !word.is_empty())
}

/// With its end.
pub(crate) fn first_line(input: &[u8]) -> Option<&[u8]> {
    Some(&input[..=memchr::memchr(b'\n', input)?])
}

pub(crate) fn is_error(reply: &[u8]) -> bool {
    reply.starts_with(b"SERVER_ERROR") || reply.starts_with(b"CLIENT_ERROR")
}
