//! Common libraries for queues, caches and sockets do each job once while their Redis is replaced.

mod cache;
mod program;
mod together;

use self::program::Program;
use super::support::*;

/// Each is the pool's only node in turn.
const NODES: [&str; 3] = ["a", "b", "c"];

fn works_while_its_node_is_replaced(file: &str) {
    let (mut site, relays) = relayed_site();
    // So that there is always a key to copy and to clean.
    assert_eq!(Wire::to(site.proxies[0].port).ask("SET bystander 1"), "+OK");

    let mut programs = [Program::start(file, site.proxies[0].port)];
    Program::await_rounds(&mut programs);
    for (old, new) in NODES[1..].iter().enumerate() {
        reshard_with_rounds(&site, &relays[old], &format!("{new}.toml"), &mut programs);
        site.servers[old].kill();
        Program::await_rounds(&mut programs);
    }
    Program::finish_all(programs);
    assert_no_request_failed(&site);
}

/// A server behind a relay for each of [`NODES`], and a proxy whose pool is the first alone.
fn relayed_site() -> (Site, Vec<Relay>) {
    let mut site = Site::with(BINARY, "redis", &[&[][..]; NODES.len()]).option("databases", 16);
    let relays: Vec<_> = site.addresses.iter().cloned().map(Relay::to).collect();
    site.addresses = relays.iter().map(Relay::address).collect();
    site.add_proxy("a.toml --timeout 60");
    (site, relays)
}

/// Has each program do a round of jobs while keys are copied from `source`, and one while it is cleaned.
fn reshard_with_rounds(site: &Site, source: &Relay, file: &str, programs: &mut [Program]) {
    let mut copier = Process::spawn(|folder| {
        hold_in(source, folder.join("log"), "copying", b"DUMP");
        site.reshard(&format!("{file} --yes --timeout 60 --max-pause 30"))
    });
    await_held(source, &mut copier);
    Program::await_rounds(programs);
    hold_in(source, copier.path("log"), "cleaning", b"UNLINK");
    source.resume();
    await_held(source, &mut copier);
    Program::await_rounds(programs);
    source.resume();
    assert_succeeds(&mut copier);
}

/// Clients retry some failures without a word.
#[track_caller]
fn assert_no_request_failed(site: &Site) {
    let metrics = http_get(site.proxies[0].admin, "/metrics", "").1;
    assert_has(metrics, &["ringway_failed_requests_total{pool=\"default\"} 0\n"]);
}

/// Holds up the copier's first such request in this phase.
fn hold_in(relay: &Relay, log: std::path::PathBuf, phase: &str, trigger: &'static [u8]) {
    let note = format!("note: {phase}");
    relay.hold_if(trigger, move || std::fs::read_to_string(&log).unwrap().contains(&note));
}

fn await_held(relay: &Relay, copier: &mut Process) {
    eventually(|| {
        assert!(copier.is_running(), "{}", copier.log());
        relay.is_holding()
    });
}

#[test]
fn celery_runs_each_task_once() {
    works_while_its_node_is_replaced("with_celery.py");
}

#[test]
fn rq_runs_each_job_once() {
    works_while_its_node_is_replaced("with_rq.py");
}

#[test]
fn dramatiq_handles_each_message_once() {
    works_while_its_node_is_replaced("with_dramatiq.py");
}

#[test]
fn django_redis_keeps_its_cache_and_its_locks() {
    works_while_its_node_is_replaced("with_django_redis.py");
}

#[test]
fn a_redis_py_watch_loop_loses_no_update() {
    works_while_its_node_is_replaced("with_watch.py");
}

#[test]
fn bullmq_runs_each_job_once() {
    works_while_its_node_is_replaced("with_bullmq.js");
}

#[test]
fn socket_io_delivers_each_broadcast_once() {
    works_while_its_node_is_replaced("with_socket_io.js");
}
