//! `WATCH`: a transaction runs only if nobody has written its key since it was read.

use super::{STRINGS, any_of};
use crate::simulation::client::{Client, NoReply, words};
use crate::simulation::executor::{below, one_in};

pub(super) async fn update(client: &Client) -> Result<(), NoReply> {
    let (pool, key) = (&client.proxy.pool, any_of(STRINGS));
    let entry = |reply: Vec<u8>| {
        let entry = words(&reply).pop()?.parse().expect("a reply is a place in the history");
        pool.history.note_answered(entry);
        Some(entry)
    };
    for _ in (0..1 + below(3)).take_while(|_| pool.has_clients.get()) {
        client.send(&[&format!("WATCH k{key}"), &format!("get k{key}")]);
        // One Redis cannot fail a watch, so a client need not look.
        client.receive().await.ok();
        let read = entry(client.receive().await?).expect("it is never nil");
        pool.think().await;
        // A second watch must not make up for a first that has been lost.
        if one_in(4) {
            client.ask(&[&format!("WATCH k{key}")]).await?;
        }
        if one_in(8) {
            client.ask(&["UNWATCH"]).await?;
        } else if let Some(write) =
            entry(client.ask(&["MULTI", &format!("incr k{key}"), "EXEC"]).await?)
        {
            pool.history.note_watched(read, write);
        }
    }
    Ok(())
}
