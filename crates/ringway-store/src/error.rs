use std::fmt;

/// What went wrong, and how to mend it. It never holds a password or a value.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    node: Option<String>,
    message: String,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The topology, an option or an argument could never work.
    Invalid,
    /// A node could not be reached, or did not answer in time.
    Unreachable,
    /// A destination already holds a different value.
    Conflict,
    /// A server or a check refused, or something changed under a move.
    Failed,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, node: None, message: message.into() }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn failed(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    /// Makes the message a sentence about a node.
    pub(crate) fn of_node(self, name: &str, address: &str) -> Self {
        let at = if name == address { String::new() } else { format!(" at {address}") };
        Self {
            message: format!("node {name:?}{at} {}", self.message),
            node: Some(name.to_owned()),
            ..self
        }
    }

    /// Adds a sentence, such as one on the state that things are left in.
    pub(crate) fn and(self, sentence: impl fmt::Display) -> Self {
        Self { message: format!("{}. {sentence}", self.message), ..self }
    }

    pub(crate) fn from_backend(error: ringway_backend::Error) -> Self {
        use ringway_backend::Error::{Closed, Invalid, Refused, TimedOut};
        let kind = match error {
            TimedOut | Closed(_) => ErrorKind::Unreachable,
            Refused(_) => ErrorKind::Failed,
            Invalid(_) => ErrorKind::Invalid,
        };
        Self::new(kind, error.to_string())
    }

    /// Returns what kind of error this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Returns the name of the node at fault, if there is one.
    pub fn node(&self) -> Option<&str> {
        self.node.as_deref()
    }
}

impl From<ringway::Error> for Error {
    fn from(error: ringway::Error) -> Self {
        Self::invalid(error.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
