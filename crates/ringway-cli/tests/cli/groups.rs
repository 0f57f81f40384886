//! Topologies with groups, in every command that needs no server.

use ringway::{Placement, Topology};
use serde_json::json;

use crate::support::*;

const GROUPS: &str = "examples/groups.toml";

/// A sandbox whose `changed.toml` is the example with these replacements.
fn with_changed(edits: &[(&str, &str)]) -> Sandbox {
    let sandbox = Sandbox::new();
    let edit = |text: String, &(from, to): &(&str, &str)| {
        assert!(text.contains(from), "{from}");
        text.replacen(from, to, 1)
    };
    sandbox.write("changed.toml", edits.iter().fold(sandbox.read(GROUPS), edit));
    sandbox
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} not all in: {text}");
}

#[test]
fn locate_names_the_group() {
    let sandbox = with_changed(&[("spread =", "scheme = \"redis-cluster\"\nspread =")]);
    assert_eq!(sandbox.run("locate changed.toml queue").text(), "queue\tredis-1\n");
    assert_eq!(
        sandbox.run("locate changed.toml queue cache:{foo} --group --slot").text(),
        "queue\tredis-1\tmain\t-\ncache:{foo}\tredis-3\t-\t12182\n"
    );
    assert_eq!(
        sandbox.json("locate changed.toml queue"),
        json!({ "key": "queue", "node": "redis-1", "group": "main" })
    );
    assert_eq!(sandbox.json("locate changed.toml cache:1").get("group"), None);
}

#[test]
fn show_lists_groups_apart_from_the_shares() {
    let sandbox = Sandbox::new();
    let report = sandbox.json(&format!("show {GROUPS}"));
    assert_eq!(report["spread"], json!(["cache:"]));
    assert_eq!(
        report["groups"][0],
        json!({ "name": "main", "prefixes": [""], "node": "redis-1", "pinned": true })
    );
    assert_eq!(
        report["groups"][1]["node"],
        sandbox.json(&format!("locate {GROUPS} outbox:1"))["node"]
    );
    assert_near(&report["nodes"][0]["share"], 0.33, 0.03);
    assert_has(
        &sandbox.run(&format!("show {GROUPS} --html page.html")).text(),
        &["main redis-1 its pin \"\"", "only spread keys: those that start with \"cache:\"."],
    );
    assert_has(&sandbox.read("page.html"), &["<td>main</td><td>redis-1</td>", "only spread keys"]);
}

#[test]
fn plan_says_which_groups_move() {
    let sandbox =
        with_changed(&[("node = \"redis-1\"", "node = \"redis-2\""), ("\"mail\"\n", "\"<b>\"\n")]);
    let report = sandbox.json(&format!("plan {GROUPS} changed.toml"));
    assert_eq!(report["moved_share"], 0.0);
    assert_eq!(
        report["groups"][0],
        json!({ "name": "main", "from": "redis-1", "to": "redis-2", "moves": true })
    );
    assert_eq!([&report["groups"][1]["from"], &report["groups"][2]["to"]], [&json!(null); 2]);
    assert_has(
        &sandbox.run(&format!("plan {GROUPS} changed.toml --html page.html")).text(),
        &["spread keys that move", "main redis-1 redis-2 move", "only keys that are spread"],
    );
    let page = sandbox.read("page.html");
    assert_has(
        &page,
        &["0.00% of the spread keys move, and keys of", "<td>redis-2</td><td>move</td>"],
    );
    assert!(!page.contains("<b>"));

    let counted =
        sandbox.feed(&format!("plan {GROUPS} changed.toml --keys - --json"), "a\ncache:1\n");
    assert_eq!(counted.json()["moved_keys"], 1);
}

#[test]
fn plan_says_when_its_shares_are_of_no_key() {
    let sandbox = with_changed(&[("spread = [\"cache:\"]", "")]);
    assert_has(
        &sandbox.run(&format!("plan changed.toml {GROUPS}")).text(),
        &["stay, but some join or leave it", "No key is spread both before and after"],
    );
}

#[test]
fn a_long_list_of_groups_is_cut_short_with_the_moving_ones_first() {
    let sandbox = Sandbox::new();
    for (file, last) in [("old.toml", "a"), ("new.toml", "b")] {
        let group = |n| {
            let node = if n == 9999 { last } else { "a" };
            format!("[[groups]]\nname = \"g{n}\"\nprefixes = [\"{n}:\"]\nnode = \"{node}\"\n")
        };
        sandbox.write(file, topology("", ["a", "b"]) + &(0..10_000).map(group).collect::<String>());
    }
    assert_has(&sandbox.run("show old.toml").text(), &["and 9980 more groups"]);
    assert_has(
        &sandbox.run("plan old.toml new.toml").text(),
        &["its keys g9999 a b move", "and 9980 more groups, with keys moving in 0"],
    );
}

