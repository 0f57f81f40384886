//! Commands that the proxy's table lacks. Redis's own, under other names, stand for those of later releases.

use ringway_testkit::{Redis, eventually, pool};

use crate::support::*;

#[test]
fn a_command_goes_where_the_nodes_say_that_its_keys_are() {
    let names = ["APPEND", "SUNION", "BLPOP", "SAVE", "TIME", "LOLWUT", "READONLY"];
    let renamed = names.map(|name| format!("NEW.{name}"));
    let arguments: Vec<_> = names
        .iter()
        .zip(&renamed)
        .flat_map(|(name, new)| ["--rename-command", name, new])
        .collect();
    let servers = [(); 3].map(|()| Redis::with(&arguments));
    let proxy = Proxy::start(redis_pool(&servers), "--threads 1");
    let (mut client, keys) = (proxy.connect(), [0, 1, 2].map(|node| proxy.key_of(node)));
    for (key, server) in keys.iter().zip(&servers) {
        assert_eq!(
            client.ask(&format!("MULTI\nnew.append {key} a\nEXEC\nNEW.APPEND {key} b")),
            "+OK +QUEUED *1 :1 :2"
        );
        assert_eq!(server.ask::<String>(&format!("GET {key}")), "ab");
    }
    assert_eq!(client.ask("NEW.SUNION {t}a {t}b"), "*0");
    for (command, cure) in [
        (&*format!("NEW.SUNION {} {}", keys[0], keys[1]), "hash tag"),
        ("NEW.APPEND k", "wrong number of arguments"),
        ("NEW.SAVE", "administers one server"),
        ("NEW.TIME", "a pool of one node"),
        ("NEW.NONE a", "unknown command 'NEW.NONE', with args beginning with: 'a'"),
    ] {
        assert_has(client.ask(command), &["-ERR", cure]);
    }

    let mut blocked = proxy.connect();
    blocked.send(encoded("NEW.BLPOP jobs 0"));
    eventually(|| client.ask("CLIENT LIST").contains("flags=b"));
    assert_eq!(client.ask("RPUSH jobs a"), ":1");
    assert_eq!(blocked.reply(), "*2 $4 jobs $1 a");
}

#[test]
fn search_works_on_one_node_and_is_refused_on_more() {
    let [node, other, plain] = [(); 3].map(|()| Redis::with_search());
    let proxy = Proxy::start(pool("redis", [node.address()]), "");
    let commands = "FT.CREATE books SCHEMA title TEXT\nFT.ADD books b1 1.0 FIELDS title dune\nFT.SEARCH books dune\nFT.SEARCH none x";
    for hello in ["HELLO 2", "HELLO 3"] {
        let [ours, theirs] = [proxy.port, plain.port]
            .map(|port| Wire::to(port).pipeline(&format!("{hello}\n{commands}")));
        assert_eq!(ours[1..], theirs[1..]);
        assert_has(&ours[3], &["b1", "dune"]);
    }
    let spread = Proxy::start(pool("redis", [node.address(), other.address()]), "");
    assert_has(spread.connect().ask("FT.SEARCH books dune"), &["-ERR", "a pool of one node"]);
}
