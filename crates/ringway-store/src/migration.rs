//! Runs the steps of a move in order, with writers stopped.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use ringway::Topology;

use crate::engine::{Checked, Fleet, Job, Outcome, Run, Start, Writers, check_distinct};
use crate::link::Link;
use crate::pool::{Host, Pool};
use crate::progress::{Counter, KEYS_A_BATCH};
use crate::spool::db_of;
use crate::{Error, Options, Result, StoredKey, parallel};

/// A move of data from one topology to another, checked and ready to run. Writers must be stopped.
///
/// Preparing one changes nothing. Running it copies every key whose server changes, confirms each
/// copy, and only then deletes its source. If it is cut short at any moment, the same move
/// finishes the job, and the reverse move undoes it.
///
/// ```no_run
/// # let [old, new]: [ringway::Topology; 2] = ["".parse()?, "".parse()?];
/// use ringway_store::{Migration, Options};
///
/// let migration = Migration::prepare(&old, &new, &Options::default())?;
/// println!("{} keys will move", migration.moving_keys());
/// let moved = migration.run()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Migration {
    pub(crate) checked: Checked,
}

impl Migration {
    /// Checks the servers, and scans them for the keys that move between `old` and `new`.
    ///
    /// # Errors
    ///
    /// If a node is unreachable, a replica, in cluster mode, short of room, rights or databases, or
    /// unable to take another's keys or search indexes;
    /// if two new nodes are one server; if there are strays or active writers; or if a
    /// different move is unfinished.
    pub fn prepare(old: &Topology, new: &Topology, options: &Options) -> Result<Self> {
        let pools = [Pool::of(old, options.timeout)?, Pool::of(new, options.timeout)?];
        Self::checked(Job::between(pools, Writers::Stopped, options)?, Start::Adopting)
    }

    /// Prepares to move every stray to its owner. A stray may be a stale or deleted value, which
    /// this brings back.
    ///
    /// # Errors
    ///
    /// As for [`prepare`](Self::prepare).
    pub fn of_strays(topology: &Topology, options: &Options) -> Result<Self> {
        let pool = Pool::of(topology, options.timeout)?;
        let fleet = Fleet::of_one(&pool, &[])?;
        check_distinct(&pool, &fleet.of_new)?;
        let mut job = Job::new([pool.clone(), pool], fleet, Writers::Stopped, options)?;
        job.moves_strays = true;
        Self::checked(job, Start::Adopting)
    }

    /// For a store, whose own writes wait. It goes on writing after a failure, so a key on its new
    /// owner may be stale, unless a crash cut this very move short and nothing was written since.
    pub(crate) fn for_store(
        old: &Pool,
        new: &Pool,
        options: &Options,
        has_written: bool,
    ) -> Result<Self> {
        let fleet = Fleet::of_two(old, new, options)?;
        let job = Job::new([old.clone(), new.clone()], fleet, Writers::Stopped, options)?;
        Self::checked(job, if has_written { Start::Fresh } else { Start::AdoptingIfMarked })
    }

    fn checked(job: Job, start: Start) -> Result<Self> {
        Ok(Self { checked: Checked::new(Arc::new(job), start)? })
    }

    /// Returns how many keys the servers hold.
    pub fn keys(&self) -> u64 {
        self.checked.keys()
    }

    /// Returns how many of them must move.
    pub fn moving_keys(&self) -> u64 {
        self.checked.holdings().iter().map(|held| held.moving_keys()).sum()
    }

    /// Returns whether the counts are from a sample.
    #[doc(hidden)] // For the command line. Any release may change it.
    pub fn is_estimate(&self) -> bool {
        self.checked.holdings().iter().any(|held| held.is_estimate)
    }

    /// Returns about how much of their servers' memory those take.
    pub fn moving_bytes(&self) -> u64 {
        self.flows().map(|(.., bytes)| bytes).sum()
    }

    /// Returns the source, the destination, the keys and their bytes, for each pair of nodes.
    pub fn flows(&self) -> impl Iterator<Item = (&str, &str, u64, u64)> {
        let (job, hosts) = (&self.checked.job, &self.checked.job.fleet.hosts);
        self.checked.holdings().iter().enumerate().flat_map(move |(from, held)| {
            // A renamed source goes by its old name.
            let old_node = job.fleet.of_old.iter().position(|&place| place == Some(from));
            let source = old_node.map_or(&*hosts[from].name, |node| &*job.old.hosts[node].name);
            held.flows
                .iter()
                .map(move |(&to, flow)| (source, &*hosts[to].name, flow.keys, flow.bytes))
        })
    }

