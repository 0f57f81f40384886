//! All that can be foreseen is refused here, before anything is changed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ringway_backend::{Db, Item, Kind, Protocol, Release};

use super::read::big_key_refusal;
use super::survey::{Holdings, NAMED_KEYS};
use super::{Job, Run, Tally, Writers};
use crate::error::Setting;
use crate::pool::Host;
use crate::recency::Recency;
use crate::scan::keep_biggest;
use crate::spool::Entry;
use crate::{Error, Result, StoredKey};

/// Servers are watched for writers for at least this long.
const SHORTEST_WATCH: Duration = Duration::from_millis(250);
const OLDEST_MEMCACHED: Release = Release { product: "memcached", version: [1, 6, 13] };

/// Which keys may be on their new owners already.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Start {
    /// None: they may be stale.
    Fresh,
    /// Any: they are those of an earlier run, or the user's own doing.
    Adopting,
    /// Any, if every server shows that an earlier run was cut short.
    AdoptingIfMarked,
}

/// A move that has passed its checks. Only this leads to the [`Survey`] that copying needs.
pub(crate) struct Checked {
    pub(crate) job: Arc<Job>,
    pub(crate) resumes: bool,
    may_have_arrived: bool,
    survey: Survey,
    /// What only the user's word can get past. It waits until the plan has been seen.
    refusal: Option<Error>,
}

pub(crate) struct Survey {
    pub(crate) holdings: Vec<Holdings>,
}

impl Checked {
    pub(crate) fn new(job: Arc<Job>, start: Start) -> Result<Self> {
        let run = Run::connect(&job, "ringway-check")?;
        let marked = run.earlier_runs()?;
        let is_proxied = job.writers == Writers::Proxied;
        let may_have_arrived = match start {
            Start::AdoptingIfMarked => !marked.contains(&false),
            _ => start == Start::Adopting,
        };
        // Under traffic it is the record that says so, and no marker.
        let resumes = if is_proxied { may_have_arrived } else { marked.contains(&true) };
        if let Some(place) = marked.iter().position(|&is_marked| is_marked && !resumes) {
            return Err(job.marker.unfinished(&job.fleet.hosts[place]));
        }
        job.check_abandoned(resumes)?;
        job.check_releases()?;
        run.check_databases()?;
        run.check_room_to_scan()?;

        // An earlier run's own writes may still be landing. The run looks again once it is fenced.
        let writes = if resumes { None } else { run.count_writes()? };
        let watched_until = Instant::now() + SHORTEST_WATCH;
        let holdings = if job.moves_nothing() {
            run.glance()?
        } else if may_have_arrived {
            run.survey(true, None)?
        } else {
            run.survey_or_sample()?
        };
        if !job.new.placement.owns_every_key() && holdings.iter().any(|held| held.keys > 0) {
            return Err(Error::invalid(
                "no live node would be left to hold the keys; add one first, or delete them",
            ));
        }
        if is_proxied && resumes {
            job.check_sources(&marked, &holdings)?;
            let sampled =
                holdings.iter().enumerate().filter(|(at, it)| job.may_have_been_sampled(*at, it));
            if let Some((place, (db, key))) =
                sampled.filter_map(|(at, it)| Some((at, it.first_stray.as_ref()?))).next()
            {
                return Err(job.stray_in_move(place, *db, key));
            }
        } else {
            job.check_strays(&holdings)?;
            job.check_already_there(&holdings)?;
        }
        if writes.is_some() {
            std::thread::sleep(watched_until.saturating_duration_since(Instant::now()));
            run.check_writers(writes.as_deref())?;
        }

        run.check_rights(is_proxied || resumes)?;
        run.check_room(&holdings)?;
        run.check_item_limits(&holdings)?;
        run.check_functions()?;
        run.check_modules(&holdings)?;
        run.check_search_indexes()?;
        run.check_events()?;
        job.warn_of_other_databases();
        if is_proxied {
            run.warn_of_client_limits()?;
        } else {
            job.warn_of_earlier_copies(&marked, &holdings);
        }
        let big_key = holdings.iter().find_map(|held| held.needing_dump.as_ref());
        let big_key = big_key.filter(|it| job.is_too_big(it.bytes));
        let blocked = run.blocked_clients()?;
        run.check_no_evictions()?;
        let refusal = blocked.or(big_key.map(|big| big_key_refusal(&big.quoted(), &big.key)));
        Ok(Self { job, resumes, may_have_arrived, survey: Survey { holdings }, refusal })
    }

    pub(crate) fn approved(&self) -> Result<&Survey> {
        self.refusal.clone().map_or(Ok(&self.survey), Err)
    }

    pub(crate) fn holdings(&self) -> &[Holdings] {
        &self.survey.holdings
    }

