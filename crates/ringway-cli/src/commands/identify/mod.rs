mod candidates;
mod report;
mod sample;
mod score;
mod separate;
mod slot_map;

use std::path::PathBuf;

use report::Report;
use sample::Sample;

use crate::failure::{Failure, Result};
use crate::input::{KeyReader, Opener};
use crate::{output, variants};

/// Find which scheme a deployed client uses, from where its keys are
///
/// Standard input has lines of a key, a tab, and the name or address of the node that holds it.
/// The winning topology goes to standard output, and the ranking to standard error. List the
/// nodes in the order that the client has them.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ringway identify examples/three-nodes.toml < examples/seen.tsv > found.toml")]
pub struct Args {
    /// A topology with the client's nodes and weights; its scheme does not matter
    topology: PathBuf,
    /// Take the sample from the topology's servers, and not from standard input
    #[arg(long)]
    scan: bool,
    #[command(flatten)]
    opener: Opener,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result {
    let grouped = args.opener.open_nodes(&args.topology)?.0.topology;
    let given = variants::without_groups(&grouped);
    let sample =
        if args.scan { Sample::scan(&given)? } else { Sample::read(KeyReader::stdin()?, &given)? };
    let sample = sample.of_spread_keys(&grouped)?;

    let candidates = candidates::all(&given);
    let (progress, tags) =
        (output::progress(candidates.len()), score::Tags::worth_trying(&sample, &given));
    let mut scored: Vec<_> = (progress.wrap_iter(candidates.into_iter()))
        .filter_map(|candidate| score::with_best_tag(candidate, &sample, &tags))
        .collect();
    drop(progress);
    if !scored.iter().any(|scored| scored.fits) {
        scored.extend(slot_map::inferred(&given, &sample));
    }
    // The sort is stable, and the likelier of equals was tried first.
    scored.sort_by(|a, b| b.agreement.total_cmp(&a.agreement));

    let report = Report::new(&scored, &sample, &grouped)?;
    output::print_aside(&report.to_string());
    match (&report.topology, args.json) {
        (_, true) => output::print_json(&report)?,
        (Some(topology), false) => output::print_bytes(topology.as_bytes())?,
        (None, false) => {}
    }
    report.topology.map(drop).ok_or_else(|| {
        let message = "no scheme fits the sample; check the nodes' order, weights and addresses \
            as the client spells them, and that each key has any prefix that the client adds. If \
            several clients wrote the keys, sample one client's keys at a time (with --scan, set \
            `key_prefix`)";
        Failure::Failed(message.to_owned())
    })
}
