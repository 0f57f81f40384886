//! What the commands do differently under particular schemes.

use ringway::Scheme;

use crate::support::*;

#[test]
fn every_scheme_works_with_every_command() {
    let sandbox = Sandbox::new();
    for scheme in Scheme::all() {
        sandbox.write("t.toml", topology(&format!("scheme = '{scheme}'"), ["a", "b", "c"]));
        assert_eq!(sandbox.run("locate t.toml key --replicas 3").text().split('\t').count(), 4);
        assert_near(
            &sandbox.json("show t.toml --html show.html")["nodes"][0]["share"],
            1.0 / 3.0,
            0.2,
        );
        let plan = sandbox.json("plan t.toml --add d --write new.toml --html plan.html");
        assert_near(&plan["minimum_share"], 0.25, 1e-12);
        assert_eq!(sandbox.json("plan t.toml new.toml"), plan, "{scheme}");
    }
}

#[test]
fn a_sampled_plan_says_so() {
    let sandbox = Sandbox::new();
    sandbox.write("t.toml", topology("scheme = 'rendezvous'", ["a", "b", "c"]));
    assert_eq!(sandbox.json("plan t.toml --add d")["exact"], false);
    assert!(sandbox.run("plan t.toml --add d").text().contains("sampled on 1000000 fixed keys"));
}

#[test]
fn a_keys_slot_can_be_shown() {
    let sandbox = Sandbox::new();
    sandbox.write("t.toml", topology("scheme = 'redis-cluster'", ["a", "b", "c"]));
    assert_eq!(
        sandbox.run("locate t.toml foo x{foo} --slot").text(),
        "foo\tc\t12182\nx{foo}\tc\t12182\n"
    );
    assert_eq!(sandbox.json("locate t.toml foo")["slot"], 12_182);
    sandbox
        .run(&format!("locate {THREE} foo --slot"))
        .assert_refused(&["ring scheme has no slots"]);
}

#[test]
fn several_changes_reassign_the_fewest_slots_and_are_recorded() {
    let sandbox = Sandbox::new();
    sandbox.write("t.toml", topology("scheme = 'redis-cluster'", ["a", "b", "c", "d"]));
    assert_eq!(sandbox.json("plan t.toml --remove b --add e --write t.toml")["moved_share"], 0.25);
    assert!(sandbox.read("t.toml").ends_with("name = \"e\"\nweight = 1\nslots = \"4096-8191\"\n"));
}

#[test]
fn jump_warns_with_the_real_cost_unless_the_last_node_goes() {
    let sandbox = Sandbox::new();
    sandbox.write("t.toml", topology("scheme = 'jump'", ["a", "b", "c", "d"]));
    let run = sandbox.run("plan t.toml --remove a --json");
    let cost = format!(
        "{:.2}% of the keys move instead of 25.00%",
        run.json()["moved_share"].as_f64().unwrap() * 100.0
    );
    assert!(run.stderr().contains(&cost), "{}", run.stderr());
    for harmless in ["--remove d", "--add e", "--remove d --add e"] {
        assert_eq!(sandbox.run(&format!("plan t.toml {harmless}")).stderr(), "");
    }
}
