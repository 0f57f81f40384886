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
        let status = match self {
            Self::ClosedPipe => return ExitCode::SUCCESS,
            Self::Failed(_) => 1,
            Self::BadInput(_) => 2,
        };
        output::error(self);
        ExitCode::from(status)
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::BadInput(message) | Self::Failed(message) => f.write_str(message),
            Self::ClosedPipe => f.write_str("the pipe is closed"),
        }
    }
}
