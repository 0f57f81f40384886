//! The steps of a move under traffic. The resharding protocol says when each runs, and on which keys.

mod big_keys;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use ringway::Topology;
use ringway_backend::{Access, Db, Key, Protocol, lock};

pub use self::big_keys::PieceCopied;
use crate::engine::already_there::{self, OldAddress};
use crate::engine::{
    Checked, Copied, Job, Outcome, Run, Start, Tally, Writers, check_sentinel_names,
};
use crate::pool::{Pool, slices};
use crate::progress::KEYS_A_BATCH;
use crate::scan::keep_biggest;
use crate::spool::{Entry, Position};
use crate::{Error, Migration, Options, Result, StoredKey, parallel};

/// On each host. Journals are collected between the steps of a scan.
const PAGES_A_STEP: usize = 32;
const BATCHES_A_CONFIRMATION: usize = 16;
const HEAVIEST_KEYS: usize = 5;

/// A move whose servers have been told apart. Nothing is changed until it connects, and nothing is
/// copied unless it has passed its check.
#[expect(missing_debug_implementations, reason = "it is internal")]
pub struct LiveMove {
    job: Arc<Job>,
    /// What is at each old node's address, where its keys are said to be elsewhere already.
    old_addresses: Vec<OldAddress>,
    plan: Option<Migration>,
    run: Option<Run>,
    /// For each host, how far its copies of this pass are confirmed. Empty before the first pass.
    confirmed: Vec<Mutex<Position>>,
    /// The database of the keys that the scan last returned.
    scanned: Db,
    /// For each host, whether it must hold the marker. A promoted replica may never have had it.
    is_marked: Vec<bool>,
    /// How many sources have been deleted, and how many keys stay on each host once that is verified.
    cleaned: u64,
    left: Option<Vec<u64>>,
    big: big_keys::BigKeys,
    /// Of this pass's scan.
    tally: Tally,
}

/// What came of copying some keys.
#[derive(Debug, Default)]
pub struct KeysCopied {
    /// By their sizes on their sources.
    pub bytes: u64,
    /// The heaviest of those that were copied.
    pub heaviest: Vec<StoredKey>,
    /// Those that were not, because they must go in pieces.
    pub big: Vec<Key>,
}

impl LiveMove {
    /// `new` gives the credentials for the nodes of both.
    pub fn new(
        old: &Topology,
        new: &Topology,
        options: &Options,
        is_interrupted: Arc<AtomicBool>,
    ) -> Result<Self> {
        let access = Access::read(new, options.timeout).map_err(Error::from_backend)?;
        let old_access = access.with_sentinels_of(old).map_err(Error::from_backend)?;
        let pools = [Pool::new(old, &old_access, &[])?, Pool::new(new, &access, &[])?];
        check_sentinel_names(&pools)?;
        let mut job = Job::between(pools, Writers::Proxied, options)?;
        job.is_interrupted = is_interrupted;
        let old_addresses = already_there::probe(&job)?;
        Ok(Self {
            is_marked: vec![false; job.fleet.hosts.len()],
            cleaned: 0,
            left: None,
            job: Arc::new(job),
            old_addresses,
            plan: None,
            run: None,
            confirmed: Vec::new(),
            scanned: 0,
            big: big_keys::BigKeys::default(),
            tally: Tally::default(),
        })
    }

    /// Scans the servers, and checks that the keys can be copied.
    pub fn check(&mut self, resumes: bool) -> Result {
        already_there::check(&self.job, &self.old_addresses)?;
        let start = if resumes { Start::Adopting } else { Start::Fresh };
        self.plan = Some(Migration { checked: Checked::new(Arc::clone(&self.job), start)? });
        Ok(())
    }

    /// What the check found.
    pub fn plan(&self) -> Option<&Migration> {
        self.plan.as_ref()
    }

    /// For each old node, `None` if its address is given up, or else which new node has its server, if any.
    pub fn successors(&self) -> Vec<Option<Option<usize>>> {
        let fleet = &self.job.fleet;
        let successor = |place| fleet.of_new.iter().position(|&new| new == Some(place));
        let nodes = fleet.of_old.iter().zip(&self.old_addresses);
        nodes
            .map(|(place, address)| place.filter(|_| *address == OldAddress::Same).map(successor))
            .collect()
    }

