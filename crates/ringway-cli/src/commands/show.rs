use std::fmt;
use std::path::PathBuf;

use ringway::Placement;

use crate::failure::Result;
use crate::figures::Balance;
use crate::html;
use crate::input::Opener;
use crate::output::{self, Table, bar, counted, percent};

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
    #[serde(flatten)]
    pub balance: Balance,
    pub warnings: Vec<String>,
}

#[derive(serde::Serialize)]
pub struct NodeShare<'a> {
    pub name: &'a str,
    pub address: Option<&'a str>,
    pub zone: Option<&'a str>,
    pub slots: Option<&'a str>,
    pub weight: f64,
    pub share: f64,
    pub target: f64,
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
                zone: share.node().zone(),
                slots: share.node().slots(),
                weight: share.node().weight(),
                share: share.share(),
                target: share.target(),
            })
            .collect();
        Self {
            scheme: placement.topology().scheme().name(),
            fingerprint: placement.topology().fingerprint(),
            balance: Balance::of(nodes.iter().map(|node| (node.share, node.target))),
            nodes,
            warnings: placement.warnings(),
        }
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
        writeln!(
            f,
            "The fullest node has {:.3} times its target (peak-to-mean); σ/μ is {:.4}.",
            self.balance.peak_to_mean, self.balance.sigma_over_mu
        )
    }
}
