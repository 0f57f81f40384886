//! Which databases a move covers: all that either topology owns, on every server.
//!
//! So where `databases` grows, what the old nodes hold in the new ones is the pool's from the check
//! on. It moves with the rest if it is on its old owner, and is a stray if it is not.

use std::collections::{BTreeMap, BTreeSet};

use ringway_backend::{Db, Key};

use super::{Job, Owners, Run};
use crate::pool::Pool;
use crate::spool::Entry;
use crate::{Error, Result, parallel};

pub(super) fn reaching_all(pools: [Pool; 2]) -> Result<[Pool; 2]> {
    let count = pools.iter().map(Pool::databases).max().unwrap_or(1);
    let has_other_db = |pool: &Pool| pool.topology().option("db").is_some_and(|db| db != "0");
    if count > 1 && pools.iter().any(has_other_db) {
        return Err(Error::invalid(
            "one topology has `databases`, which start at 0, and the other has another `db`; move \
             to a topology with db = 0 first, and then to the new one",
        ));
    }
    Ok(pools.map(|pool| pool.reaching(count)))
}

impl Job {
    /// Names the keys of databases that join the pool, leave it, or stay behind on a source, which
    /// is often switched off afterwards.
    pub(super) fn warn_of_other_databases(&self) {
        let [before, after] = [&self.old, &self.new].map(|pool| i64::from(pool.databases()));
        for (place, status) in self.fleet.statuses.iter().enumerate() {
            let first = self.fleet.hosts[place].server.access().db;
            for (&db, keys) in &status.keys_by_database {
                let words = if (before..after).contains(&db)
                    && self.fleet.of_old.contains(&Some(place))
                {
                    "which joins the pool; they move as its other keys do".to_owned()
                } else if (after..before).contains(&db) {
                    "which the new topology does not own; they move as the other keys do, but its clients will not reach them".to_owned()
                } else if !self.is_source(place) || self.fleet.sibling(place, db).is_some() {
                    continue;
                } else if first == 0 {
                    format!(
                        "which is outside the pool; they stay there, unless the new topology has databases = {} or more",
                        db + 1
                    )
                } else {
                    "which is outside the pool; they stay there".to_owned()
                };
                self.warn(place, format!("holds {keys} keys in database {db}, {words}"));
            }
        }
    }
}

impl Run {
    /// Fails on a server that lacks one of them, or whose user may not select them.
    pub(super) fn check_databases(&self) -> Result {
        self.links.on_each(|_, link| link.select(link.host.databases - 1)).map(drop)
    }

    /// Journals and feeds name no database. So this gives, by old owner, an entry for each database
    /// in which either owner may hold a moving key. It asks afresh, after the writes that they tell of.
    pub(crate) fn find_moving(&self, keys: &[Key]) -> Result<BTreeMap<Option<usize>, Vec<Entry>>> {
        let moving = self.job.moving(keys);
        let Some(host) = self.job.fleet.hosts.first() else { return Ok(BTreeMap::new()) };
        if host.databases == 1 {
            return Ok(by_source(moving.into_iter().map(|(key, owners)| (0, key, owners))));
        }
        let mut asked = BTreeMap::<_, Vec<_>>::new();
        for (index, (_, owners)) in moving.iter().enumerate() {
            for place in owners.old.into_iter().chain(owners.new) {
                asked.entry(place).or_default().push(index);
            }
        }
        let found = parallel::try_map(&Vec::from_iter(asked), |_, (place, indexes)| {
            let keys: Vec<_> = indexes.iter().map(|&index| &moving[index].0[..]).collect();
            let held = self.links.to(*place).find(&keys)?;
            Ok(held.into_iter().map(|(db, at)| (db, indexes[at])).collect::<Vec<_>>())
        })?;
        let found: BTreeSet<_> = found.into_iter().flatten().collect();
        Ok(by_source(found.into_iter().map(|(db, at)| (db, moving[at].0.clone(), moving[at].1))))
    }

    /// The same for keys whose database is known.
    pub(crate) fn moving_in(&self, db: Db, keys: &[Key]) -> BTreeMap<Option<usize>, Vec<Entry>> {
        by_source(self.job.moving(keys).into_iter().map(|(key, owners)| (db, key, owners)))
    }
}

fn by_source(keys: impl Iterator<Item = (Db, Key, Owners)>) -> BTreeMap<Option<usize>, Vec<Entry>> {
    let mut sources = BTreeMap::<_, Vec<_>>::new();
    for (db, key, owners) in keys {
        sources.entry(owners.old).or_default().extend(owners.new.map(|to| Entry::new(db, key, to)));
    }
    sources
}
