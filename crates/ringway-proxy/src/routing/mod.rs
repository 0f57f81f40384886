//! Which node a key goes to, and whether that node is up.

mod failover;
mod health;
mod late_subscribers;
mod pool;
mod primary;
mod route;
mod scripts;
mod stage;
mod ties;
mod view;

pub(crate) use late_subscribers::{Delay, LateSubscriber};
pub(crate) use pool::{ClientPermit, ConnectionKind, Pool, unix_time};
pub(crate) use primary::{Admission, Failover, Primary};
pub(crate) use route::{Purpose, Refusal, Route, Unreplicated};
pub(crate) use scripts::{Scripts, sha_of};
pub(crate) use stage::{Adopted, Lease, Stage, Tracked};
pub(crate) use ties::{GroupCure, Script, Shape, TieKind, has_main_node, shares_one_owner};
pub(crate) use view::{Backend, View, holders};
