//! The store, migrations and audits, against real servers on loopback.

mod access;
mod audit;
mod big_keys;
mod changes;
mod cluster;
mod databases;
mod expiry;
mod faults;
mod fidelity;
mod groups;
mod modules;
mod refusals;
mod replicas;
mod rights;
mod room;
mod support;
mod values;
mod versions;