    /// Whether a connection can be ended from outside.
    pub fn can_kill(&self) -> bool {
        self.job.protocol() == Protocol::Redis
    }

    /// Returns what went amiss without stopping the move.
    pub fn warnings(&self) -> Vec<String> {
        self.job.warnings()
    }

    /// Opens the only connections through which this run will change anything.
    pub fn connect(&mut self, name: &str) -> Result {
        self.run = Some(Run::connect(&self.job, name)?);
        Ok(())
    }

    /// Ends, on every server, the connections whose names match.
    pub fn kill(&self, matches: &(dyn Fn(&str) -> bool + Sync)) -> Result {
        self.run()?.kill(matches)
    }

    /// Returns whether nothing that was sent can land any more, or the next run can see to that.
    pub fn close(&mut self) -> bool {
        // If this fails, the next run sees to it.
        self.abandon_big_copy().ok();
        let Some(run) = self.run.take() else { return true };
        self.left = None;
        run.close()
    }

    /// For after an error. Returns whether a node has failed over, and the next run can go on with its
    /// new primary.
    pub fn follow_failover(&mut self) -> bool {
        let Some((job, failed_over)) = self.job.after_failover() else { return false };
        self.is_marked
            .iter_mut()
            .zip(failed_over)
            .for_each(|(it, has_failed_over)| *it &= !has_failed_over);
        self.job = Arc::new(job);
        true
    }

    /// Returns words for a node whose primary a proxy takes to be another server.
    pub fn disputed_primary(&self, primaries: &[(String, String)]) -> Result<Option<String>> {
        self.job.disputed_primary(primaries)
    }

    /// Marks the servers, and starts to listen to them and to scan them.
    pub fn start_pass(&mut self) -> Result {
        self.checked()?.approved()?;
        let run = self.run()?;
        // Starting again would delete the copies of all that an emptied source had.
        run.mark(|place| self.is_marked[place])?;
        self.is_marked.fill(true);
        if self.job.moves_nothing() {
            return Ok(());
        }
        (self.big, self.tally) = Default::default();
        let run = self.run()?;
        run.delete_temporary_keys()?;
        if self.job.protocol() == Protocol::Memcached {
            self.sync_clocks_meanwhile();
        }
        let ends = run.on_each(|place| {
            run.listen(place)?;
            run.start_scan(place).map(|()| Mutex::new(run.copied(place).end()))
        })?;
        run.copy_functions()?;
        self.confirmed = ends;
        Ok(())
    }

    /// It takes up to a second, which the copying need not wait for. If it fails, that will.
    fn sync_clocks_meanwhile(&self) {
        let hosts = self.job.fleet.hosts.clone();
        let sync = move || {
            parallel::map(&hosts, |_, host| {
                host.connect("ringway-clock")?.run(|it| it.sync_clock())
            })
        };
        std::thread::Builder::new().spawn(sync).ok();
    }

    /// Returns the next moving keys of the scan, all of one database, or `None` at its end. If asked,
    /// those include the keys that are on their new owner alone.
    pub fn scan(&mut self, with_copies: bool) -> Result<Option<Vec<Key>>> {
        let (run, places) = (self.run()?, 0..self.job.fleet.hosts.len());
        let places = places.filter(|_| !self.job.moves_nothing());
        let Some(db) = places.filter_map(|place| run.scanning(place)).min() else {
            self.plan.iter_mut().for_each(|plan| plan.checked.correct_estimates(&self.tally));
            return Ok(None);
        };
        let found = run.on_each(|place| self.scan_host(run, place, db, with_copies))?;
        self.scanned = db;
        // A batch from each in turn, so that any run of them keeps all the sources busy.
        let mut lists: Vec<_> = found.into_iter().map(Vec::into_iter).collect();
        let mut keys = Vec::new();
        while !lists.is_empty() {
            lists.iter_mut().for_each(|list| keys.extend(list.take(KEYS_A_BATCH / 8)));
            lists.retain(|list| list.len() > 0);
        }
        Ok(Some(keys))
    }

