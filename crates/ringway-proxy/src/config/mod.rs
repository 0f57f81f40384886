//! What a proxy is told to do, and which changes to that it can take while it runs.

pub(crate) mod listen;
pub(crate) mod memory;
pub(crate) mod reload;
pub(crate) mod settings;
pub(crate) mod tls;
