use std::fmt;

/// Why a topology was refused, and how to mend it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    line: Option<usize>,
    pub(crate) site: Option<Site>,
}

/// What sort of mistake an [`Error`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The text is not TOML, or has a key or a type that no topology has.
    Syntax,
    /// The file's format is that of a later release.
    NewerFormat,
    /// No scheme has that name.
    UnknownScheme,
    /// An option, or a load factor, is not one that is taken.
    InvalidOption,
    /// A node's name, address, weight or the like is not valid under the scheme.
    InvalidNode,
    /// Two nodes have one name, or one id.
    DuplicateNode,
    /// No node has that name.
    UnknownNode,
    /// A group or a prefix is not valid.
    InvalidGroup,
    /// A node cannot go, because a group is pinned to it.
    PinnedNode,
    /// There are too many nodes, points or bytes of text.
    TooLarge,
}

/// The part of a topology at fault, from which the file reader finds the line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Site {
    Option(String),
    Node {
        index: usize,
        key: &'static str,
    },
    Group {
        index: usize,
        key: &'static str,
    },
    /// In a group's list, or else in `spread`.
    Prefix {
        group: Option<usize>,
        index: usize,
    },
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), line: None, site: None }
    }

    pub(crate) fn at(site: Site, message: impl Into<String>) -> Self {
        let kind = match site {
            Site::Option(_) => ErrorKind::InvalidOption,
            Site::Node { .. } => ErrorKind::InvalidNode,
            Site::Group { .. } | Site::Prefix { .. } => ErrorKind::InvalidGroup,
        };
        Self { site: Some(site), ..Self::new(kind, message) }
    }

    pub(crate) fn of_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    pub(crate) fn in_option(key: &str, message: impl Into<String>) -> Self {
        Self::at(Site::Option(key.to_owned()), message)
    }

    pub(crate) fn in_node(index: usize, key: &'static str, message: impl Into<String>) -> Self {
        Self::at(Site::Node { index, key }, message)
    }

    pub(crate) fn on_line(self, line: Option<usize>) -> Self {
        Self { line, ..self }
    }

    /// Returns what sort of mistake it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Returns the cause and the cure, without the line.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Returns the line at fault, counted from 1, if the topology was parsed from text.
    pub fn line(&self) -> Option<usize> {
        self.line
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// How much of a user's word a message repeats or compares.
const ECHOED_CHARS: usize = 80;

/// Quotes a user's word for a message, escaped and cut to a readable length.
pub(crate) fn quoted(word: &str) -> String {
    match word.char_indices().nth(ECHOED_CHARS) {
        Some((end, _)) => format!("{:?}...", &word[..end]),
        None => format!("{word:?}"),
    }
}

/// The cure for an unknown word: the nearest right one, or else the first few.
pub(crate) fn suggest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const LISTED: usize = 20;
    let fold = |word: &str| word.chars().take(ECHOED_CHARS).collect::<String>().to_lowercase();
    let wrong = fold(wrong);
    let known: Vec<&str> = known.into_iter().collect();
    let nearest = known
        .iter()
        .rev() // so that the first of equals wins
        .map(|word| (strsim::jaro_winkler(&wrong, &fold(word)), word))
        .max_by(|a, b| a.0.total_cmp(&b.0));
    match nearest {
        None => "there are none".to_owned(),
        Some((likeness, word)) if likeness > 0.75 => format!("did you mean {}?", quoted(word)),
        Some(_) if known.len() > LISTED => {
            format!("use one of {}, ...", known[..LISTED].join(", "))
        }
        Some(_) => format!("use one of {}", known.join(", ")),
    }
}
