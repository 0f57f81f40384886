use super::*;
use crate::TieKind;

const NOTHING: [&str; 0] = [];

fn groups(advice: &Advice) -> Vec<String> {
    let groups = advice.topology.groups().iter();
    groups
        .map(|it| format!("{} {:?} {}", it.name(), it.prefixes(), it.node().unwrap_or("-")))
        .collect()
}

#[test]
fn prefixes_are_found_whatever_parts_them() {
    for (pattern, prefix) in [
        ("cache:#", "cache:"),
        ("flask_cache_#", "flask_cache_"),
        ("task-meta-#", "task-meta-"),
        ("page.#", "page."),
        ("LIMITS/#/minute", "LIMITS/"),
        ("s|#", "s|"),
        (":1:page:#", ":1:"),
        ("shop:1:views.cache.#", "shop:1:"),
        ("user:#:cart", "user:"),
        ("app:cache:#", "app:cache:"),
        ("v2:item:#", "v2:item:"),
        ("user#", "user1"),
        (r"caf\xc3\xa9:\xff#", "café:"),
    ] {
        assert_eq!(Capture::of(&[pattern]).spread(), [prefix]);
    }
}

#[test]
fn keys_with_no_prefix_that_can_be_written_stay() {
    let advice = Capture::of(&["#", r"\xff\xfe:#", "9f86d081#:x"]).advice(&pool("", "a"));
    assert_eq!((advice.topology.spread(), verdict(&advice, "")), (&[][..], &Verdict::NoPrefix));
    assert_eq!(groups(&advice), [r#"main [""] a"#]);
}

#[test]
fn one_tie_keeps_a_prefix_and_not_its_neighbour() {
    for (commands, command) in [
        ("RPOPLPUSH app:job:1 app:job:2", "RPOPLPUSH"),
        ("BRPOP app:job:1 other 5", "BRPOP"),
        ("SUNIONSTORE all app:job:1", "SUNIONSTORE"),
        ("EVALSHA f 2 app:job:1 wait", "EVALSHA"),
        ("EVAL s 1 app:job:1; lua incr app:job:1:n", "EVAL"),
        ("FCALL f 0; lua get app:job:1", "FCALL"),
        ("EVAL s 0; lua keys app:job*", "EVAL"),
        ("WATCH app:job:1 app:job:2", "WATCH"),
        ("WATCH app:job:1; MULTI; SET app:job:2 v; EXEC", "WATCH"),
        ("MULTI; SET app:job:1 v; RPUSH wait 1; EXEC", "MULTI"),
        ("MULTI; SET app:job:1 v; SET app:job:2 v; PUBLISH c m; EXEC", "MULTI"),
        ("MULTI; SET app:job:1 v; SET other:1 v; EXEC", "MULTI"),
        ("SORT ids BY app:job:*->due", "SORT"),
        ("NEW.COMMAND 2 job:1", "NEW.COMMAND"),
    ] {
        let tied = if command == "NEW.COMMAND" { "job:" } else { "app:job:" };
        let capture = Capture::of(&["app:cache:#", &format!("{tied}#")]).and(commands);
        let advice = capture.advice(&pool("", "a"));
        assert_eq!(advice.topology.spread(), ["app:cache:"], "{commands}");
        assert!(
            matches!(verdict(&advice, tied), Verdict::Tied(it) if it.command == command),
            "{commands}"
        );
        assert_eq!(advice.topology.option("split_transactions"), None, "{commands}");
    }
}

#[test]
fn what_the_proxy_can_route_ties_nothing() {
    for commands in [
        "MGET c:1 c:2 other; DEL c:1 other; MSET c:1 v other v",
        "BRPOPLPUSH c:1 c:1 0",
        "EVALSHA f 1 c:1 other; lua get c:1; lua del c:1",
        "WATCH c:1; GET c:2; MULTI; HSET c:1 f v; EXEC; MULTI; HSET c:2 f v; EXEC",
        "WATCH c:1; UNWATCH; WATCH c:2",
        "MULTI; SETEX c:1 5 v; PUBLISH c:2 m; EXEC",
        "MULTI; DISCARD; RPUSH c:1 v; RPUSH c:2 v",
        "MULTI; SET c:1 v; SET __ringway__:wait v; EXEC",
        "KEYS c:*; SCAN 0 MATCH c:*; FLUSHDB; CLIENT NO-TOUCH ON; SLOWLOG GET",
    ] {
        let advice = Capture::of(&["c:#"]).and(commands).advice(&pool("", "a"));
        assert_eq!(advice.topology.spread(), ["c:"], "{commands}");
        assert_eq!(advice.topology.option("split_transactions"), None, "{commands}");
    }
}

#[test]
fn a_transaction_has_only_its_own_clients_commands() {
    let capture = Capture::of(&["c:#"]).by("0 [::1]:7", "MULTI").and("GET c:1");
    assert_eq!(capture.by("0 [::1]:7", "RPUSH q:a 1; RPUSH q:b 1; EXEC").spread(), ["c:"]);
}

#[test]
fn on_a_unix_socket_another_clients_exec_ends_no_watch() {
    let commands = "WATCH w; MULTI; GET other; EXEC; MULTI; SET c:1 v; EXEC";
    assert_eq!(Capture::of(&["c:#"]).by("0 unix:/run/redis.sock", commands).spread(), NOTHING);
}

#[test]
fn a_plain_transaction_within_one_prefix_is_split() {
    let capture = Capture::of(&["c:page:#", "c:user:#"]);
    assert_eq!(capture.spread(), ["c:page:", "c:user:"]);
    let advice = capture.and("MULTI; SET c:page:1 v; DEL c:user:1; EXEC").advice(&pool("", "a"));
    assert_eq!(advice.topology.spread(), ["c:"]);
    assert_eq!(advice.topology.option("split_transactions"), Some("true"));
}

#[test]
fn a_tie_under_one_id_keeps_all_the_ids() {
    let capture = Capture::of(&["shop:1:item:#", "shop:2:item:#"]).and("RENAME shop:3:a shop:3:b");
    assert_eq!(capture.spread(), NOTHING);
}

#[test]
fn a_script_that_builds_names_keeps_all_that_start_so() {
    let capture = Capture::of(&["jobs:result:#", "c:#"]).and("EVAL s 1 jobs; lua rpush jobs:a 1");
    assert_eq!(capture.spread(), ["c:"]);
}

#[test]
fn a_tag_helps_only_if_the_topology_has_it_and_both_keys_are_spread() {
    let capture = Capture::of(&["cart:{#}", "user:{#}"]).and("RENAME cart:{1} user:{1}");
    let advice = capture.advice(&pool("", "a"));
    assert!(
        matches!(verdict(&advice, "cart:"), Verdict::Tied(it) if it.kind == TieKind::UnusedTag)
    );
    let tagged = pool("hash_tag = \"{}\"", "a");
    assert_eq!(capture.advice(&tagged).topology.spread(), ["cart:", "user:"]);
    assert_eq!(capture.and("RENAME user:{1} rare:{1}").advice(&tagged).topology.spread(), NOTHING);
}

#[test]
fn keys_that_the_traffic_hardly_had_stay() {
    let inspected: Vec<_> = (0..300).map(|id| format!("TYPE idle:{id}")).collect();
    let capture = Capture::of(&["c:#"]).and("GET rare:1; GET rare:2").and(&inspected.join("; "));
    let sample = sample(&[("c:#", 500), ("idle:#", 500), ("c:queue:#", 3)]);
    let advice = capture.advice_with(&pool("", "a"), Some(&sample));
    let verdicts = ["c:", "rare:", "idle:", "c:queue:"].map(|it| verdict(&advice, it).clone());
    assert_eq!(verdicts, [Verdict::Spread, Verdict::TooFew, Verdict::Unseen, Verdict::Unseen]);
    assert_eq!(groups(&advice), [r#"main ["", "c:queue:"] a"#]);
}

#[test]
fn a_command_for_the_whole_server_leaves_the_pool_as_it_is() {
    for commands in ["FT.SEARCH index hello", "MULTI; FLUSHDB; EXEC"] {
        let advice = Capture::of(&["c:#"]).and(commands).advice(&pool("", "a"));
        assert!(advice.one_node_command.is_some() && advice.topology == pool("", "a"));
        assert!(matches!(verdict(&advice, "c:"), Verdict::Tied(_)));
    }
}

#[test]
fn the_pool_owns_the_databases_that_the_traffic_uses() {
    let capture = Capture::of(&["c:#"]).by("3 [::1]:7", "RENAME c:1 c:2");
    for (settings, databases, spread) in [
        ("", Some("4"), 0),
        ("db = 0", Some("4"), 0),
        ("databases = 16", Some("16"), 0),
        ("db = 3", None, 0),
    ] {
        let topology = capture.advice(&pool(settings, "a")).topology;
        assert_eq!((topology.option("databases"), topology.spread().len()), (databases, spread));
    }
}

#[test]
fn keys_outside_the_key_prefix_are_another_pools() {
    let capture = Capture::of(&["app:c:#", "other:#"]).and("RENAME other:1 other:2");
    assert_eq!(capture.advice(&pool("key_prefix = \"app:\"", "a")).topology.spread(), ["app:c:"]);
}

#[test]
fn weights_even_out_memory_as_far_as_the_scheme_allows() {
    let weights = |scheme: &str, grouped| {
        let sample = sample(&[("c:#", 10_000), ("q:#", grouped)]);
        let advice = Capture::of(&["c:#"]).advice_with(&pool(scheme, "a"), Some(&sample));
        let after: Vec<_> = advice.memory.unwrap().iter().map(|it| it.after).collect();
        (advice.topology.nodes().iter().map(Node::weight).collect::<Vec<_>>(), after)
    };
    let (ring, after) = weights("", 2_000);
    assert_eq!(ring, [0.5, 1.0, 1.0]);
    assert!(after.iter().all(|bytes| (bytes / 400_000.0 - 1.0).abs() < 0.1), "{after:?}");
    assert_eq!(weights("", 9_000).0, [0.0, 1.0, 1.0]);
    assert_eq!(weights("scheme = \"jump\"", 4_000).0, [0.0, 1.0, 1.0]);
    assert_eq!(weights("scheme = \"modulo\"", 500).0, [1.0, 1.0, 1.0]);
}

#[test]
fn a_spread_pool_gets_a_group_where_the_script_ran() {
    let old = pool("", "abc");
    let ran_on = Placement::new(&old).unwrap().locate("jobs").unwrap().name().to_owned();
    let capture = Capture::of(&["c:#", "app:cache:#"]).and("EVAL s 1 jobs; lua rpush jobs:a 1");
    let advice = capture.advice(&old);
    assert_eq!(groups(&advice), [format!(r#"jobs ["jobs"] {ran_on}"#)]);
    assert_eq!(advice.topology.spread(), NOTHING);

    let advice = capture.and("RPOPLPUSH app:wait app:busy").advice(&old);
    assert_eq!(advice.topology.groups()[1].prefixes(), ["app:"]);
    assert_eq!(advice.topology.spread(), ["app:cache:"]);
}

#[test]
fn existing_groups_stay_and_gain_what_is_tied_to_them() {
    let settings = "spread = [\"c:\", \"d:\"]\ngroups = [{ name = \"main\", prefixes = [\"\", \"kept:\"], node = \"b\" }]";
    let capture = Capture::of(&["c:#", "d:#", "kept:#", "new:#"]).and("EVAL s 1 q; lua get d:1");
    let advice = capture.advice(&pool(settings, "ab"));
    assert_eq!(groups(&advice), [r#"main ["", "kept:", "d:"] b"#]);
    assert_eq!(advice.topology.spread(), ["c:", "new:"]);
}

#[test]
fn ids_of_every_kind_leave_room_for_a_prefix_that_comes_late() {
    let (mut capture, mut random) = (Capture::default(), fastrand::Rng::with_seed(1));
    let mut word = || (0..6).map(|_| random.lowercase()).collect::<String>();
    for id in 0..30_000 {
        capture = capture.and(&format!("MGET u:{}:{}:{}:x {id}:{id}:x", word(), word(), word()));
    }
    capture.0 += &Capture::of(&["late:#"]).0;
    assert_eq!(capture.spread(), ["late:", "u:"]);
}

#[test]
fn a_script_whose_source_makes_up_keys_keeps_its_prefix_though_it_made_none_this_time() {
    let padding = ";".repeat(5_000);
    let [safe, other] = ["KEYS[1]", "ARGV[1]"].map(|it| format!("{padding}redis.call('get',{it})"));
    let (source, sha) = ("redis.call('get',ARGV[1])", "cba8681f03432046292894dc8abd7aedae3daa01");
    for (commands, is_spread) in [
        (format!("EVAL {safe} 1 c:1"), true),
        (format!("EVAL {other} 1 c:1"), false),
        (format!("EVAL {other} 1 c:{{1}}"), true),
        (format!("EVALSHA {sha} 1 c:1"), true),
        (format!("SCRIPT LOAD {source}; EVALSHA {sha} 1 c:1"), false),
    ] {
        let advice = Capture::of(&["c:#"]).and(&commands).advice(&pool("hash_tag = \"{}\"", "a"));
        assert_eq!(*verdict(&advice, "c:") == Verdict::Spread, is_spread, "{commands}");
    }
}
