use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::clock::Clock;
use crate::memory::Memory;
use crate::{Access, Connection, Error, Op, Outcome, Protocol, Result};

/// Connections beyond this many are closed when they fall idle.
const MOST_IDLE: usize = 32;

/// One server, and the connections kept open to it. It is safe across threads.
pub struct Server {
    pub(crate) peer: Arc<Peer>,
    memory: Memory,
    idle: Mutex<Vec<Named>>,
    /// Connections on which a write went unanswered, and so may yet land.
    unconfirmed: Mutex<Vec<Named>>,
}

/// What all the connections to one server share.
pub(crate) struct Peer {
    pub(crate) address: String,
    pub(crate) access: Access,
    pub(crate) clock: Clock,
    /// Those that the server's counts do not tell from the writes of others.
    pub(crate) own_writes: AtomicU64,
    #[cfg(feature = "network")]
    tls: std::sync::OnceLock<Result<Arc<rustls::ClientConfig>, String>>,
}

struct Named {
    name: String,
    connection: Box<dyn Connection>,
}

impl Server {
    /// Connects to nothing yet.
    pub fn new(address: &str, access: &Access) -> Self {
        let peer = Arc::new(Peer {
            address: address.to_owned(),
            access: access.clone(),
            clock: Clock::default(),
            own_writes: AtomicU64::default(),
            #[cfg(feature = "network")]
            tls: std::sync::OnceLock::new(),
        });
        Self {
            peer,
            memory: Memory::default(),
            idle: Mutex::default(),
            unconfirmed: Mutex::default(),
        }
    }

    pub fn address(&self) -> &str {
        &self.peer.address
    }

    pub fn access(&self) -> &Access {
        &self.peer.access
    }

    /// The latest that its time can be, as in an item's deadline. Its status must have been read.
    pub fn now(&self) -> i64 {
        self.peer.clock.offset().unwrap_or_default().now()
    }

    /// Opens a connection of the caller's own, once no timed-out write can land any more.
    pub fn connect(&self, name: &str) -> Result<Box<dyn Connection>> {
        let mut connection = self.open(name)?;
        self.fence(&mut *connection)?;
        Ok(connection)
    }

    /// Runs ops on a kept connection.
    pub fn execute(&self, ops: &[Op<'_>], asking: bool) -> Result<Vec<Outcome>> {
        let kept = lock(&self.idle).pop();
        match kept.map(|kept| self.execute_on(kept, ops, asking)) {
            // The server closed it, most likely while it was idle, so nothing on it can land late.
            Some(Err(Error::Closed(_))) => lock(&self.idle).clear(),
            Some(outcomes) => return outcomes,
            None => {}
        }
        let name = format!("ringway-store-{}", nonce());
        self.execute_on(Named { connection: self.open(&name)?, name }, ops, asking)
    }

    fn execute_on(&self, mut named: Named, ops: &[Op<'_>], asking: bool) -> Result<Vec<Outcome>> {
        self.fence(&mut *named.connection)?;
        let outcomes = named.connection.execute(ops, asking);
        match &outcomes {
            Ok(_) => {
                let mut idle = lock(&self.idle);
                if idle.len() < MOST_IDLE {
                    idle.push(named);
                }
            }
            Err(_) if ops.iter().all(|op| matches!(op, Op::Get(_))) => {}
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

    #[cfg_attr(not(feature = "redis"), expect(unused_variables))]
    fn open(&self, name: &str) -> Result<Box<dyn Connection>> {
        match self.peer.access.protocol {
            Protocol::Memory => Ok(Box::new(self.memory.connect())),
            #[cfg(feature = "redis")]
            Protocol::Redis => Ok(Box::new(crate::redis::Redis::connect(&self.peer, name)?)),
            #[cfg(feature = "memcached")]
            Protocol::Memcached => Ok(Box::new(crate::memcached::Memcached::connect(&self.peer)?)),
            #[cfg(not(all(feature = "redis", feature = "memcached")))]
            protocol => Err(Error::Invalid(
                format!("needs the Cargo feature `{protocol:?}`").to_lowercase(),
            )),
        }
    }
}

#[cfg(feature = "network")]
impl Peer {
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
