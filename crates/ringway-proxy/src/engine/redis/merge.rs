//! Makes one reply of several nodes' replies.

use std::sync::Arc;

use bytes::Bytes;

use super::info::Info;
use super::{key_scan, server};
use crate::routing::View;
use crate::wire::redis::error;
use crate::wire::redis::reply::{elements, integer, is_error, string};
use crate::wire::{Effect, Rope, number};

/// How many epochs a cursor tells apart.
const EPOCHS: u64 = 256;

/// Unless it says otherwise, an error from any node is the reply.
pub(crate) enum Merge {
    Same(Effect),
    Sum(Effect),
    /// The sum over pairs of replies of the first less the second.
    Differences,
    /// For each key in turn, the part that has its value.
    Values(Vec<u16>),
    /// The client has turned replies off.
    Nothing,
    /// The proxy has the reply already, and there are no parts.
    Fixed(&'static str),
    /// Each reply is to a transaction of flushes.
    Flushed,
    Least,
    /// The first reply that is no error, if there is one.
    Killed,
    /// 1 for each script that every server has.
    Everywhere,
    /// From these nodes, leaving out the keys that no client could reach there.
    Keys(Arc<View>, Vec<usize>),
    /// As `Keys`, from this one of the view's members.
    Scan(Arc<View>, usize),
    /// With the tag for its cursor.
    KeyScan(u64),
    /// As `Keys`. With none, it is this nil.
    RandomKey(Arc<View>, Vec<usize>, &'static str),
    /// Of the nodes that answer.
    Info(Box<Info>),
    /// With the pool's number of databases.
    Settings(u32),
    Channels,
    MemoryStats,
}

/// A place in a scan of the whole pool: one of the view's members, and that node's own cursor.
pub(super) struct Cursor {
    pub(super) member: usize,
    pub(super) inner: u64,
}

impl Merge {
    pub(crate) fn write(&self, replies: &[Bytes], out: &mut Rope) {
        match self {
            Self::Nothing => return,
            Self::Fixed(reply) => return out.write(reply.as_bytes()),
            Self::Info(info) => return out.push(info.write(replies)),
            _ => {}
        }
        let rank = |reply: &&Bytes| match self {
            // A node that runs no script says least about the one that cannot be killed.
            Self::Killed => (is_error(reply), reply.starts_with(b"-NOTBUSY")),
            _ => (!is_error(reply), false),
        };
        let Some(foremost) = replies.iter().min_by_key(rank) else { return };
        if is_error(foremost) {
            return out.push(foremost.clone());
        }
        self.combine(foremost, replies, out).unwrap_or_else(|| {
            out.push(error("a node's reply is not of the kind that this command gives"));
        });
    }

    pub(crate) fn is_write(&self) -> bool {
        matches!(self, Self::Same(Effect::Write) | Self::Sum(Effect::Write) | Self::Flushed)
    }

    pub(crate) fn held_bytes(&self) -> usize {
        if let Self::Values(order) = self { size_of_val(&order[..]) } else { 0 }
    }

    /// Writes nothing unless it can write the whole reply.
    fn combine(&self, foremost: &Bytes, replies: &[Bytes], out: &mut Rope) -> Option<()> {
        let arrays = || replies.iter().map(|reply| elements(reply)).collect::<Option<Vec<_>>>();
        match self {
            Self::Same(_) | Self::Killed | Self::Nothing | Self::Fixed(_) | Self::Info(_) => {
                out.push(foremost.clone());
            }
            Self::Flushed => {
                out.write(
                    arrays()?.into_iter().flatten().find(|it| is_error(it)).unwrap_or(b"+OK\r\n"),
                );
            }
            Self::Least => out.push(replies.iter().min_by_key(|it| integer(it))?.clone()),
            Self::RandomKey(view, nodes, nil) => {
                out.push(
                    server::random_key(view, nodes, replies).cloned().unwrap_or((*nil).into()),
                );
            }
            Self::Settings(databases) => server::write_settings(foremost, *databases, out)?,
            Self::KeyScan(tag) => key_scan::write_page(foremost, *tag, out)?,
            Self::Channels => server::write_channels(foremost, out)?,
            Self::MemoryStats => {
                server::write_summed(&replies.iter().map(|it| &it[..]).collect::<Vec<_>>(), out)?
            }
            Self::Sum(_) => {
                let sum = replies.iter().try_fold(0, |sum, it| integer(it)?.checked_add(sum))?;
                write!(out, ":{sum}\r\n");
            }
            Self::Differences => {
                let add = |sum: i64, pair: &[Bytes]| {
                    sum.checked_add(integer(&pair[0])?)?.checked_sub(integer(&pair[1])?)
                };
                write!(out, ":{}\r\n", replies.chunks(2).try_fold(0, add)?);
            }
            Self::Values(order) => {
                let (mut arrays, parts) = (arrays()?, order.iter().map(|&part| usize::from(part)));
                let values = parts.map(|part| Some((&replies[part], arrays[part].next()?)));
                write_array(&values.collect::<Option<Vec<_>>>()?, out);
            }
            Self::Everywhere => {
                let mut arrays = arrays()?;
                let mut answers: Vec<_> = arrays.pop()?.map(|it| (&replies[0], it)).collect();
                for array in arrays {
                    answers.iter_mut().zip(array).for_each(|(all, one)| all.1 = all.1.min(one));
                }
                write_array(&answers, out);
            }
            Self::Keys(view, nodes) => {
                let lists = arrays()?.into_iter().zip(nodes).zip(replies);
                let keys = lists.flat_map(|((keys, &node), reply)| served(view, node, reply, keys));
                write_array(&keys.collect::<Vec<_>>(), out);
            }
            Self::Scan(view, member) => {
                let mut page = elements(&replies[0])?;
                let inner = number(string(page.next()?)?)?;
                let next = Cursor { member: member + usize::from(inner == 0), inner };
                let Some(cursor) = next.number(view).map(|it| it.to_string()) else {
                    out.push(error("a node's SCAN cursor is too large to share 64 bits with the node's number; scan each node directly"));
                    return Some(());
                };
                let keys =
                    served(view, view.members[*member], &replies[0], elements(page.next()?)?);
                write!(out, "*2\r\n${}\r\n{cursor}\r\n", cursor.len());
                write_array(&keys.collect::<Vec<_>>(), out);
            }
        }
        Some(())
    }
}

fn served<'a>(
    view: &View,
    node: usize,
    reply: &'a Bytes,
    keys: impl Iterator<Item = &'a [u8]>,
) -> impl Iterator<Item = (&'a Bytes, &'a [u8])> {
    let served = keys.filter(move |key| string(key).is_some_and(|key| view.serves(node, key)));
    served.map(move |key| (reply, key))
}

/// Each element comes after the reply that it lies in.
pub(super) fn write_array(elements: &[(&Bytes, &[u8])], out: &mut Rope) {
    write!(out, "*{}\r\n", elements.len());
    elements.iter().for_each(|(reply, element)| out.push_part(reply, element));
}

impl Cursor {
    /// Passes over ejected nodes, and returns `None` if no other is left.
    ///
    /// One from before a commit starts again, since a scan may repeat keys but not miss them.
    pub(super) fn read(number: u64, view: &View) -> Option<Self> {
        let members = view.members.len();
        let place = if number % EPOCHS == view.stage.epoch % EPOCHS { number / EPOCHS } else { 0 };
        let (first, inner) = ((place % members as u64) as usize, place / members as u64);
        let member = (first..members).find(|&member| !view.is_ejected(view.members[member]))?;
        Some(Self { member, inner: if member == first { inner } else { 0 } })
    }

    /// Past the last member it is 0.
    fn number(&self, view: &View) -> Option<u64> {
        if self.member == view.members.len() {
            return Some(0);
        }
        let place =
            self.inner.checked_mul(view.members.len() as u64)?.checked_add(self.member as u64)?;
        place.checked_mul(EPOCHS)?.checked_add(view.stage.epoch % EPOCHS)
    }
}
