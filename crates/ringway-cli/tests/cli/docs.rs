//! Runs every example in the manual and in `--help`. The Rust examples run as doctests.
//!
//! With `UPDATE_DOCS=1`, it writes the real output into the pages instead of comparing.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use ringway_store::Store;
use ringway_testkit::{Process, Redis, free_port};

use crate::advise::replay;
use crate::support::*;

fn pages() -> Vec<PathBuf> {
    let folders = [repository(), repository().join("docs")];
    let files = folders.into_iter().flat_map(|folder| fs::read_dir(folder).unwrap());
    files
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|end| end == "md"))
        // Its commands depend on one another, so it has a test of its own.
        .filter(|path| !path.ends_with("tutorial.md"))
        .collect()
}

/// Points the examples that name Redis servers at real ones. The first three hold `examples/keys.txt`,
/// and the last what `examples/capture.txt` wrote.
fn with_servers() -> (Sandbox, [Redis; 5]) {
    let (sandbox, servers) = (Sandbox::new(), [(); 5].map(|()| Redis::start()));
    replay(&sandbox.read("examples/capture.txt"), &servers[4]);
    for file in ["examples/redis-three.toml", "examples/redis-four.toml", "examples/one.toml"] {
        let point = |text: String, (server, port): (&Redis, u16)| {
            text.replace(&format!("127.0.0.1:{port}\""), &format!("{}\"", server.address()))
        };
        let ports = [7001, 7002, 7003, 7004, 6379];
        sandbox.write(file, servers.iter().zip(ports).fold(sandbox.read(file), point));
    }
    let store = Store::open(&sandbox.read("examples/redis-three.toml").parse().unwrap()).unwrap();
    store.set_many(sandbox.read("examples/keys.txt").lines().map(|key| (key, key)), None).unwrap();
    (sandbox, servers)
}

/// Runs a shell line, and returns whether it succeeded and all that it printed.
fn shell(sandbox: &Sandbox, line: &str) -> (bool, String) {
    let path = format!(
        "{}:{}",
        Path::new(BINARY).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let script = format!("exec 2>&1; {}", line.replace("cargo run --release --", "ringway"));
    let mut command = Command::new("sh");
    command
        .args(["-c", &script])
        .current_dir(sandbox.path(""))
        .env("PATH", path)
        .env_remove("CLICOLOR_FORCE");
    let output = command.stdin(Stdio::null()).output().unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap())
}

fn replayed(sandbox: &Sandbox, block: &str) -> String {
    let commands = block.lines().filter_map(|line| line.strip_prefix("$ "));
    commands.map(|command| format!("$ {command}\n{}", shell(sandbox, command).1)).collect()
}

/// Drops what a clock measures, the recommendation that follows from it, and a server's sizes.
fn untimed(output: &str) -> String {
    let units: &[&str] = if output.starts_with("$ ringway compare") {
        &["ns", "ms"]
    } else if output.starts_with("$ ringway advise") {
        return output.replace(|c: char| !c.is_ascii_alphabetic(), "");
    } else if output.contains("examples/redis-") {
        &["s", "B", "kB", "kB.", "kB;"]
    } else {
        return output.to_owned();
    };
    let words: Vec<_> = output.split("Recommended:").next().unwrap().split_whitespace().collect();
    words.windows(2).filter(|pair| !units.contains(&pair[1])).map(|pair| pair[0]).collect()
}

#[test]
fn the_manual_shows_real_output_and_valid_topologies() {
    let mut checked = 0;
    for page in pages() {
        let ((sandbox, _servers), text) = (with_servers(), fs::read_to_string(&page).unwrap());
        let mut updated = text.clone();
        for (language, block) in
            text.split("```").skip(1).step_by(2).map(|fenced| fenced.split_once('\n').unwrap())
        {
            match language {
                "console" if std::env::var_os("UPDATE_DOCS").is_some() => {
                    updated = updated.replace(
                        &format!("\n{block}```"),
                        &format!("\n{}```", replayed(&sandbox, block)),
                    );
                }
                "console" => assert_eq!(
                    untimed(&replayed(&sandbox, block)),
                    untimed(block),
                    "in {}",
                    page.display()
                ),
                "toml" => assert!(!block.parse::<ringway::Topology>().unwrap().nodes().is_empty()),
                _ => continue,
            }
            checked += 1;
        }
        if updated != text {
            fs::write(page, updated).unwrap();
        }
    }
    assert!(checked >= 8);
}

#[test]
fn every_command_has_examples_that_run() {
    for command in commands().into_iter().chain([String::new()]) {
        let (sandbox, _servers) = with_servers();
        let admin = free_port();
        let _proxy = matches!(&*command, "reshard" | "top").then(|| {
            let mut proxy = Command::new(BINARY);
            proxy.arg("proxy").arg(sandbox.path("examples/redis-three.toml"));
            proxy.args(format!("--listen 0 --admin {admin} --state state").split(' '));
            Process::start(admin, |_| proxy)
        });
        let _sentinels = (command == "switchover").then(|| sandbox.with_sentinels());
        let help = sandbox.run(&format!("{command} --help")).text();
        let help = help.replace("127.0.0.1:9900", &admin.to_string());
        let examples: Vec<_> = help.lines().filter(|line| line.starts_with("  ringway ")).collect();
        assert!(!examples.is_empty(), "{command} has no example");
        for example in examples {
            let (succeeded, output) = shell(&sandbox, example);
            assert!(succeeded, "{example}: {output}");
        }
    }
}
