//! A copy that was made in pieces: how it catches up, and how it is compared with its source.

use std::time::{Duration, Instant};

use ringway_backend::{Kind, Outline, Piece, Reading};

use super::transfer::Halt;
use super::{Fingerprint, Run};
use crate::spool::{Entry, db_of, keys_of};
use crate::{Result, parallel};

/// How long before a copy was read a write may have landed, and still not have been noted.
const NOTING_TIME: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct BigCopy {
    pub(super) from: usize,
    pub(super) entry: Entry,
    /// The source, as it was last read.
    pub(super) outline: Outline,
    read_at: Instant,
    /// How much has been written, of a string or a list.
    written_length: u64,
    /// Of the fields that have been copied: how many expire, and the first and last deadline.
    expiring_fields: u64,
    field_deadlines: Option<[i64; 2]>,
    has_lasting_field: bool,
}

/// What clients have done to a key since its copy last caught up.
#[expect(missing_debug_implementations, reason = "it is internal")]
pub struct Writes {
    /// The fields, members, blocks or entries that they have named.
    pub members: Vec<Vec<u8>>,
    /// Whether they may have changed a stream's pending entries.
    pub may_change_pending: bool,
    /// Of the times to live that they gave it, in milliseconds.
    pub shortest_ttl: Option<i64>,
    /// Of the deadlines that they gave it, on its server's clock.
    pub earliest_deadline: Option<i64>,
}

impl BigCopy {
    pub(super) fn new(from: usize, entry: Entry, outline: Outline, read_at: Instant) -> Self {
        let (expiring_fields, field_deadlines, has_lasting_field) = (0, None, false);
        Self {
            from,
            entry,
            outline,
            read_at,
            written_length: outline.length,
            expiring_fields,
            field_deadlines,
            has_lasting_field,
        }
    }

    pub(crate) fn db(&self) -> ringway_backend::Db {
        self.entry.db
    }

    pub(super) fn note_fields(&mut self, piece: &Piece) {
        for deadline in piece.field_deadlines() {
            let Some(at) = deadline else {
                self.has_lasting_field = true;
                continue;
            };
            let [first, last] = self.field_deadlines.unwrap_or([at; 2]);
            self.field_deadlines = Some([first.min(at), last.max(at)]);
            self.expiring_fields += 1;
        }
    }

    /// A server counts an expired field until it has noticed it.
    pub(super) fn has_length(&self, copy: Option<&Outline>, horizon: i64) -> bool {
        let slack = if self.has_expired_fields(horizon) { self.expiring_fields } else { 0 };
        match copy {
            Some(copy) => {
                copy.kind == self.outline.kind && copy.length.abs_diff(self.outline.length) <= slack
            }
            None => slack > 0 && self.outline.length <= slack,
        }
    }

    /// Catching up adds whatever a string or a list lacks at its end, which would hide the loss of
    /// its start to an eviction.
    pub(super) fn has_all_that_was_written(&self, copy: Option<&Outline>) -> bool {
        !matches!(self.outline.kind, Kind::String | Kind::List)
            || copy.is_some_and(|copy| copy.length == self.written_length)
    }

    fn has_expired_fields(&self, horizon: i64) -> bool {
        self.field_deadlines.is_some_and(|[first, _]| first <= horizon)
    }

    /// If it has expired and been made anew, no journal names what it held before.
    fn may_have_expired(&self, writes: &Writes, horizon: i64) -> bool {
        let age = (self.read_at.elapsed() + NOTING_TIME).as_millis() as i64;
        [self.outline.deadline, writes.earliest_deadline].iter().flatten().any(|&at| at <= horizon)
            || writes.shortest_ttl.is_some_and(|ttl| ttl <= age)
    }
}

impl Run {
    /// Adds it to the keys whose sources are to be deleted.
    pub(super) fn note_copy(&self, copy: &BigCopy) -> Result {
        let last_field = |[_, last]: [i64; 2]| (!copy.has_lasting_field).then_some(last);
        let seen =
            Fingerprint::of_pieces(copy.outline.deadline, copy.field_deadlines.map(last_field));
        self.copied(copy.from).push(&Entry { seen: Some(seen), ..copy.entry.clone() })
    }

    /// A server reports a key for that as it does for a write.
    pub(crate) fn has_lost_fields_to_expiry(
        &self,
        copy: &mut BigCopy,
        is_behind: bool,
    ) -> Result<bool> {
        if copy.expiring_fields == 0 {
            return Ok(false);
        }
        let source = self.outline(copy.from, &copy.entry, &copy.entry.key);
        let Some(source) = source.map_err(Halt::into_error)? else { return Ok(false) };
        let before = std::mem::replace(&mut copy.outline.length, source.length);
        Ok(source.length < before
            || (is_behind && copy.has_expired_fields(self.job.horizon(copy.from))))
    }

