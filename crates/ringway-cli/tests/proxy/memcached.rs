use ringway_testkit::tool;

use crate::support::*;

#[test]
fn memccapable_passes_all_its_text_tests() {
    let (_servers, proxy) = with_memcached("");
    let arguments = ["-a", "-t", "30", "-h", "127.0.0.1", "-p", &proxy.port.to_string()];
    let report = succeeded(tool("memccapable").args(arguments).output());
    assert_eq!(report.matches("[pass]").count(), 27, "{report}");
}

#[test]
fn a_long_retrieval_comes_back_in_the_order_asked() {
    let (servers, proxy) = with_memcached("");
    let (mut client, keys) = (proxy.connect(), (0..5000).map(|number| format!("k{number}")));
    let stored: Vec<_> = keys.clone().step_by(2).collect();
    assert_eq!(
        client.lines(
            &stored
                .iter()
                .map(|key| format!("set {key} 1 0 1 noreply\nx"))
                .collect::<Vec<_>>()
                .join("\n")
        ),
        ""
    );
    assert!(servers.iter().all(|server| server.stat("curr_items") > 600));
    let expected =
        stored.iter().map(|key| format!("VALUE {key} 1 1|x|")).collect::<String>() + "END";
    for head in ["get", "gat 100"] {
        assert_eq!(
            client.lines(&format!("{head} {}", keys.clone().collect::<Vec<_>>().join(" "))),
            expected
        );
    }
}

#[test]
fn tokens_differ_between_nodes_and_work_in_both_protocols() {
    let (_servers, proxy) = with_memcached("");
    let (mut client, [a, b]) = (proxy.connect(), [0, 1].map(|node| proxy.key_of(node)));
    client.lines(&format!("set {a} 0 0 1\nx\nset {b} 0 0 1\nx"));
    let reply = client.lines(&format!("gets {a} {b}"));
    let tokens: Vec<_> = reply.split('|').filter_map(|line| line.split(' ').nth(4)).collect();
    assert_ne!(tokens[0], tokens[1]);
    assert_eq!(client.lines(&format!("mg {a} c v")), format!("VA 1 c{}|x", tokens[0]));
    assert_eq!(client.lines(&format!("cas {a} 0 0 1 {}\ny", tokens[1])), "EXISTS");
    assert_eq!(
        client.lines(&format!("cas {a} 0 0 1 {} noreply\ny\nget {a}", tokens[0])),
        format!("VALUE {a} 0 1|y|END")
    );
    let token = client.lines(&format!("ms {b} 1 C{} c\nz", tokens[1])).replace("HD c", "");
    assert_eq!(client.lines(&format!("md {b} C{}\nmd {b} C{token} q\nmg {b}", tokens[1])), "EX|EN");
}

#[test]
fn an_encoded_key_has_the_owner_of_its_bytes() {
    let (_servers, proxy) = with_memcached("");
    let mut client = proxy.connect();
    for (key, encoded) in
        [("a", "YQ=="), ("b", "Yg=="), ("c", "Yw=="), ("d", "ZA=="), ("e", "ZQ==")]
    {
        assert_eq!(
            client.lines(&format!("set {key} 0 0 1\n{key}\nmg {encoded} b v")),
            format!("STORED|VA 1|{key}")
        );
    }
}

#[test]
fn a_malformed_request_never_upsets_the_shared_connection() {
    let (_servers, proxy) = with_memcached("--threads 1");
    let (mut client, mut other, long) = (proxy.connect(), proxy.connect(), "k".repeat(251));
    other.lines("set k 0 0 1\nv");
    for request in [
        &format!("set {long} 0 0 9\nflush_all"),
        "set k x 0 9\nflush_all",
        "set k -1 0 9\nflush_all",
        "cas k 0 0 9 x\nflush_all",
        "set k\0 0 0 9\nflush_all",
        "ms k 9 Fx\nflush_all",
        &format!("ms k 9{}\nflush_all", " k".repeat(30)),
        "get",
        "set k 0 0 -1",
        &format!("get k {long}"),
        "touch k noreply",
        "incr k noreply",
        "gat k",
        "mg k b",
        "ms k",
        &format!("set k2 0 0 2000000\n{}", "x".repeat(2_000_000)),
    ] {
        let reply = client.lines(request);
        assert!(reply.contains("ERROR") && !reply.contains('|'), "{reply}");
    }
    assert_eq!(client.lines("delete k noreply noreply\ndelete noreply"), "NOT_FOUND");
    // Releases disagree on these, so the node gets them in the plain form.
    assert_eq!(
        client
            .lines("set j 0 0 +9\nflush_all\nms j 09\nflush_all\n set j 0 0 9\nflush_all\n get  j"),
        "STORED|HD|STORED|VALUE j 0 9|flush_all|END"
    );
    let set = "set noreply 0 0 1\nx";
    assert_eq!(
        client.lines(&format!("{set}\ndelete noreply\n{set}\ndelete noreply noreply\nget noreply")),
        "STORED|DELETED|STORED|END"
    );
    assert_eq!(other.lines("get k"), "VALUE k 0 1|v|END");
    assert_eq!(proxy.metric("ringway_failed_requests_total{pool=\"default\"}"), 0);
}

#[test]
fn flush_all_reaches_every_node_unless_forbidden() {
    for (flags, reply, left) in [("", "OK", "EN"), ("--flush forbid", "--flush allow", "HD")] {
        let (_servers, proxy) = with_memcached(flags);
        let (mut client, keys) = (proxy.connect(), [0, 1, 2].map(|node| proxy.key_of(node)));
        keys.iter().for_each(|key| drop(client.lines(&format!("ms {key} 1\nx"))));
        assert_has(client.lines("flush_all"), &[reply]);
        assert!(keys.iter().all(|key| client.lines(&format!("mg {key}")) == left));
    }
}

#[test]
fn a_binary_client_is_refused_in_its_own_protocol() {
    let (_servers, proxy) = with_memcached("");
    let mut client = proxy.connect();
    client.send([&[0x80, 0x0b][..], &[0; 22]].concat());
    let reply = client.rest();
    assert!(
        reply.starts_with("\u{fffd}\u{b}") && reply.ends_with("use the text protocol"),
        "{reply}"
    );
}

#[test]
fn a_key_with_a_line_end_cannot_forge_a_reply() {
    let (_servers, proxy) = with_memcached("");
    // In base64, "a\r\nEND".
    let replies = proxy.connect().lines("ms YQ0KRU5E 1 b\nx\nme YQ0KRU5E b\nmg YQ0KRU5E b v");
    assert_eq!(replies, "HD|CLIENT_ERROR bad command line format|VA 1|x");
}
