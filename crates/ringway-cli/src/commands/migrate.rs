use std::fmt;
use std::path::PathBuf;
use std::time::Instant;

use ringway::Placement;
use ringway_store::Migration;

use crate::failure::Result;
use crate::input::Opener;
use crate::output::{self, Table, bar, bytes, counted, percent};
use crate::servers::{MoveFlags, Progress, SizedKey};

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
    /// Leave out this dead node of OLD, and give up its keys
    #[arg(long, value_name = "NAME")]
    abandon: Vec<String>,
    /// A node that keeps its name on another server needs its keys copied there
    #[arg(long, conflicts_with = "already_there")]
    copy: bool,
    /// A node that keeps its name on another server has its keys there, as after a failover
    #[arg(long)]
    already_there: bool,
}

/// A move's plan and, once it has run, its outcome.
#[derive(serde::Serialize)]
pub struct Report {
    keys: u64,
    moving_keys: u64,
    moving_bytes: u64,
    /// 0 until the move has run.
    pub moved_keys: u64,
    flows: Vec<Flow>,
    big_keys: Vec<SizedKey>,
    abandoned_share: f64,
    resumed: bool,
    dry_run: bool,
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
    let flags = [(args.copy, " --copy"), (args.already_there, " --already-there")];
    let flags: String =
        flags.into_iter().filter_map(|(is_given, flag)| is_given.then_some(flag)).collect();
    let options =
        args.flags.options([&args.old, &args.new], &flags, &progress).copy_only(args.copy_only);
    let options =
        options.already_there((args.copy || args.already_there).then_some(args.already_there));
    let options = args.abandon.iter().fold(options, |options, name| options.abandon(name));

    let migration =
        progress.during(|| Migration::prepare(old.topology(), new.topology(), &options))?;
    let abandoned_share = share_of(&old, &args.abandon);
    if !args.abandon.is_empty() {
        output::warn(format!(
            "abandoning {} gives up {} of the keys for good",
            args.abandon.join(" and "),
            percent(abandoned_share)
        ));
    }
    let verb = if args.copy_only { "Copy" } else { "Move" };
    let report = Report { abandoned_share, ..carry_out(migration, verb, &args.flags, &progress)? };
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
    flags: &MoveFlags,
    progress: &Progress,
) -> Result<Report> {
    let mut report = Report::new(&migration, flags.dry_run);
    // Beside the question, so that it is seen wherever the result goes.
    output::print_aside(&report.to_string());
    migration.warnings().iter().for_each(output::warn);
    match migration.refusal() {
        Some(refusal) if flags.dry_run => output::warn(refusal),
        Some(refusal) => return Err(refusal.into()),
        None => {}
    }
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

fn share_of(placement: &Placement, names: &[String]) -> f64 {
    let shares = placement.shares();
    shares
        .iter()
        .filter(|share| names.iter().any(|name| name == share.node().name()))
        .fold(0.0, |sum, share| sum + share.share())
}

impl Report {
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
