//! The ring behind `HashRing`.
//!
//! The `uhashring` scheme has the same owners, but cannot serve here: uhashring shows its points
//! to callers, and lets them bring their own hash function and any object as a node.

use std::cmp::Reverse;
use std::collections::HashMap;

use pyo3::exceptions::{PyIndexError, PyZeroDivisionError};
use pyo3::prelude::*;
use pyo3::types::{PyList, PyString};
use pyo3::{IntoPyObjectExt, PyTraverseError, PyVisit};
use ringway::__internal::{md5, md5_of_many};

use crate::errors::invalid;

const MAX_POINTS: i128 = 1 << 25;

/// A node, the text that starts its labels, its `vnodes` and its weight.
type Member = (Py<PyAny>, String, i32, i64);

/// Four little-endian words.
type Digest = [u32; 4];

/// A position and its node, which sort with the last node first.
type Point = (u128, Reverse<u32>);

/// An immutable ring. Of nodes that make the same point, the last given keeps it.
#[pyclass(frozen, module = "ringway._native")]
pub struct Continuum {
    nodes: Vec<Py<PyAny>>,
    /// How many points each node made.
    #[pyo3(get)]
    counts: Vec<usize>,
    points: Points,
    /// The place among `nodes` of each point's owner.
    owners: Vec<u32>,
}

enum Points {
    Md5 {
        /// Ketama's points are one word of a digest, kept here in the top 32 bits.
        positions: Vec<u128>,
        is_ketama: bool,
        /// For each value of a position's top bits, how many positions lie below.
        index: Vec<u32>,
    },
    Custom {
        hash_fn: Py<PyAny>,
        positions: Vec<Py<PyAny>>,
        /// Each node's own points by its stem, which spare the next ring from hashing them again.
        made: HashMap<String, Py<PyList>>,
    },
}

#[pymethods]
impl Continuum {
    /// With `replicas` it is a ketama ring, of that many points a label.
    #[new]
    fn new(
        py: Python<'_>,
        members: Vec<Member>,
        hash_fn: Option<Py<PyAny>>,
        replicas: Option<i64>,
        previous: Option<&Self>,
    ) -> PyResult<Self> {
        let labels = label_counts(&members, replicas)?;
        let stems: Vec<(&str, usize)> =
            members.iter().map(|member| &*member.1).zip(labels).collect();
        let words = replicas.map(|replicas| replicas.clamp(0, 4) as usize);
        let (points, owners) = match hash_fn {
            Some(hash_fn) => custom_points(py, &stems, hash_fn, previous)?,
            None => py.detach(|| md5_points(&stems, words)),
        };
        let counts = stems.iter().map(|(_, labels)| labels * words.unwrap_or(1)).collect();
        Ok(Self {
            nodes: members.into_iter().map(|member| member.0).collect(),
            counts,
            points,
            owners,
        })
    }

    fn __len__(&self) -> usize {
        self.owners.len()
    }

