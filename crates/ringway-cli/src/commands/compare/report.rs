use std::fmt;

use ringway::{Placement, Scheme};

use super::entrants::Pool;
use super::measure::Bench;
use super::recommend::{self, Recommendation};
use super::views::Disagreement;
use crate::figures::Balance;
use crate::output::{Table, bar, bytes, counted, percent, wrapped};

/// The sweep stops short of a ring with more points than this.
const MOST_SWEPT_POINTS: usize = 4_000_000;

#[derive(serde::Serialize)]
pub struct Report {
    pub nodes: usize,
    pub keys: usize,
    pub own_keys: bool,
    pub views: usize,
    pub missing_nodes: usize,
    pub weight_scale: f64,
    pub schemes: Vec<Row>,
    pub points_sweep: Vec<SweepStep>,
    pub recommendation: Option<Recommendation>,
}

#[derive(serde::Serialize)]
pub struct Row {
    #[serde(skip)]
    pub id: Scheme,
    pub scheme: &'static str,
    /// Why the scheme cannot serve these nodes.
    pub error: Option<String>,
    #[serde(flatten)]
    pub figures: Option<Figures>,
}

#[derive(serde::Serialize)]
pub struct Figures {
    #[serde(flatten)]
    pub balance: Balance,
    pub add: Movement,
    /// `None` if there is only one node.
    pub remove: Option<Movement>,
    #[serde(flatten)]
    pub disagreement: Disagreement,
    pub lookup_ns: f64,
    pub build_ms: f64,
    pub memory_bytes: usize,
}

#[derive(serde::Serialize)]
pub struct Movement {
    pub moved_share: f64,
    pub minimum_share: f64,
    pub untouched_share: f64,
    pub exact: bool,
}

#[derive(serde::Serialize)]
pub struct SweepStep {
    pub points: usize,
    #[serde(flatten)]
    pub balance: Balance,
    pub memory_bytes: usize,
}

/// One figure of a scheme, as the table and the charts both show it.
pub struct Column {
    pub heading: &'static str,
    pub title: &'static str,
    pub value: fn(&Figures) -> Option<f64>,
    pub format: fn(f64) -> String,
}

impl Row {
    pub fn new(scheme: Scheme, figures: Result<Figures, ringway::Error>) -> Self {
        let error = figures.as_ref().err().map(ToString::to_string);
        Self { id: scheme, scheme: scheme.name(), error, figures: figures.ok() }
    }
}

impl Figures {
    /// The worse of adding and removing.
    pub fn untouched_share(&self) -> f64 {
        self.remove
            .iter()
            .map(|remove| remove.untouched_share)
            .fold(self.add.untouched_share, f64::max)
    }
}

impl Report {
    pub const COLUMNS: [Column; 10] = [
        Column {
            heading: "peak/mean",
            title: "Balance: peak-to-mean",
            value: |row| Some(row.balance.peak_to_mean),
            format: |ratio| format!("{ratio:.3}"),
        },
        Column {
            heading: "σ/μ",
            title: "Balance: σ/μ",
            value: |row| Some(row.balance.sigma_over_mu),
            format: |ratio| format!("{ratio:.4}"),
        },
        Column {
            heading: "add",
            title: "Moved on adding a node",
            value: |row| Some(row.add.moved_share),
            format: percent,
        },
        Column {
            heading: "remove",
            title: "Moved on removing a node",
            value: |row| Some(row.remove.as_ref()?.moved_share),
            format: percent,
        },
        Column {
            heading: "untouched",
            title: "Moved between untouched nodes",
            value: |row| Some(row.untouched_share()),
            format: percent,
        },
        Column {
            heading: "spread",
            title: "Spread",
            value: |row| Some(row.disagreement.spread),
            format: |nodes| format!("{nodes:.2}"),
        },
        Column {
            heading: "load",
            title: "Load",
            value: |row| Some(row.disagreement.load),
            format: |ratio| format!("{ratio:.2}"),
        },
        Column {
            heading: "lookup",
            title: "Lookup time",
            value: |row| Some(row.lookup_ns),
            format: |ns| format!("{ns:.1} ns"),
        },
        Column {
            heading: "build",
            title: "Build time",
            value: |row| Some(row.build_ms),
            format: |ms| format!("{ms:.2} ms"),
        },
        Column {
            heading: "memory",
            title: "Memory",
            value: |row| Some(row.memory_bytes as f64),
            format: bytes,
        },
    ];

