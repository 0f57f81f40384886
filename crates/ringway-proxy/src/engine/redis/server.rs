//! What one Redis would say of itself, made of what the nodes say.

use bytes::Bytes;
use ringway_backend::is_reserved;

use super::merge::write_array;
use crate::lock;
use crate::routing::View;
use crate::wire::Rope;
use crate::wire::redis::bulk;
use crate::wire::redis::reply::{elements, integer, pairs, string};

/// Until a node has said. The table has every command of that release.
pub(super) const ASSUMED_VERSION: &str = "7.0.0";
/// How the names of secret settings end.
const SECRETS: &[&str] = &["pass", "auth", "password", "secret", "token", "api-key", "api_key"];
/// Where the copier hears of writes.
const TRACKING_CHANNEL: &[u8] = b"__redis__:invalidate";

pub(super) fn version_order(version: &str) -> Vec<u32> {
    version.split('.').map(|part| part.parse().unwrap_or(0)).collect()
}

/// The name and version of the oldest server, among those that have been connected to.
pub(super) fn lowest_release(view: &View) -> Option<(String, String)> {
    let releases =
        view.members.iter().filter_map(|&node| lock(&view.backends[node].release).clone());
    releases.min_by_key(|(_, version)| version_order(version))
}

/// `CONFIG GET`, without secrets, and with the pool's number of databases.
pub(super) fn write_settings(reply: &Bytes, databases: u32, out: &mut Rope) -> Option<()> {
    let is_secret =
        |name: &[u8]| SECRETS.iter().any(|end| name.to_ascii_lowercase().ends_with(end.as_bytes()));
    let settings: Vec<_> = pairs(reply)?.filter(|(name, _)| !is_secret(name)).collect();
    write_map_header(reply, settings.len(), out);
    for (name, value) in settings {
        out.push(bulk(name));
        match name {
            b"databases" => out.push(bulk(databases.to_string().as_bytes())),
            _ => out.write(value),
        }
    }
    Some(())
}

/// `PUBSUB CHANNELS`, without those that a move uses.
pub(super) fn write_channels(reply: &Bytes, out: &mut Rope) -> Option<()> {
    let is_clients =
        |it: &&[u8]| string(it).is_some_and(|name| !is_reserved(name) && name != TRACKING_CHANNEL);
    write_array(
        &elements(reply)?.filter(is_clients).map(|it| (reply, it)).collect::<Vec<_>>(),
        out,
    );
    Some(())
}

/// `MEMORY STATS`. Counts are summed, and ratios are the first node's.
pub(super) fn write_summed(maps: &[&[u8]], out: &mut Rope) -> Option<()> {
    let mut fields: Vec<(&[u8], Vec<&[u8]>)> = Vec::new();
    for map in maps {
        for (name, value) in pairs(map)? {
            match fields.iter_mut().find(|(known, _)| *known == name) {
                Some((_, values)) => values.push(value),
                None => fields.push((name, vec![value])),
            }
        }
    }
    write_map_header(maps[0], fields.len(), out);
    for (name, values) in fields {
        out.push(bulk(name));
        let counts: Option<Vec<_>> = values.iter().map(|it| integer(it)).collect();
        match counts.filter(|_| !name.ends_with(b"-per-key")) {
            Some(counts) => write!(out, ":{}\r\n", counts.into_iter().fold(0, i64::saturating_add)),
            None if name.starts_with(b"db.") && write_summed(&values, out).is_some() => {}
            None => out.write(values[0]),
        }
    }
    Some(())
}

/// In the protocol of `like`.
fn write_map_header(like: &[u8], pairs: usize, out: &mut Rope) {
    if like.starts_with(b"%") {
        write!(out, "%{pairs}\r\n")
    } else {
        write!(out, "*{}\r\n", 2 * pairs)
    }
}

/// `RANDOMKEY`. For each of `nodes` in turn, the replies are its size and as many draws as the others'.
pub(super) fn random_key<'a>(
    view: &View,
    nodes: &[usize],
    replies: &'a [Bytes],
) -> Option<&'a Bytes> {
    let candidate = |(&node, replies): (&usize, &'a [Bytes])| {
        let key =
            replies[1..].iter().find(|it| string(it).is_some_and(|key| view.serves(node, key)))?;
        // The least of these falls to each node in proportion to its size.
        Some((-(1.0 - fastrand::f64()).ln() / integer(&replies[0])?.max(1) as f64, key))
    };
    let candidates =
        nodes.iter().zip(replies.chunks(replies.len() / nodes.len())).filter_map(candidate);
    candidates.min_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, key)| key)
}
