//! Nodes whose keys are said to be on their new servers already, as after a failover.

use crate::migration::{Job, fleet};
use crate::{Error, Result, parallel};

#[derive(PartialEq)]
pub(super) enum OldAddress {
    /// It leads to the server that has the node's keys.
    Same,
    /// It is silent, or a replica. Nothing need wait for what was sent there.
    Superseded,
    /// Another server, which still takes the proxies' writes.
    Rival,
}

pub(super) fn probe(job: &Job) -> Result<Vec<OldAddress>> {
    parallel::try_map(&job.old.hosts, |node, old| {
        let Some(place) = job.fleet.of_old[node] else { return Ok(OldAddress::Same) };
        let (holder, holder_status) = (&job.fleet.hosts[place], &job.fleet.statuses[place]);
        if job.options.already_there != Some(true)
            || holder.server.address() == old.server.address()
        {
            return Ok(OldAddress::Same);
        }
        let spare_key = job.old.reserved_key("probe:");
        Ok(match fleet::status(old) {
            Ok(status) if old.is_same_server(&status, holder, holder_status, &spare_key)? => {
                OldAddress::Same
            }
            Ok(status) if !status.is_replica => OldAddress::Rival,
            _ => OldAddress::Superseded,
        })
    })
}

pub(super) fn check(job: &Job, addresses: &[OldAddress]) -> Result {
    let rival = job.old.hosts.iter().zip(addresses).find(|(_, it)| **it == OldAddress::Rival);
    rival.map_or(Ok(()), |(host, _)| {
        Err(host.blame(Error::failed(
            "still takes the proxies' writes, which its new server would lack; use --copy, or first stop it or make it a replica",
        )))
    })
}
