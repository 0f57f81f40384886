//! Nodes whose keys are said to be on their new servers already, as after a failover.

use std::time::Duration;

use ringway_backend::{Access, Endpoint, Error as Fault, Server};

use super::Job;
use crate::error::Setting;
use crate::pool::Host;
use crate::{Error, Result, parallel};

/// The pool is down for as long as this waits for a server that is said to be gone.
const SILENCE: Duration = Duration::from_secs(1);

#[derive(PartialEq)]
pub(crate) enum OldAddress {
    /// It leads to the server that has the node's keys.
    Same,
    /// It is silent, or a replica. Nothing need wait for what was sent there.
    Superseded,
    /// Another server, which may still take the proxies' writes.
    Rival,
}

pub(crate) fn probe(job: &Job) -> Result<Vec<OldAddress>> {
    parallel::try_map(&job.old.hosts, |node, old| {
        let Some(place) = job.fleet.of_old[node] else { return Ok(OldAddress::Same) };
        let (holder, holder_status) = (&job.fleet.hosts[place], &job.fleet.statuses[place]);
        if job.options.already_there != Some(true)
            || holder.server.address() == old.server.address()
        {
            return Ok(OldAddress::Same);
        }
        let spare_key = job.old.reserved_key("probe:");
        let access =
            Access { timeout: job.options.timeout.min(SILENCE), ..old.server.access().clone() };
        Ok(
            match Server::new(old.server.address(), &access)
                .connect("ringway-check")
                .and_then(|mut it| it.status())
            {
                Ok(status) if old.is_same_server(&status, holder, holder_status, &spare_key)? => {
                    OldAddress::Same
                }
                Ok(status) if status.role.is_replica => OldAddress::Superseded,
                Err(Fault::TimedOut) => OldAddress::Superseded,
                Err(Fault::Closed(_)) if !is_listening(old, job) => OldAddress::Superseded,
                // One that turns this connection away may still serve those that the proxies have.
                _ => OldAddress::Rival,
            },
        )
    })
}

fn is_listening(host: &Host, job: &Job) -> bool {
    let address = host.server.present_address();
    let endpoint = Endpoint::parse(&address, host.server.access().protocol.default_port());
    endpoint.is_ok_and(|endpoint| endpoint.is_listening(job.options.timeout.min(SILENCE)))
}

pub(crate) fn check(job: &Job, addresses: &[OldAddress]) -> Result {
    let rival = job.old.hosts.iter().zip(addresses).find(|(_, it)| **it == OldAddress::Rival);
    rival.map_or(Ok(()), |(host, _)| {
        Err(host.blame(
            Error::failed(
                "is up, so it still takes the proxies' writes, and its new server would miss them",
            )
            .suggest(
                "; stop it or make it a replica first, or have its keys copied with",
                Setting::Copy,
            ),
        ))
    })
}
