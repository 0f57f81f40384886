use serde_json::Value;

use crate::support::*;

fn row<'a>(report: &'a Value, scheme: &str) -> &'a Value {
    report["schemes"].as_array().unwrap().iter().find(|row| row["scheme"] == scheme).unwrap()
}

/// Under modulo, going from two nodes to three keeps hashes 0 and 1 of every six. Hash 2 goes from
/// a to the new node, 3 from b to a, 4 from a to b, and 5 from b to the new node.
#[test]
fn monotonicity_spread_and_load_match_a_case_worked_on_paper() {
    let sandbox = Sandbox::new();
    sandbox.write("t.toml", topology("", ["a", "b"]));
    let report = sandbox.json("compare t.toml --views 20 --missing 0.5");
    let modulo = row(&report, "modulo");
    assert_near(&modulo["add"]["moved_share"], 4.0 / 6.0, 1e-12);
    assert_near(&modulo["add"]["untouched_share"], 2.0 / 6.0, 1e-12);
    assert_near(&modulo["add"]["minimum_share"], 1.0 / 3.0, 1e-12);
    assert_near(&modulo["remove"]["moved_share"], 0.5, 1e-12);
    // Each view has one node, so under any scheme every key reaches both.
    for row in report["schemes"].as_array().unwrap() {
        assert_eq!((&row["spread"], &row["load"]), (&2.0.into(), &2.0.into()), "{row}");
    }
}

/// `bar`, `b` and `hello` are in slots 5061, 3300 and 866, and `foo` in 12182. So the first node
/// has three keys and the second one: 1.5 and 0.5 times their targets.
#[test]
fn balance_matches_a_case_worked_on_paper() {
    let sandbox = Sandbox::new();
    sandbox.write("t.toml", topology("", ["a", "b"]));
    let report = sandbox
        .feed("compare t.toml --keys - --missing 0 --json", "bar\nb\nhello\nfoo\nfoo\n")
        .json();
    let cluster = row(&report, "redis-cluster");
    assert_eq!(report["keys"], 4);
    for (field, expected) in
        [("peak_to_mean", 1.5), ("sigma_over_mu", 0.5), ("spread", 1.0), ("load", 1.5)]
    {
        assert_near(&cluster[field], expected, 1e-12);
    }
}

#[test]
fn the_built_in_example_tells_the_schemes_apart() {
    let report = Sandbox::new().json("compare");
    let figure = |scheme, path: &str| row(&report, scheme).pointer(path).unwrap().as_f64().unwrap();
    for scheme in ["ring", "table", "rendezvous", "redis-cluster"] {
        assert_eq!(
            figure(scheme, "/add/untouched_share") + figure(scheme, "/remove/untouched_share"),
            0.0
        );
        assert!(figure(scheme, "/load") < figure("modulo", "/load"));
    }
    assert!(
        figure("maglev", "/add/untouched_share") > 0.0
            && figure("jump", "/remove/moved_share") > 0.5
    );
    assert!(figure("table", "/sigma_over_mu") < figure("ring", "/sigma_over_mu"));
    let sweep = report["points_sweep"]
        .as_array()
        .unwrap()
        .iter()
        .map(|step| step["sigma_over_mu"].as_f64().unwrap());
    assert!(sweep.len() == 5 && sweep.is_sorted_by(|a, b| a > b));
    assert_eq!(
        figure(report["recommendation"]["scheme"].as_str().unwrap(), "/add/untouched_share"),
        0.0
    );
}

#[test]
fn views_follow_the_seed() {
    let sandbox = Sandbox::new();
    let spread = |seed| {
        row(&sandbox.json(&format!("compare --keys examples/keys.txt --seed {seed}")), "ring")["spread"].clone()
    };
    assert_eq!(spread(1), spread(1));
    assert_ne!(spread(1), spread(2));
}

#[test]
fn huge_weights_are_scaled_and_unfit_schemes_are_marked() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "t.toml",
        "[[nodes]]\nname = 'a'\nweight = 3e9\n[[nodes]]\nname = 'b'\nweight = 1e9",
    );
    let report = sandbox.json("compare t.toml");
    assert_near(&row(&report, "ring")["peak_to_mean"], 1.0, 0.1);
    assert_near(&row(&report, "table")["add"]["minimum_share"], 3.0 / 7.0, 1e-12);
    assert!(row(&report, "jump")["error"].as_str().unwrap().contains("cannot honour weights"));
    assert!(sandbox.run("compare t.toml").text().contains("jump cannot serve these nodes"));
}

#[test]
fn one_node_and_drained_nodes_give_no_nan() {
    let sandbox = Sandbox::new();
    sandbox.write("t.toml", "nodes = [{ name = 'gone', weight = 0 }, { name = 'a' }]");
    let report = sandbox.json("compare t.toml --html page.html");
    assert_eq!(
        (&row(&report, "ring")["remove"], &row(&report, "ring")["load"]),
        (&Value::Null, &1.0.into())
    );
    assert!(!(sandbox.run("compare t.toml").text() + &sandbox.read("page.html")).contains("NaN"));
}

#[test]
fn bad_input_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("t.toml", topology("scheme = 'tabel'", ["a"]));
    sandbox.run("compare t.toml").assert_refused(&["t.toml:1: ", "\"table\""]);
    sandbox.run("compare --missing 1").assert_refused(&["such as 0.2"]);
    sandbox.run("compare --views 0").assert_refused(&["--views"]);
}