    pub(crate) fn keys(&self) -> u64 {
        self.holdings().iter().map(|held| held.keys).sum()
    }

    pub(crate) fn big_keys(&self) -> Vec<StoredKey> {
        let mut keys = self.holdings().iter().flat_map(|held| held.big_keys.clone()).collect();
        keep_biggest(&mut keys, NAMED_KEYS);
        keys
    }

    pub(crate) fn correct_estimates(&mut self, tally: &Tally) {
        let estimates = self.survey.holdings.iter_mut().enumerate().filter(|it| it.1.is_estimate);
        estimates.for_each(|(place, holdings)| tally.correct(place, holdings));
    }

    /// For when an earlier run may have gone on after the first scan.
    pub(crate) fn survey_again(&mut self, run: &Run) -> Result {
        self.survey.holdings = run.survey(self.may_have_arrived, Some(self.keys()))?;
        self.job.check_strays(self.holdings())
    }
}

impl Job {
    /// Keys cannot go to a dead node. That is borne only to finish a migration during which it died.
    fn check_abandoned(&self, resumes: bool) -> Result {
        let dead = self.new.hosts.iter().zip(&self.fleet.of_new).find(|(_, place)| place.is_none());
        let Some((host, _)) = dead else { return Ok(()) };
        let error = host.blame(Error::invalid(
            "is abandoned, but its address is in the new topology; remove the node, or give it \
             another address",
        ));
        match (resumes, self.writers) {
            (false, _) => Err(error),
            (true, Writers::Stopped) => Ok(()),
            (true, Writers::Proxied) => {
                Err(error
                    .suggest(". To do so, first abort this move, with the same", Setting::Abandon))
            }
        }
    }

    fn check_releases(&self) -> Result {
        let is_too_old = |release: &Release| {
            release.product == OLDEST_MEMCACHED.product
                && release.version < OLDEST_MEMCACHED.version
        };
        let mut servers = self.fleet.hosts.iter().zip(&self.fleet.statuses);
        servers.find(|(_, status)| is_too_old(&status.release)).map_or(Ok(()), |(host, status)| {
            let words = format!(
                "is {}, and a move needs {OLDEST_MEMCACHED} or later; upgrade it",
                status.release
            );
            Err(host.blame(Error::failed(words)))
        })
    }

    fn check_strays(&self, holdings: &[Holdings]) -> Result {
        let strays: u64 = holdings.iter().map(|held| held.strays).sum();
        let mut places = holdings.iter().enumerate();
        let Some((place, (db, key))) =
            places.find_map(|(place, held)| Some((place, held.first_stray.as_ref()?)))
        else {
            return Ok(());
        };
        let host = &self.fleet.hosts[place];
        let (old, quoted) = (&self.options.labels[0], self.quoted(*db, key));
        if *db >= self.old.databases() {
            return Err(host.blame(
                Error::failed(format!(
                    "holds {quoted}, which it does not own, and that database would join the pool \
                 (strays in all: {strays}). If such keys are another application's, move them to \
                 another server or give the pool fewer `databases`. If they are the pool's, stop \
                 their writers, add `databases` to a copy of the topology in force, and run \
                 `ringway audit` on that with --fix"
                ))
                .of_key(key),
            ));
        }
        if !self.fleet.of_old.contains(&Some(place)) {
            let error = Error::failed(format!(
                "is new to the pool, but is not empty: it holds {quoted} (strays in all: {strays}), \
                 and a move could bring back stale or deleted values. If nothing needs those keys, \
                 empty it. If they are another pool's, set `key_prefix`"
            ));
            let cure = ". If it is a node's replica or restored backup, give that node its address, and use";
            return Err(host.blame(error.suggest(cure, Setting::AlreadyThere).of_key(key)));
        }
        let caution = Recency::total(holdings.iter().map(|held| held.stray_recency))
            .caution(self.protocol(), old);
        let error = host.blame(Error::failed(format!(
            "holds {quoted}, which it does not own (strays in all: {strays}); {caution}. If they \
             are stale or deleted values instead, a move could bring them back: delete them with \
             `ringway audit {old} --delete-strays`, or set `key_prefix` if \
             the keys are another pool's"
        )).of_key(key));
        Err(match self.writers {
            Writers::Stopped => error,
            Writers::Proxied => error.and(
                "For either command, save OLD with `ringway reshard --status --write OLD`: the \
                 proxy's own file may be out of date, and an audit with an outdated file would \
                 delete live keys",
            ),
        })
    }

