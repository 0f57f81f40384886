//! What a move will do, and what it did.

use std::fmt;

use ringway::{Group, Placement};
use ringway_store::__internal::Outcome;
use ringway_store::{Migration, StoredKey};

use crate::failure::{Failure, Result};
use crate::output::{self, Table, bar, bytes, counted, percent};

/// A move's plan and, once it has run, its outcome.
#[derive(Default, serde::Serialize)]
pub struct MoveReport {
    keys: u64,
    pub moving_keys: u64,
    moving_bytes: u64,
    /// 0 until the move has run.
    pub moved_keys: u64,
    /// Those that stay on an old owner, because their new one is abandoned.
    left_keys: u64,
    #[serde(skip)]
    left_on: Vec<String>,
    #[serde(skip)]
    skipped_scans: bool,
    #[serde(skip)]
    is_estimate: bool,
    flows: Vec<Flow>,
    big_keys: Vec<SizedKey>,
    pub abandoned_share: f64,
    pub resumed: bool,
    pub dry_run: bool,
    warnings: Vec<String>,
}

#[derive(serde::Serialize)]
struct Flow {
    from: String,
    to: String,
    keys: u64,
    bytes: u64,
}

const LISTED_FLOWS: usize = 20;

/// Returns the share of the spread keys that the named nodes own.
pub fn warn_of_abandoning(placement: &Placement, names: &[String]) -> f64 {
    let shares = placement.shares();
    let named = shares.iter().filter(|share| names.iter().any(|name| name == share.node().name()));
    let share = named.fold(0.0, |sum, share| sum + share.share());
    if !names.is_empty() {
        let loss = loss_in_words(placement, names, share);
        output::warn(format!("abandoning {} permanently loses {loss}", names.join(" and ")));
    }
    share
}

fn loss_in_words(placement: &Placement, names: &[String], share: f64) -> String {
    let (groups, share) = (placement.topology().groups(), percent(share));
    let is_lost = |group: &&str| {
        placement.locate_group(group).is_some_and(|node| names.iter().any(|it| it == node.name()))
    };
    let lost: Vec<_> = groups.iter().map(Group::name).filter(is_lost).collect();
    match lost[..] {
        _ if groups.is_empty() => format!("{share} of the keys"),
        [] => format!("{share} of the spread keys"),
        [only] => format!("every key of the group {only:?} and {share} of the spread keys"),
        [first, ..] => format!(
            "every key of {} groups, {first:?} among them, and {share} of the spread keys",
            lost.len()
        ),
    }
}

impl MoveReport {
    /// Shows the plan, and fails if it may not be carried out.
    pub fn show(migration: &Migration, warnings: Vec<String>, dry_run: bool) -> Result<Self> {
        let mut report = Self::new(migration, dry_run);
        // Beside the question, so that it is seen wherever the result goes.
        output::print_aside(&report.to_string());
        report.warn(warnings);
        match migration.refusal().map(Failure::from) {
            Some(refusal) if dry_run => report.warn(vec![refusal.to_string()]),
            Some(refusal) => return Err(refusal),
            None => {}
        }
        Ok(report)
    }

    /// Shows those that have not been shown.
    pub fn warn(&mut self, mut warnings: Vec<String>) {
        warnings.retain(|warning| !self.warnings.contains(warning));
        warnings.iter().for_each(output::warn);
        self.warnings.extend(warnings);
    }

    /// Takes the counts again, since a move corrects those that were from a sample.
    pub fn recount(&mut self, migration: &Migration) {
        let Self { moving_keys, moving_bytes, flows, big_keys, .. } = Self::new(migration, false);
        *self = Self { moving_keys, moving_bytes, flows, big_keys, ..std::mem::take(self) };
    }

    pub fn finish(&mut self, outcome: &Outcome) {
        (self.moved_keys, self.skipped_scans) = (outcome.moved_keys, outcome.skipped_scans);
        self.left_keys = outcome.left_keys.iter().map(|(_, keys)| keys).sum();
        self.left_on =
            outcome.left_keys.iter().map(|(node, keys)| format!("{keys} on {node}")).collect();
        self.warn(outcome.warnings.clone());
        if self.left_keys > 0 {
            self.warn(vec![
                self.verdict() + ". They are strays, and may be stale; save those that you want",
            ]);
        }
    }

