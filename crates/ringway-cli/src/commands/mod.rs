//! One module a command: its arguments, and `run`.

pub mod locate;
pub mod plan;
pub mod show;
