use crate::support::*;

/// The recording's nodes, with nothing to say what scheme they were under. Ids and sizes cannot be guessed.
fn bare_nodes(recording: &Recording) -> String {
    if ["\nid = ", "_size = "].iter().any(|part| recording.topology.contains(part)) {
        let is_kept = |line: &&str| !line.starts_with("hash") && !line.starts_with("key_hash");
        return recording.topology.lines().filter(is_kept).flat_map(|line| [line, "\n"]).collect();
    }
    let nodes = &recording.topology[recording.topology.find("[[nodes]]").unwrap()..];
    nodes.lines().filter(|line| !line.starts_with("slots")).flat_map(|line| [line, "\n"]).collect()
}

fn owners_found(sandbox: &Sandbox, recording: &Recording, sample: &str) -> String {
    sandbox.write("found.toml", sandbox.feed("identify nodes.toml", sample).text());
    sandbox.feed("locate found.toml", &recording.keys).text()
}

#[test]
fn every_recording_is_identified_from_its_nodes_alone() {
    let (sandbox, mut cases) = (Sandbox::new(), 0);
    let folders = std::fs::read_dir(recordings())
        .unwrap()
        .filter_map(|entry| std::fs::read_dir(entry.unwrap().path()).ok());
    for path in folders
        .flatten()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().unwrap() == "toml")
    {
        let recording = Recording::read(&path);
        sandbox.write("nodes.toml", bare_nodes(&recording));
        assert!(
            owners_found(&sandbox, &recording, &recording.seen) == recording.seen,
            "{}",
            path.display()
        );
        cases += 1;
    }
    assert!(cases > 70);
}

#[test]
fn a_few_strays_do_not_fool_it() {
    let sandbox = Sandbox::new();
    for case in [
        "twemproxy/ketama-fnv1a_64-25-nodes",
        "twemproxy/ketama-jenkins-tag",
        "uhashring/ketama-25-nodes",
    ] {
        let recording = Recording::read(&recordings().join(case).with_extension("toml"));
        sandbox.write("nodes.toml", bare_nodes(&recording));
        let first_node = recording.seen.lines().next().unwrap().split('\t').nth(1).unwrap();
        let strays: String =
            (0..75).map(|number| format!("stray-{number}\t{first_node}\n")).collect();
        assert!(
            owners_found(&sandbox, &recording, &(strays + &recording.seen)) == recording.seen,
            "{case}"
        );
    }
}

#[test]
fn when_several_fit_the_keys_that_it_names_separate_them() {
    let sandbox = Sandbox::new();
    sandbox
        .write("client.toml", topology("scheme = 'twemproxy'\nchar = 'unsigned'", ["a", "b", "c"]));
    sandbox.write("nodes.toml", topology("", ["a", "b", "c"]));
    let mut sample = sandbox.feed("locate client.toml", sandbox.read("examples/keys.txt")).text();
    let report = sandbox.feed("identify nodes.toml --json", &sample).json();
    assert_eq!(report["verdict"], "several");
    for key in report["separating_keys"].as_array().unwrap() {
        sample += &sandbox.feed("locate client.toml", key.as_str().unwrap()).text();
    }
    let report = sandbox.feed("identify nodes.toml --json", &sample).json();
    assert_eq!(
        (&report["verdict"], &report["ranking"][0]["options"]["char"]),
        (&"one".into(), &"unsigned".into())
    );
}

#[test]
fn a_client_that_knows_only_addresses_is_found() {
    let sandbox = Sandbox::new();
    let addresses = ["127.0.0.1:7001", "127.0.0.1:7002", "127.0.0.1:7003"];
    sandbox.write("client.toml", topology("scheme = 'groupcache'\npoints = 3", addresses));
    let sample = sandbox.feed("locate client.toml", sandbox.read("examples/keys.txt")).text();
    let identify = format!("identify {THREE} --json");
    let report = sandbox.feed(&identify, &sample).json();
    assert_eq!(
        (&report["ranking"][0]["nodes"], &report["ranking"][0]["agreement"]),
        (&"by address".into(), &1.0.into())
    );
    for (form, bytes) in as_people_save(&sample) {
        assert_eq!(sandbox.feed(&identify, bytes).json(), report, "{form}");
    }
}

#[test]
fn an_unknown_placement_fits_nothing_even_if_one_node_has_most_keys() {
    let (sandbox, mut rng) = (Sandbox::new(), fastrand::Rng::with_seed(1));
    for nodes in ["abc", "aaaaaaaaab"] {
        let sample: String = (0..2000)
            .map(|key| {
                format!("k{key}\tcache-{}\n", char::from(rng.choice(nodes.bytes()).unwrap()))
            })
            .collect();
        let run = sandbox.feed(&format!("identify {THREE}"), sample);
        assert_eq!((run.0.status.code(), run.0.stdout.len()), (Some(1), 0));
        assert!(run.stderr().contains("no scheme fits"));
    }
}

#[test]
fn a_bad_sample_is_refused() {
    let identify = |sample: &str| Sandbox::new().feed(&format!("identify {THREE}"), sample);
    identify("key cache-a\n").assert_refused(&["has no tab"]);
    identify("key\tcache-x\n").assert_refused(&["\"cache-x\""]);
    identify("").assert_refused(&["no keys"]);
}
