//! Common client libraries, with their default settings.

use redis::Commands;
use ringway_testkit::tool;

use crate::support::*;

#[test]
fn redis_py_and_pymemcache_work() {
    let ((_redis, open), (_memcached, memcached)) = (with_redis(""), with_memcached(""));
    let (_others, locked) = with_redis("--password-env SECRET");
    let ports = [open.port, locked.port, memcached.port].map(|port| port.to_string());
    assert_eq!(succeeded(tool("python").arg(script("clients.py")).args(ports).output()), "done\n");
}

#[test]
fn ioredis_and_node_redis_work() {
    let ((_servers, open), (_others, locked)) =
        (with_redis(""), with_redis("--password-env SECRET"));
    let mut node = node("clients.js");
    node.args([open.port, locked.port].map(|port| port.to_string()));
    assert_eq!(succeeded(node.output()), "done\n");
}

#[test]
fn the_redis_crate_works() {
    let (_servers, proxy) = with_redis("--password-env SECRET");
    for protocol in ["resp2", "resp3"] {
        let url = format!("redis://:s3cret@127.0.0.1:{}/?protocol={protocol}", proxy.port);
        let mut client = redis::Client::open(url).unwrap().get_connection().unwrap();
        client.mset::<_, _, ()>(&[("a", 1), ("b", 2), ("c", 3)]).unwrap();
        assert_eq!(client.mget(&["c", "none", "a"]), Ok((3, None::<u8>, 1)));
        assert_eq!(redis::pipe().atomic().incr("a", 1).get("a").query(&mut client), Ok((2, 2)));
    }
}
