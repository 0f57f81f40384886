//! Grows one Redis into three under checked traffic, and prints what it counted. Run it through
//! `scripts/demo`.

mod application;

use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{env, fs, thread};

use application::{Application, Counts, PAGES, SUBSCRIBERS, WORKERS};
use ringway_testkit::{Process, Redis, Tally, Traffic, free_port};
use signal_hook::consts::{SIGINT, SIGTERM};
use tempfile::TempDir;

const TIME_TO_OPEN_THE_PAGE: Duration = Duration::from_secs(15);

/// Runs the `ringway` command in a scratch folder, and shows each command line.
struct Terminal {
    binary: PathBuf,
    folder: TempDir,
}

impl Terminal {
    fn command(&self, arguments: &str) -> Command {
        println!("\n$ ringway {arguments}");
        let mut command = Command::new(&self.binary);
        command.args(arguments.split(' ')).current_dir(&self.folder);
        command
    }

    fn run(&self, arguments: &str) -> bool {
        self.command(arguments).status().unwrap().success()
    }
}

fn main() -> ExitCode {
    let binary = env::args_os().nth(1).expect("the first argument is the ringway command");
    let is_watched = env::args().nth(2).is_some_and(|flag| flag == "--watch");
    let binary = fs::canonicalize(binary).unwrap();
    let terminal = Terminal { binary, folder: tempfile::tempdir().unwrap() };

    println!("\n1. One Redis holds a cache of {PAGES} pages. Two more stand empty.");
    let servers = [(); 3].map(|()| Redis::start());
    application::fill_cache(&mut servers[0].connect());
    let [first, second, third] = servers.each_ref().map(Redis::address);

    println!("\n2. The proxy goes in front of it, and the application connects to that.");
    let topology =
        format!("protocol = 'redis'\n[[nodes]]\nname = 'redis-1'\naddress = '{first}'\n");
    let (port, admin) = (free_port(), free_port());
    let proxy = Process::start(admin, |folder| {
        for folder in [folder, terminal.folder.path()] {
            fs::write(folder.join("one.toml"), &topology).unwrap();
        }
        terminal.command(&format!("proxy one.toml --listen {port} --admin {admin} --state state"))
    });
    proxy.await_log("the admin port is");
    let application = Application::start(port);
    let traffic = Traffic::start("redis", &[port], Duration::from_secs(10));
    println!(
        "\nThe application reads and writes the cache, feeds a queue with {WORKERS} blocked workers,\n\
         and publishes to {SUBSCRIBERS} subscribers. It checks every reply, and never reconnects."
    );
    if is_watched {
        println!("\nThe live page is at http://127.0.0.1:{admin}/");
        println!("Open it now. The demo goes on in {TIME_TO_OPEN_THE_PAGE:?}, and moves slowly.");
        thread::sleep(TIME_TO_OPEN_THE_PAGE);
    }

    println!("\n3. `advise` watches the traffic, to learn which keys can be spread.");
    let new_nodes = format!("--add redis-2={second} --add redis-3={third}");
    if !terminal.run(&format!("advise one.toml {new_nodes} --seconds 3 --write three.toml")) {
        return ExitCode::FAILURE;
    }

    println!("\n4. `reshard` moves those keys, while the application goes on.");
    let rate = if is_watched { 2_000 } else { 20_000 };
    if !terminal.run(&format!("reshard three.toml --admin {admin} --rate {rate} --yes")) {
        return ExitCode::FAILURE;
    }

    traffic.let_run();
    println!("\n5. What the application counted:\n");
    let is_faultless = report(&traffic.finish(), &application.finish());
    let [first, second, third] = servers.each_ref().map(|server| server.ask::<u64>("DBSIZE"));
    println!("\nKeys now: {first} on redis-1, {second} on redis-2 and {third} on redis-3.");
    if is_watched && is_faultless {
        let _application = Application::start(port);
        println!("\nThe pool stays up until Ctrl-C. See http://127.0.0.1:{admin}/, or run:");
        println!("  {} top --admin {admin}", terminal.binary.display());
        await_interrupt();
    }
    ExitCode::from(u8::from(!is_faultless))
}

/// Returns whether nothing went wrong.
fn report(writers: &Tally, counts: &Counts) -> bool {
    let errors: Vec<_> = writers.errors.iter().chain(&counts.errors).collect();
    let wrong = writers.wrong.len() + counts.wrong_reads;
    let requests = writers.requests as usize + counts.reads;
    let slowest_ms = writers.worst_stall.as_secs_f64() * 1e3;
    println!("Errors and disconnects       {}", errors.len());
    println!("Wrong replies                {wrong} of {requests}");
    println!("Cached pages lost            {} of {PAGES}", counts.lost_pages);
    println!("Jobs lost or done twice      {} of {}", counts.wrong_jobs, counts.jobs);
    println!("Messages lost or repeated    {} of {}", counts.wrong_messages, counts.messages);
    println!("Slowest request of a writer  {slowest_ms:.1} ms");
    if let Some(error) = errors.first() {
        println!("\nThe first error was: {error}");
    }
    errors.len() + wrong + counts.lost_pages + counts.wrong_jobs + counts.wrong_messages == 0
}

fn await_interrupt() {
    let is_interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&is_interrupted)).unwrap();
    }
    while !is_interrupted.load(Relaxed) {
        thread::sleep(Duration::from_millis(100));
    }
}
