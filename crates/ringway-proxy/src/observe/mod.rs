//! What the proxy tells its operators.

pub(crate) mod admin;
pub(crate) mod counters;
