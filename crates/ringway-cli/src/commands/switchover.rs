use std::path::PathBuf;
use std::time::Duration;

use ringway_backend::{Access, Error, Switchover};

use crate::failure::{Failure, Result};
use crate::input::Opener;
use crate::output;
use crate::servers::{ask, parse_seconds};

/// Make a node's replica its primary, losing no write
///
/// For planned maintenance of a node that has Sentinels. It pauses writes, waits for the replicas, has a
/// Sentinel promote one, and makes the old primary its replica. Clients of the proxy wait about a second.
/// If it fails or is killed, writes resume by themselves.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ringway switchover examples/sentinel.toml redis-1 --dry-run
  ringway switchover examples/sentinel.toml redis-1 --yes")]
pub struct Args {
    /// The topology file
    topology: PathBuf,
    /// The name of the node
    node: String,
    #[command(flatten)]
    opener: Opener,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Do not ask first; required without a terminal
    #[arg(long, short)]
    yes: bool,
    /// Check and show the plan, but change nothing
    #[arg(long)]
    dry_run: bool,
    /// The longest wait for an answer, or for the node to be ready
    #[arg(long, value_name = "SECONDS", default_value = "15", value_parser = parse_seconds)]
    timeout: Duration,
}

#[derive(serde::Serialize)]
struct Report<'a> {
    node: &'a str,
    old_primary: String,
    new_primary: Option<String>,
    replicas: Vec<String>,
    sentinel: String,
    pause_ms: f64,
    dry_run: bool,
    warnings: Vec<String>,
}

pub fn run(args: &Args) -> Result {
    let topology = args.opener.open(&args.topology)?.topology;
    let refused = |message: String| Failure::in_file(&args.topology, None, message);
    let node = match topology.nodes().iter().find(|node| node.name() == args.node) {
        Some(node) => node.clone(),
        // For its error, which suggests the nearest name.
        None => topology.clone().remove_node(&args.node).map_err(|it| refused(it.to_string()))?,
    };
    let name = node.sentinel_name().ok_or_else(|| {
        refused(format!(
            "node {:?} has no `sentinel_name`, and a switchover needs Sentinels; on a managed service, use that service's own failover",
            args.node
        ))
    })?;
    let access = Access::read(&topology, args.timeout).map_err(|it| refused(it.to_string()))?;
    let failed = |error: Error| Failure::Failed(format!("node {:?}: {error}", args.node));

    let switchover = Switchover::plan(name, &access).map_err(failed)?;
    let mut report = Report {
        node: &args.node,
        old_primary: switchover.primary.clone(),
        new_primary: None,
        replicas: switchover.replicas.clone(),
        sentinel: switchover.sentinel.clone(),
        pause_ms: 0.0,
        dry_run: args.dry_run,
        warnings: switchover.warnings.clone(),
    };
    output::print_aside(&report.plan());
    report.warnings.iter().for_each(output::warn);
    if args.dry_run {
        return report.conclude(args, "Nothing was changed.");
    } else if !args.yes {
        ask(&format!("Switch node {:?} over?", args.node))?;
    }

    let switched = switchover.run(&output::note).map_err(failed)?;
    switched.warnings.iter().for_each(output::warn);
    report.warnings.extend(switched.warnings);
    report.pause_ms = switched.pause.as_secs_f64() * 1e3;
    let words = format!(
        "The primary of {} is now {}, and {} is its replica. Writes were paused for {:.0} ms.",
        args.node, switched.primary, report.old_primary, report.pause_ms
    );
    Report { new_primary: Some(switched.primary), ..report }.conclude(args, &words)
}

impl Report<'_> {
    fn plan(&self) -> String {
        let Self { node, old_primary, sentinel, .. } = self;
        let (replicas, which) =
            (self.replicas.join(" and "), if self.replicas.len() == 1 { "it" } else { "one" });
        format!(
            "To switch {node} over:\n  \
             1. Pause writes on its primary, {old_primary}.\n  \
             2. Wait for {replicas} to have every write.\n  \
             3. Have the Sentinel at {sentinel} promote {which}.\n  \
             4. Make {old_primary} a replica, and lift the pause.\n"
        )
    }

    fn conclude(&self, args: &Args, words: &str) -> Result {
        if args.json { output::print_json(self) } else { output::print(&format!("{words}\n")) }
    }
}
