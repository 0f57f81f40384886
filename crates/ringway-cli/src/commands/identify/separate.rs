//! Finds keys on which candidates that fit the sample would still differ.

use ringway::{Placement, Topology};

use super::score::owners;

const PROBES: usize = 30_000;
const KEYS_A_RIVAL: usize = 3;

/// Returns for each of `rivals` a few keys that it places differently from `winner`.
///
/// If there are none, the two are the same on these nodes for any practical purpose.
pub fn keys(winner: &Topology, rivals: &[&Topology]) -> Vec<Vec<String>> {
    let probes: Vec<_> = (0..PROBES).map(probe).collect();
    let placed = |topology: &Topology| {
        Placement::new(topology).map(|placement| owners(&placement, &probes)).unwrap_or_default()
    };
    let expected = placed(winner);
    let differing = |rival: &&Topology| {
        let keys = probes
            .iter()
            .zip(&expected)
            .zip(placed(rival))
            .filter(|((_, expected), owner)| *expected != owner);
        keys.take(KEYS_A_RIVAL).map(|((key, _), _)| key.clone()).collect()
    };
    rivals.iter().map(differing).collect()
}

/// Plain keys come first. Later ones are not ASCII, to tell `char`, or hold a tag.
fn probe(number: usize) -> String {
    match number * 10 / PROBES {
        ..8 => format!("probe-{number}"),
        8 => format!("probe-{number}-é"),
        _ => format!("probe-{{{number}}}"),
    }
}
