//! The library through its public API. Every random case is seeded, and a failure names its seed.

mod golden;
mod properties;
mod ring;
mod support;
mod topology;
mod twin;
