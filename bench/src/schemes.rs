//! The native schemes other than the ring.

use std::hash::{BuildHasherDefault, Hash, Hasher};
use std::hint::black_box;

use maglev::ConsistentHasher;
use pingora_ketama::Continuum;
use ringway::{Node, Placement, Plan, Scheme, Topology};
use xxhash_rust::xxh3::xxh3_64;

use crate::measure::{header, interleaved, median, ms, row, speedup};
use crate::workload::{Keys, addresses, buckets, pingora, place, topology};

fn placement(scheme: Scheme, nodes: usize) -> Placement {
    place(&topology(Topology::builder().scheme(scheme), nodes))
}

pub fn table_locate() {
    let keys = Keys::new(1 << 20);
    header(&["`table`", "Ringway", "pingora-ketama", "Speed-up"]);
    for nodes in [10, 10_000] {
        let (table, continuum) = (placement(Scheme::TABLE, nodes), pingora(nodes));
        let [ours, peer] = interleaved([&mut || keys.each(|key| table.locate(key)), &mut || {
            keys.each(|key| continuum.node(key))
        }]);
        row(&[
            &format!("`locate`, {nodes} nodes"),
            &keys.ns(ours),
            &keys.ns(peer),
            &speedup(ours, peer),
        ]);
    }
    let (topology, buckets) =
        (topology(Topology::builder().scheme(Scheme::TABLE), 1_000), buckets(1_000));
    let [ours, peer] = interleaved([&mut || drop(black_box(place(&topology))), &mut || {
        drop(black_box(Continuum::new(&buckets)))
    }]);
    row(&[&"Building, 1000 nodes", &ms(ours), &ms(peer), &speedup(ours, peer)]);
}

pub fn table_balance() {
    header(&[
        "Nodes",
        "Peak-to-mean, `table`",
        "`ring`, 160 points",
        "`ring`, 1000 points",
        "Flows between untouched nodes",
    ]);
    for nodes in [10, 100, 1_000] {
        let pools = |builder: ringway::TopologyBuilder| {
            (0..21).map(move |pool| {
                builder
                    .clone()
                    .nodes((0..nodes).map(|n| Node::new(format!("pool{pool}-{n}"))))
                    .build()
                    .unwrap()
            })
        };
        let peak = |builder| {
            let of_pool = |pool| {
                place(&pool)
                    .shares()
                    .iter()
                    .map(|share| share.share() / share.target())
                    .fold(0.0, f64::max)
            };
            format!("{:.3}", median(pools(builder).map(of_pool).collect()))
        };
        let table = Topology::builder().scheme(Scheme::TABLE);
        let stray_flows = |mut pool: Topology| {
            let old = place(&pool);
            pool.add_node(Node::new("new")).unwrap();
            Plan::between(&old, &place(&pool))
                .flows()
                .iter()
                .filter(|flow| flow.to() != "new")
                .count()
        };
        let untouched: usize = pools(table.clone()).map(stray_flows).sum();
        let [sparse, dense] =
            [160, 1000].map(|points| peak(Topology::builder().option("points", points)));
        row(&[&nodes, &format!("**{}**", peak(table)), &sparse, &dense, &untouched]);
    }
}

pub fn classics() {
    header(&["Scheme", "Nodes", "Ringway", "Fastest crate", "Its time", "Speed-up"]);
    let keys = Keys::new(1 << 20);
    for nodes in [10, 1_000] {
        let ours = placement(Scheme::MAGLEV, nodes);
        let peer = maglev::Maglev::with_capacity_and_hasher(
            addresses(nodes),
            65_537,
            Prehashed::default(),
        );
        let times = interleaved([&mut || keys.each(|key| ours.locate(key)), &mut || {
            keys.each(|key| peer.get(&xxh3_64(key)))
        }]);
        report("`maglev`", nodes, &keys, &times, &["maglev"]);
    }
    for nodes in [10, 1_000] {
        let (ours, list) = (placement(Scheme::JUMP, nodes), addresses(nodes));
        let times = interleaved([
            &mut || keys.each(|key| ours.locate(key)),
            &mut || keys.each(|key| &list[jch::hash(xxh3_64(key), list.len() as i32) as usize]),
            &mut || {
                keys.each(|key| {
                    &list[jump_consistent_hash::hash(xxh3_64(key), list.len()) as usize]
                })
            },
            &mut || {
                keys.each(|key| {
                    &list[jumpconsistenthash::jump_hash_from_u64(xxh3_64(key), list.len() as u32)
                        as usize]
                })
            },
        ]);
        report(
            "`jump`",
            nodes,
            &keys,
            &times,
            &["jch", "jump-consistent-hash", "jumpconsistenthash"],
        );
    }
    for nodes in [10, 1_000] {
        rendezvous(nodes);
    }
    let cluster = placement(Scheme::REDIS_CLUSTER, 3);
    let times = interleaved([&mut || keys.each(|key| cluster.slot(key)), &mut || {
        keys.each(|key| crc16::State::<crc16::XMODEM>::calculate(key) % 16_384)
    }]);
    report("`redis-cluster` slot", 3, &keys, &times, &["crc16"]);
}

