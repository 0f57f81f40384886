//! Each keyspace event of a client's write comes once, and none of the copier's does.

use std::collections::BTreeMap;

use super::{Listener, Pace, Stress, Wire};

/// A key is deleted this many steps after it was made, so many are moved first.
const LIFE_IN_STEPS: u64 = 100;
const LISTS: u64 = 10;

/// Each key's events in order, by its database and name as a channel spells them.
type Events = BTreeMap<String, Vec<String>>;

/// Returns the events that its writes must raise.
fn write(mut wire: Wire, pace: &mut Pace, database: u8) -> Events {
    let mut events = Events::new();
    wire.succeed(&format!("SELECT {database}"));
    while let Some(step) = pace.next_step() {
        let mut run = |command: &str, key: String, rest: &str, raised: &[&str]| {
            wire.succeed(format!("{command} {key} {rest}").trim_end());
            let list = events.entry(format!("{database}__:{key}")).or_default();
            list.extend(raised.iter().map(|&it| it.to_owned()));
        };

        run("SET", format!("dated:{step}"), "1 EX 1000", &["set", "expire"]);
        run("RPUSH", format!("list:{}", step % LISTS), "1", &["rpush"]);
        run("SADD", format!("lasting:{step}"), "1", &["sadd"]);
        if let Some(old) = step.checked_sub(LIFE_IN_STEPS) {
            run("DEL", format!("lasting:{old}"), "", &["del"]);
        }
    }
    events
}

fn each_event_comes_once(proxies: usize) {
    let mut stress = Stress::start(proxies);
    let [by_key, by_event] = ["space", "event"]
        .map(|kind| Listener::start(&mut stress, &[format!("PSUBSCRIBE __key{kind}@*")]));
    let writers = [0, 5].map(|database| {
        let wire = stress.connect();
        stress.spawn("a writer", move |pace| write(wire, pace, database))
    });
    stress.make_moves();

    let expected: Events = writers.into_iter().flat_map(|it| it.join().unwrap()).collect();
    let of_key = |[channel, event]: [String; 2]| (channel["__keyspace@".len()..].to_owned(), event);
    compare(by_key.finish().into_iter().map(of_key), &expected);
    let of_event = |[channel, key]: [String; 2]| {
        let (database, event) = channel["__keyevent@".len()..].split_once(':').unwrap();
        (format!("{database}:{key}"), event.to_owned())
    };
    compare(by_event.finish().into_iter().map(of_event), &expected);
}

#[track_caller]
fn compare(heard: impl Iterator<Item = (String, String)>, expected: &Events) {
    let mut events = Events::new();
    heard.for_each(|(key, event)| events.entry(key).or_default().push(event));
    let keys = expected.keys().chain(events.keys().filter(|key| !expected.contains_key(*key)));
    let faults: Vec<_> = keys
        .map(|key| (key, events.get(key), expected.get(key)))
        .filter(|(_, heard, expected)| heard != expected)
        .map(|(key, heard, expected)| format!("{key} raised {heard:?}, and not {expected:?}"))
        .collect();
    let some = faults[..faults.len().min(10)].join("\n");
    assert!(faults.is_empty(), "{} of {} keys differ:\n{some}", faults.len(), expected.len());
}

#[test]
fn each_event_comes_once_through_one_proxy() {
    each_event_comes_once(1);
}

#[test]
fn each_event_comes_once_through_several_proxies() {
    each_event_comes_once(3);
}
