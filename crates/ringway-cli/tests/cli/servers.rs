//! The commands that contact servers. The store's own tests cover what they do there.

use std::time::{Duration, Instant};

use ringway::{Group, Scheme, Topology};
use ringway_store::Store;
use ringway_testkit::{Process, Redis, eventually, four_servers, pool};

use crate::support::*;

/// Four servers, `old.toml` with the first three, which hold the keys, and `new.toml` with all.
struct Pool {
    sandbox: Sandbox,
    servers: Vec<Process>,
    addresses: Vec<String>,
    topologies: [Topology; 2],
    keys: Vec<String>,
}

impl Pool {
    fn start(protocol: &str, keys: usize) -> Self {
        let (sandbox, (addresses, servers)) = (Sandbox::new(), four_servers(protocol));
        let topologies = [("old.toml", 3), ("new.toml", 4)]
            .map(|(file, nodes)| sandbox.save(file, pool(protocol, addresses[..nodes].to_vec())));
        let pool = Self {
            sandbox,
            servers,
            addresses,
            topologies,
            keys: (0..keys).map(|number| format!("key:{number}")).collect(),
        };
        pool.store(0).set_many(pool.keys.iter().map(|key| (key, key)), None).unwrap();
        pool
    }

    fn store(&self, topology: usize) -> Store {
        Store::open(&self.topologies[topology]).unwrap()
    }

    #[track_caller]
    fn assert_settled(&self, topology: usize) {
        let values = self.store(topology).get_many(&self.keys).unwrap();
        assert!(
            self.keys
                .iter()
                .zip(values)
                .all(|(key, value)| value.as_deref() == Some(key.as_bytes()))
        );
        let audit = self.sandbox.json(&format!("audit {}", ["old.toml", "new.toml"][topology]));
        assert_eq!(
            (&audit["keys"], &audit["strays"], audit["unfinished_move"].is_null()),
            (&self.keys.len().into(), &0.into(), true)
        );
    }
}

#[test]
fn a_migration_is_planned_refused_without_consent_and_then_run() {
    for protocol in ["redis", "memcached"] {
        let pool = Pool::start(protocol, 2000);
        let plan = pool.sandbox.json("plan old.toml new.toml --scan");
        let dry = pool.sandbox.json("migrate old.toml new.toml --dry-run");
        assert_eq!(
            (&dry["moving_keys"], &dry["moving_bytes"], &dry["moved_keys"]),
            (&plan["moved_keys"], &plan["moved_bytes"], &0.into())
        );
        pool.sandbox
            .feed("migrate old.toml new.toml", "y\n")
            .assert_refused(&["To move: ", "--yes"]);
        pool.assert_settled(0);

        assert_eq!(
            pool.sandbox.json("migrate old.toml new.toml --yes --copy-only")["moved_keys"],
            plan["moved_keys"]
        );
        pool.assert_settled(0);
        assert_eq!(
            pool.sandbox.json("migrate old.toml new.toml --yes")["moved_keys"],
            plan["moved_keys"]
        );
        assert_eq!(pool.sandbox.json("migrate old.toml new.toml --yes")["moved_keys"], 0);
        pool.assert_settled(1);
    }
}

#[test]
fn killed_at_any_moment_the_same_command_or_its_reverse_finishes_the_job() {
    for protocol in ["redis", "memcached"] {
        let (pool, mut rng) = (Pool::start(protocol, 15_000), fastrand::Rng::with_seed(1));
        let commands = [
            "migrate new.toml old.toml --yes --ignore-writers",
            "migrate old.toml new.toml --yes --ignore-writers",
        ];
        let start = Instant::now();
        pool.sandbox.run(commands[1]).text();
        let whole_run = start.elapsed();
        for round in 0..6 {
            for _ in 0..3 {
                let mut child = pool
                    .sandbox
                    .command(commands[(round % 2) ^ usize::from(rng.u8(..4) == 0)])
                    .spawn()
                    .unwrap();
                std::thread::sleep(whole_run.mul_f64(rng.f64()));
                child.kill().unwrap();
                child.wait().unwrap();
            }
            pool.sandbox.run(commands[round % 2]).text();
            pool.assert_settled(round % 2);
        }
    }
}

#[test]
fn a_killed_move_blocks_audit_from_changing_keys_and_says_how_to_go_on() {
    let pool = Pool::start("redis", 2000);
    let mut child =
        pool.sandbox.command("migrate old.toml new.toml --yes --rate 10").spawn().unwrap();
    let mut newcomer = redis::Client::open(format!("redis://{}", pool.addresses[3])).unwrap();
    eventually(|| redis::cmd("DBSIZE").query::<u64>(&mut newcomer).unwrap() > 1);
    child.kill().unwrap();
    child.wait().unwrap();
    for action in ["--fix", "--delete-strays"] {
        pool.sandbox.run(&format!("audit new.toml {action} --yes")).assert_failed(&[
            "finish it with",
            "old.toml",
            "reverse it with",
        ]);
    }
    assert_eq!(pool.sandbox.json("migrate old.toml new.toml --yes")["resumed"], true);
    pool.assert_settled(1);
}

