//! Owners recorded from the real systems: see `tests/recordings/README.md`.

use std::fs;

use ringway::{Scheme, Topology};

use crate::support::*;

#[test]
fn every_key_of_every_recording_has_the_recorded_owner() {
    let keys = recording("keys.txt");
    for scheme in
        Scheme::all().filter(|scheme| scheme.is_compatible()).chain([Scheme::REDIS_CLUSTER])
    {
        let files = fs::read_dir(recordings().join(scheme.name()))
            .unwrap()
            .map(|entry| entry.unwrap().path());
        let cases: Vec<_> = files.filter(|path| path.extension().unwrap() == "toml").collect();
        assert!(cases.len() >= 4, "{scheme}");
        for case in cases {
            let topology: Topology = fs::read_to_string(&case).unwrap().parse().unwrap();
            let owners = fs::read_to_string(case.with_extension("owners")).unwrap();
            let expected: Vec<_> = owners
                .lines()
                .map(|line| topology.nodes().get(line.parse::<usize>().unwrap()))
                .collect();
            let placement = place(&topology);
            for (key, expected) in keys.lines().zip(&expected) {
                assert_eq!(placement.locate(key), *expected, "{}: {key}", case.display());
                assert_eq!(placement.replicas(key).next(), *expected, "{}: {key}", case.display());
            }
            assert!(placement.locate_many(keys.lines()) == expected, "{}", case.display());
        }
    }
}