    /// Returns up to twenty moving keys of over 8 MiB, the biggest first.
    pub fn big_keys(&self) -> Vec<StoredKey> {
        self.checked.big_keys()
    }

    /// Returns whether an earlier run of this move, or of its reverse, is unfinished.
    pub fn resumes(&self) -> bool {
        self.checked.resumes
    }

    /// Describes what the check found that could mean lost or stale keys, or that it could not look into.
    pub fn warnings(&self) -> Vec<String> {
        self.checked.job.warnings()
    }

    /// Returns the error that [`run`](Self::run) would give at once, because of a big key of a
    /// module's type, or a blocked client.
    #[doc(hidden)] // For the command line. Any release may change it.
    pub fn refusal(&self) -> Option<Error> {
        self.checked.approved().err()
    }

    /// Moves the keys, and returns how many. It succeeds only once a fresh scan finds no stray.
    /// It deletes no source until the new owner's replicas have the copy, and waits for as long as they
    /// stay connected.
    ///
    /// # Errors
    ///
    /// On a key that its new owner cannot take, a blocked client, a conflict, too little room, an eviction, a restart, a writer,
    /// or a node that fails. No key is then lost: each is on its old owner, its new one or both.
    pub fn run(self) -> Result<u64> {
        self.run_and_report().map(|outcome| outcome.moved_keys)
    }

