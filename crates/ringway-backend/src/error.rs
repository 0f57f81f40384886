use std::{fmt, io};

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// What went wrong with one server. Whoever reports it adds which.
#[derive(Debug, Clone)]
pub enum Error {
    /// No answer came in time. What was sent may still take effect.
    TimedOut,
    /// The connection could not be made, or was closed.
    Closed(String),
    /// The Sentinels name another primary. What was sent may have taken effect, or been lost.
    Deposed,
    /// The server answered, but not as hoped.
    Refused(String),
    /// The server lacks this command, or the user may not run it.
    Denied(String),
    /// The settings or the request could never work.
    Invalid(String),
}

impl Error {
    pub(crate) fn runs_no_commands() -> Self {
        Self::Invalid("is not a Redis server, and so runs no other commands".to_owned())
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock => Self::TimedOut,
            _ => Self::Closed(error.to_string()),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TimedOut => {
                f.write_str("did not answer in time; check that it is up, or raise the timeout")
            }
            Self::Closed(cause) => write!(f, "is unreachable ({cause}); check that it is up"),
            Self::Deposed => f.write_str(
                "has failed over, so what was just sent to it may or may not have been applied",
            ),
            Self::Denied(message) => write!(f, "{message}; allow the user that command"),
            Self::Refused(message) | Self::Invalid(message) => f.write_str(message),
        }
    }
}

impl std::error::Error for Error {}
