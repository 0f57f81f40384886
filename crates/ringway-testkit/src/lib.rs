//! Starts real servers on loopback, for tests and benchmarks. Each ends when it is dropped.

mod process;
mod redis_server;

pub use process::{Process, free_port, tool};
pub use redis_server::Redis;
