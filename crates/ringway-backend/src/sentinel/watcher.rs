//! One Sentinel, and the nodes that it is asked about.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use super::{Follower, Sentinels};
use crate::{Access, lock};

/// Its thread ends when no follower has it any more.
pub(super) struct Watcher {
    pub(super) address: String,
    pub(super) access: Access,
    pub(super) followers: Mutex<Vec<Weak<Follower>>>,
    has_thread: AtomicBool,
    pub(super) is_urged: AtomicBool,
}

impl Watcher {
    pub(super) fn new(address: &str, sentinels: &Sentinels) -> Arc<Self> {
        Arc::new(Self {
            address: address.to_owned(),
            access: sentinels.access(),
            followers: Mutex::default(),
            has_thread: false.into(),
            is_urged: false.into(),
        })
    }

    pub(super) fn add(self: &Arc<Self>, follower: &Arc<Follower>) {
        let (mut followers, follower) = (lock(&self.followers), Arc::downgrade(follower));
        followers.retain(|it| it.strong_count() > 0 && !it.ptr_eq(&follower));
        followers.push(follower);
        self.urge();
        #[cfg(feature = "redis")]
        if !self.has_thread.swap(true, Relaxed) {
            let own = Arc::downgrade(self);
            let thread = std::thread::Builder::new().name("sentinel".to_owned());
            self.has_thread
                .store(thread.spawn(move || super::watching::keep_watching(&own)).is_ok(), Relaxed);
        }
    }

    pub(super) fn urge(&self) {
        self.is_urged.store(true, Relaxed);
    }
}
