use std::fmt;
use std::path::PathBuf;
use std::time::Instant;

use ringway::Placement;
use ringway_store::Migration;

use crate::failure::Result;
use crate::input::Opener;
use crate::output::{self, Table, bar, bytes, counted, percent};
use crate::servers::{ChangeFlags, MoveFlags, NodeFlags, Progress, SizedKey};

/// Move the data from one topology to another, with writers stopped
///
/// It checks the servers, shows the plan and asks. A key is deleted from its old owner only after
/// its copy is confirmed. If it is cut short, run the same command again; to undo it, swap OLD and NEW.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ringway migrate examples/redis-three.toml examples/redis-four.toml --dry-run
  ringway migrate examples/redis-three.toml examples/redis-four.toml --rate 50000 --yes")]
pub struct Args {
    /// The topology that the data is in now
    old: PathBuf,
    /// The topology to move it to
    new: PathBuf,
    #[command(flatten)]
    opener: Opener,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: MoveFlags,
    /// Delete nothing, and succeed once every key is on its new owner
    #[arg(long)]
    copy_only: bool,
    #[command(flatten)]
    nodes: NodeFlags,
}

/// A move's plan and, once it has run, its outcome.
#[derive(Default, serde::Serialize)]
pub struct Report {
    keys: u64,
    pub moving_keys: u64,
    moving_bytes: u64,
    /// 0 until the move has run.
    pub moved_keys: u64,
    flows: Vec<Flow>,
    big_keys: Vec<SizedKey>,
    pub abandoned_share: f64,
    pub resumed: bool,
    pub dry_run: bool,
}

#[derive(serde::Serialize)]
struct Flow {
    from: String,
    to: String,
    keys: u64,
    bytes: u64,
}

const LISTED_FLOWS: usize = 20;

pub fn run(args: &Args) -> Result {
    let (old, new) = (args.opener.open(&args.old)?.place()?, args.opener.open(&args.new)?.place()?);
    let progress = Progress::new();
    let already_there = args.nodes.already_there();
    let flag = already_there.map_or("", |it| if it { " --already-there" } else { " --copy" });
    let options = args.flags.options([&args.old, &args.new], flag, &progress);
    let options = options.copy_only(args.copy_only).already_there(already_there);
    let options = args.nodes.abandon.iter().fold(options, |options, name| options.abandon(name));

    let migration =
        progress.during(|| Migration::prepare(old.topology(), new.topology(), &options))?;
    let abandoned_share = warn_of_abandoning(&old, &args.nodes.abandon);
    let verb = if args.copy_only { "Copy" } else { "Move" };
    let report =
        Report { abandoned_share, ..carry_out(migration, verb, &args.flags.change, &progress)? };
    print_outcome(&report, args)
}

fn print_outcome(report: &Report, args: &Args) -> Result {
    let keys = counted(report.moved_keys, "key");
    match (args.json, report.dry_run, args.copy_only) {
        (true, ..) => output::print_json(report),
        (_, true, _) => output::print(&format!(
            "{} would move. Nothing was changed.\n",
            counted(report.moving_keys, "key")
        )),
        (_, _, true) => output::print(&format!(
            "Copied {keys}. Every key is on its new owner, and nothing was deleted.\n"
        )),
        _ => output::print(&format!(
            "Moved {keys}. A fresh scan found no stray, so clients can now use {}.\n",
            args.new.display()
        )),
    }
}

/// Shows the plan, asks, and runs the move unless this is a dry run.
pub fn carry_out(
    migration: Migration,
    verb: &str,
    flags: &ChangeFlags,
    progress: &Progress,
) -> Result<Report> {
    let mut report = Report::show(&migration, flags.dry_run)?;
    if !flags.dry_run {
        flags.ask(&format!(
            "Are all writers stopped? {verb} {}?",
            counted(report.moving_keys, "key")
        ))?;
        let start = Instant::now();
        report.moved_keys = progress.during(|| migration.run())?;
        output::note(format!("it took {:.1} s", start.elapsed().as_secs_f64()));
    }
    Ok(report)
}

/// Returns the share of the keys that the named nodes own.
pub fn warn_of_abandoning(placement: &Placement, names: &[String]) -> f64 {
    let shares = placement.shares();
    let named = shares.iter().filter(|share| names.iter().any(|name| name == share.node().name()));
    let share = named.fold(0.0, |sum, share| sum + share.share());
    if !names.is_empty() {
        let (names, share) = (names.join(" and "), percent(share));
        output::warn(format!("abandoning {names} gives up {share} of the keys for good"));
    }
    share
}

impl Report {
    /// Shows the plan, and fails if it may not be carried out.
    pub fn show(migration: &Migration, dry_run: bool) -> Result<Self> {
        let report = Self::new(migration, dry_run);
        // Beside the question, so that it is seen wherever the result goes.
        output::print_aside(&report.to_string());
        migration.warnings().iter().for_each(output::warn);
        match migration.refusal() {
            Some(refusal) if dry_run => output::warn(refusal),
            Some(refusal) => return Err(refusal.into()),
            None => {}
        }
        Ok(report)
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
            moved_keys: 0,
            flows,
            big_keys: migration.big_keys().iter().map(SizedKey::new).collect(),
            abandoned_share: 0.0,
            resumed: migration.resumes(),
            dry_run,
        }
    }
}

impl fmt::Display for Report {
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
