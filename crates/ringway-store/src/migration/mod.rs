//! Moves keys between servers whose writers are stopped.

mod check;
mod clean;
mod copy;
mod fleet;
pub(crate) mod live;
mod progress;
mod run;
mod survey;

use std::fmt;
use std::time::{Duration, Instant};

pub(crate) use fleet::{Fleet, Links};
pub(crate) use progress::Counter;
pub use progress::Step;
use ringway::Topology;
use survey::Holdings;

use crate::marker::Marker;
use crate::pool::{Link, Pool};
use crate::scan::keep_biggest;
use crate::{Error, ErrorKind, Options, Result, StoredKey};

/// Servers are watched for writers for at least this long.
const SHORTEST_WATCH: Duration = Duration::from_millis(250);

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
    job: Job,
    holdings: Vec<Holdings>,
    /// Which servers held an earlier run's marker.
    marked: Vec<bool>,
}

/// Where a key may be when a move starts. Anywhere else, it is a stray.
#[derive(Clone, Copy, PartialEq)]
enum Rule {
    OldOwner,
    EitherOwner,
    Anywhere,
}

/// What every step of a move works from.
struct Job {
    old: Pool,
    new: Pool,
    fleet: Fleet,
    rule: Rule,
    options: Options,
    marker: Marker,
    marker_key: Vec<u8>,
    /// Says which move a connection serves, and ends with the run.
    connection_name: String,
}

impl Job {
    fn new(old: Pool, new: Pool, fleet: Fleet, rule: Rule, options: &Options) -> Result<Self> {
        let (marker, marker_key) = (Marker::new([&old, &new], options), Marker::key(&new));
        let connection_name = format!("ringway-move-{:016x}-{}", marker.pair_id(), marker.run);
        let job = Self {
            old,
            new,
            fleet,
            rule,
            options: options.clone(),
            marker,
            marker_key,
            connection_name,
        };
        job.check_servers().map(|()| job)
    }

    fn between(old: Pool, new: Pool, rule: Rule, options: &Options) -> Result<Self> {
        if let Some(key) = ["protocol", "key_prefix"]
            .iter()
            .find(|key| old.topology().option(key) != new.topology().option(key))
        {
            return Err(Error::invalid(format!(
                "the two topologies differ in `{key}`; make them agree"
            )));
        }
        let fleet = Fleet::of_two(&old, &new, options).map_err(|error| {
            match (error.kind(), error.node()) {
                (ErrorKind::Unreachable, Some(name))
                    if old.hosts.iter().any(|host| *host.name == *name) =>
                {
                    error.and("If it is gone for good, --abandon NAME gives up its keys; for the new server of an old node, give its address in place of NAME")
                }
                _ => error,
            }
        })?;
        Self::new(old, new, fleet, rule, options)
    }

    fn connect(&self, place: usize) -> Result<Link> {
        self.fleet.hosts[place].connect(&self.connection_name)
    }
}

impl Migration {
    /// Checks the servers, and scans them for the keys that move between `old` and `new`.
    ///
    /// # Errors
    ///
    /// If a node is unreachable, a replica, in cluster mode, short of room or unable to take
    /// another's keys; if two new nodes are one server; if there are strays or active writers; or if a
    /// different move is unfinished.
    pub fn prepare(old: &Topology, new: &Topology, options: &Options) -> Result<Self> {
        let [old, new] = [Pool::of(old, options.timeout)?, Pool::of(new, options.timeout)?];
        Self::scanned(Job::between(old, new, Rule::EitherOwner, options)?)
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
        fleet::check_distinct(&pool, &fleet.of_new)?;
        Self::scanned(Job::new(pool.clone(), pool, fleet, Rule::Anywhere, options)?)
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
        let mut job = Job::new(old.clone(), new.clone(), fleet, Rule::OldOwner, options)?;
        if !has_written && job.earlier_runs()?.iter().all(|is_marked| *is_marked) {
            job.rule = Rule::EitherOwner;
        }
        Self::scanned(job)
    }

    fn scanned(job: Job) -> Result<Self> {
        let marked = job.earlier_runs()?;
        let resumes = marked.contains(&true);
        if !resumes {
            job.check_abandoned()?;
        }
        let (before, watched_until) = (job.fleet.statuses_now()?, Instant::now() + SHORTEST_WATCH);
        let holdings = job.survey(Step::Scanning, None)?;
        if job.new.placement.locate("").is_none() && holdings.iter().any(|held| held.keys > 0) {
            return Err(Error::invalid(
                "no live node would be left to hold the keys; add one first, or delete them",
            ));
        }
        job.check_strays(&holdings)?;
        job.check_already_there(&holdings)?;
        // An earlier run's own writes may still be landing. The run looks again once it is fenced.
        if !job.options.ignore_writers && !resumes {
            std::thread::sleep(watched_until.saturating_duration_since(Instant::now()));
            job.check_writers(&before, &job.fleet.statuses_now()?)?;
        }
        job.check_room(&holdings)?;
        job.check_formats(&holdings)?;
        Ok(Self { job, holdings, marked })
    }

