use std::collections::BTreeSet;
use std::net::Shutdown;

use redis::Commands;
use ringway_testkit::{Redis, eventually};

use crate::support::*;

#[test]
fn keys_are_stored_on_their_owners() {
    let (servers, proxy) = with_redis("");
    let mut client = proxy.connect();
    for (node, server) in servers.iter().enumerate() {
        for key in proxy.keys_of(node).take(20) {
            assert_eq!(client.ask(&format!("SET {key} v")), "+OK");
            assert_eq!(server.ask::<String>(&format!("GET {key}")), "v");
        }
        assert_eq!(server.ask::<u32>("DBSIZE"), 20);
    }
}

#[test]
fn a_handshake_with_an_unknown_command_gets_every_reply() {
    let (_servers, proxy) = with_redis("");
    let replies = proxy
        .connect()
        .pipeline("HELLO 3\nCLIENT SETINFO lib-name x\nINFO\nSELECT 0\nNOSUCH\nPING");
    assert_has(&replies[0], &["%7", "proto :3"]);
    assert_has(&replies[2], &["txt:# Server", "loading:0"]);
    assert_eq!(
        [&replies[1], &replies[3], &replies[4], &replies[5]],
        ["+OK", "+OK", "-ERR unknown command 'NOSUCH', with args beginning with: ", "+PONG"]
    );
}

#[test]
fn the_connection_commands_are_answered() {
    let (_servers, proxy) = with_redis("");
    let mut client = proxy.connect();
    assert_eq!(
        client.ask("ECHO hi\nPING hi\nCLIENT GETNAME\nCLIENT SETNAME me\nCLIENT GETNAME"),
        "$2 hi $2 hi $-1 +OK $2 me"
    );
    assert_has(client.ask("SELECT 1"), &["-ERR", "one database"]);
    assert_has(client.ask("HELLO 4"), &["-NOPROTO"]);
    assert_has(client.ask("COMMAND INFO get"), &["get :2", "readonly"]);
    assert_eq!(client.ask("INFO cluster"), "$30 # Cluster\r\ncluster_enabled:0\r\n");
    assert_eq!(client.ask("RESET\nCLIENT GETNAME"), "+RESET $-1");
    client.send("SET k 1\r\nQUIT\r\nSET k 2\r\n");
    assert_eq!(client.rest(), "+OK\r\n+OK\r\n");
    assert_eq!(proxy.connect().ask("GET k"), "$1 1");
}

#[test]
fn each_protocol_gets_its_own_types_in_order() {
    let (_servers, proxy) = with_redis("");
    let (mut client, asked) = (proxy.connect(), "HGETALL h\nZSCORE z m\nSMEMBERS s\nMGET x y z");
    let replies = client.pipeline(&format!(
        "HSET h f v\nZADD z 1.5 m\nSADD s m\nHELLO 3\n{asked}\nHELLO 2\n{asked}"
    ));
    assert_eq!(replies[4..8], ["%1 $1 f $1 v", ",1.5", "~1 $1 m", "*3 _ _ _"]);
    assert_eq!(replies[9..], ["*2 $1 f $1 v", "$3 1.5", "*1 $1 m", "*3 $-1 $-1 $-1"]);

    let replies = client.pipeline(&"INCR n\nHELLO 3\nINCR n\nHELLO 2\n".repeat(100));
    assert!(replies.iter().step_by(2).zip(1..).all(|(reply, count)| *reply == format!(":{count}")));
}

#[test]
fn typed_lines_work_and_a_client_that_hangs_up_gets_its_replies() {
    let (_servers, proxy) = with_redis("");
    let mut client = proxy.connect();
    client.send(
        "\r\nset k \"a b\\x41\\n\"\n  GET   k\r\n*0\r\nmset a 'it\\'s' b \"\" c 3\nmget a b\n",
    );
    client.0.get_ref().shutdown(Shutdown::Write).unwrap();
    assert_eq!(client.rest(), "+OK\r\n$5\r\na bA\n\r\n+OK\r\n*2\r\n$4\r\nit's\r\n$0\r\n\r\n");
}

#[test]
fn split_commands_take_100_000_keys() {
    let (_servers, proxy) = with_redis("");
    let mut client =
        redis::Client::open(("127.0.0.1", proxy.port)).unwrap().get_connection().unwrap();
    let keys: Vec<_> = (0..100_000).map(|number| format!("k{number}")).collect();
    client.mset::<_, _, ()>(&keys.iter().zip(0..).collect::<Vec<(_, u32)>>()).unwrap();
    assert_eq!(client.mget::<_, Vec<u32>>(&keys).unwrap(), (0..100_000).collect::<Vec<_>>());
    for (name, keys, count) in [
        ("EXISTS", &keys[..], 100_000),
        ("TOUCH", &keys, 100_000),
        ("UNLINK", &keys[..10], 10),
        ("DEL", &keys, 99_990),
    ] {
        assert_eq!(redis::cmd(name).arg(keys).query(&mut client), Ok(count));
    }
}

