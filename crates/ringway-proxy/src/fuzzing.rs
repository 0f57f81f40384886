//! Checks that hold for any input to a parser. The fuzzer and the seeded tests share them.
//!
//! Each feeds its input whole and in pieces, and requires the same outcome.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use ringway::{Node, Placement, Topology};

use crate::PoolSettings;
use crate::engine::session::{Decision, Part, Question, Session};
use crate::routing::{Pool, Route, View};
use crate::wire::{Dialect, Expect, Framed, Framer, Inbox, Rope};

static REDIS: LazyLock<Pool> = LazyLock::new(|| pool("redis"));
static MEMCACHED: LazyLock<Pool> = LazyLock::new(|| pool("memcached"));

/// Requests whose replies would be merged from the bytes under test.
const REDIS_SPLITS: &[u8] = b"MGET a b c d e\nDEL a b c d e\nKEYS *\nSCAN 0\nSCRIPT EXISTS a b\n";
const MEMCACHED_SPLITS: &[u8] = b"get a b c d e\ngets a a\nmg a c v\nflush_all\n";

pub fn redis_requests(input: &[u8]) {
    assert_pieces_agree(input, |pieces| requests(&REDIS, pieces));
}

pub fn memcached_requests(input: &[u8]) {
    assert_pieces_agree(input, |pieces| requests(&MEMCACHED, pieces));
}

pub fn redis_replies(input: &[u8]) {
    assert_pieces_agree(input, |pieces| replies(Dialect::Resp3, Expect::One, pieces));
    assert_discarding_finds_the_end(Dialect::Resp3, input);
    merge(&REDIS, REDIS_SPLITS, input);
}

pub fn memcached_replies(input: &[u8]) {
    for expect in [Expect::One, Expect::Silence, Expect::Quiet] {
        assert_pieces_agree(input, |pieces| replies(Dialect::Memcached, expect, pieces));
    }
    assert_discarding_finds_the_end(Dialect::Memcached, input);
    merge(&MEMCACHED, MEMCACHED_SPLITS, input);
}

fn assert_pieces_agree(input: &[u8], run: impl Fn(&mut dyn Iterator<Item = &[u8]>) -> Vec<Bytes>) {
    let whole = run(&mut [input].into_iter());
    assert_eq!(run(&mut input.chunks(1)), whole, "{}", input.escape_ascii());
    // The fuzzer's time is better spent on more inputs than on every cut of each.
    let step = if cfg!(test) { 1 } else { input.len() / 2 + 1 };
    for cut in (0..input.len()).step_by(step) {
        assert_eq!(run(&mut [&input[..cut], &input[cut..]].into_iter()), whole, "cut at {cut}");
    }
}

fn pool(protocol: &str) -> Pool {
    let nodes = ["a", "b", "c"].map(|name| Node::new(name).with_address(name));
    let builder = Topology::builder().option("protocol", protocol).option("hash_tag", "{}");
    let topology = builder.nodes(nodes).build().unwrap();
    let settings = PoolSettings::plain(Placement::new(&topology).unwrap());
    Pool::new(0, View::new(settings).unwrap())
}

/// Gives `each` a request that is forwarded whole, or else what was decided.
fn decide(
    pool: &Pool,
    pieces: &mut dyn Iterator<Item = &[u8]>,
    mut each: impl FnMut(Result<Part, Decision>),
) {
    let view: Arc<View> = pool.view();
    let (mut session, mut inbox) = (Session::new(&view, 1), Inbox::default());
    for piece in pieces {
        inbox.extend(piece);
        loop {
            let keys = &mut Default::default();
            match session.next(&mut inbox, &mut Route::new(pool, &view, keys, false, pool.started))
            {
                Decision::Incomplete => break,
                // Its parts are checked, and it is then answered as if by nodes that refuse all.
                Decision::Ask(question) => {
                    let parts = match *question {
                        Question::Shared(parts, _)
                        | Question::Blocking(parts, _)
                        | Question::Watching(parts, _) => parts,
                        Question::Subscription(_) | Question::Clients(_) => Vec::new(),
                    };
                    let answers = vec![Ok(Bytes::from("-ERR no\r\n")); parts.len().max(1)];
                    session.redis_mut().expect("it has asked").answers = answers;
                    parts.into_iter().for_each(|part| each(Ok(part)));
                }
                last @ Decision::ReplyAndClose(_) => return each(Err(last)),
                Decision::Forward { node, length, expect } => {
                    let mut request = Rope::default();
                    session.forward(&mut inbox, length, &mut request);
                    each(Ok(Part { node, request, expect }));
                }
                other => each(Err(other)),
            }
        }
    }
}

