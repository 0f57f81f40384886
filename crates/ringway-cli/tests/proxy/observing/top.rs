use ringway_testkit::{Process, Site, eventually, tool};
use tempfile::TempDir;

use super::*;

const HOSTILE: &str = "\x1b]0;title\x07\x1b[2J\u{9b}\u{202e}\r\nkey";
const SPELLED: &str = r"\u{1b}]0;title\u{7}\u{1b}[2J\u{9b}\u{202e}\r\nkey";

/// A real terminal, 80 by 24, in which a shell runs `ringway top` and then says how it left things.
struct Terminal(TempDir);

impl Terminal {
    fn new(admin: u16) -> Self {
        let terminal = Self(tempfile::tempdir().unwrap());
        let top = format!("sh -c 'echo $$ > pid; exec {BINARY} top --admin {admin}'");
        let line = format!(
            "was=$(stty -g); {top}; echo status $?; [ $was = $(stty -g) ] && echo restored; sleep 120"
        );
        terminal.tmux(&[
            "-f",
            "/dev/null",
            "new-session",
            "-d",
            "-x",
            "80",
            "-y",
            "24",
            "sh",
            "-c",
            &line,
        ]);
        terminal
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        succeeded(self.command().args(arguments).output())
    }

    fn command(&self) -> Command {
        let mut tmux = tool("tmux");
        tmux.current_dir(&self.0)
            .env_remove("TMUX")
            .args(["-u", "-S"])
            .arg(self.0.path().join("socket"));
        tmux
    }

    #[track_caller]
    fn await_text(&self, parts: &[&str]) {
        eventually(|| {
            let screen = self.tmux(&["capture-pane", "-p"]);
            parts.iter().all(|part| screen.contains(part))
        });
    }

    #[track_caller]
    fn assert_restored(&self) {
        self.await_text(&["status 0", "restored"]);
        assert_eq!(self.tmux(&["display", "-p", "#{alternate_on} #{cursor_flag}"]), "0 1\n");
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{:?}", self.command().args(["capture-pane", "-p"]).output());
        }
        self.command().arg("kill-server").output().ok();
    }
}

#[test]
fn piped_it_prints_one_report_in_which_keys_are_only_text() {
    let (_servers, proxy) = with_redis("--slow-ms 0");
    let mut client = proxy.connect();
    client.send(encoded(&format!("GET {HOSTILE}")).repeat(2));
    client.send(b"*2\r\n$3\r\nGET\r\n$2\r\n\xff\x1b\r\n");
    assert_eq!([(); 3].map(|()| client.reply()), ["$-1"; 3]);
    let plain = succeeded(top(proxy.admin, "").output());
    assert_has(
        &plain,
        &["3 of 3 nodes healthy", "Hot keys", "Slow requests", SPELLED, r"\xff\x1b"],
    );
    assert!(plain.chars().all(|it| it == '\n' || it == ' ' || it.is_ascii_graphic()), "{plain:?}");
    assert_eq!(report(&proxy)["hot_keys"][0]["key"], HOSTILE);
}

#[test]
fn with_no_proxy_or_no_such_pool_it_says_so() {
    let (_servers, mut proxy) = with_redis("");
    let unknown = top(proxy.admin, "--pool a&b").output().unwrap();
    assert_eq!(unknown.status.code(), Some(2));
    assert_has(
        String::from_utf8_lossy(&unknown.stderr),
        &["serves \"default\"; name one with --pool"],
    );
    proxy.process.kill();
    let gone = top(proxy.admin, "--json").output().unwrap();
    assert_eq!((gone.status.code(), gone.stdout.len()), (Some(1), 0));
    assert_has(String::from_utf8_lossy(&gone.stderr), &["does not answer on its admin port"]);
}

#[test]
fn on_a_terminal_it_survives_resizes_and_the_proxy_going_and_restores_it() {
    let (_servers, mut proxy) = with_redis("--slow-ms 0");
    proxy.connect().ask("GET \x1b[2Jkey");
    let terminal = Terminal::new(proxy.admin);
    let whole =
        ["3 of 3 nodes healthy", "memory", "Hot keys", "Slow requests", r"\u{1b}[2Jkey", "q: quit"];
    terminal.await_text(&whole);
    for (columns, lines) in [("1", "1"), ("20", "5"), ("200", "60"), ("80", "24")] {
        terminal.tmux(&["resize-window", "-x", columns, "-y", lines]);
        terminal.tmux(&["send-keys", "Down", "PageDown"]);
        std::thread::sleep(std::time::Duration::from_millis(300));
    }
    terminal.await_text(&whole);
    terminal.tmux(&["send-keys", "BTab"]);
    terminal.await_text(&["Commands"]);
    proxy.process.kill();
    terminal.await_text(&["STALE", "does not answer"]);
    proxy.process.restart(proxy.admin);
    eventually(|| !terminal.tmux(&["capture-pane", "-p"]).contains("STALE"));
    terminal.tmux(&["send-keys", "q"]);
    terminal.assert_restored();
}

#[test]
fn it_shows_a_move_and_a_signal_restores_the_terminal_too() {
    let mut site = Site::new(BINARY, "redis");
    site.add_proxy("abc.toml");
    Wire::to(site.proxies[0].port)
        .ask(&(0..2000).map(|at| format!("SET {at} v\n")).collect::<String>());
    let _copier = Process::spawn(|_| site.reshard("abcd.toml --yes --rate 5"));
    let terminal = Terminal::new(site.proxies[0].admin);
    terminal.await_text(&["Move: copying [", "s left"]);
    let id = std::fs::read_to_string(terminal.0.path().join("pid")).unwrap();
    succeeded(Command::new("sh").args(["-c", "kill -TERM $0", id.trim()]).output());
    terminal.assert_restored();
}
