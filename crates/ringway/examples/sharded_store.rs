//! A sharded store that grows and shrinks by a plan's ranges: `cargo run --example sharded_store`.
//!
//! Each shard keeps its keys in the order of their positions, so it hands a range over without looking
//! at any key that stays.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};

use ringway::{Error, Node, NodeMap, Placement, Plan, Topology};

type Shard = BTreeMap<(u64, String), String>;

struct ShardedStore(NodeMap<Shard>);

impl ShardedStore {
    fn new(topology: &Topology) -> Result<Self, Error> {
        Ok(Self(NodeMap::new(Placement::new(topology)?, |_| Shard::new())))
    }

    fn entry(&self, key: &str) -> Option<(u64, String)> {
        Some((self.0.placement().position(key)?, key.to_owned()))
    }

    fn set(&mut self, key: &str, value: String) {
        let entry = self.entry(key).expect("the store has a node");
        self.0.locate_mut(key).expect("the store has a node").insert(entry, value);
    }

    fn get(&self, key: &str) -> Option<&String> {
        self.0.locate(key)?.get(&self.entry(key)?)
    }

    /// Returns how many keys moved.
    fn change(&mut self, topology: &Topology) -> Result<usize, Error> {
        let (old, new) = (self.0.placement().clone(), Placement::new(topology)?);
        let (plan, mut streams) = (Plan::between(&old, &new), Vec::new());
        for range in plan.ranges().expect("both are rings") {
            let source = &mut self.0.values_mut()[place_of(range.from(), &old)];
            let (first, last) = range.positions().into_inner();
            let end = last.checked_add(1).map_or(Unbounded, |next| Excluded((next, String::new())));
            let entries = source.extract_if((Included((first, String::new())), end), |_, _| true);
            streams.push((place_of(range.to(), &new), Vec::from_iter(entries)));
        }
        let gone = self.0.update(new, |_| Shard::new());
        assert!(gone.iter().all(|(_, shard)| shard.is_empty()));
        let moved = streams.iter().map(|(_, entries)| entries.len()).sum();
        for (destination, entries) in streams {
            self.0.values_mut()[destination].extend(entries);
        }
        Ok(moved)
    }
}

fn place_of(node: &Node, placement: &Placement) -> usize {
    placement
        .topology()
        .nodes()
        .iter()
        .position(|it| it == node)
        .expect("the plan is of this placement")
}

fn main() -> Result<(), Error> {
    const KEYS: usize = 20_000;
    let mut topology = Topology::builder().nodes(["a", "b", "c"].map(Node::new)).build()?;
    let mut store = ShardedStore::new(&topology)?;
    (0..KEYS).for_each(|id| store.set(&format!("user:{id}"), id.to_string()));

    topology.add_node(Node::new("d"))?;
    println!("Adding d moved {} of {KEYS} keys.", store.change(&topology)?);
    topology.remove_node("a")?;
    println!("Removing a moved {}.", store.change(&topology)?);

    assert!((0..KEYS).all(|id| store.get(&format!("user:{id}")) == Some(&id.to_string())));
    store.0.iter().for_each(|(node, shard)| println!("{} holds {}.", node.name(), shard.len()));
    Ok(())
}

#[test]
fn every_key_is_found_after_the_changes() {
    main().unwrap();
}