    /// Returns the key's own position. `replica` picks the word of a ketama digest.
    #[pyo3(signature = (key, replica=0))]
    fn hash<'py>(&self, key: &Bound<'py, PyAny>, replica: usize) -> PyResult<Bound<'py, PyAny>> {
        match &self.points {
            Points::Md5 { is_ketama: false, .. } => {
                position(digest_of(key)?, None).into_bound_py_any(key.py())
            }
            Points::Md5 { .. } if replica > 3 => Err(too_many_replicas()),
            Points::Md5 { .. } => digest_of(key)?[replica].into_bound_py_any(key.py()),
            Points::Custom { hash_fn, .. } => hash_fn.bind(key.py()).call1((key,)),
        }
    }

    /// Returns the place of the first point after the key, or `None` if there are no points.
    fn place(&self, key: &Bound<'_, PyAny>) -> PyResult<Option<usize>> {
        if self.owners.is_empty() {
            return Ok(None);
        }
        let place = match &self.points {
            Points::Md5 { positions, is_ketama, index } => {
                let hash = position(digest_of(key)?, is_ketama.then_some(0));
                let start = index[bucket(hash, index.len())] as usize;
                start + positions[start..].iter().take_while(|&&point| point <= hash).count()
            }
            Points::Custom { positions, .. } => {
                let (hash, mut rest) = (self.hash(key, 0)?, 0..positions.len());
                while !rest.is_empty() {
                    let middle = rest.start.midpoint(rest.end);
                    rest = match hash.lt(&positions[middle])? {
                        true => rest.start..middle,
                        false => middle + 1..rest.end,
                    };
                }
                rest.start
            }
        };
        Ok(Some(if place == self.owners.len() { 0 } else { place }))
    }

    pub fn owner(&self, key: &Bound<'_, PyAny>) -> PyResult<Option<&Py<PyAny>>> {
        Ok(self.place(key)?.map(|place| self.owner_at(place)))
    }

    /// Returns a point and its owner.
    fn __getitem__(&self, py: Python<'_>, place: usize) -> PyResult<(Py<PyAny>, &Py<PyAny>)> {
        let position = match &self.points {
            _ if place >= self.owners.len() => Err(PyIndexError::new_err("no such point")),
            Points::Md5 { positions, is_ketama, .. } => {
                (positions[place] >> if *is_ketama { 96 } else { 0 }).into_py_any(py)
            }
            Points::Custom { positions, .. } => Ok(positions[place].clone_ref(py)),
        };
        Ok((position?, self.owner_at(place)))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        if let Points::Custom { hash_fn, .. } = &self.points {
            visit.call(hash_fn)?;
        }
        self.nodes.iter().try_for_each(|node| visit.call(node))
    }
}

impl Continuum {
    fn owner_at(&self, place: usize) -> &Py<PyAny> {
        &self.nodes[self.owners[place] as usize]
    }
}

/// Its exceptions are those that uhashring runs into.
fn label_counts(members: &[Member], replicas: Option<i64>) -> PyResult<Vec<usize>> {
    let (scale, divisor) = match replicas {
        Some(_) => (members.len() as i128, members.iter().map(|member| i128::from(member.3)).sum()),
        None => (1, 1),
    };
    if divisor == 0 && !members.is_empty() {
        let message = "ketama divides by the total weight, which is 0; give a node some weight";
        return Err(PyZeroDivisionError::new_err(message));
    }
    let count = |&(_, _, vnodes, weight): &Member| {
        (i128::from(vnodes) * i128::from(weight) * scale / divisor).clamp(0, MAX_POINTS + 1)
    };
    let (labels, words) = (members.iter().map(count).sum::<i128>(), replicas.unwrap_or(1));
    if labels > 0 && words > 4 {
        return Err(too_many_replicas());
    }
    if labels * i128::from(words.max(1)) > MAX_POINTS {
        return Err(invalid("a ring holds at most 2^25 points; lower vnodes or the weights"));
    }
    Ok(members.iter().map(|member| count(member) as usize).collect())
}

fn too_many_replicas() -> PyErr {
    PyIndexError::new_err("an MD5 digest has only 4 replicas")
}

fn md5_points(stems: &[(&str, usize)], words: Option<usize>) -> (Points, Vec<u32>) {
    let total = stems.iter().map(|stem| stem.1).sum::<usize>() * words.unwrap_or(1);
    let mut points = Vec::with_capacity(total);
    for_each_digest(stems, |node, digest| {
        let made = (0..words.unwrap_or(1)).map(|word| position(digest, words.and(Some(word))));
        points.extend(made.map(|position| (position, Reverse(node))));
    });
    let mut points = sorted(&points);
    // Ketama lists a shared point once for each node that made it, but always with the winner.
    points.dedup_by(|later, first| {
        let is_shared = later.0 == first.0;
        *later = if is_shared { *first } else { *later };
        is_shared && words.is_none()
    });
    let (positions, owners): (Vec<_>, _) = points.iter().map(|point| (point.0, point.1.0)).unzip();
    let index = bucket_starts(positions.iter().copied());
    (Points::Md5 { positions, is_ketama: words.is_some(), index }, owners)
}

