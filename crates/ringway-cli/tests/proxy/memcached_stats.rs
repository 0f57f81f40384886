//! The kinds of `stats` that only one server can answer.

use crate::support::*;

#[test]
fn stats_of_one_server_say_to_ask_the_nodes() {
    let (servers, proxy) = with_memcached("");
    let (mut client, key) = (proxy.connect(), proxy.key_of(0));
    client.lines(&format!("ms {key} 1\nv"));
    for kind in
        ["items", "settings", "reset", "slabs", "sizes", "conns", "detail on", "cachedump 1 1"]
    {
        let replies = client.lines(&format!("stats {kind}\nmg {key} v"));
        let (refusal, rest) = replies.split_once('|').unwrap();
        assert!(refusal.starts_with("CLIENT_ERROR") && refusal.contains("node"), "{refusal}");
        assert_eq!(rest, "VA 1|v");
    }
    assert_eq!(servers[0].stat("cmd_set"), 1);
    assert_has(client.lines("stats"), &["STAT pid", "|END"]);
}
