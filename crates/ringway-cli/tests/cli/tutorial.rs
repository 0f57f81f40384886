//! Types the tutorial into one shell, and compares what is printed with what the page shows.
//!
//! With `UPDATE_DOCS=1`, it writes the real output into the page instead.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use ringway_testkit::{eventually, free_port, tool};

use crate::support::*;

const END: &str = "exit status: ";

struct Shell {
    bash: Child,
    /// Each port of the page, with the free one that stands in for it.
    ports: [(String, String); 5],
}

impl Shell {
    fn start(sandbox: &Sandbox) -> Self {
        let redis = tool("redis-server");
        let programs =
            [Path::new(BINARY), Path::new(redis.get_program()), &sandbox.path("examples/shop.sh")];
        let folders = programs.map(|program| program.parent().unwrap().display().to_string());
        let mut bash = Command::new("bash");
        bash.env("PATH", format!("{}:{}", folders.join(":"), std::env::var("PATH").unwrap()));
        bash.env_remove("CLICOLOR_FORCE").current_dir(sandbox.path("")).process_group(0);
        let bash = bash.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let ports = [6380, 7001, 7002, 7003, 9900];
        let mut shell =
            Self { bash, ports: ports.map(|it| (it.to_string(), free_port().to_string())) };
        // As it prints on a terminal.
        shell.run(r#"redis-cli() { command redis-cli --no-raw "$@"; }"#);
        shell
    }

    /// Returns all that the command printed. It must succeed.
    fn run(&mut self, command: &str) -> String {
        let typed = replace_numbers(command, self.ports.iter().map(|(shown, free)| (shown, free)));
        let input = self.bash.stdin.as_mut().unwrap();
        writeln!(input, "{{ {typed}\n}} </dev/null 2>&1; echo \"{END}$?\"").unwrap();
        let mut printed = String::new();
        for line in BufReader::new(self.bash.stdout.as_mut().unwrap()).lines().map(Result::unwrap) {
            match line.strip_prefix(END) {
                Some("0") => break,
                Some(status) => panic!("`{command}` exited with {status}:\n{printed}"),
                None => printed += &format!("{line}\n"),
            }
        }
        // A reader takes longer to type the next command than a server takes to start.
        for (_, port) in
            self.ports.iter().filter(|it| typed.contains(" & ") && typed.contains(&it.1))
        {
            eventually(|| TcpStream::connect(format!("127.0.0.1:{port}")).is_ok());
        }
        let addresses =
            self.ports.iter().map(|(shown, free)| [shown, free].map(|it| format!(":{it}")));
        addresses.fold(printed, |text, [shown, free]| text.replace(&free, &shown))
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        let group = format!("kill -KILL -- -{}", self.bash.id());
        Command::new("bash").args(["-c", &group]).status().ok();
        self.bash.wait().ok();
    }
}

/// Replaces only whole numbers, since one port may be part of another.
fn replace_numbers<'a>(
    text: &str,
    pairs: impl Iterator<Item = (&'a String, &'a String)> + Clone,
) -> String {
    let runs = text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let runs = runs.map(|run| str::from_utf8(run).unwrap());
    runs.map(|run| pairs.clone().find(|pair| pair.0 == run).map_or(run, |pair| pair.1)).collect()
}

/// The words that are the same in every run: no time, size or bar, and no count but 0.
fn steady_words(output: &str) -> Vec<&str> {
    let words: Vec<_> =
        output.split_whitespace().map(|it| it.trim_end_matches([',', '.', ';'])).collect();
    let is_unit = |word: &str| ["ms", "s", "B", "kB", "MB"].contains(&word);
    let is_steady = |&(at, word): &(usize, &&str)| match *word {
        "0" => !words.get(at + 1).is_some_and(|next| is_unit(next)),
        word => !is_unit(word) && word.contains(|it: char| it.is_ascii_alphabetic()),
    };
    words.iter().enumerate().filter(is_steady).map(|(_, word)| *word).collect()
}

#[test]
fn the_tutorial_runs_and_shows_real_output() {
    let page = repository().join("docs/tutorial.md");
    let (text, sandbox) = (fs::read_to_string(&page).unwrap(), Sandbox::new());
    let mut shell = Shell::start(&sandbox);
    let mut parts: Vec<_> = text.split("```").map(str::to_owned).collect();
    // The first block builds the programs and sets the path, which is done here already.
    for fenced in parts.iter_mut().skip(3).step_by(2) {
        let (language, block) = fenced.split_once('\n').unwrap();
        if language == "sh" {
            assert_eq!(shell.run(block), "");
            continue;
        }
        let commands = block.lines().filter_map(|line| line.strip_prefix("$ "));
        let replayed: String = commands.map(|it| format!("$ {it}\n{}", shell.run(it))).collect();
        *fenced = format!("console\n{replayed}");
    }
    let replayed = parts.join("```");
    assert!(replayed.contains(" requests, 0 failed or wrong\n"), "{replayed}");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return fs::write(page, replayed).unwrap();
    }
    for (real, shown) in replayed.split("```").zip(text.split("```")) {
        assert_eq!(steady_words(real), steady_words(shown), "it printed:\n{real}");
    }
}
