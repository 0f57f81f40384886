use std::fmt;

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub enum Error {
    /// What was asked could never work.
    Invalid(String),
    /// A proxy or etcd did not answer, and may later.
    Unreachable(String),
    Failed(String),
    /// The move would part keys that clients use together, in each of these ways.
    Parting(Vec<String>),
    /// A server or a check of the move refused.
    Servers(ringway_store::Error),
}

impl Error {
    /// For a proxy that serves these pools. The words follow its name.
    pub fn name_a_pool<'a>(pools: impl Iterator<Item = &'a str>) -> Self {
        let names: Vec<_> = pools.map(|name| format!("{name:?}")).collect();
        Self::Invalid(format!("serves {}; name one with --pool", names.join(" and ")))
    }

    pub(crate) fn failed(message: impl Into<String>) -> Self {
        Self::Failed(message.into())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid(message) | Self::Unreachable(message) | Self::Failed(message) => {
                f.write_str(message)
            }
            Self::Parting(objections) => {
                f.write_str("the move would separate keys that clients use together:")?;
                objections.iter().try_for_each(|objection| write!(f, "\n  - {objection}"))
            }
            Self::Servers(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Error {}

impl From<ringway_store::Error> for Error {
    fn from(error: ringway_store::Error) -> Self {
        Self::Servers(error)
    }
}
