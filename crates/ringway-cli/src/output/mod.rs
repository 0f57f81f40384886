//! Results go to standard output; warnings and errors to standard error.

mod table;

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use anstyle::{AnsiColor, Style};
use atomic_write_file::AtomicWriteFile;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
pub use ringway_backend::key_text;
pub use table::{Table, bar, bytes, percent};

use crate::failure::{Failure, Result};

/// Prints a report, in colour only on a terminal.
pub fn print(report: &str) -> Result {
    write_out(anstream::stdout().lock(), report.as_bytes())
}

pub fn print_bytes(bytes: &[u8]) -> Result {
    write_out(io::stdout().lock(), bytes)
}

pub fn print_json(report: &impl serde::Serialize) -> Result {
    let mut json = serde_json::to_vec_pretty(report).expect("reports have only text as keys");
    json.push(b'\n');
    print_bytes(&json)
}

fn write_out(mut out: impl Write, bytes: &[u8]) -> Result {
    out.write_all(bytes).and_then(|()| out.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::ClosedPipe,
        _ => Failure::Failed(format!("cannot write the output: {error}")),
    })
}

/// Prints a report that is not the command's result, and so goes to standard error.
pub fn print_aside(report: &str) {
    anstream::stderr().write_all(report.as_bytes()).ok();
}

/// A bar that draws itself only on a terminal, and leaves nothing behind.
pub fn progress(steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {msg}").expect("the template is valid");
    ProgressBar::new(steps as u64).with_style(style).with_finish(ProgressFinish::AndClear)
}

pub fn note(message: impl Display) {
    tell("note", AnsiColor::Cyan, message);
}

pub fn warn(message: impl Display) {
    tell("warning", AnsiColor::Yellow, message);
}

pub fn error(message: impl Display) {
    tell("error", AnsiColor::Red, message);
}

fn tell(label: &str, colour: AnsiColor, message: impl Display) {
    let style = Style::new().bold().fg_color(Some(colour.into()));
    // If standard error is closed, there is nobody left to tell.
    writeln!(anstream::stderr(), "{style}{label}:{style:#} {message}").ok();
}

/// Creates or replaces a file in one step, so that a reader or a crash finds it whole.
pub fn write_file(path: &Path, text: &str) -> Result {
    // Follow a link, so that the file is replaced and not the link.
    let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    if path.exists() && !target.is_file() {
        return Err(Failure::in_file(path, None, "this is not a plain file; name one to write"));
    }
    let write = || {
        let mut file = AtomicWriteFile::open(&target)?;
        file.write_all(text.as_bytes())?;
        file.commit()
    };
    write().map_err(|error| {
        let message =
            format!("cannot write it: {error}; check that its folder exists and is writable");
        Failure::in_file(path, None, message)
    })
}

/// "1 node", "2 nodes".
pub fn counted(count: impl TryInto<u8> + Display + Copy, noun: &str) -> String {
    format!("{count} {noun}{}", if matches!(count.try_into(), Ok(1)) { "" } else { "s" })
}

/// Breaks a paragraph into lines that fit a usual terminal.
pub fn wrapped(paragraph: &str) -> String {
    textwrap::fill(paragraph, 100)
}
