//! A move that the last release left half done is finished or undone by this build, and the
//! proxies of both serve side by side.

use std::fs;
use std::path::PathBuf;

use ringway_store::Store;

use super::support::*;

const PROXY: &str = "abc.toml --timeout 30";
const SOME_COPIES: u64 = 40;

/// A rig whose commands are the release's, with a second relay before the new node.
struct Release {
    rig: Rig,
    before_d: Relay,
}

impl Release {
    fn new(protocol: &'static str) -> Self {
        let mut rig = Rig::without_proxy(protocol);
        rig.use_binary(released());
        let before_d = Relay::to(rig.addresses[3].clone());
        rig.addresses[3] = before_d.address();
        Self { rig, before_d }
    }

    /// Runs a move from `abc` to `abcd`, and kills it with a request of this phase undelivered.
    ///
    /// The requests are the release's, which never change, and not those of [`Rig::stopped_in`].
    fn kill_in(&self, phase: &'static str, command: std::process::Command) {
        let (protocol, d) = (self.rig.protocol, self.rig.ports[3]);
        let trigger: &[u8] = match (phase, protocol) {
            ("copying", "redis") => b"RESTORE",
            ("copying", _) => b"ms ",
            ("holding", _) => b"stats",
            (_, "redis") => b"UNLINK",
            _ => b"md ",
        };
        let relay = self.relay_for(phase);
        let mut copier = Process::spawn(|folder| {
            let log = folder.join("log");
            relay.hold_if(trigger, move || match phase {
                "holding" => fs::read_to_string(&log).unwrap().contains("note: holding"),
                _ => count_keys(protocol, d) > SOME_COPIES,
            });
            command
        });
        eventually(|| {
            assert!(copier.is_running(), "{}", copier.log());
            relay.is_holding()
        });
        copier.kill();
    }

    fn relay_for(&self, phase: &str) -> &Relay {
        if matches!(phase, "copying" | "aborting") { &self.before_d } else { &self.rig.relay }
    }

    /// Delivers the killed copier's last request. On Redis, its successor must have made it harmless.
    fn deliver_late(&self, phase: &str) {
        if self.rig.protocol == "redis" {
            self.relay_for(phase).release();
        }
    }

    /// Every stored key is on its owner, and no server has a marker.
    #[track_caller]
    fn assert_tidy(&self, nodes: &str) {
        let rig = &self.rig;
        let keys: Vec<_> = stored_keys().collect();
        let values = Store::open(&rig.topology(nodes)).unwrap().get_many(&keys).unwrap();
        for (key, value) in keys.iter().zip(values) {
            assert_eq!(value.as_deref(), Some(key.as_bytes()), "{key}");
        }
        let audit = succeeded(rig.ringway(&format!("audit {nodes}.toml --json")).output());
        let audit: Value = serde_json::from_str(&audit).unwrap();
        assert_eq!([&audit["strays"], &audit["unfinished_move"]], [&json!(0), &Value::Null]);
        if !nodes.contains('d') {
            assert_eq!(count_keys(rig.protocol, rig.ports[3]), 0);
        }
    }
}

fn released() -> PathBuf {
    std::env::var_os("RINGWAY_RELEASED").expect("scripts/test-upgrade sets it").into()
}

fn count_keys(protocol: &str, port: u16) -> u64 {
    if protocol == "redis" {
        return Wire::to(port).ask("DBSIZE")[1..].parse().unwrap();
    }
    let stats = Wire::to(port).lines("stats");
    stats.split('|').find_map(|line| line.strip_prefix("STAT curr_items ")?.parse().ok()).unwrap()
}