    /// As [`run`](Self::run), with all that there is to say.
    #[doc(hidden)] // For the command line. Any release may change it.
    pub fn run_and_report(mut self) -> Result<Outcome> {
        let run = self.connect()?;
        self.begin(&run)?;
        let unfinished = |state: &'static str| {
            move |error: Error| error.and(format!("{state}; run the same command again to go on"))
        };
        let writes = run.count_writes()?;
        self.copy(&run, writes.as_deref(), false)
            .map_err(unfinished("No source key was deleted"))?;
        let finish = || {
            let moved = run.clean(false)?;
            let left = run.verify(Some(self.keys()))?;
            run.check_writers(writes.as_deref())?;
            run.await_deletions()?;
            run.finish(moved, &left)
        };
        finish().map_err(unfinished("The move is unfinished"))
    }

    /// As [`Self::run`], but calls `switch` between copying and cleaning. A failure before that
    /// takes the copies back, and any failure ends the move, since the store goes on writing.
    pub(crate) fn run_and_switch(mut self, switch: impl FnOnce()) -> Result<u64> {
        let kept = |error: Error| error.and("The old nodes are kept, with all their keys");
        let run = self.connect().map_err(kept)?;
        // The store's writes wait meanwhile, so it does not wait for replicas without end.
        if let Err(error) = self.begin(&run).and_then(|()| self.copy(&run, None, true)) {
            // What cannot be taken back is a stray, which the next change refuses to go over.
            // The marker of a crashed move must outlast this try, since its keys are on both sides.
            self.undo(&run, !self.resumes());
            return Err(kept(error));
        }
        switch();
        let moved = run.clean(true).and_then(|moved| run.verify(Some(self.keys())).map(|_| moved));
        let unmarked = run
            .unmark()
            .inspect_err(|_| self.on_new_connections(|_, link| self.checked.job.unmark(link)));
        moved.and_then(|moved| unmarked.map(|()| moved)).map_err(|error| {
            error.and("The new nodes are in force, and any key left on an old owner is now a stray")
        })
    }

    fn connect(&self) -> Result<Run> {
        self.checked.approved()?;
        Run::connect(&self.checked.job, &self.connection_name())
    }

    /// What the connections of every run of this move, or of its reverse, are called at first.
    fn connection_prefix(&self) -> String {
        format!("ringway-move-{:016x}-", self.checked.job.marker.pair_id())
    }

    fn connection_name(&self) -> String {
        self.connection_prefix() + &self.checked.job.marker.run
    }

    fn begin(&mut self, run: &Run) -> Result {
        let takes_over = run.earlier_runs()?.contains(&true) || self.resumes();
        run.mark(|_| false)?;
        if takes_over {
            // What an earlier run sent can land late, even after its process has gone.
            let (prefix, own) = (self.connection_prefix(), self.connection_name());
            run.kill(&|name| name.starts_with(&prefix) && name != own)?;
            run.delete_temporary_keys()?;
            self.checked.survey_again(run)?;
        }
        run.copy_functions()
    }

    /// Copies every moving key, and confirms that nothing has disturbed the servers meanwhile.
    fn copy(&self, run: &Run, writes: Option<&[Option<u64>]>, is_wait_bounded: bool) -> Result {
        let (survey, has_failed) = (self.checked.approved()?, AtomicBool::new(false));
        let counter =
            Counter::of_copying(&run.job.options, self.moving_keys(), self.moving_bytes());
        run.on_each(|place| {
            let batches = survey.holdings[place].moving.batches(counter.batch_size());
            run.each_batch(batches, &has_failed, |batch| {
                counter.paced(batch).try_for_each(|batch| {
                    let (keys, copied) = (batch.len(), run.copy(survey, place, batch)?);
                    counter.advance_by(keys - copied.big.len(), copied.bytes);
                    for (_, entry) in &copied.big {
                        run.copy_in_pieces(place, entry, |bytes| counter.pace_piece(bytes))?;
                        counter.advance(1);
                    }
                    Ok(())
                })
            })
        })?;
        run.await_replicas(is_wait_bounded)?;
        run.check_primaries()?;
        run.check_no_evictions()?;
        run.check_writers(writes)?;
        run.blocked_clients()?.map_or(Ok(()), Err)
    }

    /// Deletes the copies that a run made, on every server that still answers.
    fn undo(&self, run: &Run, unmarks: bool) {
        let job = &self.checked.job;
        self.on_new_connections(|place, link| {
            job.check_still_ours(link)?;
            // A user who may not kill can still take the copies back.
            link.kill(&|name| name.starts_with(&self.connection_prefix())).ok();
            for batch in
                (0..job.fleet.hosts.len()).flat_map(|from| run.copied(from).batches(KEYS_A_BATCH))
            {
                let batch = batch?;
                let ours = batch.iter().filter(|it| it.to == place && !it.was_there);
                link.delete(
                    db_of(&batch),
                    &ours.map(|entry| entry.key.as_slice()).collect::<Vec<_>>(),
                )?;
            }
            if unmarks { job.unmark(link) } else { Ok(()) }
        });
    }

    /// For after a failure, which may have ended the run's own. A server that fails again is left as it is.
    fn on_new_connections(&self, work: impl Fn(usize, &mut Link) -> Result + Sync) {
        let work_on = |place, host: &Host| work(place, &mut host.connect("ringway-undo")?);
        parallel::map(&self.checked.job.fleet.hosts, work_on);
    }
}

impl fmt::Debug for Migration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Migration")
            .field("moving_keys", &self.moving_keys())
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use ringway::Node;
    use ringway_backend::{Access, Op};

    use super::*;

    #[test]
    fn a_key_that_was_met_twice_is_cleaned_in_either_order() -> Result {
        let options = Options::default();
        let [old, new] = ["a", "z"].map(|name| {
            let topology = Topology::builder().node(Node::new(name)).build().unwrap();
            Pool::new(&topology, &Access::memory(), &[]).unwrap()
        });
        let keys: Vec<_> = (0..KEYS_A_BATCH).map(|number| format!("key:{number}")).collect();
        let sets: Vec<_> = keys.iter().map(|key| Op::Set(key.as_bytes(), b"v", None)).collect();
        old.hosts[0].connect("test")?.run(|it| it.execute(&sets, false))?;

        let migration = Migration::for_store(&old, &new, &options, true)?;
        let (first, second) = (migration.connect()?, migration.connect()?);
        migration.copy(&first, None, true)?;
        migration.copy(&second, None, true)?;
        let source = migration.checked.job.fleet.of_old[0].unwrap();
        for batch in first.copied(source).batches(KEYS_A_BATCH) {
            batch?.iter().try_for_each(|entry| second.copied(source).push(entry))?;
        }
        assert_eq!(second.clean(true)?, KEYS_A_BATCH as u64);
        Ok(())
    }
}
