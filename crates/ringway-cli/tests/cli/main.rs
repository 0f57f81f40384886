//! The `ringway` binary, run as users run it.

mod docs;
mod input;
mod locate;
mod plan;
mod show;
mod support;
mod write;