/// This build takes over with `arguments`, beside the release's proxy and then beside its own.
fn take_over(phase: &'static str, arguments: &str, nodes: &str) {
    for (protocol, replaces_proxy) in PROTOCOLS.into_iter().flat_map(|it| [(it, false), (it, true)])
    {
        println!("{protocol}, {phase}, {arguments}, replaces the proxy: {replaces_proxy}");
        let mut release = Release::new(protocol);
        release.rig.add_proxy(PROXY);
        let traffic = release.rig.traffic(PATIENT);
        let forget = if protocol == "memcached" { "--forget-copier" } else { "" };
        let reshard = |it| release.rig.reshard(&format!("{it} --yes --timeout 30"));
        // The rate makes the batches small, so that some are copied and some are not.
        let growing = reshard("abcd.toml --rate 1000 --max-pause 30");
        if phase == "aborting" {
            release.kill_in("holding", growing);
            release.kill_in(phase, reshard(&format!("--abort {forget}")));
        } else {
            release.kill_in(phase, growing);
        }
        assert_eq!(release.rig.status()["phase"], phase);

        release.rig.use_binary(BINARY);
        if replaces_proxy {
            release.rig.replace_proxy(0, PROXY);
        }
        if phase == "cleaning" {
            assert_has(release.rig.refused(&format!("--abort {forget}")), &["is committed"]);
        }
        let report = release.rig.run(&format!("{arguments} {forget} --timeout 30"));
        assert_eq!([&report["resumed"], &report["aborted"]], [true, arguments == "--abort"]);
        traffic.let_run();
        release.deliver_late(phase);
        let errors = release.rig.assert_settled(nodes, traffic);
        assert!(replaces_proxy || errors.is_empty(), "{errors:?}");
        release.assert_tidy(nodes);
    }
}

#[test]
#[ignore = "needs the released binary; run scripts/test-upgrade"]
fn a_reshard_that_the_release_began_is_finished() {
    for phase in ["copying", "holding", "cleaning"] {
        take_over(phase, "abcd.toml", "abcd");
    }
}

#[test]
#[ignore = "needs the released binary; run scripts/test-upgrade"]
fn a_reshard_that_the_release_did_not_commit_is_aborted() {
    for phase in ["copying", "holding", "aborting"] {
        take_over(phase, "--abort", "abc");
    }
}

#[test]
#[ignore = "needs the released binary; run scripts/test-upgrade"]
fn a_migration_that_the_release_began_is_finished_or_reversed() {
    for protocol in PROTOCOLS {
        for phase in ["copying", "cleaning"] {
            for (old, new) in [("abc", "abcd"), ("abcd", "abc")] {
                println!("{protocol}, {phase}, on to {new}");
                let mut release = Release::new(protocol);
                let growing = release.rig.ringway("migrate abc.toml abcd.toml --yes --rate 1000");
                release.kill_in(phase, growing);
                let held: u64 = release.rig.ports.iter().map(|it| count_keys(protocol, *it)).sum();
                assert!(
                    held >= stored_keys().count() as u64 + SOME_COPIES,
                    "too few are held twice"
                );

                release.rig.use_binary(BINARY);
                let audit = release.rig.ringway("audit abcd.toml --delete-strays --yes");
                assert_has(failed(audit, 1), &["unfinished"]);
                let migrate = format!("migrate {old}.toml {new}.toml --yes --json");
                let report = succeeded(release.rig.ringway(&migrate).output());
                assert_eq!(serde_json::from_str::<Value>(&report).unwrap()["resumed"], true);
                release.deliver_late(phase);
                release.assert_tidy(new);
            }
        }
    }
}

#[test]
#[ignore = "needs the released binary; run scripts/test-upgrade"]
fn proxies_of_the_release_serve_beside_these_through_moves_on_etcd() {
    let builds = [released(), BINARY.into()];
    for (protocol, copier) in PROTOCOLS.into_iter().flat_map(|it| [(it, 0), (it, 1)]) {
        println!("{protocol}, with the copier of {}", builds[copier].display());
        let mut rig = Rig::without_proxy(protocol);
        rig.etcd = Some(Etcd::start(1));
        // The first proxy makes the record, so the copier reads one of the other build's.
        for build in [1 - copier, copier, 1 - copier, copier] {
            rig.use_binary(&builds[build]);
            rig.add_proxy(&format!("{PROXY} --threads 1"));
        }
        let traffic = rig.traffic(PATIENT);
        assert_eq!(rig.status()["proxies"].as_array().unwrap().len(), 4);
        for nodes in ["abcd", "bcd"] {
            rig.run(&format!("{nodes}.toml --rate 1000 --timeout 30 --max-pause 30"));
            traffic.let_run();
        }
        assert_eq!(rig.assert_settled("bcd", traffic), NO_ERRORS);
    }
}
