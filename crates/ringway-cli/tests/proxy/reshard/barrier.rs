//! What the servers' own streams of keyspace events show of a move.

use std::time::Duration;

use ringway_backend::SEAL_CHANNEL;
use ringway_testkit::Redis;

use super::support::*;

const EVENTS: &str = "CONFIG SET notify-keyspace-events EA";

fn subscribed(port: u16) -> Wire {
    let mut wire = Wire::to(port);
    wire.ask("PSUBSCRIBE __keyevent@*__:expired");
    wire.ask(&format!("PSUBSCRIBE {SEAL_CHANNEL}"));
    wire
}

/// The keys that have expired so far, and an empty name for each barrier.
fn heard(wire: &mut Wire) -> Vec<String> {
    wire.send(encoded("PING"));
    let messages = std::iter::repeat_with(|| wire.reply()).take_while(|it| !it.contains("pong"));
    messages.map(|it| it.rsplit(' ').next().unwrap().to_owned()).collect()
}

#[test]
fn every_server_gets_the_barrier_before_the_commit_even_if_no_key_leaves_it() {
    let rig = Rig::lone("redis");
    let mut streams: Vec<_> = rig.ports.iter().map(|&port| subscribed(port)).collect();
    std::fs::write(rig.path("abcd.toml"), format!("databases = 2\n{}", rig.topology("abcd")))
        .unwrap();
    let mut copier = rig.stopped_in("cleaning");
    streams.iter_mut().for_each(|stream| assert_eq!(heard(stream), [""]));
    rig.relay.resume();
    assert_succeeds(&mut copier);
    std::fs::write(rig.path("abcd.toml"), format!("databases = 3\n{}", rig.topology("abcd")))
        .unwrap();
    rig.run("abcd.toml --max-pause 30");
    streams.iter_mut().for_each(|stream| assert_eq!(heard(stream), [""]));
}

#[test]
fn a_copied_key_that_is_due_expires_at_its_source_before_the_barrier_and_never_after() {
    // Without CONFIG it cannot be told whether anyone listens.
    for rights in ["+config", "-config"] {
        let [from, to] = [(); 2].map(|()| Redis::with_debug());
        for server in [&from, &to] {
            server.ask::<()>(EVENTS);
            server.ask::<()>("DEBUG SET-ACTIVE-EXPIRE 0");
            server.ask::<()>(&format!("ACL SETUSER default {rights}"));
        }
        let rig = Rig::replacing(Relay::to(from.address()), to.address());
        std::fs::write(rig.path("abcd.toml"), format!("databases = 2\n{}", rig.topology("d")))
            .unwrap();
        let (mut streams, mut source) = ([from.port, to.port].map(subscribed), Wire::to(from.port));
        source.ask("SET lasting v EX 20\nSELECT 1\nSET late v\nSET early v PX 1500");
        let mut copier = rig.stopped_at("catching up", b"LIST");
        std::thread::sleep(Duration::from_millis(1500));
        source.ask("PEXPIRE late 500");
        rig.stop_again(&copier, "holding", b"PING");
        assert_eq!(heard(&mut streams[0])[0], "early", "it is touched before the hold");
        std::thread::sleep(Duration::from_millis(500));
        rig.relay.resume();
        assert_succeeds(&mut copier);

        assert_eq!(heard(&mut streams[0]), ["late", ""]);
        assert_eq!(
            Wire::to(to.port).ask("EXISTS lasting\nSELECT 1\nEXISTS early late"),
            ":1 +OK :0"
        );
        assert_eq!(heard(&mut streams[1]).last().unwrap(), "");
    }
}

#[test]
fn a_user_that_may_not_publish_gets_a_warning_only_where_events_are_on() {
    let rig = Rig::lone("redis");
    rig.server('d').ask(&format!("{EVENTS}\nACL SETUSER default resetchannels"));
    rig.server('b').ask("ACL SETUSER default -publish");
    let warnings = &rig.run("abcd.toml")["warnings"];
    assert_eq!(warnings.as_array().unwrap().len(), 1, "{warnings}");
    assert_has(warnings[0].as_str().unwrap(), &["node \"d\"", "PUBLISH to __ringway__:seal"]);
}
