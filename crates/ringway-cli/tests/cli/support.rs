use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use ringway_testkit::Sentinels;
use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_ringway");
pub const THREE: &str = "examples/three-nodes.toml";

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// As `--help` lists them.
pub fn commands() -> Vec<String> {
    let overview = Sandbox::new().run("--help").text();
    let listed = overview.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = listed
        .take_while(|line| !line.is_empty())
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    names.filter(|name| !["", "help"].contains(name)).map(str::to_owned).collect()
}

/// A folder to run commands in, with a copy of `examples/`.
pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        fs::create_dir(sandbox.path("examples")).unwrap();
        for entry in fs::read_dir(repository().join("examples")).unwrap().map(Result::unwrap) {
            fs::copy(entry.path(), sandbox.path("examples").join(entry.file_name())).unwrap();
        }
        sandbox
    }

    /// Points `examples/sentinel.toml` at real servers.
    pub fn with_sentinels(&self) -> Sentinels {
        let (watch, file) =
            (Sentinels::start(2, Duration::from_secs(60)), "examples/sentinel.toml");
        let mut text =
            self.read(file).replace("\"orders-1\"", "\"a\"").replace("\"orders-2\"", "\"b\"");
        for (port, sentinel) in (26_379..).zip(&watch.sentinels) {
            text = text.replace(&format!("127.0.0.1:{port}"), &sentinel.address());
        }
        self.write(file, text);
        watch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// `arguments` are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(BINARY);
        command
            .args(arguments.split_whitespace())
            .current_dir(self.0.path())
            .env_remove("CLICOLOR_FORCE");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn feed(&self, arguments: &str, input: impl AsRef<[u8]>) -> Run {
        let mut child = self.command(arguments).spawn().unwrap();
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref());
        std::thread::scope(|scope| {
            // A command that refuses its input need not read it all.
            scope.spawn(move || stdin.write_all(input).ok());
            Run(child.wait_with_output().unwrap())
        })
    }

    /// Saves a topology, and returns it.
    pub fn save(&self, name: &str, builder: ringway::TopologyBuilder) -> ringway::Topology {
        let topology = builder.build().unwrap();
        self.write(name, topology.to_string());
        topology
    }

    pub fn run(&self, arguments: &str) -> Run {
        self.feed(arguments, "")
    }

    pub fn json(&self, arguments: &str) -> Value {
        self.run(&format!("{arguments} --json")).json()
    }
}

pub struct Run(pub Output);

impl Run {
    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        assert!(self.0.status.success(), "{}", self.stderr());
        &self.0.stdout
    }

    #[track_caller]
    pub fn text(&self) -> String {
        String::from_utf8(self.bytes().to_vec()).unwrap()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(self.bytes()).unwrap()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.0.stderr).into_owned()
    }

    /// Asserts exit status 1, and a message that holds every part.
    #[track_caller]
    pub fn assert_failed(&self, parts: &[&str]) {
        let message = self.stderr();
        assert_eq!(self.0.status.code(), Some(1), "{message}");
        assert!(parts.iter().all(|part| message.contains(part)), "{parts:?} not all in: {message}");
    }

    /// Asserts exit status 2, no output, and a message that holds every part.
    #[track_caller]
    pub fn assert_refused(&self, parts: &[&str]) {
        let message = self.stderr();
        assert_eq!((self.0.status.code(), self.0.stdout.len()), (Some(2), 0), "{message}");
        assert!(parts.iter().all(|part| message.contains(part)), "{parts:?} not all in: {message}");
    }
}

#[track_caller]
pub fn assert_near(actual: &Value, expected: f64, tolerance: f64) {
    let actual = actual.as_f64().unwrap();
    assert!(
        (actual - expected).abs() <= tolerance,
        "{actual} is not within {tolerance} of {expected}"
    );
}

/// One text, as various editors and shells save it.
pub fn as_people_save(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let (crlf, marked) = (text.replace('\n', "\r\n"), |text: &str| format!("\u{feff}{text}"));
    vec![
        ("CRLF", crlf.clone().into()),
        ("byte-order mark", marked(text).into()),
        ("UTF-16LE", marked(&crlf).encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("UTF-16BE", marked(text).encode_utf16().flat_map(u16::to_be_bytes).collect()),
        ("blank lines", format!("\n{}", text.replace('\n', "\n\r\n\n")).into()),
        ("no last newline", text.trim_end().into()),
    ]
}

/// A topology's text: `head`, and then one node for each name.
pub fn topology(head: &str, names: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    names
        .into_iter()
        .fold(format!("{head}\n"), |text, name| format!("{text}[[nodes]]\nname = '''{name}'''\n"))
}

pub fn recordings() -> PathBuf {
    repository().join("crates/ringway/tests/recordings")
}

/// Where a real system put 1,500 keys.
pub struct Recording {
    pub topology: String,
    pub keys: String,
    /// As `locate` prints it.
    pub seen: String,
}

impl Recording {
    pub fn read(path: &Path) -> Self {
        let [topology, keys, owners] =
            [path.to_owned(), recordings().join("keys.txt"), path.with_extension("owners")]
                .map(|path| fs::read_to_string(path).unwrap());
        let parsed: ringway::Topology = topology.parse().unwrap();
        let name = |owner: &str| parsed.nodes()[owner.parse::<usize>().unwrap()].name();
        let seen = keys
            .lines()
            .zip(owners.lines())
            .map(|(key, owner)| format!("{key}\t{}\n", name(owner)))
            .collect();
        Self { topology, keys, seen }
    }
}
