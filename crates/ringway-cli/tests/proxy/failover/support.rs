use std::fs;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
pub use std::time::Duration;

use ringway::{Placement, Topology};
pub use ringway_testkit::{
    Etcd, Forwarder, Process, Redis, Relay, Replicated, Sentinels, Site, eventually,
};
pub use serde_json::{Value, json};

pub use crate::support::*;

pub const PATIENT: Duration = Duration::from_secs(60);
/// For tests in which a server dies, and for those in which none may be taken for dead.
pub const SOON_DOWN: Duration = Duration::from_millis(1500);
pub const NEVER_DOWN: Duration = Duration::from_secs(60);
const MOST_ROUNDS: u64 = 10_000_000;

/// Nodes under Sentinels, with a file such as `ab.toml` for the first few of them.
pub struct Watched {
    site: Site,
    pub watch: Sentinels,
}

impl Watched {
    pub fn over(watch: Sentinels) -> Self {
        let site = Site::with(BINARY, "redis", &[]);
        for nodes in (1..=watch.nodes.len()).map(Site::first_nodes) {
            let text = watch.pool(nodes).build().unwrap().to_string();
            fs::write(site.path(&format!("{nodes}.toml")), text).unwrap();
        }
        Self { site, watch }
    }

    /// Two nodes, behind one proxy or three on etcd.
    pub fn start(proxies: usize, down_after: Duration, flags: &str) -> Self {
        let mut pool = Self::over(Sentinels::start(2, down_after));
        pool.serve(proxies, &format!("ab.toml {flags}"));
        pool
    }

    pub fn serve(&mut self, proxies: usize, arguments: &str) {
        self.etcd = (proxies > 1).then(|| Etcd::start(1));
        (0..proxies).for_each(|_| self.add_proxy(&format!("{arguments} --threads 2")));
    }

    pub fn topology(&self, nodes: &str) -> Topology {
        self.watch.pool(nodes).build().unwrap()
    }

    pub fn owner(&self, nodes: &str, key: &str) -> String {
        Placement::new(&self.topology(nodes)).unwrap().locate(key).unwrap().name().to_owned()
    }

    /// A key of that node under `ab`, which starts so.
    pub fn key_of(&self, node: &str, start: &str) -> String {
        (0..)
            .map(|number| format!("{start}{number}"))
            .find(|key| self.owner("ab", key) == node)
            .unwrap()
    }

    pub fn connect(&self, proxy: usize) -> Wire {
        Wire::to(self.proxies[proxy % self.proxies.len()].port)
    }

    /// Of the first node.
    pub fn status(&self, proxy: usize) -> Value {
        let status: Value =
            serde_json::from_str(&http_get(self.proxies[proxy].admin, "/status", "").1).unwrap();
        status["pools"][0]["nodes"][0].clone()
    }

    pub fn await_primary(&self, server: &Redis) {
        (0..self.proxies.len())
            .for_each(|proxy| eventually(|| self.status(proxy)["address"] == server.address()));
    }

    #[track_caller]
    pub fn switch_over(&self, node: &str) -> Value {
        let output =
            self.ringway(&format!("switchover ab.toml {node} --yes --json --timeout 60")).output();
        serde_json::from_str(&succeeded(output)).unwrap()
    }
}

impl Deref for Watched {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl DerefMut for Watched {
    fn deref_mut(&mut self) -> &mut Site {
        &mut self.site
    }
}

/// A client that does one thing again and again, and is told the round, counted from 1.
pub struct Repeater {
    thread: Option<JoinHandle<u64>>,
    is_over: Arc<AtomicBool>,
}

impl Repeater {
    pub fn start(mut client: Wire, mut round: impl FnMut(&mut Wire, u64) + Send + 'static) -> Self {
        let is_over = Arc::<AtomicBool>::default();
        let must_stop = Arc::clone(&is_over);
        let thread = thread::spawn(move || {
            let rounds = (1..MOST_ROUNDS).take_while(|_| !must_stop.load(Relaxed));
            let paced = rounds.inspect(|_| thread::sleep(Duration::from_millis(1)));
            paced.inspect(|&number| round(&mut client, number)).last().unwrap_or(0)
        });
        Self { thread: Some(thread), is_over }
    }

    /// Returns how many rounds it has done.
    #[track_caller]
    pub fn finish(mut self) -> u64 {
        self.is_over.store(true, Relaxed);
        self.thread.take().unwrap().join().expect("a client has failed")
    }
}

impl Drop for Repeater {
    fn drop(&mut self) {
        self.is_over.store(true, Relaxed);
    }
}

/// How often a server has been sent a command, whether or not it took it.
pub fn calls(server: &Redis, command: &str) -> u64 {
    let stats: String = server.ask("INFO commandstats");
    let line = stats.lines().find_map(|line| line.strip_prefix(&format!("cmdstat_{command}:")));
    let counts =
        line.into_iter().flat_map(|line| line.split(',').filter_map(|it| it.split_once('=')));
    counts
        .filter(|(name, _)| ["calls", "rejected_calls"].contains(name))
        .map(|it| it.1.parse::<u64>().unwrap())
        .sum()
}

pub fn await_blocked(server: &Redis, clients: usize) {
    eventually(|| {
        field(&server.ask::<String>("INFO clients"), "blocked_clients") == clients.to_string()
    });
}

#[track_caller]
pub fn failed(mut command: std::process::Command, status: i32) -> String {
    let output = command.output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(status), "{message}");
    message
}
