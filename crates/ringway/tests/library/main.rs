//! The library through its public API. Every random case is seeded, and a failure names its seed.

mod bounded;
mod compatible;
mod embedding;
mod golden;
mod groups;
mod properties;
mod recorded;
mod redis_cluster;
mod ring;
mod schemes;
mod sentinels;
mod support;
mod topology;
mod twin;
