mod entrants;
mod measure;
mod recommend;
mod report;
mod views;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use entrants::Pool;
use measure::Bench;
pub use report::Report;
use report::Row;
use ringway::Topology;

use crate::failure::{Failure, Result};
use crate::input::{KeyReader, Opener};
use crate::{html, output, variants};

const GENERATED_KEYS: usize = 100_000;
/// Every view's owners are held for each key, so only this many of a user's are used.
const MOST_KEYS: usize = 1_000_000;

/// Compare the schemes side by side, on the same nodes and keys
///
/// It reports Karger's four properties (balance, monotonicity, spread and load), the cost of each
/// scheme on this machine, and a recommendation.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ringway compare
  ringway compare examples/zones.toml --keys examples/keys.txt --html compare.html")]
pub struct Args {
    /// The topology whose nodes to use [default: ten equal nodes]
    topology: Option<PathBuf>,
    /// Also compare the schemes that reproduce other systems
    #[arg(long)]
    all: bool,
    /// Use these keys, one to a line ("-" is standard input)
    #[arg(long, value_name = "FILE")]
    keys: Option<PathBuf>,
    /// How many clients hold their own view of the nodes, for spread and load
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=100))]
    views: u16,
    /// The share of the nodes that each view lacks
    #[arg(long, value_name = "SHARE", default_value_t = 0.2, value_parser = parse_share)]
    missing: f64,
    /// Picks which nodes each view lacks
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Also write the comparison as a page of charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    opener: Opener,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result {
    let opened = args.topology.as_ref().map(|path| args.opener.open_nodes(path)).transpose()?;
    let pool = match &opened {
        Some((file, refusal)) => {
            refusal.iter().for_each(output::warn);
            Pool::new(variants::without_groups(&file.topology), refusal.is_none())
        }
        None => Pool::example(),
    };
    let mut own_keys = args.keys.as_deref().map(distinct_keys).transpose()?;
    if let Some((file, _)) = opened.filter(|(file, _)| !file.topology.groups().is_empty()) {
        output::note("the figures cover only spread keys; a group stays together under any scheme");
        own_keys = own_keys.map(|keys| spread_keys(keys, &file.topology)).transpose()?;
    }
    let bench = Bench {
        counts_keys: own_keys.is_some(),
        keys: own_keys.unwrap_or_else(|| {
            (0..GENERATED_KEYS).map(|n| format!("user:{n}:profile").into()).collect()
        }),
        views: views::draw(pool.live_count(), args.views.into(), args.missing, args.seed),
    };
    let entrants = pool.entrants(args.all);
    let progress = output::progress(entrants.len() * bench.steps());
    let rows = entrants.into_iter().map(|entrant| {
        progress.set_message(entrant.scheme.name());
        Row::new(
            entrant.scheme,
            entrant.topology.and_then(|topology| bench.measure(&topology, &progress)),
        )
    });
    let report = Report::new(&pool, &bench, rows.collect());
    drop(progress);

    if let Some(path) = &args.html {
        html::write(path, &html::ComparePage::new(&report))?;
    }
    if args.json { output::print_json(&report) } else { output::print(&report.to_string()) }
}

fn distinct_keys(path: &Path) -> Result<Vec<Vec<u8>>> {
    KeyReader::open(path)?.stream(|keys| {
        let mut seen = HashSet::new();
        let mut distinct = keys.filter(|key| seen.insert(key.clone()));
        let kept: Vec<_> = distinct.by_ref().take(MOST_KEYS).collect();
        if kept.len() == MOST_KEYS && distinct.next().is_some() {
            output::note(format!("only the first {MOST_KEYS} distinct keys are used"));
        }
        kept
    })
}

fn spread_keys(mut keys: Vec<Vec<u8>>, topology: &Topology) -> Result<Vec<Vec<u8>>> {
    let is_spread = variants::spread_filter(topology);
    keys.retain(|key| is_spread(key));
    if keys.is_empty() {
        let message = "all the keys are in groups; give some that are spread, or leave out --keys";
        return Err(Failure::BadInput(message.to_owned()));
    }
    Ok(keys)
}

fn parse_share(text: &str) -> Result<f64, &'static str> {
    let share = text.parse().ok().filter(|share| (0.0..1.0).contains(share));
    share.ok_or("write a share from 0 to below 1, such as 0.2")
}