#[test]
fn large_values_pass_whole() {
    let (_servers, proxy) = with_redis("");
    let (mut client, [a, b]) = (proxy.connect(), [0, 1].map(|node| proxy.key_of(node)));
    for length in [4096, 65_536, 5_000_000] {
        let value: String = (0..length).map(|at| char::from(b'a' + (at % 23) as u8)).collect();
        let replies = client
            .pipeline(&format!("MSET {a} {value} {b} {value}\nSET k {value}\nMGET {b} {a}\nGET k"));
        let string = format!("${length} {value}");
        assert!(replies == ["+OK", "+OK", &format!("*2 {string} {string}"), &string]);
    }
}

#[test]
fn keys_on_different_nodes_get_an_error_that_suggests_a_tag() {
    let (_servers, proxy) = with_redis("");
    let (mut client, [a, b]) = (proxy.connect(), [0, 1].map(|node| proxy.key_of(node)));
    for command in [
        "SUNION A B",
        "RENAME A B",
        "MSETNX A 1 B 2",
        "ZUNIONSTORE A 1 B",
        "EVAL return 2 A B",
        "XREAD STREAMS A B 0 0",
        "SORT A STORE B",
        "SORT A BY w*",
        "SORT {A} GET {B}*",
        "BITOP OR A B",
        "PFCOUNT A B",
        "COPY A B",
        "GEORADIUS A 0 0 1 m STORE B",
    ] {
        let words = command.split(' ').map(|word| match word.trim_matches(['{', '}', '*']) {
            "A" => word.replace('A', &a),
            "B" => word.replace('B', &b),
            _ => word.to_owned(),
        });
        assert_has(client.ask(&words.collect::<Vec<_>>().join(" ")), &["-ERR", "hash tag"]);
    }
    let tagged = "SADD {t}a 1\nSADD {t}b 2\nMSET {t}w1 9 {t}w2 8\nSUNIONSTORE {t}c {t}a {t}b\nSORT {t}c BY {t}w* GET #";
    assert_eq!(client.ask(tagged), ":1 :1 +OK :2 *2 $1 2 $1 1");
}

#[test]
fn unsupported_commands_leave_the_connection_open() {
    let (_servers, proxy) = with_redis("");
    let mut client = proxy.connect();
    for command in [
        "SUBSCRIBE __ringway__:seal",
        "CONFIG SET maxmemory 1",
        "CLIENT TRACKING on",
        "COPY k k DB 1",
        "MOVE k 1",
        "SHUTDOWN",
        "GET",
        "MSET a 1 b",
        "object|encoding k k",
        "a\r+OK",
    ] {
        let reply = client.ask(&format!("{command}\nPING"));
        assert!(
            reply.starts_with("-ERR") && reply.ends_with(" +PONG") && !reply.contains('\r'),
            "{reply}"
        );
    }
}

#[test]
fn a_transaction_runs_on_one_node_or_not_at_all() {
    let (_servers, proxy) = with_redis("--threads 1");
    let (mut client, [a, b]) = (proxy.connect(), [0, 1].map(|node| proxy.key_of(node)));
    assert_eq!(client.ask("MULTI\nINCR {t}a\nMGET {t}a {t}b\nPING"), "+OK +QUEUED +QUEUED +QUEUED");
    assert_eq!(proxy.connect().ask("INCR {t}a"), ":1");
    assert_eq!(client.ask("EXEC"), "*3 :2 *2 $1 2 $-1 +PONG");
    assert_eq!(
        client.ask("MULTI\nEXEC\nMULTI\nINCR {t}a\nDISCARD\nGET {t}a"),
        "+OK *0 +OK +QUEUED +OK $1 2"
    );
    for spoiler in [&format!("SET {b} 1"), "NOSUCH", "DBSIZE", "SUBSCRIBE c"] {
        let replies =
            client.pipeline(&format!("MULTI\nSET {a} 1\n{spoiler}\nEXEC\nEXISTS {a} {b}"));
        assert!(
            replies[2].starts_with("-ERR") && replies[3].starts_with("-EXECABORT"),
            "{replies:?}"
        );
        assert_eq!(replies[4], ":0");
    }
}