    fn scan_host(&self, run: &Run, place: usize, db: Db, with_copies: bool) -> Result<Vec<Key>> {
        let (mut keys, mut copies, mut pages) = (Vec::new(), BTreeMap::<_, Vec<_>>::new(), 0);
        let was_sampled = self.checked()?.holdings()[place].is_estimate;
        while pages < PAGES_A_STEP
            && run.scanning(place) == Some(db)
            && let Some((_, page)) = run.next_page(place)?
        {
            pages += 1;
            for (key, owners) in page {
                match owners.old {
                    _ if owners.leaves(place) => keys.push(key),
                    _ if was_sampled && run.is_stray(place, owners) => {
                        return Err(self.job.stray_in_move(place, db, &key));
                    }
                    _ if !owners.arrives(place) || !with_copies => {}
                    Some(source) => copies.entry(source).or_default().push(key),
                    None => keys.push(key),
                }
            }
        }
        // A key that its source has is met by that one's scan, or else is in a journal.
        for (source, copies) in copies {
            for batch in copies.chunks(run.batch_size) {
                let orphans = batch.iter().zip(run.contains(source, db, &slices(batch))?);
                keys.extend(
                    orphans.filter(|(_, has_source)| !has_source).map(|(key, _)| key.clone()),
                );
            }
        }
        Ok(keys)
    }

    /// The moving keys that the sources have reported as written, or `None` if some were missed.
    pub fn written_keys(&self) -> Result<Option<Vec<Key>>> {
        let run = self.run()?;
        let sources: Vec<_> =
            (0..self.job.fleet.hosts.len()).filter(|&it| run.is_listening(it)).collect();
        let written = parallel::try_map(&sources, |_, &place| run.written_keys(place))?;
        Ok(written
            .into_iter()
            .collect::<Option<Vec<_>>>()
            .map(|it| it.into_iter().flatten().collect()))
    }

    /// Copies each key, or deletes its copy if its old owner lacks it, in every database.
    pub fn copy(&self, keys: &[Key]) -> Result<KeysCopied> {
        let copied = self.copy_entries(self.run()?.find_moving(keys)?)?;
        // In every round, so that few are left for the hold.
        self.run()?.touch_expired().map(|()| KeysCopied::of(copied))
    }

    /// The same for keys that the scan last returned, in their own database only.
    pub fn copy_scanned(&mut self, keys: &[Key]) -> Result<KeysCopied> {
        let mut copied = self.copy_entries(self.run()?.moving_in(self.scanned, keys))?;
        self.tally.add(std::mem::take(&mut copied.tally));
        Ok(KeysCopied::of(copied))
    }

    fn copy_entries(&self, mut by_source: BTreeMap<Option<usize>, Vec<Entry>>) -> Result<Copied> {
        let (survey, run) = (self.checked()?.approved()?, self.run()?);
        run.unseal()?;
        for entries in by_source.values_mut() {
            // One copy of a key is in flight at a time, and a batch goes to few destinations.
            entries.sort_unstable_by(|a, b| (a.db, a.to, &a.key).cmp(&(b.db, b.to, &b.key)));
            entries.dedup_by(|a, b| a.db == b.db && a.key == b.key);
        }
        let sources: Vec<_> = by_source.into_iter().collect();
        let (copied, has_failed) = (Mutex::new(Copied::default()), AtomicBool::new(false));
        parallel::try_map(&sources, |_, (from, entries)| {
            let databases = entries.chunk_by(|a, b| a.db == b.db);
            let batches =
                databases.flat_map(|it| it.chunks(run.batch_size)).map(|batch| Ok(batch.to_vec()));
            run.each_batch(batches, &has_failed, |batch| match *from {
                Some(from) => run.copy(survey, from, batch).map(|it| lock(&copied).add(it)),
                None => run.delete_copies_of(&batch),
            })
        })?;
        Ok(std::mem::take(&mut *lock(&copied)))
    }

    /// Gives the scripts to every new owner and, if asked, the functions to every new server.
    pub fn load(&self, scripts: &[Vec<u8>], with_functions: bool) -> Result {
        if with_functions {
            self.run()?.copy_functions()?;
        }
        self.run()?.load_scripts(scripts)
    }

