//! The commands about the server, which answer for the pool and for the proxy's own clients.

use ringway_testkit::{Process, Redis, eventually, free_port, tool};

use crate::support::*;

fn store_keys(proxy: &Proxy, database: u32, count: usize) {
    let sets = (0..count).map(|number| format!("\nSET k{number} v EX 1000")).collect::<String>();
    proxy.connect().pipeline(&format!("SELECT {database}{sets}"));
}

fn with_databases() -> ([Redis; 3], Proxy) {
    let servers =
        [(); 3].map(|()| Redis::with(&["--maxmemory", "100mb", "--masterauth", "hunter2"]));
    let proxy = Proxy::start(redis_pool(&servers).option("databases", 4), "--threads 2");
    store_keys(&proxy, 0, 300);
    store_keys(&proxy, 2, 1);
    servers[0].ask::<()>("EVAL redis.call('select',9)redis.call('set','theirs',1) 0");
    (servers, proxy)
}

#[test]
fn info_sums_the_nodes_that_answer() {
    let (mut servers, proxy) = with_databases();
    servers[0].ask::<()>("CONFIG SET maxmemory-policy volatile-ttl");
    let mut client = proxy.connect();
    let info = client.ask("INFO everything");
    for (name, value) in [
        ("maxmemory", "314572800"),
        ("maxmemory_human", "300.00M"),
        ("maxmemory_policy", "volatile-ttl"),
        ("redis_version", &field(&servers[0].ask::<String>("INFO"), "redis_version")),
        ("tcp_port", &proxy.port.to_string()),
        ("role", "master"),
    ] {
        assert_eq!(field(&info, name), value);
    }
    assert_has(
        &info,
        &["db0:keys=300,expires=300,", "db2:keys=1,", "cmdstat_set:calls=302,", "ringway_version"],
    );
    assert!(!info.contains("\ndb9"), "{info}");
    if info.contains("# Keysizes") {
        assert_eq!(field(&info, "db0_distrib_strings_sizes"), "1=300");
    }
    eventually(|| field(&client.ask("INFO clients"), "connected_clients") == "1");

    let left = 300 - servers[0].ask::<u32>("DBSIZE");
    servers[0].process.kill();
    assert_has(client.ask("INFO keyspace"), &[&format!("db0:keys={left},")]);
    servers.iter_mut().skip(1).for_each(|server| server.process.kill());
    assert_has(client.ask("INFO"), &["redis_version:", "loading:0"]);
}

#[test]
fn redis_cli_and_redis_exporter_show_the_pool() {
    let ((_servers, proxy), port) = (with_databases(), free_port());
    let exporter = Process::start(port, |_| {
        let mut command = tool("prometheus-redis-exporter");
        command.arg(format!("--redis.addr=127.0.0.1:{}", proxy.port));
        command.arg(format!("--web.listen-address=127.0.0.1:{port}"));
        command
    });
    let page = http_get(port, "/metrics", "").1;
    let wanted =
        ["redis_up 1", "redis_db_keys{db=\"db0\"} 300", "redis_memory_max_bytes 3.145728e+08"];
    assert_has(page + &exporter.log(), &wanted);

    let stat = Process::spawn(|_| {
        let mut command = std::process::Command::new("stdbuf");
        command.arg("-oL").arg(tool("redis-cli").get_program());
        command.args(["-h", "127.0.0.1", "-p", &proxy.port.to_string(), "--stat"]);
        command
    });
    stat.await_log("\n301 ");
    assert!(!stat.log().contains("-92233"), "{}", stat.log());
}

#[test]
fn settings_are_homes_without_secrets() {
    let (servers, proxy) = with_databases();
    let mut client = proxy.connect();
    for hello in ["HELLO 2", "HELLO 3"] {
        let version = if servers[0].is_valkey() { "valkey_version" } else { "redis_version" };
        assert_has(client.ask(hello), &[&field(&servers[0].ask::<String>("INFO"), version)]);
        let all = client.ask("CONFIG GET *");
        assert_has(&all, &["databases $1 4", "maxmemory-policy"]);
        assert!(!all.contains("hunter2") && !all.contains("requirepass"), "{all}");
        assert_has(client.ask("MEMORY STATS"), &["keys.count :302"]);
    }
    assert_has(client.ask("CONFIG SET maxmemory 1"), &["-ERR", "set it on each node"]);
    assert_has(client.ask("CLUSTER INFO"), &["cluster support disabled"]);
    assert_eq!(
        client.ask("ROLE\nMODULE LIST"),
        format!(
            "*3 $6 master :0 *0 {}",
            Wire::to(servers[0].port).pipeline("HELLO 3\nMODULE LIST")[1]
        )
    );
    for family in ["CLIENT", "OBJECT", "XINFO", "PUBSUB", "SLOWLOG", "MEMORY", "CONFIG"] {
        assert_has(client.ask(&format!("{family} HELP")), &["*", "HELP"]);
    }
}

