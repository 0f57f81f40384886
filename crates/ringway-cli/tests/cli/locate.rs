use std::io::{BufRead, BufReader, Write};
use std::sync::mpsc;
use std::time::Duration;

use ringway::{Placement, Topology};
use serde_json::json;

use crate::support::*;

#[test]
fn keys_of_every_length_get_the_librarys_owner() {
    let sandbox = Sandbox::new();
    let placement = Placement::new(&sandbox.read(THREE).parse::<Topology>().unwrap()).unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut input, mut expected) = (Vec::new(), Vec::new());
    // Enough for keys and line ends to straddle the reads.
    for length in (0..30_000).map(|n| if n % 10_000 == 5 { 200_000 } else { 1 + n % 40 }) {
        let key: Vec<u8> = (0..length).map(|_| rng.u8(33..)).collect();
        input.extend([&key, &b"\r\n"[..]].concat());
        expected.extend(
            [&key, &b"\t"[..], placement.locate(&key).unwrap().name().as_bytes(), b"\n"].concat(),
        );
    }
    assert!(sandbox.feed(&format!("locate {THREE}"), input).bytes() == expected);
}

#[test]
fn arguments_and_standard_input_give_the_same_answers() {
    let sandbox = Sandbox::new();
    let from_input = sandbox.feed(&format!("locate {THREE} --replicas 2"), "a\né\n").text();
    assert_eq!(sandbox.run(&format!("locate {THREE} a é --replicas 2")).text(), from_input);
    assert!(from_input.lines().all(|line| line.split('\t').count() == 3));
    assert_eq!(sandbox.run(&format!("locate {THREE}")).text(), "");
}

#[test]
fn more_replicas_than_nodes_gives_them_all_and_a_warning() {
    let run = Sandbox::new().run(&format!("locate {THREE} a --replicas 99999999999"));
    assert_eq!(run.text().split('\t').count(), 4);
    assert!(run.stderr().contains("only 3 live nodes"));
    Sandbox::new().run(&format!("locate {THREE} a --replicas 0")).assert_refused(&["--replicas"]);
}

#[test]
fn json_escapes_only_keys_that_are_not_utf8() {
    let sandbox = Sandbox::new();
    sandbox.write("one.toml", "[[nodes]]\nname = 'a'");
    let answer = |key: &[u8]| sandbox.feed("locate one.toml --json --replicas 1", key).json();
    assert_eq!(answer("é\\\"".as_bytes()), json!({"key": "é\\\"", "node": "a", "replicas": ["a"]}));
    assert_eq!(answer(b"k\xff\x07\x08\t'\"\\\0")["key"], r#"k\xff\a\b\t'\"\\\x00"#);
}

#[test]
fn each_line_is_answered_before_the_next_is_sent() {
    let sandbox = Sandbox::new();
    for keys in [["a", "b"], ["ab", "c"], ["user:1", "user:2"]] {
        let mut child = sandbox.command(&format!("locate {THREE}")).spawn().unwrap();
        let (sender, answers) = mpsc::channel();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        std::thread::spawn(move || stdout.lines().try_for_each(|line| sender.send(line.unwrap())));
        for key in keys {
            child.stdin.as_mut().unwrap().write_all(format!("{key}\n").as_bytes()).unwrap();
            let answer = answers.recv_timeout(Duration::from_secs(30)).unwrap();
            assert!(answer.starts_with(&format!("{key}\tcache-")), "{answer}");
        }
        assert!(child.wait().unwrap().success());
    }
}

#[test]
fn a_closed_pipe_ends_every_command_quietly() {
    let sandbox = Sandbox::new();
    let commands = [
        format!("locate {THREE} a"),
        format!("show {THREE}"),
        format!("plan {THREE} --add d --json"),
        "completions bash".into(),
    ];
    for arguments in commands {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let run = Run(sandbox.command(&arguments).stdout(writer).output().unwrap());
        assert_eq!((run.0.status.code(), run.stderr()), (Some(0), String::new()));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_an_error() {
    let sandbox = Sandbox::new();
    let full = std::fs::File::create("/dev/full").unwrap();
    let run = Run(sandbox.command(&format!("locate {THREE} a")).stdout(full).output().unwrap());
    assert_eq!(run.0.status.code(), Some(1));
    assert!(run.stderr().contains("cannot write the output"));
}