    pub(super) fn new(pool: &Pool, bench: &Bench, schemes: Vec<Row>) -> Self {
        Self {
            nodes: pool.live_count(),
            keys: bench.keys.len(),
            own_keys: bench.counts_keys,
            views: bench.views.len(),
            missing_nodes: bench.views[0].iter().filter(|has| !**has).count(),
            weight_scale: pool.weight_scale,
            points_sweep: sweep(pool, bench),
            recommendation: recommend::from(&schemes, pool, bench),
            schemes,
        }
    }

    pub fn summary(&self) -> String {
        let mut summary = match (counted(self.nodes, "node"), self.own_keys) {
            (nodes, true) => format!("{nodes}, on your {}.", counted(self.keys, "distinct key")),
            (nodes, false) => {
                format!("{nodes}, over all possible keys; spread and load on {} keys.", self.keys)
            }
        };
        let chance = ((self.nodes - 1) as f64 / self.keys as f64).sqrt();
        if self.own_keys && chance > 0.01 {
            summary += &format!(" With so few, chance alone gives a σ/μ of about {chance:.2}.");
        }
        if self.weight_scale != 1.0 {
            summary += &format!(
                " Weights are divided by {}, except under your own scheme.",
                self.weight_scale
            );
        }
        summary
    }

    /// Karger's four properties, in a line each.
    pub fn definitions(&self) -> [(&'static str, String); 4] {
        let least = |pick: fn(&Figures) -> Option<&Movement>| {
            let movement = self.schemes.iter().find_map(|row| pick(row.figures.as_ref()?));
            movement.map_or("-".to_owned(), |movement| percent(movement.minimum_share))
        };
        let (add, remove) = (least(|row| Some(&row.add)), least(|row| row.remove.as_ref()));
        let (views, missing) = (counted(self.views, "view"), counted(self.missing_nodes, "node"));
        [
            ("Balance", "the fullest node's share divided by its target (peak/mean), and how much all shares vary (σ/μ).".to_owned()),
            ("Monotonicity", format!("keys moved to add a node (least {add}), to remove the middle one ({remove}), and between untouched nodes.")),
            ("Spread", format!("how many nodes one key reaches on average, over {views} that each lack {missing}.")),
            ("Load", "across those views, the most distinct keys sent to one node, divided by its fair share.".to_owned()),
        ]
    }
}

fn sweep(pool: &Pool, bench: &Bench) -> Vec<SweepStep> {
    let affordable = [1, 10, 100, 1_000, 10_000]
        .into_iter()
        .filter(|points| points * pool.live_count() <= MOST_SWEPT_POINTS);
    let step = |points| {
        let ring = Placement::new(&pool.under(Scheme::RING).option("points", points).build().ok()?)
            .ok()?;
        Some(SweepStep { points, balance: bench.balance(&ring), memory_bytes: ring.memory() })
    };
    affordable.map_while(step).collect()
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(&["scheme"], &Self::COLUMNS.map(|column| column.heading));
        for row in &self.schemes {
            let cell = |column: Column| {
                row.figures.as_ref().and_then(column.value).map_or("-".to_owned(), column.format)
            };
            table.row(
                [row.scheme.to_owned()].into_iter().chain(Self::COLUMNS.map(cell)),
                String::new(),
            );
        }
        writeln!(f, "{}\n\n{table}", wrapped(&self.summary()))?;
        for (row, error) in self.schemes.iter().filter_map(|row| Some((row, row.error.as_ref()?))) {
            writeln!(f, "{} cannot serve these nodes: {error}", row.scheme)?;
        }
        for (property, definition) in self.definitions() {
            writeln!(f, "{property}: {definition}")?;
        }
        let mut sweep = Table::new(&[], &["ring points", "memory", "peak/mean", "σ/μ"]);
        let widest =
            self.points_sweep.iter().map(|step| step.balance.sigma_over_mu).fold(0.0, f64::max);
        for SweepStep { points, balance, memory_bytes } in &self.points_sweep {
            let figures =
                [format!("{:.3}", balance.peak_to_mean), format!("{:.4}", balance.sigma_over_mu)];
            let cells =
                [points.to_string(), bytes(*memory_bytes as f64)].into_iter().chain(figures);
            sweep.row(cells, bar(balance.sigma_over_mu, widest));
        }
        writeln!(f, "\n{sweep}")?;
        match &self.recommendation {
            Some(pick) => writeln!(
                f,
                "{}",
                wrapped(&format!("Recommended: {}. {}", pick.scheme, pick.reason))
            ),
            None => writeln!(f, "No scheme can serve these nodes."),
        }
    }
}
