//! The ring or slot map, in two pictures: the whole of it, and a stretch up close.

use std::f64::consts::TAU;
use std::fmt::Write;

use askama::Template;
use ringway::{Node, Placement, Plan};

use super::legend::{Entry, Legend};
use super::{NAME_CHARS, shortened};
use crate::output::percent;

/// The whole ring is drawn in this many steps.
const STEPS: usize = 360;
const SAMPLE_KEYS: usize = 180;
const CLOSE_UP_ARCS: usize = 16;
const CLOSE_UP_WIDTH: f64 = 400.0;

const INNER_RADIUS: f64 = 72.0;
const OUTER_RADIUS: f64 = 172.0;
const MOVE_RADIUS: f64 = 178.0;
const MOVE_HEIGHT: f64 = 18.0;

/// A stretch of the ring with one owner before and one after. For a lone placement they are equal.
struct Stretch<'a> {
    start: f64,
    end: f64,
    owners: [&'a Node; 2],
}

#[derive(Template)]
#[template(path = "map.html")]
pub struct Map<'a> {
    legend: &'a Legend,
    title: &'static str,
    /// In the legend's order.
    lanes: Vec<Lane>,
    moves: String,
    is_plan: bool,
    is_sampled: bool,
    close_up: Vec<Vec<Piece<'a>>>,
    close_up_share: String,
}

struct Lane {
    outline: String,
    middle: f64,
    height: f64,
}

struct Piece<'a> {
    x: f64,
    width: f64,
    entry: &'a Entry,
    name: String,
    moves: bool,
}

impl<'a> Map<'a> {
    /// Draws `new`, and marks what differs from `old` if there is one.
    ///
    /// Returns `None` if either has no owner for spread keys.
    pub fn new(old: Option<&Placement>, new: &Placement, legend: &'a Legend) -> Option<Self> {
        let (is_plan, old) = (old.is_some(), old.unwrap_or(new));
        let on_arcs = on_arcs(old, new);
        let is_sampled = on_arcs.is_none();
        let stretches = on_arcs.unwrap_or_else(|| on_sample_keys(old, new));

        let first_move = stretches.iter().position(Stretch::moves).unwrap_or(0);
        let first = first_move
            .saturating_sub(CLOSE_UP_ARCS / 2)
            .min(stretches.len().saturating_sub(CLOSE_UP_ARCS));
        let close = &stretches[first..stretches.len().min(first + CLOSE_UP_ARCS)];
        let (origin, span) = (close.first()?.start, close.last()?.end - close[0].start);
        let row = |side: usize| {
            let piece = |stretch: &Stretch| Piece {
                x: (stretch.start - origin) / span * CLOSE_UP_WIDTH,
                width: (stretch.end - stretch.start) / span * CLOSE_UP_WIDTH,
                entry: legend.entry(stretch.owners[side].name()),
                name: shortened(stretch.owners[side].name(), NAME_CHARS),
                moves: stretch.moves(),
            };
            close.iter().map(piece).collect()
        };
        let densities = densities(&stretches, legend);
        let (lanes, moves) = densities.split_at(legend.entries.len());
        let depth = (OUTER_RADIUS - INNER_RADIUS) / lanes.len() as f64;
        let lane = |(density, number): (_, u8)| {
            let (radius, height) = (OUTER_RADIUS - f64::from(number) * depth, depth - 2.0);
            Lane {
                outline: outline(density, radius, height),
                middle: radius + height / 2.0,
                height,
            }
        };
        Some(Self {
            title: match new.slot("") {
                _ if is_sampled => "Sample keys",
                Some(_) => "The slot map",
                None => "The ring",
            },
            legend,
            lanes: lanes.iter().zip(1..).map(lane).collect(),
            moves: outline(&moves[0], MOVE_RADIUS, MOVE_HEIGHT),
            is_plan,
            is_sampled,
            close_up: (usize::from(!is_plan)..2).map(row).collect(),
            close_up_share: percent(span),
        })
    }
}

impl Stretch<'_> {
    fn moves(&self) -> bool {
        self.owners[0].name() != self.owners[1].name()
    }
}

/// Returns `None` unless both placements lay their arcs on one ring.
fn on_arcs<'a>(old: &'a Placement, new: &'a Placement) -> Option<Vec<Stretch<'a>>> {
    let (mut old_arcs, mut new_arcs) = (old.arcs()?.peekable(), new.arcs()?.peekable());
    if !Plan::between(old, new).is_exact() {
        return None;
    }
    let mut stretches: Vec<Stretch> = Vec::new();
    while let (Some(&(old_end, from)), Some(&(new_end, to))) = (old_arcs.peek(), new_arcs.peek()) {
        let (end, owners) = (old_end.min(new_end), [from, to]);
        match stretches.last_mut() {
            Some(last) if last.owners == owners => last.end = end,
            last => {
                let start = last.map_or(0.0, |last| last.end);
                stretches.push(Stretch { start, end, owners });
            }
        }
        old_arcs.next_if(|arc| arc.0 == end);
        new_arcs.next_if(|arc| arc.0 == end);
    }
    Some(stretches)
}

fn on_sample_keys<'a>(old: &'a Placement, new: &'a Placement) -> Vec<Stretch<'a>> {
    let stretch = |number: usize| {
        let key = format!("user:{number}:profile");
        let [start, end] = [number, number + 1].map(|edge| edge as f64 / SAMPLE_KEYS as f64);
        Some(Stretch { start, end, owners: [old.locate(&key)?, new.locate(&key)?] })
    };
    (0..SAMPLE_KEYS).filter_map(stretch).collect()
}

/// For each lane, and last for what moves, the share of each step of the ring that is its own.
fn densities(stretches: &[Stretch], legend: &Legend) -> Vec<[f64; STEPS]> {
    let mut lanes = vec![[0.0; STEPS]; legend.entries.len() + 1];
    for stretch in stretches {
        let [start, end] = [stretch.start, stretch.end].map(|edge| edge * STEPS as f64);
        let moving = stretch.moves().then_some(legend.entries.len());
        for lane in moving.into_iter().chain([legend.lane(stretch.owners[1].name())]) {
            let steps = start as usize..end.ceil() as usize;
            for (share, step) in lanes[lane][steps.clone()].iter_mut().zip(steps) {
                *share += end.min(step as f64 + 1.0) - start.max(step as f64);
            }
        }
    }
    lanes
}

/// Bars standing on a circle, clockwise from the top. The tallest is `height` high, so that a
/// node with a thousandth of the ring shows as well as one with a third.
fn outline(density: &[f64; STEPS], radius: f64, height: f64) -> String {
    let tallest = density.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    let tops = density.iter().enumerate().flat_map(|(step, share)| {
        [step, step + 1].map(|edge| (edge, radius + share / tallest * height))
    });
    let mut path = "M".to_owned();
    for (edge, radius) in tops.chain((0..=STEPS).rev().map(|edge| (edge, radius))) {
        let (sin, cos) = (edge as f64 / STEPS as f64 * TAU).sin_cos();
        write!(path, "{:.1},{:.1} ", radius * sin, -radius * cos).ok();
    }
    path + "Z"
}
