//! Why a command ended early, and the exit status that says so.

use std::fmt::Display;
use std::path::Path;
use std::process::ExitCode;

use crate::output;

pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

#[derive(Debug)]
pub enum Failure {
    BadInput(String),
    /// The input was good, but the answer is bad or could not be written.
    Failed(String),
    /// Whoever read the output has had enough, as `head` does.
    ClosedPipe,
}

impl Failure {
    pub fn in_file(path: &Path, line: Option<usize>, message: impl Display) -> Self {
        let line = line.map(|line| format!(":{line}")).unwrap_or_default();
        Self::BadInput(format!("{}{line}: {message}", path.display()))
    }

    pub fn report(self) -> ExitCode {
        let (status, message) = match self {
            Self::ClosedPipe => return ExitCode::SUCCESS,
            Self::Failed(message) => (1, message),
            Self::BadInput(message) => (2, message),
        };
        output::error(message);
        ExitCode::from(status)
    }
}