    /// Returns how many keys the servers hold.
    pub fn keys(&self) -> u64 {
        self.holdings.iter().map(|held| held.keys).sum()
    }

    /// Returns how many of them must move.
    pub fn moving_keys(&self) -> u64 {
        self.holdings.iter().map(|held| held.moving.len()).sum()
    }

    /// Returns the source, the destination, the keys and their bytes, for each pair of nodes.
    pub fn flows(&self) -> impl Iterator<Item = (&str, &str, u64, u64)> {
        let (job, hosts) = (&self.job, &self.job.fleet.hosts);
        self.holdings.iter().enumerate().flat_map(move |(from, held)| {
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
        let mut keys = self.holdings.iter().flat_map(|held| held.big_keys.clone()).collect();
        keep_biggest(&mut keys, survey::NAMED_BIG_KEYS);
        keys
    }

    /// Returns whether an earlier run of this move, or of its reverse, is unfinished.
    pub fn resumes(&self) -> bool {
        self.marked.contains(&true)
    }

    /// Describes what the scan found that could mean lost or stale keys.
    pub fn warnings(&self) -> Vec<String> {
        let arrived: u64 = self.holdings.iter().map(|held| held.arrived_keys).sum();
        let adopts = (!self.resumes() && arrived > 0 && self.moving_keys() > 0).then(|| format!(
            "{arrived} keys are on their new owner already; if clients have deleted any since they \
             were copied, those come back, so first audit the old topology and empty any new server"
        ));
        let unmarked = self
            .job
            .fleet
            .hosts
            .iter()
            .zip(&self.marked)
            .find(|(_, is_marked)| self.resumes() && !**is_marked);
        let restarted = unmarked.map(|(host, _)| format!(
            "node {:?} lacks the earlier run's marker; if it has restarted, keys moved to it may be lost",
            host.name
        ));
        adopts.into_iter().chain(restarted).collect()
    }

    /// Returns the error that [`run`](Self::run) would give at once, because of a big key.
    #[doc(hidden)] // For the command line. Any release may change it.
    pub fn refusal(&self) -> Option<Error> {
        self.job.check_big_keys(&self.holdings).err()
    }

    /// Moves the keys, and returns how many. It succeeds only once a fresh scan finds no stray.
    ///
    /// # Errors
    ///
    /// On a big key, a conflict, an eviction, a restart, a writer, or a node that fails. No key is
    /// then lost: each is on its old owner, its new one or both.
    pub fn run(mut self) -> Result<u64> {
        self.begin()?;
        let job = &self.job;
        let unfinished = |state: &'static str| {
            move |error: Error| error.and(format!("{state}; the same command goes on from here"))
        };
        let before = job.fleet.statuses_now()?;
        let (copied, outcome) = job.copy(&self.holdings);
        outcome
            .and_then(|()| job.check_undisturbed(&before))
            .map_err(unfinished("No source key was deleted"))?;
        let finish = || {
            let moved = job.clean(&copied)?;
            job.verify(self.keys())?;
            job.check_undisturbed(&before)?;
            job.unmark().map(|()| moved)
        };
        finish().map_err(unfinished("The move is unfinished"))
    }

    /// As [`Self::run`], but calls `switch` between copying and cleaning. A failure before that
    /// takes the copies back, and any failure ends the move, since the store goes on writing.
    pub(crate) fn run_and_switch(mut self, switch: impl FnOnce()) -> Result<u64> {
        let kept = |error: Error| error.and("The old nodes are kept, with all their keys");
        let was_resumed = self.resumes();
        let begun = self.begin().and_then(|()| self.job.fleet.statuses_now());
        let job = &self.job;
        // The marker of a crashed move must outlast this try, since its keys are on both sides.
        let give_up = || drop((!was_resumed).then(|| job.unmark()));
        let before = begun.inspect_err(|_| give_up()).map_err(kept)?;
        let (copied, outcome) = job.copy(&self.holdings);
        if let Err(error) = outcome.and_then(|()| job.check_undisturbed(&before)) {
            // What cannot be taken back is a stray, which the next change refuses to go over.
            job.undo(&copied).ok();
            give_up();
            return Err(kept(error));
        }
        switch();
        let moved = job.clean(&copied).and_then(|moved| job.verify(self.keys()).map(|()| moved));
        let unmarked = job.unmark();
        moved.and_then(|moved| unmarked.map(|()| moved)).map_err(|error| {
            error.and("The new nodes are in force, and any key left on an old owner is now a stray")
        })
    }

    fn begin(&mut self) -> Result {
        let job = &self.job;
        job.check_big_keys(&self.holdings)?;
        let takes_over = job.earlier_runs()?.contains(&true) || self.resumes();
        job.mark()?;
        if takes_over {
            job.fence()?;
            // The earlier run may have gone on after the first scan.
            self.holdings = job.survey(Step::Scanning, Some(self.keys()))?;
            job.check_strays(&self.holdings)?;
        }
        job.copy_libraries()
    }
}

impl fmt::Debug for Migration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Migration")
            .field("moving_keys", &self.moving_keys())
            .finish_non_exhaustive()
    }
}