    /// Reads again what was written. Returns `false` if the whole key must be copied again.
    pub(crate) fn catch_up(&self, copy: &mut BigCopy, writes: &Writes) -> Result<bool> {
        match self.try_catch_up(copy, writes) {
            Ok(()) => Ok(true),
            Err(Halt::Changed | Halt::NeedsDump(_) | Halt::Dropped) => Ok(false),
            Err(Halt::Failed(error)) => Err(error),
        }
    }

    fn try_catch_up(&self, copy: &mut BigCopy, writes: &Writes) -> Result<(), Halt> {
        let (from, entry, read_at) = (copy.from, copy.entry.clone(), Instant::now());
        let source = self.outline(from, &entry, &entry.key)?.ok_or(Halt::Changed)?;
        let held = self.outline(entry.to, &entry, &entry.key)?.ok_or(Halt::Changed)?;
        let (members, with_pending) = (writes.members.clone(), writes.may_change_pending);
        let reading = Reading::changes(&source, entry.bytes, &held, members, with_pending);
        let is_whole = copy.has_all_that_was_written(Some(&held));
        let mut reading = reading.filter(|_| is_whole).ok_or(Halt::Changed)?;
        if source.kind == Kind::String && !self.fits(&entry, source.length)? {
            return Err(Halt::Dropped);
        }
        while !reading.is_done() {
            self.job.check_interrupted()?;
            let piece = self.read_piece(copy, &mut reading)?;
            self.write_piece(copy, &entry.key, &piece, 0)?;
        }
        // A copy that lost its last member on the way has lost its deadline too.
        if source.deadline.or(held.deadline).is_some() {
            self.note_write(entry.to);
            self.with_pieces(entry.to, &entry, |it| it.set_deadline(&entry.key, &source))?;
        }
        if copy.may_have_expired(writes, self.job.horizon(from)) {
            return Err(Halt::Changed);
        }
        let has_new_deadline = source.deadline != copy.outline.deadline;
        (copy.outline, copy.read_at, copy.written_length) = (source, read_at, source.length);
        if has_new_deadline || copy.expiring_fields > 0 {
            self.note_copy(copy)?;
        }
        Ok(())
    }

    /// The keys of those whose length or deadline is not their source's.
    pub(crate) fn unlike_copies(&self, mut copies: Vec<BigCopy>) -> Result<Vec<Vec<u8>>> {
        let route = |copy: &BigCopy| (copy.from, copy.entry.to, copy.entry.db);
        copies.sort_by_key(route);
        let groups: Vec<_> = copies.chunk_by(|a, b| route(a) == route(b)).collect();
        let unlike = parallel::try_map(&groups, |_, group| {
            let entries: Vec<_> = group.iter().map(|copy| copy.entry.clone()).collect();
            let (from, to, _) = route(&group[0]);
            let outlines = self.outlines(from, &entries)?.into_iter();
            let pairs = group.iter().zip(outlines.zip(self.outlines(to, &entries)?));
            let unlike = pairs.filter(|(copy, (source, held))| match source {
                Some(source) => !self.is_like(copy, source, held.as_ref()),
                None => held.is_some(),
            });
            Ok(unlike.map(|(copy, _)| copy.entry.key.clone()).collect::<Vec<_>>())
        })?;
        Ok(unlike.concat())
    }

    fn is_like(&self, copy: &BigCopy, source: &Outline, held: Option<&Outline>) -> bool {
        BigCopy { outline: *source, ..copy.clone() }.has_length(held, self.job.horizon(copy.from))
            && held.is_none_or(|held| source.expires_with(held, self.job.deadline_slack()))
    }

    fn outlines(&self, place: usize, entries: &[Entry]) -> Result<Vec<Option<Outline>>> {
        self.links.to(place).run_in(db_of(entries), |connection| {
            connection.pieces().map_or(Ok(Vec::new()), |it| it.outlines(&keys_of(entries)))
        })
    }

    /// Whether the destination has the source's content. It takes little memory, whatever the size.
    pub(super) fn has_same_pieces(&self, copy: &mut BigCopy) -> Result<bool, Halt> {
        let (from, entry) = (copy.from, copy.entry.clone());
        let held = self.outline(entry.to, &entry, &entry.key)?;
        let Some(held) = held.filter(|held| held.kind == copy.outline.kind) else {
            return Ok(false);
        };
        if !held.kind.has_members() {
            return Ok(self.has_same_digest([from, entry.to], entry.db, &entry.key)?);
        }
        let mut reverse = BigCopy::new(entry.to, Entry { to: from, ..entry }, held, copy.read_at);
        Ok(self.has_all_members(copy)?
            && (held.length == copy.outline.length || self.has_all_members(&mut reverse)?))
    }

    fn has_all_members(&self, copy: &mut BigCopy) -> Result<bool, Halt> {
        let (entry, slack) = (copy.entry.clone(), self.job.deadline_slack());
        let mut reading = Reading::whole(&copy.outline, entry.bytes);
        while !reading.is_done() {
            self.job.check_interrupted()?;
            let piece = self.read_piece(copy, &mut reading)?;
            if !self
                .with_pieces(entry.to, &entry, |it| it.has_members(&entry.key, &piece, slack))?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
