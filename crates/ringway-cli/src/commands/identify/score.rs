//! How well a candidate agrees with the sample.

use ringway::{Placement, Topology};

use super::candidates::Candidate;
use super::sample::Sample;
use crate::figures::node_index;

/// Candidates and tags are first tried on this many keys, spread over the sample.
const SCREENING_KEYS: usize = 2_000;
/// Below this, a candidate is not worth the whole sample.
const PROMISING: f64 = 0.6;
const FITTING: f64 = 0.85;

pub struct Scored {
    pub topology: Topology,
    pub reading: &'static str,
    pub agreement: f64,
    pub fits: bool,
}

/// The screening keys as each tag leaves them, first without a tag.
pub struct Tags<'a> {
    nodes: Vec<usize>,
    hashed_parts: Vec<(Option<String>, Vec<&'a [u8]>)>,
}

impl<'a> Tags<'a> {
    /// Brackets, and any punctuation mark twice, where they change some key.
    pub fn worth_trying(sample: &'a Sample, given: &Topology) -> Self {
        let stride = sample.keys.len().div_ceil(SCREENING_KEYS);
        let keys: Vec<&[u8]> = sample.keys.iter().step_by(stride).map(Vec::as_slice).collect();
        let pairs =
            given.option("hash_tag").into_iter().chain(["{}", "[]", "()", "<>"]).map(str::to_owned);
        let doubled =
            ('!'..='~').filter(char::is_ascii_punctuation).map(|mark| format!("{mark}{mark}"));
        let tagged = pairs.chain(doubled).filter_map(|tag| {
            let parts: Vec<_> =
                keys.iter().map(|key| tagged_part(key, tag.as_bytes()).unwrap_or(key)).collect();
            (parts != keys).then_some((Some(tag), parts))
        });
        Self {
            nodes: sample.nodes.iter().step_by(stride).copied().collect(),
            hashed_parts: [(None, keys.clone())].into_iter().chain(tagged).collect(),
        }
    }
}

/// Applying tags here spares a build for each. The winner is scored again as it is built.
fn tagged_part<'k>(key: &'k [u8], tag: &[u8]) -> Option<&'k [u8]> {
    let rest = &key[memchr::memchr(tag[0], key)? + 1..];
    Some(&rest[..memchr::memchr(tag[1], rest)?]).filter(|part| !part.is_empty())
}

pub fn with_best_tag(candidate: Candidate, sample: &Sample, tags: &Tags) -> Option<Scored> {
    let Candidate { builder, topology, reading } = candidate;
    let placement = Placement::new(&topology).ok()?;
    let choices = if topology.option("hash_tag").is_some() {
        &tags.hashed_parts[..1]
    } else {
        &tags.hashed_parts
    };
    let screened =
        choices.iter().map(|(tag, keys)| (agreement(&owners(&placement, keys), &tags.nodes), tag));
    let (screened, tag) =
        screened.reduce(|best, next| if next.0 > best.0 { next } else { best })?;
    if screened < PROMISING {
        return Some(Scored {
            topology,
            reading,
            agreement: agreement(&owners(&placement, &choices[0].1), &tags.nodes),
            fits: false,
        });
    }
    let placement = match tag {
        Some(tag) => Placement::new(&builder.option("hash_tag", tag).build().ok()?).ok()?,
        None => placement,
    };
    Some(on_whole_sample(&placement, reading, sample))
}

pub fn on_whole_sample(placement: &Placement, reading: &'static str, sample: &Sample) -> Scored {
    let owners = owners(placement, &sample.keys);
    let agreement = agreement(&owners, &sample.nodes);
    // Where one node has most keys, any scheme agrees on most. A fit must beat that by half.
    let mut seen = vec![0.0; placement.topology().nodes().len()];
    sample.nodes.iter().for_each(|&node| seen[node] += 1.0 / owners.len() as f64);
    let by_chance = owners.iter().map(|&owner| seen[owner]).sum::<f64>() / owners.len() as f64;
    let fits = agreement >= FITTING.max(by_chance.midpoint(1.0).min(0.97));
    Scored { topology: placement.topology().clone(), reading, agreement, fits }
}

pub fn owners(placement: &Placement, keys: &[impl AsRef<[u8]>]) -> Vec<usize> {
    placement
        .locate_many(keys)
        .into_iter()
        .flatten()
        .map(|owner| node_index(placement, owner))
        .collect()
}

fn agreement(owners: &[usize], seen: &[usize]) -> f64 {
    owners.iter().zip(seen).filter(|(owner, seen)| owner == seen).count() as f64 / seen.len() as f64
}
