//! Sockets, threads and clocks: all that carries out what the engine decides.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub(crate) mod allocator;
mod arrival;
mod dial;
pub(crate) mod joining;
pub(crate) mod listen;
pub(crate) mod membership;
pub(crate) mod probe;
pub(crate) mod sentinels;
pub(crate) mod service;
mod socket;
mod wake;
pub(crate) mod worker;
