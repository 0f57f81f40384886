//! Owners, failover orders and fingerprints, pinned for good. If one of these fails, mend the
//! code: different answers need a new scheme name.

use std::fs;
use std::path::Path;

use ringway::{Scheme, Topology};
use xxhash_rust::xxh3::Xxh3Default;

use crate::support::{order, owner, place};

#[test]
fn every_scheme_gives_its_pinned_answers() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden");
    for scheme in Scheme::all() {
        let read =
            |extension| fs::read_to_string(folder.join(format!("{scheme}.{extension}"))).unwrap();
        let topology: Topology = read("toml").parse().unwrap();
        assert_eq!(topology.scheme(), scheme);
        let placement = place(&topology);

        let vectors = read("tsv");
        let mut lines = vectors.lines();
        let mut checksum = Xxh3Default::new();
        for number in 0..100_000 {
            checksum.update(format!("{}\n", owner(&placement, format!("key-{number}"))).as_bytes());
        }
        let pins =
            format!("# fingerprint {}, owners {:016x}", topology.fingerprint(), checksum.digest());
        assert_eq!(lines.next().unwrap(), pins, "{scheme}");
        assert!(lines.clone().count() >= 40);
        for line in lines {
            let (key, nodes) = line.split_once('\t').unwrap();
            assert_eq!(order(&placement, key).join("\t"), nodes, "{scheme}: {key}");
        }
    }
}
