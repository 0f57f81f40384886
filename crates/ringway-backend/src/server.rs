use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use ringway::Node;

use crate::clock::Clock;
use crate::memory::Memory;
use crate::{Access, Connection, Error, Follower, Op, Outcome, Protocol, Result};

/// Connections beyond this many are closed when they fall idle.
const MOST_IDLE: usize = 32;
const RETRY_PAUSE: Duration = Duration::from_millis(25);
const IS_REPLICA: &str = "answered READONLY, so it is a replica; give the address of its primary";

/// One server at a time, and the connections kept open to it. It is safe across threads.
pub struct Server {
    location: String,
    access: Access,
    follower: Option<Arc<Follower>>,
    peer: Mutex<Arc<Peer>>,
    memory: Memory,
    has_taken_writes: AtomicBool,
    idle: Mutex<Vec<Named>>,
    /// Connections on which a write went unanswered, and so may yet land.
    unconfirmed: Mutex<Vec<Named>>,
}

/// What all the connections to one server share.
pub(crate) struct Peer {
    pub(crate) address: String,
    pub(crate) access: Access,
    /// If the Sentinels have named it as a primary.
    pub(crate) follower: Option<Arc<Follower>>,
    pub(crate) clock: Clock,
    /// Those that the server's counts do not tell from the writes of others.
    pub(crate) own_writes: AtomicU64,
    #[cfg(feature = "network")]
    tls: std::sync::OnceLock<Result<Arc<rustls::ClientConfig>, String>>,
}

struct Named {
    name: String,
    connection: Box<dyn Connection>,
    peer: Arc<Peer>,
}

impl Server {
    /// Connects to nothing yet. `location` is an address, or a Sentinel name as a node gives it.
    pub fn new(location: &str, access: &Access) -> Self {
        let follower = Node::sentinel_name_in(location).map(|name| Follower::new(name, access));
        Self::following(location, access, follower)
    }

    /// As [`Self::new`], for a node that is being followed already.
    pub fn following(location: &str, access: &Access, follower: Option<Arc<Follower>>) -> Self {
        Self {
            location: location.to_owned(),
            access: access.clone(),
            peer: Mutex::new(Peer::new(location, access, follower.clone())),
            follower,
            memory: Memory::default(),
            has_taken_writes: AtomicBool::default(),
            idle: Mutex::default(),
            unconfirmed: Mutex::default(),
        }
    }

    /// The same node, with nothing remembered of its present server.
    pub fn afresh(&self) -> Self {
        Self::following(&self.location, &self.access, self.follower.clone())
    }

    /// As the topology has it, so it stays the same through a failover.
    pub fn address(&self) -> &str {
        &self.location
    }

    /// Where it was last connected to.
    pub fn present_address(&self) -> String {
        lock(&self.peer).address.clone()
    }

    pub fn access(&self) -> &Access {
        &self.access
    }

    /// `None` unless Sentinels name its primary.
    pub fn follower(&self) -> Option<&Arc<Follower>> {
        self.follower.as_ref()
    }

    /// The latest that its time can be, as in an item's deadline. Its status must have been read.
    pub fn now(&self) -> i64 {
        lock(&self.peer).clock.offset().unwrap_or_default().now()
    }

    /// Opens a connection of the caller's own, once no timed-out write can land any more.
    pub fn connect(&self, name: &str) -> Result<Box<dyn Connection>> {
        let mut connection = self.open(name)?;
        self.fence(&mut *connection)?;
        Ok(connection)
    }

