use std::fmt;

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq)]
pub enum Error {
    /// What was asked could never work.
    Invalid(String),
    /// A proxy or etcd did not answer, and may later.
    Unreachable(String),
    Failed(String),
}

impl Error {
    pub(crate) fn failed(message: impl Into<String>) -> Self {
        Self::Failed(message.into())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Invalid(message) | Self::Unreachable(message) | Self::Failed(message)) = self;
        f.write_str(message)
    }
}

impl std::error::Error for Error {}

impl From<ringway_store::Error> for Error {
    fn from(error: ringway_store::Error) -> Self {
        match error.kind() {
            ringway_store::ErrorKind::Invalid => Self::Invalid(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}