#[test]
fn a_pinned_node_cannot_be_removed_but_can_be_drained_or_replaced() {
    let sandbox = Sandbox::new();
    sandbox
        .run(&format!("plan {GROUPS} --remove redis-1"))
        .assert_refused(&["\"main\" is pinned to \"redis-1\"", "another node"]);
    for change in ["--weight redis-1=0", "--remove redis-1 --add redis-1=127.0.0.1:7001"] {
        assert_eq!(sandbox.json(&format!("plan {GROUPS} {change}"))["groups"][0]["moves"], false);
    }
}

#[test]
fn write_keeps_groups_and_their_comments_in_place() {
    let node = "[[nodes]]\nname = \"a\"\n";
    let group = "[[groups]]\nname = \"g\"\nprefixes = [\n  \"q:\", # jobs\n]\nnode = \"a\"\n";
    let inline = "groups = [{ name = \"g\", prefixes = [\"q:\"] }] # jobs\n";
    let sandbox = Sandbox::new();
    for (text, order) in [
        (format!("# Top\n\n{node}\n{group}"), ["# Top", "version = 2", "\"b\"", "# jobs"]),
        (format!("# Top\n\n{group}\n{node}"), ["# Top", "version = 2", "# jobs", "\"b\""]),
        (format!("# Top\n{inline}\n{node}"), ["# Top", "# jobs", "version = 2", "\"b\""]),
        (sandbox.read(GROUPS), ["# A cache", "spread", "\"b\"", "# Every key"]),
    ] {
        sandbox.write("pool.toml", &text);
        sandbox.run("plan pool.toml --add b --write pool.toml").text();
        let written = sandbox.read("pool.toml");
        assert!(order.map(|part| written.find(part).unwrap()).is_sorted(), "{written}");
        let [before, after] = [text, written].map(|text| text.parse::<Topology>().unwrap());
        assert_eq!((before.groups(), before.spread()), (after.groups(), after.spread()));
    }
}

#[test]
fn pinned_groups_need_no_weight_if_they_take_every_key() {
    let sandbox = Sandbox::new();
    let text = "[[nodes]]\nname = \"a\"\nweight = 0\n[[groups]]\nname = \"main\"\nprefixes = [\"\"]\nnode = \"a\"\n";
    sandbox.write("pool.toml", text);
    assert_eq!(sandbox.run("locate pool.toml key --replicas 1").text(), "key\ta\n");
    assert_has(
        &sandbox.run("show pool.toml --html page.html").text(),
        &["the groups take every key"],
    );
    assert!(!sandbox.read("page.html").contains("NaN"));
    for change in ["pool.toml", "--add b"] {
        let report = sandbox.run(&format!("plan pool.toml {change} --html page.html")).text();
        assert_has(&report, &["main a a stay"]);
        assert!(!(report + &sandbox.read("page.html")).contains("NaN"));
    }
    sandbox.write("pool.toml", format!("spread = [\"cache:\"]\n{text}"));
    sandbox.run("locate pool.toml key").assert_refused(&["spread keys have no owner"]);
}

#[test]
fn compare_says_that_it_counts_spread_keys() {
    let sandbox = Sandbox::new();
    let run =
        sandbox.feed(&format!("compare {GROUPS} --keys - --json"), "a\nb\ncache:1\ncache:2\n");
    assert_eq!(run.json()["keys"], 2);
    assert_has(&run.stderr(), &["the figures cover only spread keys"]);
    sandbox
        .feed(&format!("compare {GROUPS} --keys -"), "a\n")
        .assert_refused(&["all the keys are in groups"]);
}

#[test]
fn identify_keeps_the_groups_and_judges_by_spread_keys() {
    let sandbox = with_changed(&[("spread =", "scheme = \"jump\"\nspread =")]);
    let truth = Placement::new(&sandbox.read("changed.toml").parse().unwrap()).unwrap();
    let keys =
        (0..500).flat_map(|n| [format!("cache:{n}"), format!("job:{n}"), format!("outbox:{n}")]);
    let seen: String =
        keys.map(|key| format!("{key}\t{}\n", truth.locate(&key).unwrap().name())).collect();
    let run = sandbox.feed(&format!("identify {GROUPS}"), &seen);
    assert_eq!(run.text().parse::<Topology>().unwrap(), *truth.topology());
    assert_has(&run.stderr(), &["1000 keys in groups left out"]);

    // Jump refuses weights, so this file is opened under another scheme.
    let weighted = sandbox
        .read("changed.toml")
        .replace("name = \"redis-1\"", "name = \"redis-1\"\nweight = 2");
    sandbox.write("weighted.toml", weighted);
    let found: Topology = sandbox.feed("identify weighted.toml", &seen).text().parse().unwrap();
    assert_eq!(found, *truth.topology());
}
