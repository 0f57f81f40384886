use ringway::{Node, Topology};

use crate::support::*;

fn sample(name: &str) -> String {
    std::fs::read_to_string(repository().join("crates/ringway-cli/tests/samples").join(name))
        .unwrap()
}

/// The file has no extension, so only its content can tell what it is.
fn import(text: impl AsRef<[u8]>, flags: &str) -> Run {
    let sandbox = Sandbox::new();
    sandbox.write("file", text);
    sandbox.run(&format!("import file {flags}"))
}

fn nodes(text: &str) -> Vec<Node> {
    import(text, "").text().parse::<Topology>().unwrap().nodes().to_vec()
}

fn pool(lines: &str) -> String {
    format!("p:\n  listen: 127.0.0.1:22121\n{lines}\n")
}

#[test]
fn each_sample_places_keys_as_the_real_system_did_however_it_is_saved() {
    let sandbox = Sandbox::new();
    for (file, flags, case) in [
        ("nutcracker.yml", "--pool accounts", "twemproxy/ketama-fnv1a_64-named-weighted-tag"),
        ("nutcracker.yml", "--pool pages", "twemproxy/ketama-md5-port-11211"),
        ("nutcracker.yml", "--pool counters", "twemproxy/ketama-fnv1a_64-unnamed"),
        ("nutcracker.yml", "--pool queues", "twemproxy/modula-fnv1a_64-sorted-names"),
        ("nginx.conf", "--pool thumbnails", "nginx/weighted"),
        ("nginx.conf", "--pool search", "nginx/three-nodes"),
        ("cluster-nodes.txt", "", "redis-cluster/three-masters"),
    ] {
        let recorded = Recording::read(&recordings().join(case).with_extension("toml"));
        sandbox.write(file, sample(file));
        assert!(
            sandbox.feed(&format!("locate {file} {flags}"), &recorded.keys).text() == recorded.seen,
            "{case}"
        );
        let clean = import(sample(file), flags).text();
        sandbox.write("imported.toml", &clean);
        assert_eq!(sandbox.json(&format!("plan {file} imported.toml {flags}"))["moved_share"], 0.0);
        for (form, bytes) in as_people_save(&sample(file))
            .into_iter()
            .chain([("CR", sample(file).replace('\n', "\r").into())])
        {
            assert_eq!(import(bytes, flags).text(), clean, "{case}: {form}");
        }
    }
}

#[test]
fn several_pools_are_listed_and_those_without_a_placement_are_refused_by_name() {
    import(sample("nutcracker.yml"), "")
        .assert_refused(&["--pool: accounts, pages, counters, queues"]);
    import(sample("nginx.conf"), "--pool nope").assert_refused(&["thumbnails, search, admin"]);
    import(sample("nginx.conf"), "--pool admin").assert_refused(&["round robin"]);
    import(pool("  distribution: random\n  servers:\n  - a:1:1"), "")
        .assert_refused(&["file:3: ", "random"]);
    for method in ["random", "least_conn", "ip_hash"] {
        import(format!("upstream u {{\n{method};\nserver a; }}"), "")
            .assert_refused(&["file:2: ", method]);
    }
    import("upstream u { hash $uri; server a; }", "").assert_refused(&["without `consistent`"]);
}

#[test]
fn twemproxy_servers_are_read_in_every_form() {
    let servers = "  servers:\n   - ::1:7001:2 a\n   - \"[::1]:7002:2 b\" # quoted\n   - '/run/redis.sock:3'\n   - /run/other.sock:100000 007";
    let expected = [
        Node::new("a").with_address("::1:7001").with_weight(2.0),
        Node::new("b").with_address("[::1]:7002").with_weight(2.0),
        Node::unnamed("/run/redis.sock").with_weight(3.0),
        Node::new("007").with_address("/run/other.sock").with_weight(100_000.0),
    ];
    assert_eq!(nodes(&pool(servers)), expected);
}

#[test]
fn a_bad_twemproxy_file_is_refused_with_its_line() {
    let cases: [(&str, &[&str]); 10] = [
        ("  servers:\n  - [::1]:7001:2 a", &["file:4: ", "needs quotes"]),
        ("  hash_tag: {}\n  servers:\n  - a:1:1", &["file:3: ", "needs quotes"]),
        ("  servers:\n  - 127.0.0.1:7001", &["file:4: ", "the weight is required"]),
        ("  servers:\n  - a:1:0", &["file:4: ", "from 1 up"]),
        ("  servers:\n  - a:1:1 x\n  - b:1:1 x", &["file:5: ", "two nodes are named"]),
        ("  hash: murmer\n  servers:\n  - a:1:1", &["file:3: ", "did you mean \"murmur\"?"]),
        ("  distrbution: modula\n  servers:\n  - a:1:1", &["file:3: ", "`distribution`"]),
        ("  redis: yes\n  servers:\n  - a:1:1", &["file:3: ", "true or false"]),
        ("  hash: md5\n  hash: crc32\n  servers:\n  - a:1:1", &["file:4: ", "twice"]),
        ("  servers:", &["file:1: ", "no servers"]),
    ];
    for (lines, parts) in cases {
        import(pool(lines), "").assert_refused(parts);
    }
}

