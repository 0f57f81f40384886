//! Just enough HTTP to ask a local server, with whatever headers a test wants.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

/// Returns the status and the body. Each of `headers` ends with its line end.
#[track_caller]
pub fn http_get(port: u16, path: &str, headers: &str) -> (u16, String) {
    exchange(port, &format!("GET {path} HTTP/1.0\r\n{headers}\r\n")).unwrap()
}

pub(crate) fn exchange(port: u16, request: &str) -> io::Result<(u16, String)> {
    let (mut stream, mut response) = (TcpStream::connect(("127.0.0.1", port))?, String::new());
    stream.set_read_timeout(Some(Duration::from_secs(60)))?;
    stream.write_all(request.as_bytes())?;
    stream.read_to_string(&mut response)?;
    let (head, body) = response.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok((head[9..12].parse().map_err(io::Error::other)?, body.to_owned()))
}
