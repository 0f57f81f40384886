use std::sync::Mutex;
use std::time::Duration;

use ringway::{Node, Placement, Topology};
use ringway_store::{Audit, Error, Migration, Options, Step, Store};
use ringway_testkit::{Process, Redis, four_servers, pool};

pub const BRIEF: Duration = Duration::from_millis(700);

/// Four servers of one kind, or none for a store in memory.
pub struct Servers {
    pub protocol: &'static str,
    pub processes: Vec<Process>,
    pub addresses: Vec<String>,
}

impl Servers {
    pub fn networked() -> impl Iterator<Item = Self> {
        ["redis", "memcached"].into_iter().map(|protocol| {
            let (addresses, processes) = four_servers(protocol);
            println!("on {protocol}");
            Self { protocol, processes, addresses }
        })
    }

    pub fn all() -> impl Iterator<Item = Self> {
        [Self { protocol: "memory", processes: Vec::new(), addresses: Vec::new() }]
            .into_iter()
            .chain(Self::networked())
    }

    pub fn topology(&self, nodes: usize) -> Topology {
        match self.protocol {
            "memory" => {
                Topology::builder().nodes(('a'..).take(nodes).map(Node::new)).build().unwrap()
            }
            protocol => pool(protocol, self.addresses[..nodes].to_vec()).build().unwrap(),
        }
    }

    pub fn fourth(&self) -> Node {
        self.topology(4).nodes()[3].clone()
    }
}

pub fn redis_servers<const N: usize>() -> [Redis; N] {
    std::array::from_fn(|_| Redis::start())
}

pub fn on_redis<'a>(servers: impl IntoIterator<Item = &'a Redis>) -> Topology {
    pool("redis", servers.into_iter().map(Redis::address)).build().unwrap()
}

/// Node `a` alone at one address, and node `z` alone at another, so that every key moves.
pub fn from_one_to_another(protocol: &str, from: String, to: String) -> [Topology; 2] {
    [pool(protocol, [from]), pool(protocol, []).node(Node::new("z").with_address(to))]
        .map(|builder| builder.build().unwrap())
}

pub fn keys(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("key:{number}")).collect()
}

/// Gives each key itself as its value.
pub fn filled(topology: &Topology, count: usize) -> Store {
    let store = Store::open(topology).unwrap();
    store.set_many(keys(count).iter().map(|key| (key, key)), None).unwrap();
    store
}

#[track_caller]
pub fn assert_whole(store: &Store, count: usize) {
    let (keys, values) = (keys(count), store.get_many(keys(count)).unwrap());
    assert!(keys.iter().zip(values).all(|(key, value)| value.as_deref() == Some(key.as_bytes())));
}

/// Asserts that the servers hold these keys, each once and on its owner, and no marker.
#[track_caller]
pub fn assert_settled(topology: &Topology, count: usize) {
    assert_whole(&Store::open(topology).unwrap(), count);
    let audit = Audit::run(topology, &Options::default()).unwrap();
    assert_eq!(audit.nodes().iter().map(|node| node.keys()).sum::<u64>(), count as u64);
    assert!(audit.unfinished_move().is_none());
}

pub fn moving(old: &Topology, new: &Topology, count: usize) -> u64 {
    let [old, new] = [old, new].map(|topology| Placement::new(topology).unwrap());
    keys(count)
        .iter()
        .filter(|key| old.locate(key).unwrap().name() != new.locate(key).unwrap().name())
        .count() as u64
}

pub fn migrate(old: &Topology, new: &Topology, options: &Options) -> Result<u64, Error> {
    Migration::prepare(old, new, options)?.run()
}

/// Options that run `action` once, when `step` has done at least `keys`.
pub fn once_at(step: Step, keys: u64, action: impl FnOnce() + Send + 'static) -> Options {
    let action = Mutex::new(Some(action));
    Options::default().progress(move |now, done, _| {
        let due = action.lock().unwrap().take_if(|_| now == step && done >= keys);
        due.into_iter().for_each(|action| action());
    })
}

#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(outcome: Result<T, Error>, parts: &[&str]) -> Error {
    let error = outcome.unwrap_err();
    assert!(
        parts.iter().all(|part| error.to_string().contains(part)),
        "{parts:?} not all in: {error}"
    );
    error
}

/// Options that send `command` to the server once, when `step` has done at least `keys`.
pub fn command_at(step: Step, keys: u64, server: &Redis, command: &str) -> Options {
    let mut connection = server.connect();
    let words: Vec<_> = command.split(' ').map(str::to_owned).collect();
    once_at(step, keys, move || {
        redis::cmd(&words[0]).arg(&words[1..]).exec(&mut connection).unwrap()
    })
}

pub fn info<T: redis::FromRedisValue>(server: &Redis, field: &str) -> T {
    server.ask::<redis::InfoDict>("INFO").get(field).unwrap()
}

/// Runs a script, which may take as long as it needs.
pub fn eval(server: &Redis, script: &str) {
    redis::cmd("EVAL").arg(script).arg(0).exec(&mut server.connect()).unwrap();
}

/// Two servers, the first of which has `keys` keys, and the topologies that move them all to the second.
pub fn redis_pair(keys: usize) -> ([Redis; 2], [Topology; 2]) {
    let servers: [Redis; 2] = redis_servers();
    let topologies = from_one_to_another("redis", servers[0].address(), servers[1].address());
    filled(&topologies[0], keys);
    (servers, topologies)
}
