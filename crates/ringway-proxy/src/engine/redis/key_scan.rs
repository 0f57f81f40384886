//! `HSCAN`, `SSCAN` and `ZSCAN`. A cursor means nothing to another server, so it carries the epoch.
//!
//! That goes in high bits, which Redis ignores. So a proxy of an earlier release can pass it on as it is.

use bytes::Bytes;

use super::merge::Merge;
use super::spread::Scattered;
use crate::engine::session::Part;
use crate::routing::View;
use crate::wire::redis::reply::{elements, string};
use crate::wire::redis::request::Command;
use crate::wire::redis::{bulk, error};
use crate::wire::{Rope, number};

/// With the tag above them, a cursor is still exact as a JavaScript number.
const NODE_BITS: u32 = 45;
const TAGS: u64 = 255;

/// For a pool with a record. A scan from before a commit starts again, since it may repeat but not miss.
pub(super) fn scatter(command: Command<'_>, node: usize, view: &View) -> Scattered {
    let tag = 1 + view.stage.epoch % TAGS;
    let request = match number::<u64>(command.word(2)).map(|cursor| (cursor >> NODE_BITS, cursor)) {
        Some((given @ 1..=TAGS, cursor)) => {
            let cursor = if given == tag { cursor - (tag << NODE_BITS) } else { 0 };
            command.with_words(&[(2, cursor.to_string())])
        }
        _ => Bytes::copy_from_slice(command.frame),
    };
    Scattered { parts: vec![Part::new(node, request)], merge: Merge::KeyScan(tag) }
}

pub(super) fn write_page(reply: &Bytes, tag: u64, out: &mut Rope) -> Option<()> {
    let mut page = elements(reply)?;
    let (cursor, members) = (number::<u64>(string(page.next()?)?)?, page.next()?);
    match cursor >> NODE_BITS {
        0 if cursor != 0 => {
            out.write(b"*2\r\n");
            out.push(bulk((cursor + (tag << NODE_BITS)).to_string().as_bytes()));
            out.push_part(reply, members);
        }
        1..=TAGS => out.push(error(
            "a node's cursor is too large to carry the pool's epoch; scan that node directly",
        )),
        _ => out.push(reply.clone()),
    }
    Some(())
}
