use crate::support::*;

#[test]
fn a_fourth_node_takes_a_quarter_where_modulo_moves_three() {
    let plan = Sandbox::new().json(&format!("plan {THREE} --add cache-d"));
    assert_near(&plan["moved_share"], 0.25, 0.02);
    assert_near(&plan["minimum_share"], 0.25, 1e-12);
    assert_near(&plan["modulo_share"], 0.75, 1e-12);
    assert_eq!((&plan["exact"], &plan["untouched_share"]), (&true.into(), &0.0.into()));
    let flows = plan["flows"].as_array().unwrap();
    assert!(flows.len() == 3 && flows.iter().all(|flow| flow["to"] == "cache-d"));
}

#[test]
fn the_modulo_baseline_matches_counting_remainders() {
    let sandbox = Sandbox::new();
    let write = |file, names: &str| {
        sandbox.write(
            file,
            names.chars().map(|name| format!("[[nodes]]\nname = '{name}'\n")).collect::<String>(),
        );
    };
    for (old, new) in
        [("abc", "bc"), ("abcd", "ab"), ("abcd", "cdabef"), ("abc", "abc"), ("a", "b")]
    {
        write("old.toml", old);
        write("new.toml", new);
        let moved = (0..120)
            .filter(|hash| old.as_bytes()[hash % old.len()] != new.as_bytes()[hash % new.len()]);
        assert_near(
            &sandbox.json("plan old.toml new.toml")["modulo_share"],
            moved.count() as f64 / 120.0,
            1e-12,
        );
    }
}

#[test]
fn own_keys_are_counted_as_locate_places_them() {
    let sandbox = Sandbox::new();
    let plan = sandbox.json(&format!(
        "plan {THREE} --remove cache-a --weight cache-b=2 --keys examples/keys.txt --write new.toml"
    ));
    let [old, new] = [THREE, "new.toml"].map(|file| {
        sandbox.feed(&format!("locate {file}"), sandbox.read("examples/keys.txt")).text()
    });
    let moved = old.lines().zip(new.lines()).filter(|(old, new)| old != new).count();
    assert_eq!((&plan["keys"], &plan["moved_keys"]), (&200.into(), &moved.into()));
    assert_near(&plan["moved_share"], moved as f64 / 200.0, 1e-12);
    let in_flows: u64 =
        plan["flows"].as_array().unwrap().iter().map(|flow| flow["keys"].as_u64().unwrap()).sum();
    assert_eq!(in_flows, moved as u64);
}

#[test]
fn a_long_list_of_flows_is_cut_only_in_the_table() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "t.toml",
        (0..30).map(|n| format!("[[nodes]]\nname = 'n{n}'\n")).collect::<String>(),
    );
    assert!(
        sandbox.run("plan t.toml --add x").text().contains("in 10 smaller flows; --json lists all")
    );
    assert_eq!(sandbox.json("plan t.toml --add x")["flows"].as_array().unwrap().len(), 30);
}

#[test]
fn a_name_that_changes_server_gets_a_warning() {
    let sandbox = Sandbox::new();
    let warning = |change: &str| {
        sandbox.run(&format!("plan {THREE} --remove cache-a --add {change}")).stderr()
    };
    assert!(warning("cache-a=10.0.0.9:7001").contains("their data must be copied there"));
    assert!(warning("renamed=127.0.0.1:7001").contains("a plan matches nodes by name"));
}

#[test]
fn bad_changes_are_refused_and_write_nothing() {
    let sandbox = Sandbox::new();
    let original = sandbox.read(THREE);
    let cases: [(&str, &[&str]); 9] = [
        ("", &["no change", "--add"]),
        ("--remove cache-x", &[THREE, "\"cache-x\"", "did you mean \"cache-a\"?"]),
        ("--add cache-a", &["two nodes are named"]),
        ("--add =10.0.0.1:1", &["name is empty"]),
        ("--weight cache-a", &["cache-a=2.5"]),
        ("--weight cache-a=-1", &["negative"]),
        ("--weight cache-a=1000000", &["set points = 20"]),
        ("--remove cache-a --remove cache-b --weight cache-c=0", &["no nodes, or only drained"]),
        ("--add d --keys missing.txt", &["missing.txt"]),
    ];
    for (change, parts) in cases {
        sandbox.run(&format!("plan {THREE} {change} --write {THREE}")).assert_refused(parts);
    }
    assert_eq!(sandbox.read(THREE), original);
}
