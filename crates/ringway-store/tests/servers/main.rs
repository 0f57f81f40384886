//! The store, migrations and audits, against real servers on loopback.

mod access;
mod audit;
mod changes;
mod cluster;
mod faults;
mod fidelity;
mod refusals;
mod support;
mod values;
