//! Lists a Redis server's keys, and sizes them.

use std::time::Duration;

use super::Redis;
use super::reply::Reply;
use crate::{BIG_KEY_BYTES, Key, Result, Scanning};

/// A page blocks its server for about a quarter of a millisecond.
const KEYS_A_PAGE: u128 = 400;
/// A distant server's clients wait for the network anyway, so a page has one more key for every
/// microsecond of round trip past this, up to a limit.
const NEAR: Duration = Duration::from_micros(300);
const MOST_KEYS_A_PAGE: u128 = 2000;
/// A key with more elements than the first sample takes more memory than [`SURELY_EXACT_BYTES`].
const FIRST_SAMPLE: &[u8] = b"64";
const SURELY_EXACT_BYTES: u64 = 1 << 10;
/// For a key that seems big, perhaps only by a few large elements.
const SECOND_SAMPLE: &[u8] = b"4096";
/// About all that a key can have without being big. Unlike 0, it bounds the work on one that has grown.
const WHOLE_SAMPLE: &[u8] = b"262144";
/// How much is walked in one round trip, which the server may run without a break.
const WALKED_BYTES: u64 = 2 << 20;

impl Scanning for Redis {
    fn start_scan(&mut self, prefix: &[u8]) -> Result {
        self.pattern = prefix.iter().flat_map(|&byte| [b'\\', byte]).chain([b'*']).collect();
        self.cursor = Some(b"0".to_vec());
        Ok(())
    }

    fn scan(&mut self) -> Result<Option<Vec<Key>>> {
        let Some(cursor) = self.cursor.take() else { return Ok(None) };
        let traits = self.traits()?;
        let more = traits.round_trip.saturating_sub(NEAR).as_micros() * u128::from(traits.has_room);
        let count = MOST_KEYS_A_PAGE.min(KEYS_A_PAGE + more).to_string();
        let page = self.wire.call(&[
            b"SCAN",
            &cursor,
            b"MATCH",
            &self.pattern,
            b"COUNT",
            count.as_bytes(),
        ])?;
        let [cursor, keys] = page.first()?;
        self.cursor = Some(cursor.bytes()?).filter(|cursor| cursor != b"0");
        keys.list_of_bytes().map(Some)
    }

    fn sizes(&mut self, keys: &[&[u8]]) -> Result<Vec<Option<u64>>> {
        let mut sizes = self.sampled_sizes(keys, FIRST_SAMPLE)?;
        for (range, sample) in [
            (BIG_KEY_BYTES + 1..=u64::MAX, SECOND_SAMPLE),
            (SURELY_EXACT_BYTES..=BIG_KEY_BYTES, WHOLE_SAMPLE),
        ] {
            let is_doubtful = |&place: &usize| sizes[place].is_some_and(|it| range.contains(&it));
            let mut doubtful: Vec<_> = (0..keys.len()).filter(is_doubtful).collect();
            while !doubtful.is_empty() {
                let (mut places, mut bytes) = (Vec::new(), 0);
                while bytes < WALKED_BYTES
                    && let Some(place) = doubtful.pop()
                {
                    bytes += sizes[place].unwrap_or(0);
                    places.push(place);
                }
                let some: Vec<_> = places.iter().map(|&place| keys[place]).collect();
                for (place, size) in places.into_iter().zip(self.sampled_sizes(&some, sample)?) {
                    sizes[place] = size;
                }
            }
        }
        Ok(sizes)
    }

    fn rough_sizes(&mut self, keys: &[&[u8]]) -> Result<Vec<Option<u64>>> {
        self.sampled_sizes(keys, FIRST_SAMPLE)
    }

    fn contains(&mut self, keys: &[&[u8]]) -> Result<Vec<bool>> {
        // Usually all are there or none is, and one command can tell.
        let count = match keys {
            [] => Reply::Integer(0),
            _ => self.wire.reply_to(&[&[&b"EXISTS"[..]], keys].concat())?,
        };
        if let Reply::Integer(count) = count
            && [0, keys.len() as i64].contains(&count)
        {
            return Ok(vec![count > 0; keys.len()]);
        }
        let replies = self.wire.for_each_key(&[b"EXISTS"], keys, &[])?.into_iter();
        replies.map(|reply| Ok(count_in(reply)? > Some(0))).collect()
    }

    fn idle_seconds(&mut self, keys: &[&[u8]]) -> Result<Option<Vec<u64>>> {
        let replies = self.wire.for_each_key(&[b"OBJECT", b"IDLETIME"], keys, &[])?.into_iter();
        let present = replies.filter(|reply| !matches!(reply, Reply::Nil));
        Ok(present.map(|reply| reply.integer().ok().map(i64::unsigned_abs)).collect())
    }
}

impl Redis {
    fn sampled_sizes(&mut self, keys: &[&[u8]], sample: &[u8]) -> Result<Vec<Option<u64>>> {
        let replies =
            self.wire.for_each_key(&[b"MEMORY", b"USAGE"], keys, &[b"SAMPLES", sample])?;
        replies.into_iter().map(count_in).collect()
    }
}

/// In a cluster, a key of a slot in mid-move is redirected; it then counts for nothing.
fn count_in(reply: Reply) -> Result<Option<u64>> {
    match reply {
        Reply::Nil => Ok(None),
        _ if matches!(reply.error_code(), Some("MOVED" | "ASK")) => Ok(Some(0)),
        _ => Ok(Some(reply.integer()?.unsigned_abs())),
    }
}
