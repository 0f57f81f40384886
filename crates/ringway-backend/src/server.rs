use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::memory::Memory;
use crate::{Access, Connection, Error, Op, Outcome, Protocol, Result};

/// Connections beyond this many are closed when they fall idle.
const MOST_IDLE: usize = 32;

/// One server, and the connections kept open to it. It is safe across threads.
pub struct Server {
    address: String,
    access: Access,
    memory: Memory,
    /// On memcached, where nothing else tells Ringway's own writes from those of others.
    own_writes: Arc<AtomicU64>,
    idle: Mutex<Vec<Named>>,
    /// Connections on which a write went unanswered, and so may yet land.
    suspects: Mutex<Vec<Named>>,
}

struct Named {
    name: String,
    connection: Box<dyn Connection>,
}

impl Server {
    /// Connects to nothing yet.
    pub fn new(address: &str, access: &Access) -> Self {
        let (address, access) = (address.to_owned(), access.clone());
        Self {
            address,
            access,
            memory: Memory::default(),
            own_writes: Arc::default(),
            idle: Mutex::default(),
            suspects: Mutex::default(),
        }
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn access(&self) -> &Access {
        &self.access
    }

    /// Opens a connection of the caller's own, once no timed-out write can land any more.
    pub fn connect(&self, name: &str) -> Result<Box<dyn Connection>> {
        let mut connection = self.open(name)?;
        self.fence_suspects(&mut *connection)?;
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
        self.fence_suspects(&mut *named.connection)?;
        let outcomes = named.connection.execute(ops, asking);
        match &outcomes {
            Ok(_) => {
                let mut idle = lock(&self.idle);
                if idle.len() < MOST_IDLE {
                    idle.push(named);
                }
            }
            Err(_) if ops.iter().all(|op| matches!(op, Op::Get(_))) => {}
            Err(Error::TimedOut) => lock(&self.suspects).push(named),
            // memcached's replies are read only up to the first error, with more still in flight.
            Err(Error::Refused(_)) if self.access.protocol == Protocol::Memcached => {
                lock(&self.suspects).push(named)
            }
            Err(_) => {}
        }
        outcomes
    }

    /// A late write could undo a newer one, so nothing is sent until none can come.
    fn fence_suspects(&self, through: &mut dyn Connection) -> Result {
        if lock(&self.suspects).is_empty() {
            return Ok(());
        }
        // Outside the lock, so that callers wait for a frozen server together and not in turn.
        through.execute(&[Op::Get(crate::RESERVED.as_bytes())], false).map(drop).or_else(
            |error| match error {
                Error::Refused(_) => Ok(()),
                error => Err(error),
            },
        )?;
        let mut suspects = lock(&self.suspects);
        for suspect in suspects.iter_mut() {
            suspect.connection.await_close()?;
        }
        through.kill(&|name| suspects.iter().any(|suspect| suspect.name == name))?;
        suspects.clear();
        Ok(())
    }

    #[cfg_attr(not(feature = "redis"), expect(unused_variables))]
    fn open(&self, name: &str) -> Result<Box<dyn Connection>> {
        match self.access.protocol {
            Protocol::Memory => Ok(Box::new(self.memory.connect())),
            #[cfg(feature = "redis")]
            Protocol::Redis => {
                Ok(Box::new(crate::redis::Redis::connect(&self.address, &self.access, name)?))
            }
            #[cfg(feature = "memcached")]
            Protocol::Memcached => Ok(Box::new(crate::memcached::Memcached::connect(
                &self.address,
                &self.access,
                Arc::clone(&self.own_writes),
            )?)),
            #[cfg(not(all(feature = "redis", feature = "memcached")))]
            protocol => Err(Error::Invalid(
                format!("needs the Cargo feature `{protocol:?}`").to_lowercase(),
            )),
        }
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
