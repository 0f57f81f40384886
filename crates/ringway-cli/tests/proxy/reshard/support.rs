use std::ops::{Deref, DerefMut};
use std::process::Command;
use std::time::Duration;

use ringway::Placement;
use ringway_store::Store;
pub use ringway_testkit::{Etcd, Process, Relay, Site, Traffic, eventually};
pub use serde_json::{Value, json};

pub use crate::support::*;

pub const PROTOCOLS: [&str; 2] = ["redis", "memcached"];
pub const PHASES: [&str; 3] = ["copying", "holding", "cleaning"];
pub const PATIENT: Duration = Duration::from_secs(60);
const UNHURRIED: &str = "--timeout 30 --max-pause 30";
const STORED_KEYS: usize = 1500;

/// A site with keys on `abc`, and a relay before node `a`, which can stop a copier in any phase.
pub struct Rig {
    site: Site,
    pub relay: Relay,
}

impl Rig {
    pub fn without_proxy(protocol: &'static str) -> Self {
        let mut site = Site::new(BINARY, protocol);
        let relay = Relay::to(site.addresses[0].clone());
        site.addresses[0] = relay.address();
        let store = Store::open(&site.topology("abc")).unwrap();
        store.set_many(stored_keys().map(|key| (key.clone(), key)), None).unwrap();
        Self { site, relay }
    }

    pub fn lone(protocol: &'static str) -> Self {
        let mut rig = Self::without_proxy(protocol);
        rig.add_proxy("abc.toml --timeout 30");
        rig
    }

    /// Three proxies that start at once.
    pub fn many(protocol: &'static str, etcd_members: usize, flags: &str) -> Self {
        let mut rig = Self::without_proxy(protocol);
        rig.etcd = Some(Etcd::start(etcd_members));
        (0..3).for_each(|_| rig.spawn_proxy(&format!("abc.toml --timeout 30 --threads 1 {flags}")));
        rig.proxies.iter().for_each(|proxy| proxy.process.await_log("the admin port is"));
        rig
    }

    /// Node `a` alone, behind the relay and a proxy, where `abcd.toml` replaces it with node `d`.
    pub fn replacing(relay: Relay, new_address: String) -> Self {
        let mut site = Site::with(BINARY, "redis", &[]);
        site.addresses = vec![relay.address(), String::new(), String::new(), new_address];
        std::fs::write(site.path("abcd.toml"), site.topology("d").to_string()).unwrap();
        site.add_proxy("a.toml --timeout 30");
        Self { site, relay }
    }

    pub fn connect(&self) -> Wire {
        Wire::to(self.proxies[0].port)
    }

    pub fn server(&self, node: char) -> Wire {
        Wire::to(self.ports[node as usize - 'a' as usize])
    }

    /// Keys that are not stored yet, and that have these owners under `abc` and `abcd`.
    pub fn keys_between(&self, owners: [&'static str; 2]) -> impl Iterator<Item = String> + use<> {
        let placements =
            ["abc", "abcd"].map(|nodes| Placement::new(&self.topology(nodes)).unwrap());
        let fits = move |key: &String| {
            placements.each_ref().map(|it| it.locate(key).unwrap().name()) == owners
        };
        (0..).map(|number| format!("key{number}")).filter(fits)
    }

    pub fn moving_key(&self) -> String {
        self.keys_between(["a", "d"]).next().unwrap()
    }

    /// Runs `ringway reshard`, which must succeed.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> Value {
        serde_json::from_str(&succeeded(
            self.reshard(&format!("{arguments} --yes --json")).output(),
        ))
        .unwrap()
    }

    /// Runs `ringway reshard`, which must exit with 1.
    #[track_caller]
    pub fn refused(&self, arguments: &str) -> String {
        failed(self.reshard(&format!("{arguments} --yes")), 1)
    }

    pub fn status(&self) -> Value {
        self.run("--status")
    }

    pub fn spawn(&self, arguments: &str) -> Process {
        Process::spawn(|_| self.reshard(&format!("{arguments} --yes --timeout 30")))
    }

    /// Starts a move to `abcd`, and holds up its copier's next request to `a` in this phase.
    pub fn stopped_in(&self, phase: &str) -> Process {
        self.stopped_with(phase, UNHURRIED)
    }

    pub fn stopped_with(&self, phase: &str, flags: &str) -> Process {
        let trigger: &[u8] = match (phase, self.protocol) {
            ("copying", "redis") => b"DUMP",
            ("copying", _) => b"mg ",
            ("holding", _) => b"stats",
            (_, "redis") => b"UNLINK",
            _ => b"md ",
        };
        self.stop(phase, trigger, flags)
    }