fn for_each_digest(stems: &[(&str, usize)], mut visit: impl FnMut(u32, Digest)) {
    const BATCH: usize = 32;
    let (mut labels, mut digits) = ([const { String::new() }; BATCH], itoa::Buffer::new());
    for (node, &(stem, count)) in (0u32..).zip(stems) {
        for start in (0..count).step_by(BATCH) {
            for (label, number) in labels.iter_mut().zip(start..count) {
                label.clear();
                label.extend([stem, "-", digits.format(number)]);
            }
            let (length, mut digests) = (BATCH.min(count - start), [[0; 4]; BATCH]);
            md5_of_many(&labels.each_ref().map(String::as_bytes)[..length], &mut digests);
            digests[..length].iter().for_each(|&digest| visit(node, digest));
        }
    }
}

/// Digests are spread evenly, so dealing them into buckets leaves little to sort.
fn sorted(points: &[Point]) -> Vec<Point> {
    let mut ends = bucket_starts(points.iter().map(|point| point.0));
    let mut sorted = points.to_vec();
    for &point in points {
        let end = &mut ends[bucket(point.0, points.len() + 1)];
        sorted[*end as usize] = point;
        *end += 1;
    }
    let mut start = 0;
    for end in ends {
        sorted[std::mem::replace(&mut start, end) as usize..end as usize].sort_unstable();
    }
    sorted
}

fn bucket_starts(positions: impl ExactSizeIterator<Item = u128>) -> Vec<u32> {
    let buckets = positions.len() + 1;
    let (mut starts, mut below) = (vec![0; buckets], 0);
    positions.for_each(|position| starts[bucket(position, buckets)] += 1);
    for start in &mut starts {
        below += std::mem::replace(start, below);
    }
    starts
}

/// A hash function may return anything that sorts, so Python does the comparing.
fn custom_points(
    py: Python<'_>,
    stems: &[(&str, usize)],
    hash_fn: Py<PyAny>,
    previous: Option<&Continuum>,
) -> PyResult<(Points, Vec<u32>)> {
    let (owners_by_point, mut made) = (pyo3::types::PyDict::new(py), HashMap::new());
    for (node, &(stem, labels)) in (0u32..).zip(stems) {
        let kept = match previous.map(|previous| &previous.points) {
            Some(Points::Custom { made, .. }) => made.get(stem).map(|own| own.bind(py)),
            _ => None,
        };
        let own = match kept.filter(|kept| kept.len() == labels) {
            Some(kept) => kept.clone(),
            None => {
                let hash = |number| hash_fn.call1(py, (format!("{stem}-{number}"),));
                PyList::new(py, (0..labels).map(hash).collect::<PyResult<Vec<_>>>()?)?
            }
        };
        own.iter().try_for_each(|point| owners_by_point.set_item(point, node))?;
        made.insert(stem.to_owned(), own.unbind());
    }
    let sorted = owners_by_point.keys();
    sorted.sort()?;
    let owners = sorted.iter().map(|point| owners_by_point.as_any().get_item(point)?.extract());
    let positions = sorted.iter().map(Bound::unbind).collect();
    Ok((Points::Custom { hash_fn, positions, made }, owners.collect::<PyResult<_>>()?))
}

/// uhashring hashes `str(key)`, whatever the key is.
#[inline]
fn digest_of(key: &Bound<'_, PyAny>) -> PyResult<Digest> {
    let text = key.cast_exact::<PyString>().cloned().or_else(|_| key.str())?;
    Ok(md5(text.to_str()?.as_bytes()))
}

fn position(digest: Digest, ketama_word: Option<usize>) -> u128 {
    match ketama_word {
        Some(word) => u128::from(digest[word]) << 96,
        None => digest.iter().fold(0, |number, word| number << 32 | u128::from(word.swap_bytes())),
    }
}

fn bucket(position: u128, buckets: usize) -> usize {
    (((position >> 96) as u64 * buckets as u64) >> 32) as usize
}
