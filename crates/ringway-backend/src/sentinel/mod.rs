//! Follows the primaries that Redis Sentinel names. It elects none.
//!
//! A thread for each Sentinel listens for its announcements, and asks it now and then in case one
//! was missed. It hands what it hears to each node's [`Follower`], which decides whom to believe.

mod belief;
mod follower;
#[cfg(feature = "redis")]
mod switchover;
mod watcher;
#[cfg(feature = "redis")]
mod watching;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use ringway::Topology;

#[cfg(feature = "redis")]
pub(crate) use self::belief::Claim;
pub use self::follower::{Follower, Standing};
#[cfg(feature = "redis")]
pub use self::switchover::{Switched, Switchover};
use self::watcher::Watcher;
use crate::{Access, Protocol, Role, Tls, lock};

pub(crate) const SENTINEL_PORT: u16 = 26_379;
/// Short, so that a frozen Sentinel delays no first answer for long.
const SENTINEL_TIME: Duration = Duration::from_secs(1);

/// Where the Sentinels are, and how to log in to them. Clones share their connections.
#[derive(Clone, Default)]
pub struct Sentinels {
    pub addresses: Vec<String>,
    username: Option<String>,
    password: Option<String>,
    pub tls: Option<Tls>,
    watchers: Arc<Mutex<HashMap<String, Weak<Watcher>>>>,
}

impl Sentinels {
    pub(crate) fn new(
        username: Option<String>,
        password: Option<String>,
        tls: Option<Tls>,
    ) -> Self {
        Self { username, password, tls, ..Self::default() }
    }

    pub fn listed_in(topology: &Topology) -> impl Iterator<Item = &str> {
        topology.option("sentinels").into_iter().flat_map(|list| list.split(','))
    }

    /// As for any other server.
    pub(crate) fn access(&self) -> Access {
        let Self { username, password, tls, .. } = self.clone();
        let (protocol, timeout) = (Protocol::Redis, SENTINEL_TIME);
        Access { protocol, timeout, username, password, tls, ..Access::memory() }
    }

    fn watcher(&self, address: &str) -> Arc<Watcher> {
        let mut watchers = lock(&self.watchers);
        watchers.get(address).and_then(Weak::upgrade).unwrap_or_else(|| {
            let watcher = Watcher::new(address, self);
            watchers.insert(address.to_owned(), Arc::downgrade(&watcher));
            watcher
        })
    }
}

/// `None` if the server does not answer, or will not say.
#[cfg(feature = "redis")]
fn role_of(address: &str, access: &Access) -> Option<Role> {
    let timeout = access.timeout.min(SENTINEL_TIME);
    crate::Primary::role_at(address, &Access { timeout, ..access.clone() }).ok()?
}

#[cfg(not(feature = "redis"))]
fn role_of(_: &str, _: &Access) -> Option<Role> {
    None
}

/// By the first Sentinel that answers.
#[cfg(feature = "redis")]
fn candidates(name: &str, access: &Access) -> Vec<String> {
    let ask = |address: &String| {
        crate::redis::Sentinel::connect(address, &access.sentinels)?.replicas(name)
    };
    access.sentinels.addresses.iter().find_map(|it| ask(it).ok()).unwrap_or_default().candidates
}

#[cfg(not(feature = "redis"))]
fn candidates(_: &str, _: &Access) -> Vec<String> {
    Vec::new()
}