    /// For one that is found once the move has begun.
    pub(crate) fn stray_in_move(&self, place: usize, db: Db, key: &[u8]) -> Error {
        let words = format!(
            "holds {}, which it does not own, so this move cannot be finished. Undo it with \
             `ringway reshard --abort`; `--dry-run` then counts the strays, and says what to do \
             about them",
            self.quoted(db, key)
        );
        self.fleet.hosts[place].blame(Error::failed(words).of_key(key))
    }

    /// Catches the word that keys are on a new server, when it has none and the old one has some.
    fn check_already_there(&self, holdings: &[Holdings]) -> Result {
        let has_keys = |host: &Host| {
            let mut link = host.connect("ringway-check")?;
            link.start_scan(self.old.prefix())?;
            let mut pages = std::iter::from_fn(|| link.next_page().transpose());
            pages.find(|page| !page.as_ref().is_ok_and(|(_, keys)| keys.is_empty())).transpose()
        };
        let claimed = self.old.hosts.iter().zip(&self.fleet.of_old);
        let claimed = claimed.filter(|_| self.options.already_there == Some(true));
        // An old server that does not answer is the usual case.
        let mut emptied =
            claimed.filter(|(_, place)| place.is_some_and(|place| holdings[place].keys == 0));
        emptied.find(|(host, _)| matches!(has_keys(host), Ok(Some(_)))).map_or(
            Ok(()),
            |(host, _)| {
                let error = Error::failed("holds keys, and its new server holds none")
                    .suggest("; use", Setting::Copy)
                    .suggest(", not", Setting::AlreadyThere);
                Err(host.blame(error))
            },
        )
    }

    /// Resuming under traffic deletes each copy whose source has gone, and it may be the last of its key.
    fn check_sources(&self, marked: &[bool], holdings: &[Holdings]) -> Result {
        let copies: u64 = holdings.iter().map(|held| held.arrived_keys).sum();
        match self.fleet.of_old.iter().flatten().find(|&&place| !marked[place]) {
            Some(&place) if copies > 0 && !self.options.cache => {
                Err(self.fleet.hosts[place].blame(Error::failed(format!(
                    "has lost data since the move began, and some of the {copies} copies on the new owners may be all that is left of its keys; \
                     save those that you want, and then run `ringway reshard --abort` and start again"
                ))))
            }
            _ => Ok(()),
        }
    }

    fn warn_of_earlier_copies(&self, marked: &[bool], holdings: &[Holdings]) {
        let (resumes, moves) =
            (marked.contains(&true), holdings.iter().any(|held| held.moving.len() > 0));
        for (place, held) in holdings.iter().enumerate() {
            if resumes && !marked[place] {
                self.warn(place, "lacks the earlier run's marker; if it has restarted, keys moved to it may be lost");
            } else if !resumes && moves && held.arrived_keys > 0 {
                self.warn(place, format!(
                    "holds {} keys that are on their new owner already; if clients have deleted \
                     any since they were copied, those keys will come back, so first audit the \
                     old topology and empty any new server",
                    held.arrived_keys
                ));
            }
        }
    }
}

impl Run {
    /// An item that its new owner would turn away.
    fn check_item_limits(&self, holdings: &[Holdings]) -> Result {
        for (from, held) in holdings.iter().enumerate() {
            for (&to, (count, largest)) in &held.oversized {
                for large in largest {
                    let entry = Entry {
                        bytes: large.bytes,
                        ..Entry::new(large.db(), large.key.clone(), to)
                    };
                    let stored_bytes = self.indivisible_bytes(from, &entry)?;
                    if !self
                        .fits(&entry, stored_bytes)
                        .map_err(|error| error.then(format!(" (large keys in all: {count})")))?
                    {
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    /// How much of a key is known to have to reach its destination at once.
    fn indivisible_bytes(&self, from: usize, entry: &Entry) -> Result<u64> {
        if self.job.protocol() != Protocol::Redis {
            return Ok(entry.bytes);
        }
        if self.job.is_big(entry.bytes) {
            let outline = self.outline(from, entry, &entry.key).ok().flatten();
            match outline.map_or(Kind::Opaque, |it| it.kind) {
                Kind::String if !self.job.options.allow_big_keys => {
                    return Ok(outline.map_or(0, |it| it.length));
                }
                Kind::Opaque if self.job.options.allow_big_keys => {}
                _ => return Ok(0),
            }
        }
        // Redis holds its limit against the payload, which is often far smaller than the key.
        let item = self.read(from, &mut [entry.clone()], false)?.pop().flatten();
        Ok(item.filter(Item::is_indivisible).map_or(0, |it| it.stored_bytes))
    }

    pub(super) fn understands(&self, to: usize, item: &Item) -> Result<bool> {
        self.links.to(to).run_in(0, |connection| {
            connection
                .collections()
                .map_or(Ok(true), |it| it.understands(&self.job.spare_key(), item))
        })
    }
}
