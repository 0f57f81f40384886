//! Flows between nodes, as ribbons from old owners on the left to new ones on the right.

use std::collections::{BTreeMap, HashMap};

use askama::Template;
use ringway::Plan;

use super::legend::{Entry, Legend};
use super::{NAME_CHARS, shortened};
use crate::output::{counted, percent};

/// Each side names this many nodes, and pools the rest.
const NAMED_ENDS: usize = 10;
const LISTED_FLOWS: usize = 50;
const LABEL_CHARS: usize = 22;
/// The thickness of all the ribbons together.
const THICKNESS: f64 = 130.0;
/// Leaves room for a label beside the thinnest end.
const GAP: f64 = 18.0;

#[derive(Template)]
#[template(path = "flows.html")]
pub struct Flows<'a> {
    sides: [Vec<End<'a>>; 2],
    ribbons: Vec<Ribbon<'a>>,
    height: f64,
    listed: Vec<[String; 3]>,
    count: usize,
}

struct End<'a> {
    label: String,
    entry: Option<&'a Entry>,
    y: f64,
    height: f64,
}

struct Ribbon<'a> {
    entry: Option<&'a Entry>,
    /// The middle of the ribbon at each side.
    ends: [f64; 2],
    thickness: f64,
}

impl<'a> Flows<'a> {
    pub fn new(plan: &Plan, legend: &'a Legend) -> Self {
        let scale = THICKNESS / plan.moved_share();
        let [(mut from, from_place), (mut to, to_place)] = [ringway::Flow::from, ringway::Flow::to]
            .map(|name_of| side(plan, name_of, legend, scale));
        let bottom = |side: &[End]| side.last().map_or(0.0, |end| end.y + end.height) + GAP / 2.0;
        let height = bottom(&from).max(bottom(&to));
        for side in [&mut from, &mut to] {
            let slack = (height - bottom(side)) / 2.0;
            side.iter_mut().for_each(|end| end.y += slack);
        }

        let mut between = BTreeMap::new();
        for flow in plan.flows() {
            *between.entry([from_place[flow.from()], to_place[flow.to()]]).or_insert(0.0) +=
                flow.share() * scale;
        }
        let mut tops = [&from, &to].map(|side| side.iter().map(|end| end.y).collect::<Vec<_>>());
        let ribbons = between.into_iter().map(|(places, thickness): ([usize; 2], f64)| {
            let ends = [0, 1].map(|side| {
                tops[side][places[side]] += thickness;
                tops[side][places[side]] - thickness / 2.0
            });
            Ribbon { entry: from[places[0]].entry, ends, thickness }
        });
        let listed = plan.flows().iter().take(LISTED_FLOWS);
        Self {
            ribbons: ribbons.collect(),
            sides: [from, to],
            height,
            listed: listed
                .map(|flow| {
                    [
                        shortened(flow.from(), NAME_CHARS),
                        shortened(flow.to(), NAME_CHARS),
                        percent(flow.share()),
                    ]
                })
                .collect(),
            count: plan.flows().len(),
        }
    }
}

/// The ends on one side, the largest first, and the place among them of each node.
fn side<'a, 'p>(
    plan: &'p Plan,
    name_of: fn(&ringway::Flow) -> &str,
    legend: &'a Legend,
    scale: f64,
) -> (Vec<End<'a>>, HashMap<&'p str, usize>) {
    let mut totals = BTreeMap::new();
    plan.flows()
        .iter()
        .for_each(|flow| *totals.entry(name_of(flow)).or_insert(0.0) += flow.share());
    let mut totals: Vec<(&str, f64)> = totals.into_iter().collect();
    totals.sort_by(|a, b| b.1.total_cmp(&a.1));

    let (named, rest) = totals.split_at(totals.len().min(NAMED_ENDS));
    let named = named
        .iter()
        .map(|&(name, share)| (shortened(name, LABEL_CHARS), Some(legend.entry(name)), share));
    let pooled = (counted(rest.len(), "other node"), None, rest.iter().map(|end| end.1).sum());
    let mut y = GAP / 2.0;
    let ends = named.chain((!rest.is_empty()).then_some(pooled)).map(|(name, entry, share)| {
        let end =
            End { label: format!("{name} · {}", percent(share)), entry, y, height: share * scale };
        y += end.height + GAP;
        end
    });
    (
        ends.collect(),
        totals.iter().zip(0..).map(|(end, place)| (end.0, NAMED_ENDS.min(place))).collect(),
    )
}

fn class_of(entry: &Option<&Entry>) -> String {
    entry.map_or("rest", |entry| &entry.class).to_owned()
}
