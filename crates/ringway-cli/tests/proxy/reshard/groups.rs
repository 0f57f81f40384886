//! Adding, changing or repinning a group under traffic.

use std::fs;

use ringway::{Group, Topology};

use super::support::*;

/// The checked traffic and the stored keys both have some keys in it.
fn jobs() -> Group {
    Group::new("jobs").with_prefixes(["checked:", "stored:1"])
}

/// Nodes `a` to `c`, and `d` with weight 0.
fn save(rig: &Rig, file: &str, groups: &[Group], spread: &[&str]) -> Topology {
    let mut topology = rig.topology("abcd");
    topology.set_weight("d", 0.0).unwrap();
    topology.set_groups(groups.to_vec(), spread.to_vec()).unwrap();
    fs::write(rig.path(file), topology.to_string()).unwrap();
    topology
}

#[test]
fn every_change_to_a_group_shows_clients_nothing() {
    for protocol in PROTOCOLS {
        let rig = Rig::lone(protocol);
        let traffic = rig.traffic(PATIENT);
        let main = Group::new("main").with_prefixes([""]).with_node("b");
        for (groups, spread) in [
            (vec![jobs().with_node("a")], vec![]),
            (vec![jobs().with_node("d")], vec![]),
            (vec![jobs().with_node("d")], vec!["checked:1", "stored:12"]),
            (vec![jobs(), main], vec![]),
        ] {
            let topology = save(&rig, "next.toml", &groups, &spread);
            assert!(rig.run("next.toml")["moved_keys"].as_u64() > Some(100), "{topology}");
            assert_eq!(rig.status()["fingerprint"], topology.fingerprint());
            traffic.let_run();
            succeeded(rig.ringway("audit next.toml").output());
        }
        rig.run("abc.toml");
        assert_eq!(rig.assert_settled("abc", traffic), NO_ERRORS);
    }
}

#[test]
fn an_aborted_repinning_leaves_the_group_where_it_was() {
    for protocol in PROTOCOLS {
        let rig = Rig::lone(protocol);
        let traffic = rig.traffic(PATIENT);
        save(&rig, "before.toml", &[jobs().with_node("a")], &[]);
        rig.run("before.toml");
        save(&rig, "abcd.toml", &[jobs().with_node("d")], &[]);
        rig.stopped_in("holding").kill();
        rig.relay.release();
        rig.run("--abort --forget-copier");
        traffic.let_run();
        succeeded(rig.ringway("audit before.toml").output());
        rig.run("abc.toml");
        assert_eq!(rig.assert_settled("abc", traffic), NO_ERRORS);
    }
}

#[test]
fn the_check_covers_the_new_node_of_a_group_that_has_no_keys_yet() {
    let rig = Rig::lone("redis");
    save(&rig, "next.toml", &[Group::new("later").with_prefixes(["later:"]).with_node("d")], &[]);
    assert_eq!(rig.server('d').ask("ACL SETUSER default -restore"), "+OK");
    assert_has(rig.refused("next.toml"), &["\"d\"", "RESTORE"]);
}

#[test]
fn abandoning_a_node_names_the_group_that_is_lost() {
    let mut rig = Rig::lone("redis");
    save(&rig, "before.toml", &[jobs().with_node("d")], &[]);
    rig.run("before.toml");
    rig.servers[3].kill();
    let output = rig.reshard("abc.toml --abandon d --yes").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_has(String::from_utf8(output.stderr).unwrap(), &["every key of the group \"jobs\""]);
    assert_eq!(rig.connect().ask("GET stored:1\nGET stored:2"), "$-1 $8 stored:2");
}
