//! What is asked of one Sentinel.

use std::sync::Arc;
use std::time::Duration;

use super::Subscription;
use super::reply::Reply;
use super::wire::{Pipeline, Wire};
use crate::role::join_address;
use crate::sentinel::{Claim, SENTINEL_PORT};
use crate::server::Peer;
use crate::{Access, Endpoint, Error, Result, Sentinels, Wants};

const CLIENT_NAME: &str = "ringway";
/// A failover's leader is elected 100 ms or more before it promotes. The others hear of it last.
const ANNOUNCEMENTS: [&str; 3] = ["+elected-leader", "+promoted-slave", "+switch-master"];
const PROMOTING: [&str; 3] = ["select_slave", "send_slaveof_noone", "wait_promotion"];
const LOGIN: &str = "`sentinel_password_env` or `sentinel_password_file`";

pub(crate) struct Sentinel {
    wire: Wire,
    peer: Arc<Peer>,
}

/// A node's replicas as one Sentinel knows them, less those that it would never promote.
#[derive(Default)]
pub(crate) struct Replicas {
    pub(crate) candidates: Vec<String>,
    pub(crate) down: Vec<String>,
    /// Whether it has heard enough from any candidate to promote that now.
    pub(crate) can_promote: bool,
    /// It hides those with `replica-announced no`, and may promote them all the same.
    pub(crate) has_unlisted: bool,
}

impl Sentinel {
    pub(crate) fn connect(address: &str, sentinels: &Sentinels) -> Result<Self> {
        Self::connect_with(address, &sentinels.access())
    }

    pub(crate) fn connect_with(address: &str, access: &Access) -> Result<Self> {
        let address = match Endpoint::parse(address, SENTINEL_PORT)? {
            Endpoint::Tcp(host, port) => join_address(host, &port.to_string()),
            Endpoint::Socket(_) => address.to_owned(),
        };
        let peer = Peer::new(&address, access, None);
        // The handshake's cures name the nodes' settings.
        let reworded = |error| match error {
            Error::Refused(cause) if cause.contains("NOAUTH") => {
                Error::Refused(format!("needs a password; add {LOGIN}"))
            }
            Error::Refused(cause) if cause.contains("password") => Error::Refused(format!(
                "did not accept the password; check {LOGIN} and `sentinel_username`, or whether it needs one"
            )),
            Error::Refused(cause) => {
                Error::Refused(cause.replace("`protocol` and `tls`", "`sentinel_tls`"))
            }
            Error::Closed(cause) => Error::Refused(format!(
                "is unreachable ({cause}); check that it is up, and `sentinel_tls`"
            )),
            other => other,
        };
        let wants = Wants { name: Some(CLIENT_NAME), ..Wants::default() };
        Ok(Self { wire: Wire::connect_for(&peer, wants).map_err(reworded)?, peer })
    }

    pub(crate) fn announcements(&self) -> Result<Subscription> {
        Subscription::to(&self.peer, CLIENT_NAME, &ANNOUNCEMENTS)
    }

    pub(crate) fn claim(&mut self, name: &str) -> Result<Claim> {
        self.claims(&[name])?.remove(0)
    }

    /// While a failover ends, `MASTER` gives the new epoch beside the old address. So the address
    /// is asked for apart, and after it: a later address with an earlier epoch misleads nobody.
    pub(crate) fn claims(&mut self, names: &[&str]) -> Result<Vec<Result<Claim>>> {
        let mut pipeline = Pipeline::default();
        for name in names {
            pipeline.push(&[b"SENTINEL", b"MASTER", name.as_bytes()]);
            pipeline.push(&[b"SENTINEL", b"GET-MASTER-ADDR-BY-NAME", name.as_bytes()]);
        }
        let replies = self.wire.send(&pipeline)?;
        let claim = |(name, pair): (&&str, &[Reply])| {
            match &pair[1] {
                Reply::Nil => {
                    let words = format!("does not know {name:?}; check `sentinel_name`");
                    return Err(Error::Refused(words));
                }
                Reply::Error(text) if text.starts_with("ERR unknown command") => {
                    return Err(Error::Refused("is not a Sentinel; check its port".to_owned()));
                }
                _ => {}
            }
            let (master, [host, port]) = (pair[0].clone().checked()?, pair[1].clone().first()?);
            let state = master.field("failover-state").text().unwrap_or_default();
            let down_after = master.field("down-after-milliseconds").integer()?;
            Ok(Claim {
                address: join_address(&host.text()?, &port.text()?),
                epoch: master.field("config-epoch").integer()?.unsigned_abs(),
                is_promoting: PROMOTING.contains(&state.as_str()),
                down_after: Duration::from_millis(down_after.unsigned_abs()),
            })
        };
        Ok(names.iter().zip(replies.chunks(2)).map(claim).collect())
    }

    /// Whether this Sentinel leads a failover of the node, at whatever step.
    pub(crate) fn is_failing_over(&mut self, name: &str) -> Result<bool> {
        let master = self.wire.call(&[b"SENTINEL", b"MASTER", name.as_bytes()])?;
        Ok(master.field("flags").text()?.contains("failover_in_progress"))
    }

    pub(crate) fn replicas(&mut self, name: &str) -> Result<Replicas> {
        let known = self
            .wire
            .call(&[b"SENTINEL", b"MASTER", name.as_bytes()])?
            .field("num-slaves")
            .integer()?;
        let listed = self.wire.call(&[b"SENTINEL", b"REPLICAS", name.as_bytes()])?.array()?;
        let mut replicas =
            Replicas { has_unlisted: known > listed.len() as i64, ..Replicas::default() };
        for replica in
            listed.iter().filter(|it| !matches!(it.field("slave-priority").integer(), Ok(0)))
        {
            let (address, flags) = (
                join_address(&replica.field("ip").text()?, &replica.field("port").text()?),
                replica.field("flags").text()?,
            );
            if flags.contains("_down") {
                replicas.down.push(address);
                continue;
            }
            replicas.candidates.push(address);
            replicas.can_promote |=
                !flags.contains("disconnected") && !replica.field("runid").text()?.is_empty();
        }
        Ok(replicas)
    }

    /// Has it promote a replica, without asking the other Sentinels.
    pub(crate) fn fail_over(&mut self, name: &str) -> Result {
        self.wire.call(&[b"SENTINEL", b"FAILOVER", name.as_bytes()]).map(drop)
    }
}
