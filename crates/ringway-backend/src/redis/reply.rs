//! A reply in RESP2. No error quotes one, since it may be a user's value.

use crate::stream::{Reader, read_line, read_value};
use crate::{Answered, Error, Result};

const LONGEST_LINE: usize = 64 << 10;
const DEEPEST: usize = 16;

#[derive(Clone, Default, PartialEq, Debug)]
pub(super) enum Reply {
    #[default]
    Nil,
    Integer(i64),
    Bytes(Vec<u8>),
    /// `+OK`, which is so common that it is not worth memory.
    Ok,
    Error(String),
    Array(Vec<Reply>),
}

impl Reply {
    /// An error at any depth is the whole reply's.
    pub(super) fn answered(self) -> Result<Answered> {
        Ok(match self.checked()? {
            Self::Integer(number) => Answered::Integer(number),
            Self::Bytes(bytes) => Answered::Bytes(bytes),
            Self::Ok => Answered::Bytes(b"OK".into()),
            Self::Array(replies) => {
                Answered::Array(replies.into_iter().map(Self::answered).collect::<Result<_>>()?)
            }
            Self::Nil | Self::Error(_) => Answered::Nil,
        })
    }

    /// `line` is scratch space.
    pub(super) fn read(reader: &mut Reader, line: &mut Vec<u8>) -> Result<Self> {
        Self::read_nested(reader, line, 0)
    }

    fn read_nested(reader: &mut Reader, line: &mut Vec<u8>, depth: usize) -> Result<Self> {
        let malformed = || {
            Error::Refused("does not answer as Redis does; check `protocol` and `tls`".to_owned())
        };
        let head = read_line(reader, line, LONGEST_LINE)?.and_then(<[u8]>::split_first);
        let (&kind, rest) = head.filter(|_| depth < DEEPEST).ok_or_else(malformed)?;
        Ok(match (kind, number(rest)) {
            (b'+', _) if rest == b"OK" => Self::Ok,
            (b'+', _) => Self::Bytes(rest.to_vec()),
            (b'-', _) => {
                // A server that does not know a command quotes its arguments.
                let text = String::from_utf8_lossy(rest);
                let text = text.split(", with args").next().unwrap_or_default();
                Self::Error(text.trim_end_matches('.').replace(char::is_control, " "))
            }
            (b':', Some(number)) => Self::Integer(number),
            (b'$' | b'*', Some(-1)) => Self::Nil,
            (b'$', Some(length @ 0..)) => Self::Bytes(read_value(reader, length as u64)?),
            (b'*', Some(count @ 0..)) => {
                let mut parts = Vec::with_capacity(count.min(4096) as usize);
                for _ in 0..count {
                    parts.push(Self::read_nested(reader, line, depth + 1)?);
                }
                Self::Array(parts)
            }
            _ => return Err(malformed()),
        })
    }

    /// The first word of an error.
    pub(super) fn error_code(&self) -> Option<&str> {
        if let Self::Error(text) = self { text.split(' ').next() } else { None }
    }

    /// Whether the command is missing, renamed, or not allowed to this user.
    pub(super) fn is_denial(&self) -> bool {
        let Self::Error(text) = self else { return false };
        let text = text.to_lowercase();
        ["noperm", "err unknown command", "err unknown subcommand"]
            .iter()
            .any(|it| text.starts_with(it))
    }

    /// Fails if it is an error.
    pub(super) fn checked(self) -> Result<Self> {
        let Self::Error(text) = &self else { return Ok(self) };
        let cure = match self.error_code() {
            _ if self.is_denial() => return Err(Error::Denied(format!("answered {text}"))),
            Some("NOAUTH") => "; name the password in `password_env` or `password_file`",
            Some("OOM") => "; it has too little room, so raise its maxmemory",
            Some("READONLY") => "; give the address of its master",
            _ => "",
        };
        Err(Error::Refused(format!("answered {text}{cure}")))
    }

    pub(super) fn integer(self) -> Result<i64> {
        match self.checked()? {
            Self::Integer(number) => Ok(number),
            Self::Bytes(digits) => number(&digits).ok_or_else(unexpected),
            _ => Err(unexpected()),
        }
    }

    pub(super) fn optional_bytes(self) -> Result<Option<Vec<u8>>> {
        match self.checked()? {
            Self::Nil => Ok(None),
            Self::Bytes(bytes) => Ok(Some(bytes)),
            _ => Err(unexpected()),
        }
    }

    pub(super) fn bytes(self) -> Result<Vec<u8>> {
        self.optional_bytes()?.ok_or_else(unexpected)
    }

    pub(super) fn text(self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes()?).into_owned())
    }

    pub(super) fn array(self) -> Result<Vec<Self>> {
        if let Self::Array(parts) = self.checked()? { Ok(parts) } else { Err(unexpected()) }
    }

    pub(super) fn list_of_bytes(self) -> Result<Vec<Vec<u8>>> {
        self.array()?.into_iter().map(Self::bytes).collect()
    }

    /// The first parts of an array.
    pub(super) fn first<const N: usize>(self) -> Result<[Self; N]> {
        let mut parts = self.array()?;
        parts.truncate(N);
        parts.try_into().map_err(|_| unexpected())
    }

    /// A value of an array of names and values.
    pub(super) fn field(&self, name: &str) -> Self {
        let Self::Array(parts) = self else { return Self::Nil };
        let is_named =
            |pair: &&[Self]| matches!(&pair[0], Self::Bytes(it) if it == name.as_bytes());
        parts.chunks_exact(2).find(is_named).map_or(Self::Nil, |pair| pair[1].clone())
    }
}

fn number(digits: &[u8]) -> Option<i64> {
    str::from_utf8(digits).ok()?.parse().ok()
}

pub(super) fn unexpected() -> Error {
    Error::Refused("gave a reply of an unexpected kind; is it Redis?".to_owned())
}
