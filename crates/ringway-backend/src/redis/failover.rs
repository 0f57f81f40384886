//! What a planned failover asks of the primary that steps down.

use std::time::{Duration, Instant};

use super::reply::{Reply, unexpected};
use super::wire::Wire;
use super::{Redis, milliseconds};
use crate::server::Peer;
use crate::{
    Access, ClientKind, Clients, Endpoint, Error, Result, Role, SWITCHOVER_CHANNEL, Wants,
};

/// A connection to one server, whatever the Sentinels say of it.
pub struct Primary(Redis);

impl Primary {
    /// `name` is what the server calls the connection.
    pub(crate) fn connect(address: &str, access: &Access, name: &str) -> Result<Self> {
        Redis::connect(&Peer::new(address, access, None), name).map(Self)
    }

    /// Asks any server on a new connection. `None` if it will not say.
    pub fn role_at(address: &str, access: &Access) -> Result<Option<Role>> {
        let wants = Wants { role: true, ..Wants::default() };
        Ok(Wire::connect_for(&Peer::new(address, access, None), wants)?.role)
    }

    /// Waits up to `time` for a server to have the replicas that it wants. `absent_key` does not exist.
    pub fn await_writable(
        address: &str,
        access: &Access,
        absent_key: &[u8],
        time: Duration,
    ) -> Result {
        let (start, access) = (Instant::now(), Access { timeout: time, ..access.clone() });
        let mut wire = Wire::connect_for(&Peer::new(address, &access, None), Wants::default())?;
        while wire.reply_to(&[b"UNLINK", absent_key])?.error_code() == Some("NOREPLICAS")
            && start.elapsed() < time
        {
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(())
    }

    pub(crate) fn role(&mut self) -> Result<Role> {
        Role::read(&self.0.wire.call(&[b"INFO", b"replication"])?.text()?).ok_or_else(unexpected)
    }

    /// How many of the proxies' subscribers listen here.
    pub(crate) fn subscribers(&mut self) -> Result<usize> {
        let clients = self.0.list(ClientKind::Subscribers)?;
        Ok(clients.iter().filter(|it| it.name.starts_with("ringway-proxy")).count())
    }

    /// Queues the commands of a switchover in a transaction that is never run, since Redis checks
    /// rights as it queues.
    pub(crate) fn check_rights(mut self) -> Result {
        let commands: [&[&[u8]]; 3] = [
            &[b"CLIENT", b"PAUSE", b"0", b"WRITE"],
            &[b"CLIENT", b"UNPAUSE"],
            &[b"REPLICAOF", b"NO", b"ONE"],
        ];
        if self.0.wire.reply_to(&[b"MULTI"])? != Reply::Ok {
            return Ok(());
        }
        for words in commands {
            // A full server refuses to queue anything, and will run these all the same.
            Some(self.0.wire.reply_to(words)?)
                .filter(Reply::is_denial)
                .map(Reply::checked)
                .transpose()?;
        }
        Ok(())
    }

    /// Returns how many proxies have heard it.
    pub(crate) fn announce_switchover(&mut self) -> Result<u64> {
        let words = [b"PUBLISH", SWITCHOVER_CHANNEL.as_bytes(), b""];
        Ok(self.0.wire.call(&words)?.integer()?.unsigned_abs())
    }

    /// The server holds back every write until the time is up, whatever becomes of this process.
    pub(crate) fn pause_writes(&mut self, time: Duration) -> Result {
        self.0.wire.call(&[b"CLIENT", b"PAUSE", &milliseconds(time), b"WRITE"]).map(drop)
    }

    pub(crate) fn unpause(&mut self) -> Result {
        self.0.wire.call(&[b"CLIENT", b"UNPAUSE"]).map(drop)
    }

    pub(crate) fn become_replica_of(&mut self, address: &str) -> Result {
        let Endpoint::Tcp(host, port) = Endpoint::parse(address, 6379)? else {
            return Err(Error::Invalid("cannot replicate over a Unix socket".to_owned()));
        };
        self.0.wire.call(&[b"REPLICAOF", host.as_bytes(), port.to_string().as_bytes()]).map(drop)
    }

    /// Has the role outlast a restart, as Sentinel does. A server with no file refuses.
    pub(crate) fn save_settings(&mut self) -> Result {
        self.0.wire.call(&[b"CONFIG", b"REWRITE"]).map(drop)
    }
}
