use std::fmt;

/// What went wrong, and how to mend it. It never holds a password or a value.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    node: Option<String>,
    key: Option<Vec<u8>>,
    message: Vec<Part>,
}

#[derive(Clone, Debug)]
enum Part {
    Text(String),
    Setting(Setting),
}

/// An option that would cure an error. Whoever took the options from the user knows its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is named after its option")]
pub enum Setting {
    Abandon,
    AllowBigKeys,
    AllowBlockedClients,
    AlreadyThere,
    Cache,
    Copy,
    IgnoreWriters,
    KeepDestination,
    KeepSource,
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
        Self { kind, node: None, key: None, message: vec![Part::Text(message.into())] }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn failed(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    /// Makes the message a sentence about a node.
    pub(crate) fn of_node(mut self, name: &str, address: &str) -> Self {
        let at = if name == address { String::new() } else { format!(" at {address}") };
        self.message.insert(0, Part::Text(format!("node {name:?}{at} ")));
        Self { node: Some(name.to_owned()), ..self }
    }

    pub(crate) fn of_key(self, key: &[u8]) -> Self {
        Self { key: Some(key.to_vec()), ..self }
    }

    pub(crate) fn then(mut self, words: impl Into<String>) -> Self {
        self.message.push(Part::Text(words.into()));
        self
    }

    /// Adds words that lead up to a setting.
    pub(crate) fn suggest(self, words: &str, setting: Setting) -> Self {
        let mut error = self.then(format!("{words} "));
        error.message.push(Part::Setting(setting));
        error
    }

    /// Adds a sentence, such as one on the state that things are left in.
    pub(crate) fn and(self, sentence: impl fmt::Display) -> Self {
        self.then(format!(". {sentence}"))
    }

    pub(crate) fn from_backend(error: ringway_backend::Error) -> Self {
        use ringway_backend::Error::{Closed, Denied, Deposed, Invalid, Refused, TimedOut};
        let kind = match error {
            TimedOut | Closed(_) | Deposed => ErrorKind::Unreachable,
            Refused(_) | Denied(_) => ErrorKind::Failed,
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

    /// Returns the key at fault, if there is one.
    pub fn key(&self) -> Option<&[u8]> {
        self.key.as_deref()
    }

    /// The message, with each setting as `name` gives it.
    #[doc(hidden)] // For the command line. Any release may change it.
    pub fn worded(&self, name: impl Fn(Setting) -> &'static str) -> String {
        let words = self.message.iter().map(|part| match part {
            Part::Text(text) => text.as_str(),
            Part::Setting(setting) => name(*setting),
        });
        words.collect()
    }
}

impl From<ringway::Error> for Error {
    fn from(error: ringway::Error) -> Self {
        Self::invalid(error.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.worded(|setting| match setting {
            Setting::Abandon => "`abandon`",
            Setting::AllowBigKeys => "`allow_big_keys`",
            Setting::AllowBlockedClients => "`allow_blocked_clients`",
            Setting::AlreadyThere => "`already_there(Some(true))`",
            Setting::Cache => "`cache`",
            Setting::Copy => "`already_there(Some(false))`",
            Setting::IgnoreWriters => "`ignore_writers`",
            Setting::KeepDestination => "`on_conflict` set to keep the destination",
            Setting::KeepSource => "`on_conflict` set to keep the source",
        }))
    }
}

impl std::error::Error for Error {}
