//! The proxy's part in a move. The protocol's `Member` decides, and this carries it out.

mod joining;
mod membership;
mod scripts;
mod stage;

pub(crate) use joining::Records;
pub(crate) use membership::Membership;
pub(crate) use scripts::Scripts;
pub(crate) use stage::{Flight, Mark, Stage};
