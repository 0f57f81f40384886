use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::Duration;

use ringway::{Placement, Topology, TopologyBuilder};
pub use ringway_testkit::http_get;
use ringway_testkit::{Memcached, Process, Redis, free_port, pool};
use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_ringway");

pub struct Proxy {
    pub process: Process,
    pub port: u16,
    pub admin: u16,
    pub placement: Placement,
}

impl Proxy {
    /// `flags` are split at spaces. The topology is in `pool.toml`.
    pub fn start(topology: TopologyBuilder, flags: &str) -> Self {
        Self::start_with(Command::new(BINARY), topology, flags)
    }

    pub fn start_with(mut command: Command, topology: TopologyBuilder, flags: &str) -> Self {
        let (topology, port, admin) = (topology.build().unwrap(), free_port(), free_port());
        let process = Process::start(admin, |folder| {
            fs::write(folder.join("pool.toml"), topology.to_string()).unwrap();
            let arguments = format!("proxy pool.toml --listen {port} --admin {admin} {flags}");
            command.args(arguments.split_whitespace()).env("SECRET", "s3cret");
            command
        });
        process.await_log("the admin port is");
        Self { process, port, admin, placement: Placement::new(&topology).unwrap() }
    }

    pub fn connect(&self) -> Wire {
        Wire::to(self.port)
    }

    pub fn topology(&self) -> &Topology {
        self.placement.topology()
    }

    /// Keys that the node at this place in the topology owns.
    pub fn keys_of(&self, node: usize) -> impl Iterator<Item = String> {
        let is_owned =
            move |key: &String| self.placement.locate(key) == self.topology().nodes().get(node);
        (0..).map(|number| format!("key{number}")).filter(is_owned)
    }

    pub fn key_of(&self, node: usize) -> String {
        self.keys_of(node).next().unwrap()
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&http_get(self.admin, "/status", "").1).unwrap()
    }

    /// `series` is a name and its labels.
    pub fn metric(&self, series: &str) -> u64 {
        let page = http_get(self.admin, "/metrics", "").1;
        let value = page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {series} in {page}")).parse().unwrap()
    }
}

pub fn redis_pool(servers: &[Redis]) -> TopologyBuilder {
    pool("redis", servers.iter().map(Redis::address)).option("hash_tag", "{}")
}

/// The time-out is long, so that a busy machine fails no test that is about something else.
pub fn with_redis(flags: &str) -> ([Redis; 3], Proxy) {
    let servers = [(); 3].map(|()| Redis::start());
    let proxy = Proxy::start(redis_pool(&servers), &patient(flags));
    (servers, proxy)
}

pub fn with_one_redis(arguments: &[&str], flags: &str) -> (Redis, Proxy) {
    let server = Redis::with(arguments);
    let proxy = Proxy::start(pool("redis", [server.address()]), &patient(flags));
    (server, proxy)
}

pub fn script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/proxy").join(name)
}

pub fn node(name: &str) -> Command {
    let mut node = Command::new("node");
    node.arg(script(name)).env("NODE_PATH", script("../../../../target/tools/node/node_modules"));
    node
}

pub fn with_descriptors(limit: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("ulimit {limit} && exec \"$0\" \"$@\""), BINARY]);
    shell
}

/// A field of `INFO`.
#[track_caller]
pub fn field(info: &str, name: &str) -> String {
    let value = info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value.unwrap_or_else(|| panic!("no {name} in {info}")).to_owned()
}

pub fn with_memcached(flags: &str) -> ([Memcached; 3], Proxy) {
    let servers = [(); 3].map(|()| Memcached::start());
    let proxy =
        Proxy::start(pool("memcached", servers.iter().map(Memcached::address)), &patient(flags));
    (servers, proxy)
}

fn patient(flags: &str) -> String {
    if flags.contains("--timeout") { flags.to_owned() } else { format!("--timeout 60 {flags}") }
}

#[track_caller]
pub fn succeeded(output: std::io::Result<Output>) -> String {
    let Output { status, stdout, stderr } = output.unwrap();
    let stdout = String::from_utf8_lossy(&stdout).into_owned();
    assert!(status.success(), "{stdout}{}", String::from_utf8_lossy(&stderr));
    stdout
}

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, parts: &[&str]) {
    let text = text.as_ref();
    assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} not all in: {text}");
}

/// A client that sends exactly what it is told to, and shows replies as they came.
pub struct Wire(pub BufReader<TcpStream>);

impl Wire {
    pub fn to(port: u16) -> Self {
        Self::over(TcpStream::connect(("127.0.0.1", port)).unwrap())
    }

    pub fn over(stream: TcpStream) -> Self {
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream.set_nodelay(true).unwrap();
        Self(BufReader::new(stream))
    }

    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
    }

    /// Sends Redis commands, one a line, and returns their replies with spaces for line ends.
    #[track_caller]
    pub fn pipeline(&mut self, commands: &str) -> Vec<String> {
        self.send(commands.lines().map(encoded).collect::<String>());
        commands.lines().map(|_| self.reply()).collect()
    }

    #[track_caller]
    pub fn ask(&mut self, command: &str) -> String {
        self.pipeline(command).join(" ")
    }

    #[track_caller]
    pub fn reply(&mut self) -> String {
        let line = self.line();
        let count = line[1..].parse::<usize>().ok();
        let rest = match (line.as_bytes()[0], count) {
            (b'$' | b'=', Some(length)) => {
                let mut string = vec![0; length + 2];
                self.0.read_exact(&mut string).unwrap();
                vec![String::from_utf8_lossy(&string[..length]).into_owned()]
            }
            (b'*' | b'~', Some(count)) => (0..count).map(|_| self.reply()).collect(),
            (b'%', Some(count)) => (0..2 * count).map(|_| self.reply()).collect(),
            _ => Vec::new(),
        };
        [vec![line], rest].concat().join(" ")
    }

    /// Sends memcached lines, and returns those of the replies, parted by `|`.
    #[track_caller]
    pub fn lines(&mut self, lines: &str) -> String {
        self.send(format!("{lines}\nmn\n").replace('\n', "\r\n"));
        let replies = std::iter::repeat_with(|| self.line()).take_while(|line| line != "MN");
        replies.collect::<Vec<_>>().join("|")
    }

    #[track_caller]
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        line.strip_suffix("\r\n").expect("the connection is open").to_owned()
    }

    /// All that comes until the connection is closed.
    #[track_caller]
    pub fn rest(&mut self) -> String {
        let mut bytes = Vec::new();
        self.0.read_to_end(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

/// Words are parted by spaces.
pub fn encoded(command: &str) -> String {
    let words = command.split(' ').map(|word| format!("${}\r\n{word}\r\n", word.len()));
    format!("*{}\r\n{}", command.split(' ').count(), words.collect::<String>())
}

/// Returns the paths of a new certificate and its key.
pub fn certificate(folder: &Path, name: &str) -> [String; 2] {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    [(".pem", made.cert.pem()), (".key", made.signing_key.serialize_pem())].map(|(end, pem)| {
        let path = folder.join(name.to_owned() + end);
        fs::write(&path, pem).unwrap();
        path.display().to_string()
    })
}
