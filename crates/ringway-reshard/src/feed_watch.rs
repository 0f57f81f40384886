//! A frozen copier reads no feed, and what it does not read would push keys out of its sources'
//! memory. So the proxies end such feeds. A copier that wakes up then starts its copy again.

use std::time::{Duration, Instant};

use ringway_backend::{Access, ClientKind, Result, Server};
use ringway_store::__internal::parallel_map;
use tracing::warn;

use crate::Record;

const WATCH_TIME: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(20);
/// A server holds output only once the sockets on the way are full.
const MOST_UNREAD_BYTES: u64 = 64 << 10;

/// Watches these servers for a second, or until the copier is heard from. Returns whether any
/// still has a feed.
pub fn end_unread_feeds(
    record: &Record,
    addresses: &[&str],
    access: &Access,
    is_copier_silent: impl Fn() -> bool + Sync,
) -> bool {
    // A dead server must not keep the others unwatched for long.
    let access = &Access { timeout: access.timeout.min(WATCH_TIME), ..access.clone() };
    let until = Instant::now() + WATCH_TIME;
    let watch = |address: &str| -> Result<bool> {
        let mut connection = Server::new(address, access).connect("ringway-feed-watch")?;
        let Some(clients) = connection.clients() else { return Ok(false) };
        // Once only, since the proxies may have thousands of subscribers there.
        let mut feeds = clients.list(ClientKind::Subscribers)?;
        feeds.retain(|client| record.term_of_copier(&client.name).is_some());
        loop {
            for feed in feeds.iter().filter(|feed| feed.output_bytes > MOST_UNREAD_BYTES) {
                clients.kill(std::slice::from_ref(feed))?;
                warn!(
                    address,
                    "closed an unresponsive copier's connection, whose unread change \
                     notifications were filling the node's memory"
                );
            }
            if feeds.is_empty() || Instant::now() > until || !is_copier_silent() {
                return Ok(!feeds.is_empty());
            }
            std::thread::sleep(LOOK_EVERY);
            feeds = clients.list(ClientKind::Among(&feeds))?;
        }
    };
    parallel_map(addresses, |_, address| watch(address))
        .into_iter()
        .any(|it| matches!(it, Ok(true)))
}
