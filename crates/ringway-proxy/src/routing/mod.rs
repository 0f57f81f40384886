//! Which node a key goes to, and whether that node is up.

mod health;
mod late_subscribers;
mod pool;
mod route;
mod scripts;
mod stage;
mod ties;
mod view;

pub(crate) use late_subscribers::{Delay, LateSubscriber};
pub(crate) use pool::{ClientPermit, ConnectionKind, Pool, unix_time};
pub(crate) use route::{Purpose, Refusal, Route};
pub(crate) use scripts::Scripts;
pub(crate) use stage::{Adopted, Lease, Stage, Tracked};
pub(crate) use ties::{GroupCure, Script, Shape, TieKind, has_main_node, shares_one_owner};
pub(crate) use view::{Backend, View, holders};
