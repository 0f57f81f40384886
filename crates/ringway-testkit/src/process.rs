use std::collections::BTreeSet;
use std::fs::{self, File};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

/// Finds a program: in the folders of `RINGWAY_TOOLS`, where `scripts/test` puts it, or on the path.
pub fn tool(name: &str) -> Command {
    let chosen = std::env::var_os("RINGWAY_TOOLS").filter(|folders| !folders.is_empty());
    // Or a misspelt folder would test the usual versions, and pass.
    let chosen = chosen.iter().flat_map(std::env::split_paths).inspect(|folder| {
        assert!(folder.is_dir(), "RINGWAY_TOOLS names {folder:?}, which is no folder");
    });
    let usual = ["usr/bin", "usr/sbin", "venv/bin", "/usr/sbin"].map(installed);
    let mut paths = chosen.chain(usual).map(|folder| folder.join(name));
    Command::new(paths.find(|path| path.exists()).unwrap_or(name.into()))
}

/// Finds a program of one version that `scripts/test-versions` unpacks, whatever `RINGWAY_TOOLS` says.
pub(crate) fn tool_of_version(version: &str, name: &str) -> Command {
    let path = installed("versions").join(version).join("bin").join(name);
    assert!(path.exists(), "there is no {name} of {version}; scripts/test-versions unpacks it");
    Command::new(path)
}

pub(crate) fn installed(folder: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/tools").join(folder)
}

/// The three numbers that follow `label` in a server's account of itself.
pub(crate) fn version_after(label: &str, text: &str) -> (u32, u32, u32) {
    let (_, rest) = text.split_once(label).unwrap_or_else(|| panic!("no {label:?} in: {text}"));
    let mut numbers = rest.split(|it: char| !it.is_ascii_digit());
    [(); 3].map(|()| numbers.next().unwrap().parse().unwrap()).into()
}

/// A port that is free, and that this process has not handed out before.
///
/// It lies below those that the system gives to outgoing connections, so none takes it meanwhile.
pub fn free_port() -> u16 {
    std::iter::repeat_with(|| fastrand::u16(20_000..32_000)).find(|&port| claim(port)).unwrap()
}

/// Returns whether the port is free, and was not handed out before.
pub(crate) fn claim(port: u16) -> bool {
    static HANDED_OUT: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    // It must not listen: a child that another thread is starting would keep it open for a moment,
    // and take the connections that are meant for the server.
    let probe = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    probe.set_reuse_address(true).unwrap();
    let address = SocketAddr::from(([127, 0, 0, 1], port));
    HANDED_OUT.lock().unwrap().insert(port) && probe.bind(&address.into()).is_ok()
}

/// Waits up to a minute for `condition` to hold.
#[track_caller]
pub fn eventually(condition: impl FnMut() -> bool) {
    assert!(comes_to_hold(condition), "it never came to hold");
}

fn comes_to_hold(mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    true
}

/// A server, with a scratch folder to run in.
pub struct Process {
    child: Child,
    command: Command,
    folder: TempDir,
}

impl Process {
    /// Runs the command that `prepare` makes from the folder.
    pub fn spawn(prepare: impl FnOnce(&Path) -> Command) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let log = File::create(folder.path().join("log")).unwrap();
        let mut command = prepare(folder.path());
        command
            .current_dir(folder.path())
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        let child = command
            .spawn()
            .unwrap_or_else(|error| panic!("{command:?}: {error}; scripts/test installs it"));
        Self { child, command, folder }
    }

    /// Spawns a server, and waits until `port` answers.
    pub fn start(port: u16, prepare: impl FnOnce(&Path) -> Command) -> Self {
        let mut process = Self::spawn(prepare);
        process.await_port(port);
        process
    }

    /// Kills it, and runs the same command in the same folder.
    pub fn restart(&mut self, port: u16) {
        self.kill();
        self.child = self.command.spawn().unwrap();
        self.await_port(port);
    }

    fn await_port(&mut self, port: u16) {
        eventually(|| {
            assert!(self.is_running(), "{}", self.log());
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path("log")).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn await_log(&self, part: &str) {
        assert!(comes_to_hold(|| self.log().contains(part)), "no {part:?} in: {}", self.log());
    }

    /// In bytes, by the field's name in Linux's `status` file.
    pub fn memory(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() << 10
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        assert!(comes_to_hold(|| !self.is_running()), "it goes on: {}", self.log());
        self.child.wait().unwrap()
    }

    /// Sends a signal, such as `STOP` or `CONT`.
    pub fn signal(&self, name: &str) {
        let status =
            Command::new("sh").args(["-c", &format!("kill -{name} {}", self.child.id())]).status();
        assert!(status.unwrap().success());
        // On a busy machine, threads go on serving until the one that takes the signal has run.
        if name == "STOP" {
            eventually(|| self.has_stopped());
        }
    }

    fn has_stopped(&self) -> bool {
        let threads = fs::read_dir(format!("/proc/{}/task", self.id())).into_iter().flatten();
        let mut stats =
            threads.flatten().filter_map(|it| fs::read_to_string(it.path().join("stat")).ok());
        stats.all(|stat| stat.rsplit_once(") ").is_none_or(|it| it.1.starts_with(['T', 'Z'])))
    }

    pub fn kill(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
