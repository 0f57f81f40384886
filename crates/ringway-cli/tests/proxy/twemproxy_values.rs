//! Whatever value `nutcracker -t` accepts, `ringway proxy -t` accepts too.

use std::fs;
use std::process::{Command, Output};

use ringway_testkit::tool;

use crate::support::*;

const NUMBER_KEYS: [&str; 7] = [
    "timeout",
    "backlog",
    "client_connections",
    "redis_db",
    "server_connections",
    "server_retry_timeout",
    "server_failure_limit",
];

/// A file in which `key` has this value. `name` is the pool's, and `server` its one server.
fn file_with(key: &str, value: &str) -> String {
    let or = |wanted, usual| if key == wanted { value } else { usual };
    let (name, listen) = (or("name", "p"), or("listen", "127.0.0.1:22121"));
    let (redis, server) = (or("redis", "true"), or("server", "127.0.0.1:7001:1"));
    let file =
        format!("{name}:\n  listen: {listen}\n  redis: {redis}\n  servers:\n    - {server}\n");
    let has_key = ["name", "listen", "redis", "server"].contains(&key);
    if has_key { file } else { format!("{file}  {key}: {value}\n") }
}

/// Runs `command` with the path of a file that has this text.
fn run(mut command: Command, text: &str) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    command.arg(file.path()).output().unwrap()
}

fn ringway(arguments: &[&str], text: &str) -> Output {
    let mut command = Command::new(BINARY);
    command.args(arguments);
    run(command, text)
}

/// Returns nutcracker's verdict, and Ringway's with what it said.
fn check(key: &str, value: &str) -> (bool, bool, String) {
    let (text, mut nutcracker) = (file_with(key, value), tool("nutcracker"));
    nutcracker.args(["-t", "-c"]);
    let (theirs, ours) = (run(nutcracker, &text), ringway(&["proxy", "-t", "-c"], &text));
    (theirs.status.success(), ours.status.success(), String::from_utf8(ours.stderr).unwrap())
}

#[test]
fn every_value_that_nutcracker_accepts_is_accepted() {
    let numbers = "0|1|007|5000|2147483647|2147483648|4294967296|4294967297|99999999999999999999";
    let hashes = "one_at_a_time|md5|crc16|crc32|crc32a|fnv1_64|fnv1a_64|fnv1_32|fnv1a_32|hsieh|murmur|jenkins";
    let listens = "0.0.0.0:1|localhost:1|'::1:1'|':1'|'*:1'|127.1:01|/run/a|/run/a 0|/run/a 666|/run/a b 0666|/run/a  0666";
    let servers = "a:01:01|a:1:2147483647|a:1:4294967297|'::1:1:1'|/a:b:1|/a b:1 n|a:1:1 é|a:1:1 null|a:1:1 redis_auth";
    let flags = ["redis", "preconnect", "tcpkeepalive", "auto_eject_hosts"];
    let others = [
        ("hash", hashes),
        ("distribution", "ketama|modula|random"),
        ("hash_tag", "'{}'|'  '|' }'|'::'|12|no|~~|$$"),
        ("redis_auth", "null|Null|~|.inf|.nan|true|007|0x1f|1e3|a b c|redis_auth"),
        ("listen", listens),
        ("server", servers),
        ("name", "null|~|123|true|a b|a/b|é"),
    ];
    let keys = NUMBER_KEYS.map(|key| (key, numbers)).into_iter();
    for (key, values) in keys.chain(flags.map(|key| (key, "true|'false'"))).chain(others) {
        let mut accepted = 0;
        for value in values.split('|') {
            let (theirs, ours, message) = check(key, value);
            assert!(ours || !theirs, "{key}: {value}: {message}");
            accepted += usize::from(theirs);
        }
        assert!(accepted > 0, "nutcracker accepts no {key}");
    }
}

#[test]
fn a_number_that_is_not_taken_as_written_is_warned_of() {
    assert_has(check("server_connections", "5000").2, &["warning", "server_connections", "1024"]);
    assert!(!check("server_connections", "1024").2.contains("warning"));
    for key in NUMBER_KEYS {
        assert_has(check(key, "4294967298").2, &["warning", key, "as 2"]);
        assert!(!check(key, "2").2.contains("warning"));
    }
}

#[test]
fn a_database_or_weight_that_overflows_is_the_one_that_twemproxy_uses() {
    let import = |key, value| succeeded(Ok(ringway(&["import"], &file_with(key, value))));
    assert_eq!(import("redis_db", "4294967298"), import("redis_db", "2"));
    assert_eq!(import("server", "a:1:4294967298"), import("server", "a:1:2"));
}

#[test]
fn the_few_exceptions_are_refused_with_their_line() {
    for (key, value, line) in [
        ("hash_tag", "é", ":6: "),
        ("name", "<<", ":2: "),
        ("server", "':7001:1'", ":5: "),
        ("server", "'a:1:1 '", ":5: "),
        ("server", "\"a:1:1 a\\tb\"", ":5: "),
    ] {
        let (theirs, ours, message) = check(key, value);
        assert!(theirs && !ours && message.contains(line), "{value}: {message}");
    }
}