    /// Looks for the next copies of this pass. Returns the keys of those that are not there, and
    /// whether any copies remain to be looked for.
    pub fn confirm(&self) -> Result<(Vec<Key>, bool)> {
        let run = self.run()?;
        let found = parallel::try_map(&self.confirmed, |place, position| {
            let mut lacking = Vec::new();
            for _ in 0..BATCHES_A_CONFIRMATION {
                let batch = run.copied(place).read(&mut lock(position), run.batch_size)?;
                if batch.is_empty() {
                    return Ok((lacking, false));
                }
                lacking
                    .extend(run.lacking_copies(place, &batch)?.into_iter().map(|entry| entry.key));
            }
            Ok((lacking, true))
        })?;
        let has_more = found.iter().any(|(_, has_more)| *has_more);
        Ok((found.into_iter().flat_map(|(lacking, _)| lacking).collect(), has_more))
    }

    /// Does beforehand whatever would lengthen a hold.
    pub fn prepare_hold(&self) -> Result {
        let run = self.run()?;
        run.check_primaries()?;
        if self.job.moves_nothing() {
            return Ok(());
        }
        run.blocked_clients()?.map_or(Ok(()), Err)?;
        run.check_search_indexes()?;
        run.check_events()?;
        run.sync_clocks()?;
        run.watch_deadlines()
    }

    /// Waits a moment, and then gives words for a replica that lacks some copy.
    pub fn lagging_replica(&self, is_holding: bool) -> Result<Option<String>> {
        Ok(self.run()?.lagging_replica(is_holding)?.map(|laggard| laggard.to_string()))
    }

    /// Fails if a server has restarted, evicted or been emptied. Otherwise it seals every marker,
    /// and publishes the barrier of keyspace events.
    pub fn seal(&self) -> Result {
        self.run()?.seal()
    }

    /// Deletes the sources, and verifies.
    pub fn clean(&mut self, has_copied: bool) -> Result {
        let run = self.run()?;
        if !has_copied && !self.job.moves_nothing() {
            run.find_leftovers()?;
        }
        let (before, moved) = (run.deleted.load(Relaxed), run.clean(false));
        // A run that follows a failover counts on from here.
        self.cleaned += moved.clone().unwrap_or(run.deleted.load(Relaxed) - before);
        moved?;
        let run = self.run()?;
        let left = run.verify(self.plan.as_ref().map(Migration::keys))?;
        run.note_deletions();
        self.left = Some(left);
        Ok(())
    }

    /// Deletes the copies.
    pub fn abort(&self) -> Result {
        let run = self.run()?;
        if !self.job.moves_nothing() {
            run.delete_copies()?;
        }
        run.note_deletions();
        run.check_primaries()
    }

    /// Waits a moment, and then gives words for a replica that may still have some of what either deleted.
    pub fn unreplicated_deletions(&self) -> Result<Option<String>> {
        Ok(self.run()?.unreplicated_deletions()?.map(|laggard| laggard.to_string()))
    }

    /// Unmarks the servers, after either. `warning` is added to the others.
    pub fn finish(&self, warning: Option<String>) -> Result<Outcome> {
        warning.into_iter().for_each(|it| self.job.add_warning(it));
        match &self.left {
            Some(left) => self.run()?.finish(self.cleaned, left),
            None => self.run()?.unmark().map(|()| Outcome::default()),
        }
    }

    fn checked(&self) -> Result<&Checked> {
        self.plan
            .as_ref()
            .map(|plan| &plan.checked)
            .ok_or_else(|| Error::failed("the move has not been checked"))
    }

    fn run(&self) -> Result<&Run> {
        self.run.as_ref().ok_or_else(|| Error::failed("the move is not connected to its servers"))
    }
}

impl KeysCopied {
    fn of(Copied { bytes, mut heaviest, big, .. }: Copied) -> Self {
        keep_biggest(&mut heaviest, HEAVIEST_KEYS);
        Self { bytes, heaviest, big: big.into_iter().map(|(_, entry)| entry.key).collect() }
    }
}
