//! No message is lost, doubled or reordered, however it is published.

use ringway_testkit::Redis;

use super::{Listener, Stress, assert_counts_up};

/// Each is a channel, and the commands that publish `M` to it.
const SOURCES: [[&str; 2]; 9] = [
    ["news:home", "PUBLISH news:home M"],
    ["news:home", "PUBLISH news:home M"],
    ["news:keyless", "EVAL return(redis.call('publish','news:keyless',ARGV[1])) 0 M"],
    ["news:script", "EVAL return(redis.call('publish','news:script',ARGV[1])) 1 x M"],
    [
        "news:script",
        "EVAL redis.call('incr',KEYS[1])return(redis.call('publish','news:script',ARGV[1])) 1 y M",
    ],
    ["news:multi", "MULTI;INCR z;PUBLISH news:multi M;EXEC"],
    ["shard:1", "SPUBLISH shard:1 M"],
    ["shard:2", "SPUBLISH shard:2 M"],
    ["shard:3", "SPUBLISH shard:3 M"],
];
const CHANNELS: [&str; 4] = ["news:home", "news:keyless", "news:script", "news:multi"];
const SHARD_CHANNELS: [&str; 3] = ["shard:1", "shard:2", "shard:3"];
/// Of each channel. Each is on the next proxy.
const SUBSCRIBERS: u64 = 3;

fn each_message_comes_once_and_in_order(proxies: usize) {
    let (mut stress, has_shards) = (Stress::start(proxies), Redis::start().has("SPUBLISH"));
    let shard_channels = if has_shards { &SHARD_CHANNELS[..] } else { &[] };
    let listen = |number| {
        let mut subscriptions = match number {
            0 => vec!["PSUBSCRIBE news:*".to_owned()],
            _ => CHANNELS.map(|it| format!("SUBSCRIBE {it}")).into(),
        };
        subscriptions.extend(shard_channels.iter().map(|it| format!("SSUBSCRIBE {it}")));
        Listener::start(&mut stress, &subscriptions)
    };
    let listeners: Vec<_> = (0..SUBSCRIBERS).map(listen).collect();

    let sources = SOURCES.iter().filter(|[channel, _]| has_shards || CHANNELS.contains(channel));
    let publish = |(source, [_, commands]): (usize, &'static [&str; 2])| {
        let mut wires: Vec<_> = (0..proxies).map(|_| stress.connect()).collect();
        stress.spawn(commands, move |pace| {
            let mut count = 0;
            // Each is acknowledged before the next goes through any proxy, so they have one order.
            while let Some(number) = pace.next_step() {
                let wire = &mut wires[pace.rng.usize(..proxies)];
                let commands = commands.replace(" M", &format!(" {source}/{number}"));
                let replies: Vec<_> = commands.split(';').map(|it| wire.succeed(it)).collect();
                assert_eq!(replies.last().unwrap().number(), SUBSCRIBERS, "receivers of {number}");
                count += 1;
            }
            count
        })
    };
    let publishers: Vec<_> = sources.enumerate().map(publish).collect();
    stress.make_moves();

    let counts: Vec<u64> = publishers.into_iter().map(|it| it.join().unwrap()).collect();
    let heard: Vec<_> = listeners.into_iter().map(Listener::finish).collect();
    for messages in &heard {
        let mut numbers = vec![Vec::new(); counts.len()];
        for [channel, payload] in messages {
            let (source, number) = payload.split_once('/').unwrap();
            let source: usize = source.parse().unwrap();
            assert_eq!(channel, SOURCES[source][0]);
            numbers[source].push(number.parse().unwrap());
        }
        for ((numbers, &count), [_, commands]) in numbers.iter().zip(&counts).zip(SOURCES) {
            assert_counts_up(numbers, count, commands);
        }
    }
    let at_home = |at: usize| heard[at].iter().filter(|[channel, _]| channel == "news:home");
    assert!(
        (1..heard.len()).all(|at| at_home(at).eq(at_home(0))),
        "subscribers differ on the order"
    );
}

#[test]
fn each_message_comes_once_and_in_order_through_one_proxy() {
    each_message_comes_once_and_in_order(1);
}

#[test]
fn each_message_comes_once_and_in_order_through_several_proxies() {
    each_message_comes_once_and_in_order(3);
}