    pub fn stopped_at(&self, step: &str, trigger: &'static [u8]) -> Process {
        self.stop(step, trigger, UNHURRIED)
    }

    fn stop(&self, step: &str, trigger: &'static [u8], flags: &str) -> Process {
        let (log, note) = (self.path("copier-log"), format!("note: {step}"));
        let (link, has_begun) =
            (log.clone(), move || std::fs::read_to_string(&log).is_ok_and(|it| it.contains(&note)));
        let mut copier = Process::spawn(|folder| {
            std::fs::remove_file(&link).ok();
            std::os::unix::fs::symlink(folder.join("log"), link).unwrap();
            self.relay.hold_if(trigger, has_begun);
            self.reshard(&format!("abcd.toml --yes {flags}"))
        });
        eventually(|| {
            assert!(copier.is_running(), "{}", copier.log());
            self.relay.is_holding()
        });
        copier
    }

    /// Lets a stopped copier go on to a later step.
    pub fn stop_again(&self, copier: &Process, step: &str, trigger: &'static [u8]) {
        let (log, note) = (copier.path("log"), format!("note: {step}"));
        self.relay.hold_if(trigger, move || std::fs::read_to_string(&log).unwrap().contains(&note));
        self.relay.resume();
        eventually(|| self.relay.is_holding());
    }

    /// Checks that every key is on its owner alone, and that every proxy knows. Then ends the traffic,
    /// and returns its errors.
    #[track_caller]
    pub fn assert_settled(&self, nodes: &str, traffic: Traffic) -> Vec<String> {
        self.assert_settled_but(nodes, traffic, |_| false)
    }

    #[track_caller]
    pub fn assert_settled_but(
        &self,
        nodes: &str,
        traffic: Traffic,
        is_given_up: impl Fn(&str) -> bool,
    ) -> Vec<String> {
        traffic.let_run();
        let (mut tally, topology) = (traffic.finish(), self.topology(nodes));
        tally.wrong.retain(|(key, _)| !is_given_up(key));
        assert_eq!(tally.wrong, []);
        let keys: Vec<_> = stored_keys().filter(|key| !is_given_up(key)).collect();
        let values = Store::open(&topology).unwrap().get_many(&keys).unwrap();
        assert!(
            keys.iter().zip(values).all(|(key, value)| value.as_deref() == Some(key.as_bytes()))
        );
        succeeded(self.ringway(&format!("audit {nodes}.toml")).output());

        let status = self.status();
        assert_eq!(
            [&status["phase"], &status["fingerprint"]],
            [&json!("idle"), &json!(topology.fingerprint())]
        );
        for proxy in status["proxies"].as_array().unwrap().iter().filter(|it| it["live"] == true) {
            assert_eq!(
                [&proxy["epoch"], &proxy["fingerprint"]],
                [&status["epoch"], &status["fingerprint"]]
            );
        }
        tally.errors
    }

    pub fn restart_proxy(&mut self, at: usize) {
        let proxy = &mut self.proxies[at];
        proxy.process.restart(proxy.admin);
        assert_eq!(http_get(proxy.admin, "/healthz", "").0, 200);
    }

    pub fn restart_server(&mut self, at: usize) {
        self.site.servers[at].restart(self.site.ports[at]);
    }
}

impl Deref for Rig {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl DerefMut for Rig {
    fn deref_mut(&mut self) -> &mut Site {
        &mut self.site
    }
}

pub fn stored_keys() -> impl Iterator<Item = String> {
    (0..STORED_KEYS).map(|number| format!("stored:{number}"))
}

#[track_caller]
pub fn failed(mut command: Command, status: i32) -> String {
    let output = command.output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(status), "{message}");
    message
}

#[track_caller]
pub fn assert_succeeds(copier: &mut Process) {
    assert!(copier.wait().success(), "{}", copier.log());
}

#[track_caller]
pub fn assert_fails(copier: &mut Process, parts: &[&str]) {
    assert_eq!(copier.wait().code(), Some(1), "{}", copier.log());
    assert_has(copier.log(), parts);
}

pub fn each_case(test: impl Fn(&'static str, &'static str)) {
    for (protocol, phase) in PROTOCOLS.into_iter().flat_map(|it| PHASES.map(|phase| (it, phase))) {
        println!("{protocol}, {phase}");
        test(protocol, phase);
    }
}

pub const NO_ERRORS: [&str; 0] = [];
