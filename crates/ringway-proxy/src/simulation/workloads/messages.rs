//! Publishers and subscribers.

use super::publications::{Checkpoint, Span};
use super::{STRINGS, any_of};
use crate::simulation::client::{Client, NoReply, words};
use crate::simulation::executor::{below, one_in, pick};

/// Each after the start of its commands' names. No message matches two.
const TOPICS: [(&str, &str); 5] =
    [("", "news"), ("P", "log.*"), ("S", "k0"), ("S", "k1"), ("P", "__keyspace@0__:*")];
/// The first of them, where no key's owner bears on what is heard.
const PLAIN_TOPICS: usize = 2;

pub(super) async fn publish(client: &Client) -> Result<(), NoReply> {
    let pool = &client.proxy.pool;
    for _ in 0..1 + below(3) {
        let (key, payload) = (any_of(STRINGS), format!("m{}", pool.next_serial()));
        let message = format!("{} {payload}", pick(&["news", "news", "log.a"]));
        let publish = format!("PUBLISH {message}");
        match below(10) {
            0..4 => client.ask(&[&publish]).await?,
            4..6 => client.ask(&[&format!("EVAL PUBLISH 1 k{key} {message}")]).await?,
            6 => client.ask(&[&format!("EVAL PUBLISH 0 {message}")]).await?,
            7 => client.ask(&["MULTI", &format!("get k{key}"), &publish, "EXEC"]).await?,
            _ => client.ask(&[&format!("SPUBLISH k{} {payload}", below(2))]).await?,
        };
        pool.workloads.publications.note_answered(payload);
    }
    Ok(())
}

/// Changes its subscriptions now and then, and ends with a `PING`.
pub(super) async fn subscribe(client: &Client) -> Result<(), NoReply> {
    let (pool, log) = (&client.proxy.pool, &client.proxy.pool.workloads.publications);
    let (hearing, mut current) = (log.add_subscriber(&client.name), Vec::new());
    let topics = &TOPICS[..if one_in(2) { PLAIN_TOPICS } else { TOPICS.len() }];
    let ask = async |command: &str| {
        client.send(&[command]);
        loop {
            match &words(&client.receive().await?)[..] {
                [kind, .., payload] if kind.ends_with("message") => {
                    hearing.borrow_mut().payloads.push(payload.clone());
                }
                _ => return Ok(()),
            }
        }
    };
    // As on Redis, the reply to any but a subscription comes behind all that was published before.
    let catch_up = async |command: &str| {
        let published = log.len();
        ask(command).await?;
        let heard = hearing.borrow().payloads.len();
        hearing.borrow_mut().checkpoints.push(Checkpoint { published, heard });
        Ok(())
    };
    for _ in (0..2 + below(10)).take_while(|_| pool.has_clients.get()) {
        let (prefix, topic) = pick(topics);
        match current.iter().position(|&(name, _)| name == topic) {
            None => {
                ask(&format!("{prefix}SUBSCRIBE {topic}")).await?;
                let spans = &mut hearing.borrow_mut().spans;
                current.push((topic, spans.len()));
                spans.push(Span { topic, publications: log.len()..usize::MAX });
            }
            Some(place) if one_in(4) => {
                let (_, span) = current.remove(place);
                hearing.borrow_mut().spans[span].publications.end = log.len();
                catch_up(&format!("{prefix}UNSUBSCRIBE {topic}")).await?;
            }
            Some(_) if one_in(2) => catch_up("PING").await?,
            Some(_) => {}
        }
        pool.think().await;
    }
    catch_up("PING").await
}