#[test]
fn scans_and_counts_span_the_pool_and_hide_strays() {
    let (servers, proxy) = with_redis("");
    let mut client =
        redis::Client::open(("127.0.0.1", proxy.port)).unwrap().get_connection().unwrap();
    let keys: BTreeSet<_> = (0..500).map(|number| format!("k{number}")).collect();
    client.mset::<_, _, ()>(&keys.iter().map(|key| (key, 1)).collect::<Vec<_>>()).unwrap();
    assert_eq!(proxy.connect().ask("DBSIZE"), ":500");
    servers[0].ask::<()>(&format!("SET {} stray", proxy.key_of(1)));
    assert_eq!(client.scan::<String>().unwrap().map(Result::unwrap).collect::<BTreeSet<_>>(), keys);
    assert_eq!(client.keys::<_, BTreeSet<String>>("*").unwrap(), keys);
    assert_eq!(client.scan_match::<_, String>("k49?").unwrap().count(), 10);
    assert_eq!(proxy.connect().ask("SCAN x"), "-ERR invalid cursor");
}

#[test]
fn scripts_and_functions_are_loaded_on_every_node() {
    let (servers, proxy) = with_redis("");
    let mut client = proxy.connect();
    let sha = client.ask("SCRIPT LOAD return(KEYS[1])")[4..].to_owned();
    client.send("FUNCTION LOAD \"#!lua name=lib\\nredis.register_function('f', function(k) return k[1] end)\"\n");
    // Without functions, the nodes' own refusal comes through.
    let has_functions = servers[0].has("FUNCTION");
    let assert_is = |reply: String, expected: &str| match has_functions {
        true => assert_eq!(reply, expected),
        false => assert_has(reply, &["-ERR unknown command `F"]),
    };
    assert_is(client.reply(), "$3 lib");
    for key in (0..3).map(|node| proxy.key_of(node)) {
        let expected = format!("${} {key}", key.len());
        assert_eq!(client.ask(&format!("EVALSHA {sha} 1 {key}")), expected);
        assert_is(client.ask(&format!("FCALL f 1 {key}")), &expected);
    }
    assert_eq!(client.ask(&format!("SCRIPT EXISTS {sha} 00")), "*2 :1 :0");
    servers[1].ask::<()>("SCRIPT FLUSH");
    assert_eq!(client.ask(&format!("SCRIPT EXISTS {sha}")), "*1 :0");
}

#[test]
fn flushes_need_a_setting_and_spare_other_databases() {
    let (servers, proxy) = with_redis("");
    let mut client = proxy.connect();
    client.ask("MSET a 1 b 2 c 3 d 4 e 5");
    for flush in ["FLUSHALL", "FLUSHDB", "FUNCTION FLUSH"] {
        assert_has(client.ask(flush), &["-ERR", "--flush allow"]);
    }
    let other = Proxy::start(redis_pool(&servers).option("db", 3), "--flush allow");
    assert_eq!(other.connect().ask("MSET a 1 b 2\nDBSIZE\nFLUSHALL\nDBSIZE"), "+OK :2 +OK :0");
    assert_eq!(client.ask("DBSIZE"), ":5");
}

#[test]
fn a_pool_with_a_prefix_keeps_to_it() {
    let servers = [Redis::start()];
    servers[0].ask::<()>("SET theirs 1");
    let proxy = Proxy::start(redis_pool(&servers).option("key_prefix", "my:"), "--flush allow");
    let mut client = proxy.connect();
    assert_eq!(client.ask("SET my:k 1\nKEYS *"), "+OK *1 $4 my:k");
    for command in ["DEL my:k theirs", "FLUSHDB", "DBSIZE"] {
        assert_has(client.ask(command), &["-ERR", "key_prefix"]);
    }
    assert_has(client.ask("SET my:__ringway__:k 1"), &["-ERR", "reserved for Ringway"]);
    assert_eq!(servers[0].ask::<u32>("DBSIZE"), 2);
}

#[test]
fn an_option_ends_at_a_nul_as_it_does_in_redis() {
    let (_servers, proxy) = with_redis("");
    let (mut client, [a, b]) = (proxy.connect(), [0, 1].map(|node| proxy.key_of(node)));
    let mut blocked = proxy.connect();
    blocked.send(encoded("XREAD BLOCK\0x 0 STREAMS s $"));
    eventually(|| client.ask("CLIENT LIST").contains("flags=b"));
    assert_has(client.ask("COPY {k}a {k}b DB\0 1"), &["out of range"]);
    assert_has(client.ask(&format!("SORT {a} STORE\0 {b}")), &["-ERR", "tag"]);
}
