//! Batched reads through a `Store`, beside the `redis` crate's own pipeline.

use std::hint::black_box;

use ringway::Topology;
use ringway_store::Store;
use ringway_testkit::{Redis, pool};

use crate::load::VALUE;
use crate::measure::{header, interleaved, row};
use crate::workload::Keys;

pub fn fill(topology: &Topology, keys: &Keys) -> Store {
    fill_with(topology, keys, VALUE.as_bytes())
}

pub fn fill_with(topology: &Topology, keys: &Keys, value: &[u8]) -> Store {
    let (store, keys) = (Store::open(topology).unwrap(), keys.iter().collect::<Vec<_>>());
    keys.chunks(10_000)
        .for_each(|batch| store.set_many(batch.iter().map(|key| (key, value)), None).unwrap());
    store
}

pub fn reads() {
    let (keys, servers) = (Keys::new(100_000), [(); 4].map(|()| Redis::start()));
    let [one, three] = [&servers[..1], &servers[1..]].map(|servers| {
        fill(&pool("redis", servers.iter().map(Redis::address)).build().unwrap(), &keys)
    });
    let (slices, mut connection) = (keys.iter().collect::<Vec<_>>(), servers[0].connect());
    header(&[
        "Keys a batch",
        "`get_many`, one server",
        "The crate's pipeline",
        "Ratio",
        "`get_many`, three servers",
        "Ratio",
    ]);
    for batch in [100, 1_000] {
        let read = |store: &Store| {
            slices.chunks(batch).for_each(|keys| drop(black_box(store.get_many(keys).unwrap())))
        };
        let mut pipeline = |keys: &[&[u8]]| {
            let mut pipeline = redis::Pipeline::with_capacity(keys.len());
            keys.iter().for_each(|key| _ = pipeline.cmd("GET").arg(key));
            black_box(pipeline.query::<Vec<Option<Vec<u8>>>>(&mut connection).unwrap());
        };
        let [ours, peer, spread] = interleaved([
            &mut || read(&one),
            &mut || slices.chunks(batch).for_each(&mut pipeline),
            &mut || read(&three),
        ]);
        let ratio = |time: f64| format!("**{:.2}×**", time / peer);
        row(&[
            &batch,
            &keys.ns(ours),
            &keys.ns(peer),
            &ratio(ours),
            &keys.ns(spread),
            &ratio(spread),
        ]);
    }
}
