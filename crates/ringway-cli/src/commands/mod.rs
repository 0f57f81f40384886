//! One module a command: its arguments, and `run`.

#[cfg(unix)]
pub mod advise;
pub mod audit;
pub mod compare;
pub mod identify;
pub mod import;
pub mod locate;
pub mod migrate;
pub mod plan;
#[cfg(unix)]
pub mod proxy;
pub mod reshard;
pub mod show;
pub mod switchover;
#[cfg(unix)]
pub mod top;