/// What would be sent to nodes. Each must be one request, and each own reply at most one reply.
fn requests(pool: &Pool, pieces: &mut dyn Iterator<Item = &[u8]>) -> Vec<Bytes> {
    let (dialect, mut log) = (pool.view().dialect(), Vec::new());
    let sent = |node: usize, expect: Expect, request: Bytes| {
        if dialect != Dialect::Memcached {
            let others =
                if let Expect::Transaction(commands) = expect { commands as usize + 1 } else { 0 };
            let frames = replies(dialect, Expect::One, &mut [&request[..]].into_iter());
            assert_eq!((frames.len(), frames.concat()), (others + 1, request.to_vec()));
        }
        [format!("{node} {expect:?} ").as_bytes(), &request].concat().into()
    };
    decide(pool, pieces, |decided| match decided {
        Ok(part) => log.push(sent(part.node, part.expect, part.request.to_bytes())),
        Err(Decision::Scatter(parts, _)) => {
            log.extend(
                parts.iter().map(|part| sent(part.node, part.expect, part.request.to_bytes())),
            );
        }
        Err(Decision::Reply(reply)) => {
            assert_one_reply(dialect, &reply);
            // Some replies hold the time.
            log.push(reply.slice(..reply.len().min(1)));
        }
        _ => log.push("closed".into()),
    });
    log
}

fn assert_one_reply(dialect: Dialect, reply: &[u8]) {
    let is_exempt = reply.is_empty() || reply == b"ERROR\r\n" || reply.starts_with(b"STAT ");
    let whole = Framed::Whole { length: reply.len(), kept: reply.len() };
    assert!(
        is_exempt || Framer::new(dialect).frame(reply, Expect::One) == whole,
        "{}",
        reply.escape_ascii()
    );
}

/// The replies, up to any that is malformed.
fn replies(
    dialect: Dialect,
    expect: Expect,
    pieces: &mut dyn Iterator<Item = &[u8]>,
) -> Vec<Bytes> {
    let (mut framer, mut inbox, mut replies) = (Framer::new(dialect), Inbox::default(), Vec::new());
    for piece in pieces {
        inbox.extend(piece);
        loop {
            match framer.frame(&inbox, expect) {
                Framed::Whole { length, kept } => replies.push(inbox.take(length).slice(..kept)),
                Framed::Partial { at_least } => break assert!(at_least > inbox.len()),
                Framed::Malformed => return replies,
            }
        }
    }
    replies
}

fn assert_discarding_finds_the_end(dialect: Dialect, input: &[u8]) {
    let Framed::Whole { length, .. } = Framer::new(dialect).frame(input, Expect::One) else {
        return;
    };
    let (mut framer, mut inbox) = (Framer::new(dialect), Inbox::default());
    let end = input.chunks(1).position(|byte| {
        inbox.extend(byte);
        let is_partial = matches!(framer.frame(&inbox, Expect::One), Framed::Partial { .. });
        is_partial.then(|| framer.discard(&mut inbox)).is_none()
    });
    assert_eq!(end, Some(length - 1), "{}", input.escape_ascii());
}

/// Whatever the nodes reply, a client gets exactly one reply.
fn merge(pool: &Pool, requests: &[u8], input: &[u8]) {
    let dialect = pool.view().dialect();
    let replies = replies(dialect, Expect::One, &mut [input].into_iter());
    decide(pool, &mut [requests].into_iter(), |decided| {
        let Err(Decision::Scatter(parts, merge)) = decided else {
            panic!("each of these requests is merged")
        };
        if !replies.is_empty() {
            let (replies, mut out) =
                (replies.iter().cycle().take(parts.len()).cloned(), Rope::default());
            merge.write(&replies.collect::<Vec<_>>(), &[], &mut out);
            assert_one_reply(dialect, &out.to_bytes());
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs `check` on each sample, and on seeded mixes of them with a few bytes changed.
    fn exercise(check: fn(&[u8]), samples: &str) {
        let samples: Vec<_> = samples
            .split_inclusive("\n\n")
            .map(|it| it.trim().replace('\n', "\r\n") + "\r\n")
            .collect();
        samples.iter().for_each(|sample| check(sample.as_bytes()));
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..600 {
            let picked = (0..3).flat_map(|_| random.choice(&samples).unwrap().bytes());
            let mut input: Vec<_> = picked.collect();
            for _ in 0..random.usize(..3) {
                let at = random.usize(..input.len());
                input[at] = *random.choice(b"\r\n\0 *$-019\"\\q\x80").unwrap();
            }
            check(&input);
        }
    }

    #[test]
    fn redis_requests_may_be_cut_anywhere() {
        exercise(redis_requests, include_str!("../seeds/redis_requests.txt"));
    }

    #[test]
    fn redis_replies_may_be_cut_anywhere() {
        exercise(redis_replies, include_str!("../seeds/redis_replies.txt"));
    }

    #[test]
    fn memcached_requests_may_be_cut_anywhere() {
        exercise(memcached_requests, include_str!("../seeds/memcached_requests.txt"));
    }

    #[test]
    fn memcached_replies_may_be_cut_anywhere() {
        exercise(memcached_replies, include_str!("../seeds/memcached_replies.txt"));
    }
}
