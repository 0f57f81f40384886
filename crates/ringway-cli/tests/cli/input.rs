use crate::support::*;

#[test]
fn files_as_people_save_them_give_the_same_result() {
    let sandbox = Sandbox::new();
    let (topology, keys) = (sandbox.read(THREE).replace("cache-b", "caché"), "a\nseñor\nuser:1\n");
    let results = |topology: &[u8], keys: &[u8]| {
        sandbox.write("t.toml", topology);
        sandbox.write("keys.txt", keys);
        [sandbox.feed("locate t.toml", keys), sandbox.run("plan t.toml --add d --keys keys.txt")]
            .map(|run| run.text())
    };
    let clean = results(topology.as_bytes(), keys.as_bytes());
    for ((form, topology), (_, keys)) in
        as_people_save(&topology).into_iter().zip(as_people_save(keys))
    {
        assert_eq!(results(&topology, &keys), clean, "{form}");
    }
}

#[test]
fn a_bad_topology_is_refused_with_its_file_and_line() {
    let sandbox = Sandbox::new();
    let utf16: Vec<u8> = "[[nodes]]".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let cases: [(&[u8], &[&str]); 6] = [
        (b"[[nodes]]\nname = 'a'\nwieght = 2", &["t.toml:3: ", "\"weight\""]),
        (b"[[nodes]]\nname = 'caf\xe9'", &["t.toml:2: ", "save the file as UTF-8"]),
        (&utf16, &["t.toml:1: ", "save the file as UTF-8"]),
        (b"", &["t.toml: ", "no nodes", "[[nodes]]"]),
        (b"[[nodes]]\nname = 'a'\nweight = 0", &["t.toml: ", "drained"]),
        (&vec![b'#'; 17 << 20], &["t.toml: ", "16 MiB"]),
    ];
    for (text, parts) in cases {
        sandbox.write("t.toml", text);
        for command in [
            "locate t.toml key",
            "show t.toml --json",
            "plan t.toml --add b",
            &format!("plan {THREE} t.toml"),
        ] {
            sandbox.run(command).assert_refused(parts);
        }
    }
    sandbox.run("show missing.toml").assert_refused(&["missing.toml", "check the path"]);
    sandbox.run("show examples").assert_refused(&["examples", "cannot read"]);
}

#[test]
fn a_bad_key_list_is_refused() {
    let sandbox = Sandbox::new();
    let plan = format!("plan {THREE} --add d --keys -");
    let longest = "k".repeat(1 << 20);
    assert_eq!(sandbox.feed(&format!("{plan} --json"), format!("{longest}\r\n")).json()["keys"], 1);
    sandbox
        .feed(&plan, format!("a\n\n{longest}k\n"))
        .assert_refused(&["standard input:3: ", "1 MiB"]);
    sandbox.feed(&plan, longest.repeat(5)).assert_refused(&["standard input:1: ", "1 MiB"]);
    sandbox.feed(&plan, "a\rb\rc\r").assert_refused(&["lone CR"]);
    sandbox.feed(&plan, "\n\n").assert_refused(&["no keys"]);
}

#[test]
fn a_line_of_spaces_is_blank_and_a_trailing_space_gets_one_warning() {
    let run = Sandbox::new().feed(&format!("locate {THREE}"), "a\n \t\nb \nc \n");
    let text = run.text();
    let keys: Vec<_> = text.lines().map(|line| line.split('\t').next().unwrap()).collect();
    assert_eq!(keys, ["a", "b ", "c "]);
    assert!(run.stderr().starts_with("warning: standard input:3: a key ends in white space"));
    assert_eq!(run.stderr().lines().count(), 1);
}
