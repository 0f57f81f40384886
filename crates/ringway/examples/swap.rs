//! Readers look keys up while another thread swaps in a new placement.
//!
//! A placement never changes, so a reader takes no lock and never sees half of a change.
//! Run it with `cargo run --example swap`.

use std::sync::Arc;
use std::sync::mpsc;
use std::thread;

use arc_swap::ArcSwap;
use ringway::{Node, Placement, Topology};

const READERS: usize = 2;
const KEYS: usize = 10_000;

fn main() -> Result<(), ringway::Error> {
    let mut topology =
        Topology::builder().nodes(["cache-a", "cache-b", "cache-c"].map(Node::new)).build()?;
    let current = ArcSwap::from_pointee(Placement::new(&topology)?);

    // Building takes the time, and readers play no part in it.
    topology.add_node(Node::new("cache-d"))?;
    let next = Arc::new(Placement::new(&topology)?);

    thread::scope(|scope| {
        let (started, all_started) = mpsc::channel();
        for reader in 0..READERS {
            let (current, started) = (&current, started.clone());
            scope.spawn(move || {
                let mut count = keys_on_the_new_node(&current.load());
                println!("reader {reader}: {count} of {KEYS} keys on cache-d");
                started.send(()).ok();
                while count == 0 {
                    count = keys_on_the_new_node(&current.load());
                }
                println!("reader {reader}: {count} of {KEYS} keys on cache-d");
            });
        }
        all_started.iter().take(READERS).for_each(drop);
        println!("swapping");
        current.store(next);
    });
    Ok(())
}

fn keys_on_the_new_node(placement: &Placement) -> usize {
    let owners = (0..KEYS).filter_map(|id| placement.locate(format!("user:{id}")));
    owners.filter(|owner| owner.name() == "cache-d").count()
}

#[test]
fn every_reader_sees_the_new_placement() {
    assert!(main().is_ok());
}
