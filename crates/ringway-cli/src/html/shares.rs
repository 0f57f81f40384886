//! Each node's share against its target.

use std::fmt::Write;

use askama::Template;
use ringway::Placement;

use super::legend::{Entry, Legend};
use super::{NAME_CHARS, shortened};
use crate::output::percent;

/// Above this many nodes, a profile of them all comes first and the list is folded away.
const UNFOLDED_ROWS: usize = 24;
const MOST_ROWS: usize = 1_000;
const PROFILE_COLUMNS: usize = 800;
const PROFILE_HEIGHT: f64 = 70.0;

#[derive(Template)]
#[template(path = "shares.html")]
pub struct Shares<'a> {
    rows: Vec<Row<'a>>,
    nodes: usize,
    profile: Option<Profile>,
}

struct Row<'a> {
    entry: &'a Entry,
    name: String,
    share: String,
    target: String,
    /// Both from 0 to 100.
    length: f64,
    target_at: f64,
}

/// How far each node is from its target, from the fullest to the emptiest.
struct Profile {
    outline: String,
    reach: String,
}

impl<'a> Shares<'a> {
    pub fn new(placement: &Placement, legend: &'a Legend) -> Self {
        let mut shares = placement.shares();
        shares.retain(|share| share.target() > 0.0);
        let excess = |share: &ringway::Share| share.share() / share.target() - 1.0;
        let is_crowded = shares.len() > UNFOLDED_ROWS;
        if is_crowded {
            shares.sort_by(|a, b| excess(b).total_cmp(&excess(a)));
        }
        let longest =
            shares.iter().map(|share| share.share().max(share.target())).fold(0.0, f64::max);
        let rows = shares.iter().take(MOST_ROWS).map(|share| Row {
            entry: legend.entry(share.node().name()),
            name: shortened(share.node().name(), NAME_CHARS),
            share: percent(share.share()),
            target: percent(share.target()),
            length: share.share() / longest * 100.0,
            target_at: share.target() / longest * 100.0,
        });
        Self {
            rows: rows.collect(),
            nodes: shares.len(),
            profile: is_crowded
                .then(|| Profile::new(&shares.iter().map(excess).collect::<Vec<_>>())),
        }
    }
}

impl Profile {
    fn new(excesses: &[f64]) -> Self {
        let reach = excesses.iter().map(|excess| excess.abs()).fold(0.01, f64::max);
        let mut outline = "M0,0".to_owned();
        for column in 0..PROFILE_COLUMNS {
            let excess = excesses
                [(column * (excesses.len() - 1) + PROFILE_COLUMNS / 2) / (PROFILE_COLUMNS - 1)];
            write!(outline, "V{:.1}h1", -excess / reach * PROFILE_HEIGHT).ok();
        }
        Self { outline: outline + "V0Z", reach: percent(reach) }
    }
}
