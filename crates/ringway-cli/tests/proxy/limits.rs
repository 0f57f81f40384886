use std::io::{Read, Write};

use ringway_testkit::{Redis, eventually};

use crate::support::*;

const CLIENTS: &str = "ringway_clients{pool=\"default\"}";

#[test]
fn what_is_over_a_limit_is_refused_before_it_arrives() {
    let ((_redis, redis), (_memcached, memcached)) = (with_redis(""), with_memcached(""));
    for (proxy, request, cause) in [
        (&redis, "*2000000\r\n", "too many arguments"),
        (&redis, "*2\r\n$3\r\nGET\r\n$600000000\r\n", "too large"),
        (&redis, "*1\r\n*1\r\n*1\r\n", "flat array"),
        (&redis, "*1\r\n$04\r\nPING\r\n", "invalid length"),
        (&redis, "*99999999999999999999999", "invalid length"),
        (&redis, "*1\r\n$2\r\nPING\r\n", "stated length"),
        (&redis, &"x".repeat(200_000), "too big inline"),
        (&redis, "SET k \"open\r\n", "unbalanced quotes"),
        (&redis, "POST / HTTP/1.1\r\n\r\nSET k v\r\n", "not HTTP"),
        (&memcached, "set k 0 0 600000000\r\n", "too large"),
        (&memcached, &"x".repeat(200_000), "line too long"),
    ] {
        let mut client = proxy.connect();
        client.send(request);
        assert_has(client.rest(), &["ERR", cause]);
    }
    assert_eq!(redis.connect().ask("DBSIZE"), ":0");
}

#[test]
fn a_client_that_never_reads_takes_no_more_than_the_budget() {
    let (_servers, proxy) = with_redis("--threads 1 --max-memory 32mb");
    let mut other = proxy.connect();
    other.ask(&format!("SET big {}", "x".repeat(1 << 20)));
    let before = proxy.process.memory("VmRSS");
    let mut greedy = proxy.connect();
    // Small replies first, so that nothing warns of the large ones.
    greedy.pipeline(&"GET none\n".repeat(200));
    greedy.send(encoded("GET big").repeat(300));
    greedy.0.get_ref().peek(&mut [0]).ok();
    assert!((0..20).all(|_| other.ask("STRLEN big") == ":1048576"));
    drop(greedy);
    eventually(|| proxy.metric(CLIENTS) == 1);
    assert!(proxy.process.memory("VmHWM") < 96 << 20);
    eventually(|| proxy.process.memory("VmRSS") < before + (8 << 20));
}

#[test]
fn below_the_budget_a_client_that_reads_late_gets_everything() {
    let (_servers, proxy) = with_redis("--max-memory 256mb");
    let mut client = proxy.connect();
    client.ask(&format!("SET big {}", "x".repeat(1 << 20)));
    client.send(encoded("GET big").repeat(100) + "QUIT\r\n");
    eventually(|| proxy.metric("ringway_buffer_bytes") > 1 << 20);
    // Longer than the proxy waits for a client that it does give up on.
    std::thread::sleep(std::time::Duration::from_secs(11));
    let length = std::io::copy(&mut client.0, &mut std::io::sink()).unwrap();
    assert_eq!(length, 100 * ((1 << 20) + 12) + 5);
    assert_eq!(proxy.metric("ringway_clients_evicted_total{pool=\"default\"}"), 0);
}

#[test]
fn it_holds_ten_thousand_idle_clients() {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
    let raised = rustix::process::Rlimit { current: limit, maximum: limit };
    rustix::process::setrlimit(rustix::process::Resource::Nofile, raised).unwrap();
    let servers = [Redis::start()];
    let proxy =
        Proxy::start_with(with_descriptors("-Sn 1024"), redis_pool(&servers), "--timeout 60");
    let connect = |_| {
        let mut client = proxy.connect().0.into_inner();
        client.write_all(b"*2\r\n$4\r\nINCR\r\n$1\r\nn\r\n").unwrap();
        client
    };
    let clients: Vec<_> = (0..10_000).map(connect).collect();
    assert!(clients.iter().all(|mut client| client.read(&mut [0; 16]).unwrap() > 0));
    assert_eq!((proxy.metric(CLIENTS), servers[0].ask("GET n")), (10_000, 10_000));
    assert!(proxy.process.memory("VmRSS") < 64 << 20);
}

#[test]
fn clients_over_the_limit_are_told_so() {
    let (_servers, proxy) = with_redis("--max-clients 2");
    let mut clients = vec![proxy.connect(), proxy.connect()];
    assert_eq!(proxy.connect().rest(), "-ERR max number of clients reached\r\n");
    assert_eq!(clients.pop().unwrap().ask("PING"), "+PONG");
    eventually(|| proxy.metric(CLIENTS) == 1);
    assert_eq!(proxy.connect().ask("PING"), "+PONG");
}

#[test]
fn it_survives_running_out_of_descriptors() {
    let servers = [Redis::start()];
    let proxy = Proxy::start_with(
        with_descriptors("-n 64"),
        redis_pool(&servers),
        "--threads 1 --timeout 60",
    );
    let mut first = proxy.connect();
    let clients: Vec<_> = (0..100).map(|_| proxy.connect()).collect();
    assert_eq!(first.ask("INCR n"), ":1");
    // The admin port's are not budgeted, so these do use up the rest.
    let watchers: Vec<_> = (0..100).map(|_| Wire::to(proxy.admin)).collect();
    proxy.process.await_log("cannot accept");
    assert_eq!(first.ask("INCR n"), ":2");
    drop((clients, watchers));
    proxy.process.await_log("too many clients");
    eventually(|| proxy.metric(CLIENTS) == 1);
    assert_eq!(proxy.connect().ask("INCR n"), ":3");
}
