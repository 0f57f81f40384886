use std::path::PathBuf;
use std::time::Instant;

use ringway_store::Migration;

use crate::failure::Result;
use crate::input::Opener;
use crate::output::{self, counted};
use crate::servers::{ChangeFlags, MoveFlags, MoveReport, NodeFlags, Progress, warn_of_abandoning};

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
    let mut report = carry_out(migration, verb, &args.flags.change, &progress)?;
    report.abandoned_share = abandoned_share;
    print_outcome(&report, args)
}

fn print_outcome(report: &MoveReport, args: &Args) -> Result {
    let keys = counted(report.moved_keys, "key");
    match (args.json, report.dry_run, args.copy_only) {
        (true, ..) => output::print_json(report),
        (_, true, _) => output::print(&format!(
            "{} would move. Nothing was changed.\n",
            counted(report.moving_keys, "key")
        )),
        _ if report.has_left_keys() => output::print(&format!(
            "{} {keys}. {}.\n",
            if args.copy_only { "Copied" } else { "Moved" },
            report.verdict()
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
) -> Result<MoveReport> {
    let mut report = MoveReport::show(&migration, migration.warnings(), flags.dry_run)?;
    if !flags.dry_run {
        flags.ask(&format!(
            "Are all writers stopped? {verb} {}?",
            counted(report.moving_keys, "key")
        ))?;
        let start = Instant::now();
        report.finish(&progress.during(|| migration.run_and_report())?);
        output::note(format!("it took {:.1} s", start.elapsed().as_secs_f64()));
    }
    Ok(report)
}