#[test]
fn expanding_aliases_and_deep_nesting_are_refused() {
    let mut bomb = pool("  servers: &a0 [x, x]");
    for level in 1..40 {
        bomb += &format!("p{level}:\n  servers: &a{level} [*a{0}, *a{0}]\n", level - 1);
    }
    import(bomb, "").assert_refused(&["aliases expand too far"]);
    import(pool(&format!("  servers: {}", "[".repeat(100_000))), "").assert_refused(&["file:3: "]);
    import("upstream u {".repeat(100_000), "").assert_refused(&["never closed"]);
}

#[test]
fn a_password_appears_in_no_output_and_no_error() {
    let run = import(sample("nutcracker.yml"), "--pool accounts");
    assert!(
        run.text().contains("password_env = \"RINGWAY_PASSWORD\"")
            && run.stderr().contains("RINGWAY_PASSWORD")
    );
    let original = pool("  hash: md5\n  redis_auth: hunter2\n  redis: true\n  servers:\n  - a:1:1");
    let mut texts = vec![original.clone(), original.replace("hash: md5", "hash: [md5")];
    for line in [
        "  redis_auth:hunter2",
        "    redis_auth:hunter2",
        "    redis_auth: hunter2",
        "redis_auth: hunter2",
        "\tredis_auth: hunter2",
        "  redis_auth: *hunter2",
        "  redis_auth: !hunter2",
        "  redis_auth: \"hunter2",
        "  redis_auth: @hunter2",
        "  redis_auth: hunter2: x",
        "  redis_auth hunter2: x",
        "  redis_auht: hunter2",
        "  redis_auth: {hunter2: 1, hunter2: 2}",
        "  redis_auth = hunter2",
    ] {
        texts.push(original.replace("  redis_auth: hunter2", line));
        texts.push(format!("{}  {line}\n", original.replace("  redis_auth: hunter2\n", "")));
    }
    for text in texts {
        let run = import(&text, "");
        assert!(matches!(run.0.status.code(), Some(0 | 2)));
        assert!(
            !(String::from_utf8_lossy(&run.0.stdout) + &*run.stderr()).contains("hunter2"),
            "{text}"
        );
    }
}

#[test]
fn nginx_is_read_as_nginx_reads_it() {
    let config = "http{ log_format x 'upstream no { # ;';\nupstream \"u\"{server b backup;hash ${scheme}#$uri consistent;\n\
                  server 'a:80' weight=2; # it's big\nserver UNIX:/x down;server [::1]:81;server a:80 weight=3;}}";
    assert_eq!(nodes(config), [Node::unnamed("a:80").with_weight(3.0), Node::unnamed("[::1]:81")]);
    let mostly_down =
        import("upstream u { hash $uri consistent; server a; server b weight=3 down; }", "");
    assert!(
        mostly_down.stderr().contains("round robin")
            && !import(config, "").stderr().contains("round robin")
    );
    for (inside, part) in [
        ("server a\nserver b;", "missing ;"),
        ("keepalive 8\nserver b;", "end it with ;"),
        ("server a wieght=2;", "\"wieght\""),
        ("server a weight=1.5;", "whole number"),
        ("include servers.conf;", "not followed"),
        ("server a down;", "no server that is up"),
    ] {
        import(format!("upstream u {{ hash $uri consistent;\n{inside} }}"), "")
            .assert_refused(&[part]);
    }
}

#[test]
fn slots_in_mid_move_stay_with_their_owner() {
    let id = "a".repeat(40);
    let text = format!(
        "127.0.0.1:7001> cluster nodes\n\
         {id} 10.0.0.2:7002@17002,host-b master - 0 1 2 connected 101-16383 [100-<-{id}]\n\
         {id} 10.0.0.3:7003@17003 master - 0 1 0 connected\n\
         {id} :0@0 master,fail,noaddr - 0 1 0 disconnected\n\
         {id} 10.0.0.4:7004@17004 slave {id} 0 1 2 connected\n\
         {id} 10.0.0.1:7001@17001 myself,master - 0 1 1 connected 0-99 100 [100->-{id}]\n"
    );
    let node = |address, slots| Node::unnamed(address).with_slots(slots);
    assert_eq!(
        nodes(&text),
        [
            node("10.0.0.1:7001", "0-100"),
            node("10.0.0.2:7002", "101-16383"),
            node("10.0.0.3:7003", "")
        ]
    );
    assert!(import(&text, "").stderr().contains("mid-move"));
    import(text.replace("101-16383", "200-16383"), "")
        .assert_refused(&["slots 101-199 have no owner"]);
    import(text.replace(" connected 0-99", "\nconnected 0-99"), "")
        .assert_refused(&["file:6: ", "without wrapping"]);
}

#[test]
fn write_never_replaces_another_systems_file() {
    let plan = "plan examples/nginx.conf --add 127.0.0.1:8004 --write";
    let sandbox = Sandbox::new();
    sandbox
        .run(&format!("{plan} ./examples/nginx.conf"))
        .assert_refused(&["would replace this one"]);
    sandbox.run(&format!("{plan} new.toml")).text();
    assert!(sandbox.read("new.toml").contains("scheme = \"nginx\""));
}
