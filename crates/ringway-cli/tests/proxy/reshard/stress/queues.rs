//! No job is lost or delivered twice, whichever command waits for it.

use std::thread::JoinHandle;

use super::{Pace, Stress, Wire, assert_counts_up};

const CONSUMERS: u64 = 2;
/// A job with this number or a higher one ends a consumer.
const LAST: u64 = 1 << 40;

/// In commands, `Q` is the queue, `J` a job's number, and `SECS` and `MILLIS` a time-out.
struct Kind {
    push: &'static str,
    pop: &'static str,
    /// It must answer 1.
    acknowledge: Option<&'static str>,
}

const LIST: &str = "RPUSH Q J";
const STREAM: &str = "XADD Q J-1 job J";
const BROADCAST: &str = "XREAD COUNT 1 BLOCK MILLIS STREAMS Q SEEN";
const KINDS: [Kind; 5] = [
    Kind { push: LIST, pop: "BLPOP Q:none Q SECS", acknowledge: None },
    Kind {
        push: LIST,
        pop: "BLMOVE Q Q:taken LEFT RIGHT SECS",
        acknowledge: Some("LREM Q:taken 0 J"),
    },
    Kind { push: "ZADD Q J J", pop: "BZPOPMIN Q SECS", acknowledge: None },
    Kind {
        push: STREAM,
        pop: "XREADGROUP GROUP g c COUNT 1 BLOCK MILLIS STREAMS Q >",
        acknowledge: Some("XACK Q g J-1"),
    },
    Kind { push: STREAM, pop: BROADCAST, acknowledge: None },
];

#[derive(Clone)]
struct Queue {
    kind: &'static Kind,
    key: String,
    database: u8,
}

impl Queue {
    fn connect(&self, stress: &mut Stress) -> Wire {
        let mut wire = stress.connect();
        wire.succeed(&format!("SELECT {}", self.database));
        wire
    }

    fn command(&self, template: &str, job: u64) -> String {
        template.replace(" Q", &format!(" {}", self.key)).replace(" J", &format!(" {job}"))
    }

    /// Returns how many jobs it pushed.
    fn produce(&self, mut wire: Wire, pace: &mut Pace) -> u64 {
        let mut push = |job| drop(wire.succeed(&self.command(self.kind.push, job)));
        let count = std::iter::from_fn(|| pace.next_step()).map(&mut push).count();
        (LAST..LAST + CONSUMERS).for_each(push);
        count as u64
    }

    /// With a short time-out, waits also end by themselves during a hold.
    fn consume(&self, mut wire: Wire, pace: &Pace, millis: u64) -> Vec<u64> {
        let seconds = (millis as f64 / 1000.0).to_string();
        let pop = self.command(self.kind.pop, 0).replace("SECS", &seconds);
        let (pop, mut jobs) = (pop.replace("MILLIS", &millis.to_string()), Vec::new());
        loop {
            let seen = jobs.last().map_or("0".into(), |job| format!("{job}-1"));
            let reply = wire.succeed(&pop.replace("SEEN", &seen));
            if reply.is_nil() {
                assert!(millis > 0, "a wait with no time-out has ended empty");
                continue;
            }
            // A score of that size is spelt differently by different servers.
            let job = reply.last_text().parse::<f64>().unwrap() as u64;
            if let Some(template) = self.kind.acknowledge {
                assert_eq!(wire.succeed(&self.command(template, job)).number(), 1, "job {job}");
            }
            if job >= LAST {
                return jobs;
            }
            jobs.push(job);
            pace.note_step();
        }
    }

    fn start(self, stress: &mut Stress) -> (Self, JoinHandle<u64>, Vec<JoinHandle<Vec<u64>>>) {
        let (name, mut wire) = (self.command(self.kind.pop, 0), self.connect(stress));
        if self.kind.push == STREAM {
            wire.succeed(&self.command("XGROUP CREATE Q g 0 MKSTREAM", 0));
        }
        let queue = self.clone();
        let producer = stress.spawn(&name, move |pace| queue.produce(wire, pace));
        let consumers = (0..CONSUMERS).map(|number| {
            let (queue, wire) = (self.clone(), self.connect(stress));
            stress.spawn(&name, move |pace| queue.consume(wire, pace, number * 8))
        });
        let consumers = consumers.collect();
        (self, producer, consumers)
    }
}

fn each_job_is_delivered_once(proxies: usize) {
    let mut stress = Stress::start(proxies);
    let queues = [0, 3].into_iter().flat_map(|database| {
        let queue =
            move |(number, kind)| Queue { kind, key: format!("{{{database}/{number}}}"), database };
        KINDS.iter().enumerate().map(queue)
    });
    let running: Vec<_> = queues.map(|queue| queue.start(&mut stress)).collect();
    stress.make_moves();

    for (queue, producer, consumers) in running {
        let (count, name) = (producer.join().unwrap(), queue.command(queue.kind.pop, 0));
        let shares: Vec<_> = consumers.into_iter().map(|it| it.join().unwrap()).collect();
        if queue.kind.pop == BROADCAST {
            shares.iter().for_each(|jobs| assert_counts_up(jobs, count, &name));
        } else {
            assert!(shares.iter().all(|jobs| jobs.is_sorted()), "{name}: jobs are out of order");
            let mut jobs = shares.concat();
            jobs.sort();
            assert_counts_up(&jobs, count, &name);
        }
    }
}

#[test]
fn each_job_is_delivered_once_by_one_proxy() {
    each_job_is_delivered_once(1);
}

#[test]
fn each_job_is_delivered_once_by_several_proxies() {
    each_job_is_delivered_once(3);
}
