use std::fmt;
use std::path::PathBuf;

use ringway::{Node, Placement};

use crate::failure::Result;
use crate::figures::Balance;
use crate::html;
use crate::input::Opener;
use crate::output::{self, Table, bar, counted, percent};

/// A table lists this many groups, and a list this many prefixes; JSON has them all.
const LISTED_GROUPS: usize = 20;
const LISTED_PREFIXES: usize = 5;

pub const GROUP_HEADINGS: [&str; 4] = ["group", "node", "placed by", "prefixes"];

/// Show each node's share of the keys against its weight
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ringway show examples/three-nodes.toml
  ringway show examples/zones.toml --json --html zones.html")]
pub struct Args {
    /// The topology file
    topology: PathBuf,
    /// Also write a page with a picture of the placement
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    opener: Opener,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(serde::Serialize)]
pub struct Report<'a> {
    pub scheme: &'static str,
    pub fingerprint: String,
    pub nodes: Vec<NodeShare<'a>>,
    pub groups: Vec<PlacedGroup<'a>>,
    spread: &'a [String],
    #[serde(flatten)]
    pub balance: Balance,
    pub warnings: Vec<String>,
}

#[derive(serde::Serialize)]
pub struct NodeShare<'a> {
    pub name: &'a str,
    pub address: Option<&'a str>,
    pub sentinel_name: Option<&'a str>,
    pub zone: Option<&'a str>,
    pub slots: Option<&'a str>,
    pub weight: f64,
    pub share: f64,
    pub target: f64,
}

#[derive(serde::Serialize)]
pub struct PlacedGroup<'a> {
    name: &'a str,
    prefixes: &'a [String],
    node: Option<&'a str>,
    pinned: bool,
}

pub fn run(args: &Args) -> Result {
    let placement = args.opener.open(&args.topology)?.place()?;
    let report = Report::new(&placement);
    report.warnings.iter().for_each(output::warn);
    if let Some(path) = &args.html {
        html::write(path, &html::ShowPage::new(&report, &placement))?;
    }
    if args.json { output::print_json(&report) } else { output::print(&report.to_string()) }
}

impl<'a> Report<'a> {
    fn new(placement: &'a Placement) -> Self {
        let nodes: Vec<_> = (placement.shares().iter())
            .map(|share| NodeShare {
                name: share.node().name(),
                address: share.node().address(),
                sentinel_name: share.node().sentinel_name(),
                zone: share.node().zone(),
                slots: share.node().slots(),
                weight: share.node().weight(),
                share: share.share(),
                target: share.target(),
            })
            .collect();
        let groups = placement.topology().groups().iter().map(|group| PlacedGroup {
            name: group.name(),
            prefixes: group.prefixes(),
            node: placement.locate_group(group.name()).map(Node::name),
            pinned: group.node().is_some(),
        });
        Self {
            scheme: placement.topology().scheme().name(),
            fingerprint: placement.topology().fingerprint(),
            balance: Balance::of(nodes.iter().map(|node| (node.share, node.target))),
            nodes,
            groups: groups.collect(),
            spread: placement.topology().spread(),
            warnings: placement.warnings(),
        }
    }

    /// The cells under [`GROUP_HEADINGS`].
    pub fn listed_groups(&self) -> Vec<[String; 4]> {
        let cells = |group: &PlacedGroup| {
            let placed_by = if group.pinned { "its pin" } else { "its name" };
            [group.name, group.node.unwrap_or("-"), placed_by, &in_brief(group.prefixes)]
                .map(str::to_owned)
        };
        self.groups.iter().take(LISTED_GROUPS).map(cells).collect()
    }

    pub fn unlisted_groups(&self) -> Option<String> {
        let rest = self.groups.len().checked_sub(LISTED_GROUPS).filter(|&rest| rest > 0)?;
        Some(format!("and {}", counted(rest, "more group")))
    }

    /// Which keys the shares are of, when there are groups.
    pub fn spread_keys(&self) -> String {
        let takes_the_rest =
            self.groups.iter().any(|group| group.prefixes.contains(&String::new()));
        let listed = format!("those that start with {}", in_brief(self.spread));
        let keys = match (takes_the_rest, self.spread.is_empty()) {
            (true, true) => "there are none, since the groups take every key".to_owned(),
            (true, false) => listed,
            (false, true) => "those in no group".to_owned(),
            (false, false) => format!("{listed}, and any others in no group"),
        };
        format!("Shares count only spread keys: {keys}.")
    }
}

fn in_brief(prefixes: &[String]) -> String {
    let listed: Vec<_> =
        prefixes.iter().take(LISTED_PREFIXES).map(|it| format!("{it:?}")).collect();
    match prefixes.len() - listed.len() {
        0 => listed.join(", "),
        more => format!("{} and {more} more", listed.join(", ")),
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let zoned = self.nodes.iter().any(|node| node.zone.is_some());
        let text_columns = if zoned { &["node", "zone"][..] } else { &["node"] };
        let mut table = Table::new(text_columns, &["weight", "target", "share"]);
        let largest = self.nodes.iter().map(|node| node.share).fold(0.0, f64::max);
        for node in &self.nodes {
            let zone = zoned.then(|| node.zone.unwrap_or_default().to_owned());
            let figures = [node.weight.to_string(), percent(node.target), percent(node.share)];
            let cells = [node.name.to_owned()].into_iter().chain(zone).chain(figures);
            table.row(cells, bar(node.share, largest));
        }
        let nodes = counted(self.nodes.len(), "node");
        writeln!(f, "{}, {nodes}, fingerprint {}\n\n{table}", self.scheme, self.fingerprint)?;
        if !self.groups.is_empty() {
            let mut table = Table::new(&GROUP_HEADINGS, &[]);
            self.listed_groups().into_iter().for_each(|cells| table.row(cells, String::new()));
            let rest = self.unlisted_groups().map(|rest| rest + "; --json lists all\n");
            writeln!(f, "{table}{}\n{}", rest.unwrap_or_default(), self.spread_keys())?;
        }
        if largest == 0.0 {
            return Ok(());
        }
        writeln!(
            f,
            "The fullest node has {:.3} times its target (peak-to-mean); σ/μ is {:.4}.",
            self.balance.peak_to_mean, self.balance.sigma_over_mu
        )
    }
}