    /// What the last scan found, as a sentence without its full stop.
    pub fn verdict(&self) -> String {
        if self.skipped_scans {
            return "Every key stays on its server, so none was scanned".to_owned();
        } else if self.left_keys == 0 {
            return "A fresh scan found no stray".to_owned();
        }
        let (keys, nodes) = (counted(self.left_keys, "key"), self.left_on.join(", "));
        format!("Left on the old owners, because the new one is abandoned: {keys} ({nodes})")
    }

    pub fn has_left_keys(&self) -> bool {
        self.left_keys > 0
    }

    fn new(migration: &Migration, dry_run: bool) -> Self {
        let flows = migration.flows().map(|(from, to, keys, bytes)| Flow {
            from: from.to_owned(),
            to: to.to_owned(),
            keys,
            bytes,
        });
        let mut flows: Vec<_> = flows.collect();
        flows.sort_by_key(|flow| std::cmp::Reverse(flow.keys));
        Self {
            keys: migration.keys(),
            moving_keys: migration.moving_keys(),
            moving_bytes: flows.iter().map(|flow| flow.bytes).sum(),
            flows,
            big_keys: migration.big_keys().iter().map(SizedKey::new).collect(),
            is_estimate: migration.is_estimate(),
            resumed: migration.resumes(),
            dry_run,
            ..Self::default()
        }
    }
}

impl fmt::Display for MoveReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.resumed {
            writeln!(f, "This takes over from an unfinished run.")?;
        }
        let (share, size) = (
            percent(self.moving_keys as f64 / self.keys.max(1) as f64),
            bytes(self.moving_bytes as f64),
        );
        writeln!(
            f,
            "To move: {} of {} ({share}), about {size}.\n",
            self.moving_keys,
            counted(self.keys, "key")
        )?;
        if self.is_estimate {
            writeln!(
                f,
                "These counts are from a sample, to avoid a full scan; --dry-run gives exact \
                 ones.\n"
            )?;
        }
        if !self.flows.is_empty() {
            let mut table = Table::new(&["from", "to"], &["keys", "size"]);
            for flow in self.flows.iter().take(LISTED_FLOWS) {
                let cells = [
                    flow.from.clone(),
                    flow.to.clone(),
                    flow.keys.to_string(),
                    bytes(flow.bytes as f64),
                ];
                table.row(cells, bar(flow.keys as f64, self.moving_keys as f64));
            }
            writeln!(f, "{table}")?;
        }
        if self.flows.len() > LISTED_FLOWS {
            writeln!(
                f,
                "and {}; --json lists all\n",
                counted(self.flows.len() - LISTED_FLOWS, "smaller flow")
            )?;
        }
        if !self.big_keys.is_empty() {
            writeln!(f, "{}", SizedKey::table("big key", &self.big_keys))?;
        }
        Ok(())
    }
}

/// A key and its size, in a report.
#[derive(serde::Serialize)]
pub struct SizedKey {
    key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    database: Option<u32>,
    node: String,
    bytes: u64,
    #[serde(skip)]
    shown: String,
}

impl SizedKey {
    pub fn new(stored: &StoredKey) -> Self {
        let (key, shown) = (
            output::key_text(stored.key()).into_owned(),
            ringway_backend::quoted_key_in(stored.key(), stored.database()),
        );
        Self {
            key,
            database: stored.database(),
            node: stored.node().to_owned(),
            bytes: stored.bytes(),
            shown,
        }
    }

    pub fn table(heading: &str, keys: &[Self]) -> output::Table {
        let mut table = output::Table::new(&[heading, "node"], &["size"]);
        for key in keys {
            table.row(
                [key.shown.clone(), key.node.clone(), output::bytes(key.bytes as f64)],
                String::new(),
            );
        }
        table
    }
}