#[test]
fn the_rate_is_a_ceiling() {
    let (pool, start) = (Pool::start("redis", 1600), Instant::now());
    let moved = pool.sandbox.json("migrate old.toml new.toml --yes --rate 300")["moved_keys"]
        .as_f64()
        .unwrap();
    // All but the first batch, of a tenth of a second's keys, wait their turn.
    assert!(start.elapsed() >= Duration::from_secs_f64((moved - 30.0) / 300.0));
}

#[test]
fn audit_exits_with_one_on_strays_and_mends_them_only_with_consent() {
    let pool = Pool::start("redis", 1000);
    let found = pool.sandbox.run("audit new.toml --json");
    found.assert_failed(&["strays", "--fix"]);
    let strays =
        serde_json::from_slice::<serde_json::Value>(&found.0.stdout).unwrap()["strays"].clone();
    assert_near(&strays, 250.0, 50.0);
    pool.sandbox.run("audit new.toml --delete-strays").assert_refused(&[
        "may be in use",
        "ringway advise ",
        "% of all the keys",
        "--yes",
    ]);
    pool.sandbox.run("audit new.toml --fix --dry-run").assert_failed(&["stale or deleted"]);
    pool.assert_settled(0);
    assert_eq!(pool.sandbox.json("audit new.toml --fix --yes")["moved_keys"], strays);
    pool.assert_settled(1);
    pool.store(0).set_many(pool.keys.iter().map(|key| (key, key)), None).unwrap();
    assert_eq!(pool.sandbox.json("audit new.toml --delete-strays --yes")["deleted_keys"], strays);
    pool.assert_settled(1);
}

#[test]
fn abandoning_a_node_says_what_share_is_lost() {
    let mut pool = Pool::start("redis", 300);
    pool.servers[2].kill();
    let share = pool.sandbox.json("show old.toml")["nodes"][2]["share"].as_f64().unwrap();
    pool.sandbox.run("plan old.toml --remove c --write two.toml").text();
    pool.sandbox.run("migrate old.toml two.toml --yes").assert_failed(&["node \"c\"", "--abandon"]);
    let run = pool.sandbox.run("migrate old.toml two.toml --abandon c --yes");
    assert!(
        run.text().starts_with("Moved 0 keys")
            && run.stderr().contains(&format!("loses {:.2}% of the keys", share * 100.0))
    );
}

#[test]
fn identify_takes_its_sample_from_the_servers() {
    let pool = Pool::start("memcached", 0);
    let client = pool.sandbox.save(
        "client.toml",
        ringway_testkit::pool("memcached", pool.addresses.clone()).scheme(Scheme::DALLI),
    );
    pool.sandbox.run("identify new.toml --scan").assert_failed(&["hold no keys"]);
    Store::open(&client)
        .unwrap()
        .set_many((0..1000).map(|number| (format!("k{number}"), "v")), None)
        .unwrap();
    assert_eq!(
        pool.sandbox.run("identify new.toml --scan").text(),
        pool.sandbox.read("client.toml")
    );
}

#[test]
fn a_password_comes_from_the_environment_and_is_never_printed() {
    let (sandbox, server) = (Sandbox::new(), Redis::with(&["--requirepass", "hunter2"]));
    sandbox.write(
        "pool.yml",
        format!("p:\n  redis: true\n  redis_auth: hunter2\n  servers:\n  - {}:1", server.address()),
    );
    for (password, status) in [("hunter2", 0), ("hunter3", 1)] {
        let run = Run(sandbox
            .command("audit pool.yml")
            .env("RINGWAY_PASSWORD", password)
            .output()
            .unwrap());
        assert_eq!(run.0.status.code(), Some(status));
        assert!(!run.stderr().contains("hunter"));
    }
    sandbox.write("t.toml", topology("", ["a"]));
    sandbox.run("audit t.toml").assert_refused(&["no `protocol`"]);
}

#[test]
fn audit_expects_a_groups_keys_on_its_node() {
    let pool = Pool::start("redis", 2000);
    let mut grouped = pool.topologies[0].clone();
    grouped.set_groups([Group::new("main").with_prefixes([""]).with_node("a")], ["key:1"]).unwrap();
    pool.sandbox.write("grouped.toml", grouped.to_string());
    pool.sandbox.json("migrate old.toml grouped.toml --yes");
    let audit = pool.sandbox.json("audit grouped.toml");
    assert_eq!([&audit["nodes"][0]["grouped_keys"], &audit["nodes"][1]["grouped_keys"]], [889, 0]);
    for node in audit["nodes"].as_array().unwrap() {
        assert_near(&node["expected_share"], node["share"].as_f64().unwrap(), 0.03);
    }
}