#[test]
fn a_random_key_comes_from_any_node_but_is_never_a_stray() {
    let (servers, proxy) = with_redis("");
    let (mut client, keys) = (proxy.connect(), [0, 1].map(|node| proxy.key_of(node)));
    servers[2].ask::<()>(&format!("SET {} stray", proxy.keys_of(0).nth(1).unwrap()));
    assert_eq!(client.ask("RANDOMKEY"), "$-1");
    client.ask(&format!("MSET {} 1 {} 1", keys[0], keys[1]));
    let drawn: std::collections::BTreeSet<_> =
        client.pipeline(&"RANDOMKEY\n".repeat(100)).into_iter().collect();
    assert_eq!(drawn, keys.map(|key| format!("${} {key}", key.len())).into());
}

#[test]
fn clients_of_every_thread_are_listed_unblocked_and_killed() {
    let (_servers, proxy) = with_databases();
    let [mut asker, mut worker, mut listener] = [(); 3].map(|()| proxy.connect());
    let id = worker.pipeline("CLIENT SETNAME worker\nSELECT 2\nCLIENT ID")[2][1..].to_owned();
    listener.ask("PSUBSCRIBE *");
    let address = asker.0.get_ref().local_addr().unwrap();
    assert_has(
        asker.ask("CLIENT SETINFO lib-name x\nCLIENT INFO"),
        &[&format!(" addr={address} "), "lib-name=x"],
    );
    assert_eq!(asker.ask(&format!("CLIENT UNBLOCK {id}")), ":0");
    for (reason, reply) in
        [("", "*-1"), (" ERROR", "-UNBLOCKED client unblocked via CLIENT UNBLOCK")]
    {
        worker.send(encoded("BLPOP jobs 0"));
        eventually(|| asker.ask(&format!("CLIENT LIST ID {id}")).contains("flags=b db=2"));
        assert_eq!(asker.ask(&format!("CLIENT UNBLOCK {id}{reason}")), ":1");
        assert_eq!(worker.reply(), reply);
    }
    assert_has(
        asker.ask("CLIENT LIST"),
        &["name=worker", "flags=P db=0 sub=0 psub=1", "cmd=client|list"],
    );
    assert_eq!(
        asker.ask(&format!("CLIENT KILL TYPE pubsub\nCLIENT KILL ID {id}\nCLIENT KILL ID {id}")),
        ":1 :1 :0"
    );
    assert_eq!([worker.rest(), listener.rest()], ["", ""]);
    asker.send(encoded(&format!("CLIENT KILL {address}")));
    assert_eq!(asker.rest(), "+OK\r\n");
}

#[test]
fn a_split_transaction_that_fails_on_one_node_says_that_it_was_split() {
    let mut servers = [(); 2].map(|()| Redis::start());
    let proxy = Proxy::start(redis_pool(&servers).option("split_transactions", true), "");
    let (mut client, [a, b]) = (proxy.connect(), [0, 1].map(|node| proxy.key_of(node)));
    for spoiler in [format!("RPUSH {b} id"), format!("SET {b} 1\nPUBLISH c m")] {
        let replies = client.ask(&format!("MULTI\nSET {a} 1\n{spoiler}\nEXEC\nDBSIZE"));
        assert_has(replies, &["split_transactions", "-EXECABORT", ":0"]);
    }
    servers[1].process.kill();
    let replies = client.ask(&format!("MULTI\nSET {a} 1\nSET {b} 1\nEXEC\nGET {a}"));
    assert_has(replies, &["-ERR node \"b\"", "atomic on each node only", "$1 1"]);
}
