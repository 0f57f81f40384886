//! The key that a move keeps on its servers until it ends. Copies look like strays, so nothing
//! else may change keys while it is there. It is in the pool's first database only.

use ringway_backend::{MARKER, RESERVED, SEAL_CHANNEL};
use xxhash_rust::xxh3::xxh3_64;

use crate::link::Link;
use crate::pool::{Host, Pool};
use crate::{Error, Options, Result};

const FORMAT: &str = "ringway move 1";
/// Ends the identities of a move under traffic.
const LIVE: &str = "-live";
/// In place of the run, once a move under traffic has made its last copy.
const SEALED: &str = "sealed";

/// It is stored as lines: [`FORMAT`], the run, the two identities, and the two labels.
#[derive(Clone, PartialEq)]
pub(crate) struct Marker {
    /// Differs for each run, so that one can tell when another has taken over.
    pub(crate) run: String,
    /// Of the old topology and the new. They are equal when strays are being moved home.
    identities: [String; 2],
    labels: [String; 2],
}

impl Marker {
    pub(crate) fn new(pools: [&Pool; 2], options: &Options) -> Self {
        // A move that takes keys to be on their new servers is not the one that copies them there.
        let claim = if options.already_there == Some(true) { "-there" } else { "" };
        Self {
            run: ringway_backend::nonce(),
            identities: pools.map(|pool| identity(pool) + claim),
            labels: options.labels.clone().map(|label| label.escape_debug().to_string()),
        }
    }

    /// Makes it that of a move under traffic, which `migrate` must not take for its own.
    pub(crate) fn make_live(&mut self) {
        self.identities.iter_mut().for_each(|identity| identity.push_str(LIVE));
    }

    /// A server that holds this has all its copies. One restored from an earlier snapshot does not.
    pub(crate) fn sealed(&self, server: &str, evictions: u64) -> Self {
        Self { run: format!("{SEALED} {server} {evictions}"), ..self.clone() }
    }

    /// Whether it is sealed, and its server has evicted nothing since. A restart counts from 0.
    pub(crate) fn is_intact(&self, server: &str, evictions: u64) -> bool {
        match self.run.split(' ').collect::<Vec<_>>()[..] {
            [SEALED, sealed_on, count] if sealed_on == server => count == evictions.to_string(),
            [SEALED, _, _] => evictions == 0,
            _ => false,
        }
    }

    pub(crate) fn key(pool: &Pool) -> Vec<u8> {
        pool.reserved_key(MARKER)
    }

    pub(crate) fn read(link: &mut Link, key: &[u8]) -> Result<Option<Self>> {
        let Some(bytes) = link.get(key)? else { return Ok(None) };
        match String::from_utf8_lossy(&bytes).lines().collect::<Vec<_>>()[..] {
            [FORMAT, run, old, new, old_label, new_label] => Ok(Some(Self {
                run: run.to_owned(),
                identities: [old, new].map(str::to_owned),
                labels: [old_label, new_label].map(|label| label.replace(char::is_control, "")),
            })),
            _ => Err(link.host.blame(Error::failed("holds the marker of a move that this release cannot read; finish that move with the release that began it"))),
        }
    }

    pub(crate) fn write(&self, link: &mut Link, key: &[u8]) -> Result {
        link.run_in(0, |connection| connection.mark(key, self.text().as_bytes()))
    }

    /// Also publishes the barrier of keyspace events. Returns `false` if the server refused that.
    pub(crate) fn write_with_barrier(&self, link: &mut Link, key: &[u8]) -> Result<bool> {
        let text = self.text();
        link.run_in(0, |connection| match connection.notifying() {
            Some(it) => it.mark_and_publish(key, text.as_bytes(), SEAL_CHANNEL),
            None => connection.mark(key, text.as_bytes()).map(|()| true),
        })
    }

    pub(crate) fn text(&self) -> String {
        let ([old, new], [old_label, new_label]) = (&self.identities, &self.labels);
        format!("{FORMAT}\n{}\n{old}\n{new}\n{old_label}\n{new_label}\n", self.run)
    }

    /// The same for a move and its reverse, and for no other.
    pub(crate) fn pair_id(&self) -> u64 {
        let [old, new] = self.identities.each_ref().map(|identity| xxh3_64(identity.as_bytes()));
        old.wrapping_add(new)
    }

    /// Whether this move finishes or reverses the one that left `found`.
    pub(crate) fn continues(&self, found: &Self) -> bool {
        let [old, new] = &found.identities;
        [[old, new], [new, old]].contains(&self.identities.each_ref())
    }

    /// The refusal to do anything else while this move is unfinished.
    pub(crate) fn unfinished(&self, host: &Host) -> Error {
        let [old, new] = &self.labels;
        if self.identities[0].ends_with(LIVE) {
            return host.blame(Error::failed(format!(
                "holds the marker of an unfinished move, whose copies look like strays; see `ringway reshard --status`, and finish or abort it. \
                 If the pool is idle, as when this server was abandoned, restored or promoted, delete its key {RESERVED}{MARKER}"
            )));
        }
        Error::failed(if self.identities[0] == self.identities[1] {
            format!("a move of strays is unfinished; finish it with `ringway audit {old} --fix`")
        } else {
            format!(
                "a move is unfinished, and its copies look like strays; finish it with `ringway migrate {old} {new}`, or reverse it with `ringway migrate {new} {old}`"
            )
        })
    }
}

/// Stands for a topology's content: its placement, and where its nodes are.
fn identity(pool: &Pool) -> String {
    let mut servers: Vec<_> = pool
        .hosts
        .iter()
        .map(|host| {
            format!("{}\n{}\n{}\n", host.name, host.server.address(), host.server.access().db)
        })
        .collect();
    servers.sort_unstable();
    servers.push(String::from_utf8_lossy(pool.prefix()).into_owned());
    // Absent without `databases`, so that the markers of earlier releases still match.
    servers.extend(pool.topology().option("databases").map(|count| format!("\n{count}")));
    format!("{}-{:016x}", pool.topology().fingerprint(), xxh3_64(servers.concat().as_bytes()))
}
