//! Copies one big key in pieces, under a temporary name until it is whole.

use std::time::Instant;

use ringway_backend::{
    BIG_KEY_BYTES, Error as Fault, Kind, Load, Outline, PIECE_BYTES, Piece, Pieces, Reading,
};

use super::big_copy::BigCopy;
use super::read::big_key_refusal;
use super::{Run, STATUS_LIFE, Writers};
use crate::error::Setting;
use crate::spool::Entry;
use crate::{Error, OnConflict, Result};

/// With writers stopped, only expiry can make it start again.
const TRIES: usize = 3;

/// A destination takes one at a time.
pub(crate) struct Transfer {
    from: usize,
    entry: Entry,
    under_way: Option<(Reading, BigCopy)>,
}

pub(crate) enum Advance {
    Unfinished,
    /// With a copy that can catch up, unless the key was dealt with in some other way.
    Finished(Option<Box<BigCopy>>),
    /// The key has become another meanwhile.
    Changed,
}

/// Why no more pieces are copied.
pub(super) enum Halt {
    Changed,
    /// One `DUMP` might do what pieces cannot.
    NeedsDump(Error),
    /// A cache does without it.
    Dropped,
    Failed(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Transfer {
    pub(crate) fn new(from: usize, entry: Entry) -> Self {
        Self { from, entry, under_way: None }
    }

    /// By the key's size on its source.
    pub(crate) fn bytes(&self) -> u64 {
        self.entry.bytes
    }

    /// If it is this key's, and has begun.
    pub(crate) fn copy_of(&mut self, key: &[u8]) -> Option<&mut BigCopy> {
        self.under_way.as_mut().map(|(_, copy)| copy).filter(|copy| copy.entry.key == key)
    }

    pub(crate) fn copied_bytes(&self) -> u64 {
        let share = self.under_way.as_ref().map_or(0.0, |(reading, _)| reading.share());
        (self.entry.bytes as f64 * share) as u64
    }
}

impl Run {
    /// For a move with writers stopped. It tells `on_piece` the bytes of each.
    pub(crate) fn copy_in_pieces(
        &self,
        from: usize,
        entry: &Entry,
        on_piece: impl Fn(u64),
    ) -> Result {
        let _turn = ringway_backend::lock(&self.servers[entry.to].transfer);
        let mut counted = 0;
        for _ in 0..TRIES {
            let mut transfer = Transfer::new(from, entry.clone());
            loop {
                match self.advance(&mut transfer)? {
                    Advance::Unfinished => {}
                    Advance::Finished(_) => {
                        on_piece(entry.bytes - counted);
                        return Ok(());
                    }
                    Advance::Changed => break,
                }
                let copied = transfer.copied_bytes().max(counted);
                on_piece(copied - std::mem::replace(&mut counted, copied));
            }
        }
        Err(self.late_write(from, entry.db, &entry.key))
    }

    /// Copies one piece.
    pub(crate) fn advance(&self, transfer: &mut Transfer) -> Result<Advance> {
        let halt = match self.try_advance(transfer) {
            Ok(advance) => return Ok(advance),
            Err(halt) => halt,
        };
        let Transfer { from, entry, .. } = transfer;
        let abandoned = self.abandon(entry);
        match halt {
            Halt::Changed => return abandoned.map(|()| Advance::Changed),
            Halt::NeedsDump(_) if !self.job.is_too_big(entry.bytes) => {
                self.copy_whole(*from, &mut [entry.clone()])?
            }
            Halt::Dropped => self.drop_copy(*from, entry)?,
            Halt::NeedsDump(error) | Halt::Failed(error) => return Err(error),
        }
        abandoned.map(|()| Advance::Finished(None))
    }

    pub(crate) fn abandon_transfer(&self, transfer: &Transfer) -> Result {
        self.abandon(&transfer.entry)
    }

    fn abandon(&self, entry: &Entry) -> Result {
        self.links.to(entry.to).delete(entry.db, &[&self.job.transfer_key()]).map(drop)
    }

    fn try_advance(&self, transfer: &mut Transfer) -> Result<Advance, Halt> {
        self.job.check_interrupted()?;
        self.job.check_still_ours(&mut self.links.to(transfer.from))?;
        let before = transfer.copied_bytes();
        let Some((reading, copy)) = &mut transfer.under_way else { return self.begin(transfer) };
        if reading.is_done() {
            return self.install(copy);
        }
        let piece = self.read_piece(copy, reading)?;
        let bytes = (copy.entry.bytes as f64 * reading.share()) as u64;
        self.write_piece(copy, &self.job.transfer_key(), &piece, bytes.saturating_sub(before))?;
        Ok(Advance::Unfinished)
    }

    fn begin(&self, transfer: &mut Transfer) -> Result<Advance, Halt> {
        let (from, entry) = (transfer.from, &transfer.entry);
        self.job.note_flow(from, entry.to);
        if self.job.writers == Writers::Proxied {
            // The old owner is the only truth until the switch, and two copies would need twice the room.
            self.links.to(entry.to).delete(entry.db, &[&entry.key])?;
        }
        let read_at = Instant::now();
        let Some(outline) = self.outline(from, entry, &entry.key)? else {
            return Ok(Advance::Finished(None));
        };
        if outline.kind == Kind::Opaque {
            let refusal = big_key_refusal(&self.job.quoted(entry.db, &entry.key), &entry.key);
            return Err(Halt::NeedsDump(refusal));
        }
        let mut copy = BigCopy::new(from, entry.clone(), outline, read_at);
        if self.job.writers == Writers::Stopped && self.keeps_destination(&mut copy)? {
            self.note_copy(&copy)?;
            return Ok(Advance::Finished(None));
        }
        // No command makes a string longer than the longest that a request may hold.
        if outline.kind == Kind::String {
            self.check_word(entry, outline.length)?;
        }
        self.abandon(entry)?;
        transfer.under_way = Some((Reading::whole(&outline, entry.bytes), copy));
        Ok(Advance::Unfinished)
    }

    /// Whether the destination has a value for the key that is to stay.
    fn keeps_destination(&self, copy: &mut BigCopy) -> Result<bool, Halt> {
        let (from, to) = (copy.from, copy.entry.to);
        copy.entry.was_there = self.contains(to, copy.entry.db, &[&copy.entry.key])? == [true];
        match self.job.options.on_conflict {
            _ if !copy.entry.was_there => Ok(false),
            OnConflict::KeepSource => Ok(false),
            OnConflict::KeepDestination => Ok(true),
            OnConflict::Stop if self.has_same_pieces(copy)? => {
                let (entry, outline) = (&copy.entry, &copy.outline);
                self.note_write(to);
                self.with_pieces(to, entry, |it| it.set_deadline(&entry.key, outline))?;
                Ok(true)
            }
            OnConflict::Stop => Err(self.conflict(from, &copy.entry).into()),
        }
    }

    fn install(&self, copy: &mut BigCopy) -> Result<Advance, Halt> {
        let (from, entry, temporary) = (copy.from, copy.entry.clone(), self.job.transfer_key());
        let outline = self.outline(from, &entry, &entry.key)?;
        // One that has outlived its deadline may have expired and been made anew.
        let now = self.job.fleet.hosts[from].server.now();
        let is_same = |it: &Outline| {
            it.kind == copy.outline.kind && copy.outline.deadline.is_none_or(|at| at >= now)
        };
        copy.outline = outline.filter(is_same).ok_or(Halt::Changed)?;
        let built = self.outline(entry.to, &entry, &temporary)?;
        match self.job.writers {
            Writers::Stopped if copy.has_length(built.as_ref(), self.job.horizon(from)) => {}
            Writers::Stopped if self.job.options.cache => return Err(Halt::Dropped),
            // It has yet to catch up, and is compared in the hold.
            Writers::Proxied if copy.has_all_that_was_written(built.as_ref()) => {}
            _ => return Err(Halt::Changed),
        }
        self.note_write(entry.to);
        let installed = self
            .with_pieces(entry.to, &entry, |it| it.install(&temporary, &entry.key, &copy.outline));
        // Also after a failure, since it may have landed.
        self.note_copy(copy)?;
        installed.map(|()| Advance::Finished(Some(Box::new(copy.clone()))))
    }

    fn drop_copy(&self, from: usize, entry: &Entry) -> Result {
        if self.job.options.on_conflict != OnConflict::KeepDestination {
            self.links.to(entry.to).delete(entry.db, &[&entry.key])?;
        }
        let outline = self.outline(from, entry, &entry.key).map_err(Halt::into_error)?;
        let copy = outline.map(|it| BigCopy::new(from, entry.clone(), it, Instant::now()));
        copy.map_or(Ok(()), |copy| self.note_copy(&copy))
    }

    pub(super) fn read_piece(
        &self,
        copy: &mut BigCopy,
        reading: &mut Reading,
    ) -> Result<Piece, Halt> {
        let (from, entry) = (copy.from, &copy.entry);
        let status = self.status(from, &mut self.links.to(from), STATUS_LIFE)?;
        self.check_evictions(from, &status)?;
        self.readable_bytes(from, &status, PIECE_BYTES)?;
        let piece = self.with_pieces(from, entry, |it| it.read(&entry.key, reading))?;
        piece.inspect(|piece| copy.note_fields(piece)).ok_or(Halt::Changed)
    }

    /// `bytes` is how much memory it is known to take.
    pub(super) fn write_piece(
        &self,
        copy: &BigCopy,
        key: &[u8],
        piece: &Piece,
        bytes: u64,
    ) -> Result<(), Halt> {
        let (entry, mut load) = (&copy.entry, Load::default());
        self.check_word(entry, piece.longest_word())?;
        load.add(entry.db, bytes.max(piece.bytes()), false);
        self.claim_room(entry.to, &mut self.links.to(entry.to), &load)?;
        self.note_write(entry.to);
        let is_written = self.with_pieces(entry.to, entry, |it| it.write(key, piece))?;
        if is_written { Ok(()) } else { Err(Halt::Changed) }
    }

    /// A `DUMP` is compressed, and so may fit where the value itself does not.
    fn check_word(&self, entry: &Entry, length: u64) -> Result<(), Halt> {
        match self.fits(entry, length) {
            Ok(true) => Ok(()),
            Ok(false) => Err(Halt::Dropped),
            Err(error) => Err(Halt::NeedsDump(error)),
        }
    }

    /// `key` is the entry's own, or stands in for it.
    pub(super) fn outline(
        &self,
        place: usize,
        entry: &Entry,
        key: &[u8],
    ) -> Result<Option<Outline>, Halt> {
        Ok(self.with_pieces(place, entry, |it| it.outlines(&[key]))?.pop().flatten())
    }

    /// Whatever the server refuses is put down to the entry's key.
    pub(super) fn with_pieces<T>(
        &self,
        place: usize,
        entry: &Entry,
        call: impl FnOnce(&mut dyn Pieces) -> Result<T, Fault>,
    ) -> Result<T, Halt> {
        let outcome = self.links.to(place).run_in(entry.db, |connection| {
            let has_none = || Fault::Invalid("only Redis has keys with parts".to_owned());
            match connection.pieces().ok_or_else(has_none).and_then(call) {
                Err(fault @ (Fault::TimedOut | Fault::Closed(_) | Fault::Deposed)) => Err(fault),
                outcome => Ok(outcome),
            }
        })?;
        outcome.map_err(|fault| {
            let (quoted, is_source) = (self.job.quoted(entry.db, &entry.key), place != entry.to);
            let verb = if is_source { "give" } else { "take" };
            let error = Error::failed(format!("cannot {verb} {quoted} in pieces: {fault}"));
            let error = self.blame(place, error.of_key(&entry.key));
            let cure = format!(
                ". To copy keys of over {} MiB whole, which blocks both their servers, use",
                BIG_KEY_BYTES >> 20
            );
            match fault {
                Fault::Invalid(_) if !is_source => Halt::Failed(error),
                Fault::Denied(_) | Fault::Invalid(_) => {
                    Halt::NeedsDump(error.suggest(&cure, Setting::AllowBigKeys))
                }
                _ => Halt::Failed(error),
            }
        })
    }
}

impl Halt {
    /// For a call that only looks.
    pub(super) fn into_error(self) -> Error {
        match self {
            Self::NeedsDump(error) | Self::Failed(error) => error,
            Self::Changed | Self::Dropped => Error::failed("a big key changed while it was read"),
        }
    }
}