pub fn jump_back() {
    header(&["Nodes", "`jump-back`", "`jump`", "Speed-up"]);
    let keys = Keys::new(1 << 20);
    // Just past a power of two is its worst case.
    for nodes in [10, 1_000, 1_025] {
        let [ours, jump] = [Scheme::JUMP_BACK, Scheme::JUMP].map(|scheme| placement(scheme, nodes));
        let [ours, jump] = interleaved([&mut || keys.each(|key| ours.locate(key)), &mut || {
            keys.each(|key| jump.locate(key))
        }]);
        row(&[&nodes, &keys.ns(ours), &keys.ns(jump), &speedup(ours, jump)]);
    }
}

fn rendezvous(nodes: usize) {
    let (keys, ours) = (Keys::new((1 << 21) / nodes), placement(Scheme::RENDEZVOUS, nodes));
    let ids =
        || addresses(nodes).into_iter().map(|address| xxh3_64(address.to_string().as_bytes()));
    let plain = hrw::Rendezvous::from_nodes_and_hasher(ids(), Prehashed::default());
    let weighted = hrw_hash::HrwNodes::with_build_hasher(Prehashed::default(), ids());
    let mut sorting = rendezvous_hash::RendezvousNodes::new(PairHasher);
    sorting.extend(ids().map(rendezvous_hash::IdNode::new));
    let times = interleaved([
        &mut || keys.each(|key| ours.locate(key)),
        &mut || keys.each(|key| plain.pick_top(&xxh3_64(key))),
        &mut || keys.each(|key| weighted.sorted(&xxh3_64(key)).next().copied()),
        &mut || keys.each(|key| sorting.calc_candidates(&xxh3_64(key)).next().map(|node| **node)),
    ]);
    report("`rendezvous`", nodes, &keys, &times, &["hrw", "hrw-hash", "rendezvous_hash"]);
}

/// `times` has ours first, and then one for each of `peers`.
fn report(scheme: &str, nodes: usize, keys: &Keys, times: &[f64], peers: &[&str]) {
    let (name, peer) = peers.iter().zip(&times[1..]).min_by(|a, b| a.1.total_cmp(b.1)).unwrap();
    row(&[&scheme, &nodes, &keys.ns(times[0]), name, &keys.ns(*peer), &speedup(times[0], *peer)]);
}

/// For peers that insist on a `Hasher`. They get the key's XXH3, and this adds as little as it can.
type Prehashed = BuildHasherDefault<Mixer>;

#[derive(Default)]
struct Mixer(u64);

impl Hasher for Mixer {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.write_u64(xxh3_64(bytes));
    }

    #[inline]
    fn write_u32(&mut self, word: u32) {
        self.write_u64(word.into());
    }

    #[inline]
    fn write_u64(&mut self, word: u64) {
        let product = u128::from(self.0 ^ word) * 0x9E37_79B9_7F4A_7C15;
        self.0 = (product >> 64) as u64 ^ product as u64;
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}

struct PairHasher;

impl<N: Hash> rendezvous_hash::NodeHasher<N> for PairHasher {
    fn hash<T: Hash>(&self, node: &N, item: &T) -> u64 {
        std::hash::BuildHasher::hash_one(&Prehashed::default(), (item, node))
    }
}