    /// Runs ops on a kept connection. Those that a demoted primary turns away are sent again on a
    /// new one, since the node's name or its Sentinels may lead elsewhere by then.
    pub fn execute(&self, ops: &[Op<'_>], asking: bool) -> Result<Vec<Outcome>> {
        let is_refused = |outcome: &Outcome| matches!(outcome, Outcome::ReadOnly);
        let (mut outcomes, mut first_refusal) = (self.execute_once(ops, asking)?, None);
        while let Some(first) = outcomes.iter().position(is_refused) {
            lock(&self.idle).clear();
            let was_primary = self.has_taken_writes.load(Relaxed) || self.follower.is_some();
            let patience = if was_primary { self.access.timeout } else { Duration::ZERO };
            let is_late = first_refusal.is_some_and(|at: Instant| at.elapsed() >= patience);
            if is_late || !outcomes[first..].iter().all(is_refused) {
                return Err(Error::Refused(IS_REPLICA.to_owned()));
            } else if first_refusal.is_some() {
                std::thread::sleep(RETRY_PAUSE);
            }
            first_refusal.get_or_insert_with(Instant::now);
            outcomes.truncate(first);
            outcomes.extend(self.execute_once(&ops[first..], asking)?);
        }
        if matches!(outcomes.first(), Some(Outcome::Done(_) | Outcome::Answer(_)))
            && !self.has_taken_writes.load(Relaxed)
        {
            self.has_taken_writes.store(true, Relaxed);
        }
        Ok(outcomes)
    }

    fn execute_once(&self, ops: &[Op<'_>], asking: bool) -> Result<Vec<Outcome>> {
        if self.follower.is_some() {
            self.primary()?;
        }
        let (mut kept, is_repeatable) =
            (lock(&self.idle).pop(), ops.iter().all(|op| op.is_repeatable()));
        if !is_repeatable && kept.take_if(|it| !it.connection.is_open()).is_some() {
            lock(&self.idle).clear();
        }
        match kept.map(|kept| self.execute_on(kept, ops, asking)) {
            // The server closed it, most likely while it was idle, so nothing on it can land late.
            Some(Err(Error::Closed(_))) if is_repeatable => lock(&self.idle).clear(),
            Some(Err(Error::Deposed)) if are_reads(ops) => {}
            Some(outcomes) => return outcomes,
            None => {}
        }
        let name = format!("ringway-store-{}", nonce());
        let (peer, connection) =
            self.with_primary(|peer| Ok((Arc::clone(peer), self.open_to(peer, &name)?)))?;
        self.execute_on(Named { name, connection, peer }, ops, asking)
    }

    /// The server to use now. While the Sentinels are promoting a replica, it waits for that.
    fn primary(&self) -> Result<Arc<Peer>> {
        let address =
            self.follower.as_ref().map(|it| it.primary(self.access.timeout)).transpose()?;
        let mut peer = lock(&self.peer);
        if let Some(address) = address.filter(|it| *it != peer.address) {
            *peer = Peer::new(&address, &self.access, self.follower.clone());
            lock(&self.idle).clear();
        }
        Ok(Arc::clone(&peer))
    }

    /// Has `connect` reach the primary, trying again while it finds a deposed one.
    pub(crate) fn with_primary<T>(&self, connect: impl Fn(&Arc<Peer>) -> Result<T>) -> Result<T> {
        let start = Instant::now();
        loop {
            let connected = connect(&self.primary()?);
            self.follower.iter().filter(|_| connected.is_err()).for_each(|it| it.urge());
            match connected {
                Err(Error::Deposed) if start.elapsed() < self.access.timeout => {
                    std::thread::sleep(RETRY_PAUSE)
                }
                Err(Error::Deposed) => {
                    let address = self.present_address();
                    return Err(Error::Closed(format!(
                        "its Sentinels name {address}, which is a replica"
                    )));
                }
                connected => return connected,
            }
        }
    }

    fn execute_on(&self, mut named: Named, ops: &[Op<'_>], asking: bool) -> Result<Vec<Outcome>> {
        self.fence(&mut *named.connection)?;
        let outcomes = named.connection.execute(ops, asking);
        match &outcomes {
            Ok(_) => {
                let mut idle = lock(&self.idle);
                if idle.len() < MOST_IDLE && !named.peer.is_deposed() {
                    idle.push(named);
                }
            }
            Err(_) if are_reads(ops) => {}
            Err(Error::TimedOut) => lock(&self.unconfirmed).push(named),
            Err(_) => {}
        }
        outcomes
    }

    /// A late write could undo a newer one, so nothing is sent until none can come.
    fn fence(&self, through: &mut dyn Connection) -> Result {
        if lock(&self.unconfirmed).is_empty() {
            return Ok(());
        }
        // Outside the lock, so that callers wait for a frozen server together and not in turn.
        match through.execute(&[Op::Get(crate::RESERVED.as_bytes())], false) {
            Ok(_) | Err(Error::Refused(_) | Error::Denied(_)) => {}
            Err(error) => return Err(error),
        }
        let mut unconfirmed = lock(&self.unconfirmed);
        unconfirmed.retain(|it| !it.peer.is_deposed());
        let is_unconfirmed = |name: &str| unconfirmed.iter().any(|it| it.name == name);
        match through.clients().map(|clients| clients.kill_named(&is_unconfirmed)) {
            None | Some(Err(Error::Refused(_) | Error::Denied(_))) => {
                unconfirmed.iter_mut().try_for_each(|it| it.connection.await_close())?;
            }
            Some(killed) => killed?,
        }
        unconfirmed.clear();
        Ok(())
    }

    fn open(&self, name: &str) -> Result<Box<dyn Connection>> {
        self.with_primary(|peer| self.open_to(peer, name))
    }

    #[cfg_attr(not(feature = "redis"), expect(unused_variables))]
    fn open_to(&self, peer: &Arc<Peer>, name: &str) -> Result<Box<dyn Connection>> {
        match peer.access.protocol {
            Protocol::Memory => Ok(Box::new(self.memory.connect())),
            #[cfg(feature = "redis")]
            Protocol::Redis => Ok(Box::new(crate::redis::Redis::connect(peer, name)?)),
            #[cfg(feature = "memcached")]
            Protocol::Memcached => Ok(Box::new(crate::memcached::Memcached::connect(peer)?)),
            #[cfg(not(all(feature = "redis", feature = "memcached")))]
            protocol => Err(Error::Invalid(
                format!("needs the Cargo feature `{protocol:?}`").to_lowercase(),
            )),
        }
    }
}

fn are_reads(ops: &[Op<'_>]) -> bool {
    ops.iter().all(|op| matches!(op, Op::Get(_)))
}

impl Peer {
    pub(crate) fn new(
        address: &str,
        access: &Access,
        follower: Option<Arc<Follower>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            address: address.to_owned(),
            access: access.clone(),
            follower,
            clock: Clock::default(),
            own_writes: AtomicU64::default(),
            #[cfg(feature = "network")]
            tls: std::sync::OnceLock::new(),
        })
    }

    pub(crate) fn is_deposed(&self) -> bool {
        self.follower.as_ref().is_some_and(|it| !it.is_primary(&self.address))
    }

    #[cfg(feature = "network")]
    pub(crate) fn connect(&self) -> Result<crate::stream::Stream> {
        let Access { protocol, timeout, tls, .. } = &self.access;
        let config =
            tls.as_ref().map(|tls| self.tls.get_or_init(|| crate::tls::client_config(tls)));
        let config = config.cloned().transpose();
        let config = config
            .map_err(|cause| Error::Invalid(format!("cannot be reached, because {cause}")))?;
        let endpoint = crate::Endpoint::parse(&self.address, protocol.default_port())?;
        crate::stream::Stream::connect(&endpoint, *timeout, config)
    }
}

/// Sixteen hex digits that no other call gives.
pub fn nonce() -> String {
    format!(
        "{:016x}",
        RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now()))
    )
}

/// Nothing here is left half done by a panic, so a poisoned lock is as good as any.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
