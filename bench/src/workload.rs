//! The keys and nodes that every contender gets.

use std::hint::black_box;
use std::net::SocketAddr;
use std::slice::ChunksExact;

use pingora_ketama::{Bucket, Continuum};
use ringway::{Node, Placement, Topology, TopologyBuilder};

const KEY_BYTES: usize = 20;

/// Distinct random keys such as `user:Xk3...`, end to end in one buffer.
pub struct Keys(Vec<u8>);

impl Keys {
    pub fn new(count: usize) -> Self {
        let mut rng = fastrand::Rng::with_seed(1);
        let byte = |at: usize| *b"user:".get(at % KEY_BYTES).unwrap_or(&(rng.alphanumeric() as u8));
        Self((0..count * KEY_BYTES).map(byte).collect())
    }

    /// Keys with these starts, drawn at random so that no branch on them can be foreseen.
    pub fn starting_with(starts: &[String], count: usize) -> Self {
        let (mut rng, mut bytes) = (fastrand::Rng::with_seed(1), Vec::new());
        for number in 1..=count {
            bytes.extend(starts[rng.usize(..starts.len())].as_bytes());
            bytes.resize_with(number * KEY_BYTES, || rng.alphanumeric() as u8);
        }
        Self(bytes)
    }

    /// The length is hidden, so that no hash is compiled for it alone.
    pub fn iter(&self) -> ChunksExact<'_, u8> {
        self.0.chunks_exact(black_box(KEY_BYTES))
    }

    #[inline]
    pub fn each<T>(&self, lookup: impl Fn(&[u8]) -> T) {
        for key in self.iter() {
            black_box(lookup(key));
        }
    }

    /// Formats the time of one pass as the time for one key.
    pub fn ns(&self, seconds: f64) -> String {
        format!("{:.1} ns", seconds * 1e9 / self.iter().len() as f64)
    }
}

pub fn addresses(count: usize) -> Vec<SocketAddr> {
    (0..count)
        .map(|n| SocketAddr::from(([10, 0, (n / 250) as u8, (n % 250 + 1) as u8], 11211)))
        .collect()
}

pub fn topology(builder: TopologyBuilder, nodes: usize) -> Topology {
    let nodes = addresses(nodes).into_iter().map(|address| Node::unnamed(address.to_string()));
    builder.nodes(nodes).build().unwrap()
}

pub fn place(topology: &Topology) -> Placement {
    Placement::new(topology).unwrap()
}

pub fn buckets(nodes: usize) -> Vec<Bucket> {
    addresses(nodes).into_iter().map(|address| Bucket::new(address, 1)).collect()
}

pub fn pingora(nodes: usize) -> Continuum {
    Continuum::new(&buckets(nodes))
}
