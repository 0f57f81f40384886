//! What the operator sees, and may do.

use super::support::*;

#[test]
fn nothing_changes_without_agreement_and_a_finished_move_says_so() {
    let rig = Rig::lone("redis");
    assert_has(failed(rig.reshard("abcd.toml"), 2), &["To move: ", "add --yes"]);
    let plan = rig.run("abcd.toml --dry-run");
    assert_eq!((&plan["moved_keys"], rig.server('d').ask("DBSIZE")), (&json!(0), ":0".to_owned()));
    assert_eq!(rig.run("abcd.toml")["moved_keys"], plan["moving_keys"]);

    let again = rig.run("abcd.toml");
    assert_eq!([&again["moved_keys"], &again["pause_ms"]], [&json!(0), &json!(0.0)]);
    assert_has(succeeded(rig.reshard("abcd.toml").output()), &["the move is complete"]);
    assert_has(succeeded(rig.reshard("--abort").output()), &["nothing to abort"]);
    assert_eq!(rig.status()["last_move"]["moved_keys"], plan["moving_keys"]);
    let metrics = http_get(rig.proxies[0].admin, "/metrics", "").1;
    assert_has(
        metrics,
        &[&format!("ringway_reshard_moved_keys{{pool=\"default\"}} {}", plan["moving_keys"])],
    );

    rig.run("--status --write saved");
    let saved: ringway::Topology =
        std::fs::read_to_string(rig.path("saved")).unwrap().parse().unwrap();
    assert_eq!(saved.fingerprint(), rig.topology("abcd").fingerprint());
    rig.run("--status --write saved");

    let yaml = "pool:\n  listen: 127.0.0.1:1\n  servers:\n    - 127.0.0.1:2:1\n";
    std::fs::write(rig.path("nutcracker.yml"), yaml).unwrap();
    assert_has(failed(rig.reshard("--status --write nutcracker.yml"), 2), &["name another file"]);
    assert_eq!(std::fs::read_to_string(rig.path("nutcracker.yml")).unwrap(), yaml);

    // With no extension, only the text says what these are.
    let utf16 = format!("\u{feff}{yaml}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (bytes, words) in [
        (utf16, "name another file"),
        (yaml.replace('\n', "\r").into_bytes(), "name another file"),
        ([b"# caf\xe9\n", yaml.as_bytes()].concat(), "not UTF-8"),
    ] {
        std::fs::write(rig.path("pools"), &bytes).unwrap();
        assert_has(failed(rig.reshard("--status --write pools"), 2), &[words]);
        assert_eq!(std::fs::read(rig.path("pools")).unwrap(), bytes);
    }
}

#[test]
fn a_move_shows_its_progress_and_blocks_whatever_would_spoil_it() {
    let mut rig = Rig::without_proxy("redis");
    rig.add_proxy("abc.toml --timeout 30 --flush allow");
    let mut copier = rig.stopped_in("copying");
    eventually(|| rig.status()["progress"]["step"] == "copying");
    let metrics = http_get(rig.proxies[0].admin, "/metrics", "").1;
    assert_has(
        metrics,
        &[
            "reshard_phase{phase=\"copying\",pool=\"default\"} 1",
            "reshard_copier_up{pool=\"default\"} 1",
        ],
    );
    assert_has(
        succeeded(rig.reshard("--status").output()),
        &["The pool is copying", "The copier is copying"],
    );

    assert_has(rig.refused("ab.toml"), &["a different move is under way"]);
    assert_has(failed(rig.ringway("audit abcd.toml --delete-strays --yes"), 1), &["reshard"]);
    assert_has(rig.connect().ask("FLUSHDB"), &["while a move is under way"]);
    rig.relay.resume();
    assert_succeeds(&mut copier);
}

#[test]
fn an_abort_restores_the_old_state_until_the_commit() {
    each_case(|protocol, phase| {
        let rig = Rig::lone(protocol);
        let traffic = rig.traffic(PATIENT);
        rig.stopped_in(phase).kill();
        if phase == "cleaning" {
            return assert_has(rig.refused("--abort --forget-copier"), &["is committed"]);
        }
        assert_eq!(rig.run("--abort --forget-copier")["aborted"], true);
        assert_eq!(rig.assert_settled("abc", traffic), NO_ERRORS);
        // Any copy or marker that was left would refuse this.
        rig.run("ad.toml");
    });
}

#[test]
fn an_interrupted_copier_stops_cleanly_enough_to_be_resumed_on_memcached() {
    let rig = Rig::lone("memcached");
    let (traffic, mut copier) = (rig.traffic(PATIENT), rig.stopped_in("copying"));
    copier.signal("INT");
    rig.relay.resume();
    assert_fails(&mut copier, &["interrupted", "--abort"]);
    assert_eq!(rig.status()["copier"], Value::Null);
    rig.run("abcd.toml");
    assert_eq!(rig.assert_settled("abcd", traffic), NO_ERRORS);
}

#[test]
fn a_proxy_with_no_record_refuses() {
    let (site, (_servers, proxy)) = (Site::new(BINARY, "redis"), with_redis(""));
    let reshard =
        |port: u16| site.ringway(&format!("reshard abcd.toml --yes --timeout 2 --admin {port}"));
    assert_has(failed(reshard(proxy.admin), 1), &["nowhere to record", "--state"]);
    assert_has(failed(reshard(proxy.port), 1), &["does not answer on its admin port"]);
}

#[test]
fn the_admin_token_guards_the_record() {
    let mut rig = Rig::without_proxy("redis");
    std::fs::write(rig.path("token"), "t0ken\r\n").unwrap();
    let flag = format!("--admin-token-file {}", rig.path("token").display());
    rig.add_proxy(&format!("abc.toml {flag}"));
    assert_has(rig.refused("abcd.toml"), &["needs its admin token"]);
    assert!(rig.run(&format!("abcd.toml {flag}"))["moved_keys"].as_u64() > Some(0));
}

#[test]
fn the_question_names_a_change_of_address_and_the_keys_that_are_given_up() {
    let given_up =
        ["Give up the keys of c for good, and move 0 keys? [y/N]", "The keys of c were given up."];
    let kept = ["No key has to move. Switch to the new topology? [y/N]", "Moved 0 keys"];
    for (flags, [question, summary]) in [("--abandon c", given_up), ("--already-there", kept)] {
        let mut rig = Rig::lone("redis");
        rig.servers[2].kill();
        let (dead, spare) = (&rig.addresses[2], &rig.addresses[3]);
        let replaced = rig.topology("abc").to_string().replace(dead, spare);
        std::fs::write(rig.path("replaced.toml"), replaced).unwrap();
        std::fs::write(rig.path("answer"), "y\n").unwrap();

        // `script` gives the command a terminal to ask on.
        let admin = rig.proxies[0].admin;
        let typed = format!("'{BINARY}' reshard replaced.toml {flags} --admin {admin}");
        let mut terminal = std::process::Command::new("script");
        terminal.args(["-qec", &typed, "/dev/null"]).current_dir(rig.path(""));
        assert_has(
            succeeded(terminal.stdin(std::fs::File::open(rig.path("answer")).unwrap()).output()),
            &[&format!("c changes from {dead} to {spare}."), question, summary],
        );
    }
}
