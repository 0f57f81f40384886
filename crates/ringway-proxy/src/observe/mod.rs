//! What the proxy tells its operators.

pub(crate) mod admin;
pub(crate) mod counters;
pub(crate) mod histogram;
pub(crate) mod hot_keys;
pub(crate) mod keys;
pub mod overview;
pub(crate) mod recorder;
pub(crate) mod slow_log;
mod timeline;
