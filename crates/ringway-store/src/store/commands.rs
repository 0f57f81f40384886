//! A store's calls that act on what one key holds: counting, claiming, expiry, and any Redis command.

use std::time::Duration;

use ringway_backend::{Answered, Op, Outcome, Protocol, quoted_key};

use super::{Store, check_ttl};
use crate::{Error, Result};

/// They would change a connection that later calls use, or leave it with replies that nobody awaits.
const OF_CONNECTIONS: &str = "asking auth client discard exec hello monitor multi psubscribe psync punsubscribe quit \
    readonly readwrite replconf reset script select ssubscribe subscribe sunsubscribe sync unsubscribe unwatch watch";

/// After a time-out, one would go on waiting, and take an element that nobody then gets.
const BLOCKING: &str = "blmove blmpop blpop brpop brpoplpush bzmpop bzpopmax bzpopmin";

/// What Redis has answered to [`Store::command`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reply {
    /// There is no such key, field or the like.
    Nil,
    /// A number.
    Integer(i64),
    /// A string, or a status such as `OK`.
    Bytes(Vec<u8>),
    /// Several replies. A map comes as its keys and values in turn.
    Array(Vec<Reply>),
}

impl Store {
    /// Adds `amount` to a counter in one step, and returns its new value. An absent key counts from 0,
    /// and one that is there keeps its expiry. On memcached a counter stops at 0.
    ///
    /// # Errors
    ///
    /// As for [`set`](Self::set), or if the value is not an integer. It is never sent twice, so after a
    /// node's failure it has counted once or not at all.
    pub fn increment(&self, key: impl AsRef<[u8]>, amount: i64) -> Result<i64> {
        match self.write_one(Op::Increment(key.as_ref(), amount))? {
            Outcome::Answer(Answered::Integer(count)) => Ok(count),
            _ => Err(Error::failed("a node has answered an increment with no number")),
        }
    }

    /// Stores a value only if the key is absent, in one step, and returns whether it did.
    ///
    /// # Errors
    ///
    /// As for [`set`](Self::set).
    pub fn set_if_absent(
        &self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        ttl: Option<Duration>,
    ) -> Result<bool> {
        check_ttl(ttl)?;
        // memcached deletes what is there if it has no room for the value, even one that it would not store.
        if self.access.protocol == Protocol::Memcached && self.get(&key)?.is_some() {
            return Ok(false);
        }
        Ok(matches!(
            self.write_one(Op::SetIfAbsent(key.as_ref(), value.as_ref(), ttl))?,
            Outcome::Done(true)
        ))
    }

    /// Has a key expire after `ttl`, or never, and returns whether it is there.
    ///
    /// # Errors
    ///
    /// As for [`set`](Self::set).
    pub fn expire(&self, key: impl AsRef<[u8]>, ttl: Option<Duration>) -> Result<bool> {
        check_ttl(ttl)?;
        let key = key.as_ref();
        if matches!(self.write_one(Op::Expire(key, ttl))?, Outcome::Done(true)) {
            return Ok(true);
        }
        // `PERSIST` says the same of a key that has no expiry as of one that is absent.
        let may_be_there = ttl.is_none() && self.access.protocol == Protocol::Redis;
        Ok(may_be_there && self.command(key, [b"EXISTS", key])? == Reply::Integer(1))
    }

    /// Runs any other Redis command on the owner of `key`. `words` are the whole command, the key too.
    ///
    /// ```no_run
    /// # let store = ringway_store::Store::open(&"".parse()?)?;
    /// let added = store.command("cart:42", ["HSET", "cart:42", "apples", "3"])?;
    /// assert_eq!(added, ringway_store::Reply::Integer(1));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// Any other key in it must share that owner through a hash tag or a group, which is not checked.
    /// It counts as a write, so it waits for a change of nodes, and it is never sent twice.
    ///
    /// # Errors
    ///
    /// As for [`set`](Self::set); if the server answers with an error or is not Redis; if `key` is not among
    /// the words; for a command that blocks; or for one about the connection, such as `SELECT`, `MULTI` or `SUBSCRIBE`.
    pub fn command<W: AsRef<[u8]>>(
        &self,
        key: impl AsRef<[u8]>,
        words: impl IntoIterator<Item = W>,
    ) -> Result<Reply> {
        let (key, words) = (key.as_ref(), Vec::from_iter(words));
        let words: Vec<_> = words.iter().map(W::as_ref).collect();
        if !words.iter().skip(1).any(|word| *word == key) {
            return Err(Error::invalid(format!(
                "the key {} is not in the command; give its name and all its arguments, the key too",
                quoted_key(key)
            )));
        } else if is_among(OF_CONNECTIONS, words[0]) {
            return Err(Error::invalid(format!(
                "{} would change a connection that the store shares; use a Redis client for it",
                quoted_key(words[0])
            )));
        }
        let mut options = words.iter().take_while(|word| !is_among("streams", word));
        if is_among(BLOCKING, words[0])
            || (is_among("xread xreadgroup", words[0])
                && options.any(|word| is_among("block", word)))
        {
            return Err(Error::invalid(format!(
                "{} could block for longer than the store's time-out; use its form that does not block, or a Redis client",
                quoted_key(words[0])
            )));
        }
        match self.write_one(Op::Command(key, &words))? {
            Outcome::Answer(answer) => Ok(Reply::of(answer)),
            _ => unreachable!("a command that has run has an answer"),
        }
    }

    fn write_one(&self, op: Op<'_>) -> Result<Outcome> {
        Ok(self.execute_writes(&[op])?.remove(0))
    }
}

fn is_among(names: &str, word: &[u8]) -> bool {
    names.split(' ').any(|name| name.as_bytes().eq_ignore_ascii_case(word))
}

impl Reply {
    fn of(answer: Answered) -> Self {
        match answer {
            Answered::Nil => Self::Nil,
            Answered::Integer(number) => Self::Integer(number),
            Answered::Bytes(bytes) => Self::Bytes(bytes),
            Answered::Array(answers) => Self::Array(answers.into_iter().map(Self::of).collect()),
        }
    }
}
