use std::fmt;
use std::path::PathBuf;

use ringway::Placement;
use ringway_store::{Audit, Migration, Options};

use super::migrate::carry_out;
use crate::failure::{Failure, Result};
use crate::input::Opener;
use crate::output::{self, Table, bar, bytes, counted, percent};
use crate::servers::{MoveFlags, Progress, SizedKey};

/// Scan the servers for strays: keys on a node that does not own them
///
/// It changes nothing unless told to, and exits with 1 if strays remain.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ringway audit examples/redis-three.toml
  ringway audit examples/redis-three.toml --delete-strays --yes")]
pub struct Args {
    /// The topology that the clients use
    topology: PathBuf,
    #[command(flatten)]
    opener: Opener,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: MoveFlags,
    /// Leave out this dead node
    #[arg(long, value_name = "NAME", conflicts_with = "fix")]
    abandon: Vec<String>,
    /// Move the strays to their owners, with writers stopped
    #[arg(long, conflicts_with = "delete_strays")]
    fix: bool,
    /// Delete the strays; safe under traffic, if this is the clients' topology
    #[arg(long)]
    delete_strays: bool,
}

/// The counts are those found, before any change.
#[derive(serde::Serialize)]
struct Report<'a> {
    keys: u64,
    bytes: u64,
    strays: u64,
    held_twice: u64,
    recently_used_strays: Option<u64>,
    nodes: Vec<NodeReport<'a>>,
    biggest_keys: Vec<SizedKey>,
    unfinished_move: Option<String>,
    moved_keys: u64,
    deleted_keys: u64,
}

#[derive(serde::Serialize)]
struct NodeReport<'a> {
    name: &'a str,
    keys: u64,
    bytes: u64,
    strays: u64,
    held_twice: u64,
    grouped_keys: u64,
    share: f64,
    expected_share: f64,
}

pub fn run(args: &Args) -> Result {
    let placement = args.opener.open(&args.topology)?.place()?;
    let progress = Progress::new();
    let options = args.flags.options([&args.topology, &args.topology], "", &progress);
    let options = args.abandon.iter().fold(options, |options, name| options.abandon(name));
    let audit = progress.during(|| Audit::run(placement.topology(), &options))?;
    let mut report = Report::new(&audit, &placement);
    let changes = args.fix || args.delete_strays;
    match (args.json, changes) {
        (false, false) => output::print(&report.to_string())?,
        (_, true) => output::print_aside(&format!("{report}\n")),
        (true, false) => {}
    }

    // The copies of an unfinished move look like strays, and are all recent.
    let caution = audit.stray_caution().filter(|_| report.unfinished_move.is_none());
    caution.iter().for_each(output::warn);
    if args.fix {
        report.moved_keys = fix(args, &report, &placement, &options, &progress)?;
    } else if args.delete_strays {
        report.deleted_keys = delete(args, &report, audit, &progress)?;
    } else {
        report.unfinished_move.iter().for_each(output::warn);
    }
    if args.json {
        output::print_json(&report)?;
    } else if changes {
        let (verb, count) =
            if args.fix { ("Moved", report.moved_keys) } else { ("Deleted", report.deleted_keys) };
        output::print(&format!("{verb} {}.\n", counted(count, "stray")))?;
    }
    if report.strays == 0 || (changes && !args.flags.change.dry_run) {
        return Ok(());
    }
    Err(Failure::Failed(format!(
        "found {}; if this is the clients' topology and no client uses the strays, move them with \
         --fix or delete them with --delete-strays",
        counted(report.strays, "stray")
    )))
}

fn fix(
    args: &Args,
    report: &Report,
    placement: &Placement,
    options: &Options,
    progress: &Progress,
) -> Result<u64> {
    if report.strays == 0 && report.unfinished_move.is_none() {
        return Ok(0);
    }
    let migration = progress.during(|| Migration::of_strays(placement.topology(), options))?;
    output::warn(
        "a stray may be a stale or deleted value; moving it to its owner makes clients see it again",
    );
    Ok(carry_out(migration, "Move", &args.flags.change, progress)?.moved_keys)
}

fn delete(args: &Args, report: &Report, audit: Audit, progress: &Progress) -> Result<u64> {
    if let Some(unfinished) = audit.unfinished_move() {
        return Err(unfinished.clone().into());
    }
    if report.strays == 0 {
        return Ok(0);
    }
    output::warn(format!(
        "this deletes {} of all the keys; if the clients use another topology, they are live data",
        report.stray_share()
    ));
    if args.flags.change.dry_run {
        return Ok(0);
    }
    args.flags.change.ask(&format!("Delete {}?", counted(report.strays, "stray")))?;
    progress.during(|| audit.delete_strays())
}

impl<'a> Report<'a> {
    fn new(audit: &Audit, placement: &'a Placement) -> Self {
        let total = |count: fn(&ringway_store::NodeAudit) -> u64| {
            audit.nodes().iter().map(count).sum::<u64>()
        };
        let keys = total(|node| node.keys());
        let spread_keys = keys - total(|node| node.grouped_keys());
        // A group's keys are expected where they are, and the others by the scheme's shares.
        let expected_share = |grouped_keys: u64, share: f64| match spread_keys == keys {
            true => share,
            false => (grouped_keys as f64 + share * spread_keys as f64) / keys as f64,
        };
        let nodes =
            audit.nodes().iter().zip(placement.shares()).map(|(node, expected)| NodeReport {
                name: expected.node().name(),
                keys: node.keys(),
                bytes: node.bytes(),
                strays: node.strays(),
                held_twice: node.held_twice(),
                grouped_keys: node.grouped_keys(),
                share: node.keys() as f64 / keys.max(1) as f64,
                expected_share: expected_share(node.grouped_keys(), expected.share()),
            });
        Self {
            keys,
            bytes: total(|node| node.bytes()),
            strays: total(|node| node.strays()),
            held_twice: total(|node| node.held_twice()),
            recently_used_strays: audit.recently_used_strays(),
            nodes: nodes.collect(),
            biggest_keys: audit.biggest_keys().iter().map(SizedKey::new).collect(),
            unfinished_move: audit.unfinished_move().map(ToString::to_string),
            moved_keys: 0,
            deleted_keys: 0,
        }
    }

    fn stray_share(&self) -> String {
        percent(self.strays as f64 / self.keys.max(1) as f64)
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table =
            Table::new(&["node"], &["keys", "size", "strays", "held twice", "expected", "share"]);
        let largest = self.nodes.iter().map(|node| node.share).fold(0.0, f64::max);
        for node in &self.nodes {
            let counts = [
                node.keys.to_string(),
                bytes(node.bytes as f64),
                node.strays.to_string(),
                node.held_twice.to_string(),
            ];
            let cells = [node.name.to_owned()]
                .into_iter()
                .chain(counts)
                .chain([node.expected_share, node.share].map(percent));
            table.row(cells, bar(node.share, largest));
        }
        writeln!(f, "{table}")?;
        if !self.biggest_keys.is_empty() {
            writeln!(f, "{}", SizedKey::table("biggest key", &self.biggest_keys))?;
        }
        let (keys, size, strays) =
            (counted(self.keys, "key"), bytes(self.bytes as f64), counted(self.strays, "stray"));
        writeln!(
            f,
            "{keys} in about {size}; {strays} ({}), of which the owner also holds {}.",
            self.stray_share(),
            self.held_twice
        )
    }
}
