//! An application that uses one Redis as its cache, its queue and its message bus, and knows
//! nothing of Ringway.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use redis::{Commands, Connection, Direction, RedisResult};

pub const PAGES: usize = 100_000;
pub const WORKERS: usize = 4;
pub const SUBSCRIBERS: usize = 3;
const BATCH: usize = 1000;
const PATIENCE: Duration = Duration::from_secs(10);
/// The job or message that tells its receiver to stop.
const LAST: i64 = -1;

pub struct Application {
    port: u16,
    is_over: Arc<AtomicBool>,
    /// Returns how many reads it made, and how many were wrong.
    reader: JoinHandle<RedisResult<(usize, usize)>>,
    /// Returns how many jobs it queued. It publishes as many messages.
    producer: JoinHandle<RedisResult<usize>>,
    /// These return the numbers that they received.
    workers: Vec<JoinHandle<RedisResult<Vec<i64>>>>,
    subscribers: Vec<JoinHandle<RedisResult<Vec<i64>>>>,
}

#[derive(Default)]
pub struct Counts {
    pub errors: Vec<String>,
    pub reads: usize,
    pub wrong_reads: usize,
    pub lost_pages: usize,
    pub jobs: usize,
    pub wrong_jobs: usize,
    pub messages: usize,
    pub wrong_messages: usize,
}

impl Application {
    pub fn start(port: u16) -> Self {
        let is_over = Arc::new(AtomicBool::new(false));
        let (subscribed, subscriptions) = channel();
        let subscribers = vec![subscribed; SUBSCRIBERS].into_iter();
        let subscribers = subscribers.map(|it| client(port, |redis| listen(redis, it))).collect();
        // It ends when every subscriber has dropped its sender.
        subscriptions.recv().ok();
        let [for_reader, for_producer] = [(); 2].map(|()| Arc::clone(&is_over));
        Self {
            port,
            is_over,
            reader: client(port, move |redis| read_pages(redis, &for_reader)),
            producer: client(port, move |redis| produce(redis, &for_producer)),
            workers: (0..WORKERS).map(|_| client(port, work)).collect(),
            subscribers,
        }
    }

    /// Stops, and reads the whole cache once more.
    pub fn finish(self) -> Counts {
        self.is_over.store(true, Relaxed);
        let mut counts = Counts::default();
        (counts.reads, counts.wrong_reads) = counts.outcome(self.reader);
        counts.jobs = counts.outcome(self.producer);
        let mut done: Vec<_> = self.workers.into_iter().flat_map(|it| counts.outcome(it)).collect();
        done.sort_unstable();
        counts.wrong_jobs = lost_or_repeated(&done, counts.jobs);
        for subscriber in self.subscribers {
            let heard = counts.outcome(subscriber);
            counts.messages += counts.jobs;
            counts.wrong_messages += lost_or_repeated(&heard, counts.jobs);
        }
        counts.lost_pages = counts.outcome(client(self.port, count_lost_pages));
        counts
    }
}

impl Counts {
    fn outcome<T: Default>(&mut self, client: JoinHandle<RedisResult<T>>) -> T {
        let result = client.join().unwrap();
        result.inspect_err(|error| self.errors.push(error.to_string())).unwrap_or_default()
    }
}

/// How far `received` is from holding each number below `sent` once, in order.
fn lost_or_repeated(received: &[i64], sent: usize) -> usize {
    let (mut in_order, mut highest) = (0, LAST);
    for &number in received {
        in_order += usize::from(number > highest);
        highest = highest.max(number);
    }
    sent.abs_diff(in_order) + (received.len() - in_order)
}

fn client<T: Send + 'static>(
    port: u16,
    job: impl FnOnce(&mut Connection) -> RedisResult<T> + Send + 'static,
) -> JoinHandle<RedisResult<T>> {
    thread::spawn(move || {
        let mut redis = redis::Client::open(("127.0.0.1", port))?.get_connection()?;
        redis.set_read_timeout(Some(PATIENCE))?;
        job(&mut redis)
    })
}

fn page(number: usize) -> (String, String) {
    (format!("cache:page:{number}"), format!("<h1>Page {number}</h1>"))
}

fn batches_of_pages() -> impl Iterator<Item = Vec<(String, String)>> {
    (0..PAGES).step_by(BATCH).map(|first| (first..first + BATCH).map(page).collect())
}

pub fn fill_cache(redis: &mut Connection) {
    batches_of_pages().for_each(|pages| redis.mset::<_, _, ()>(&pages).unwrap());
}

fn count_lost_pages(redis: &mut Connection) -> RedisResult<usize> {
    let mut lost = 0;
    for pages in batches_of_pages() {
        let (keys, stored): (Vec<_>, Vec<_>) = pages.into_iter().unzip();
        let found: Vec<Option<String>> = redis.mget(keys)?;
        lost += BATCH
            - stored.iter().zip(&found).filter(|(page, it)| it.as_ref() == Some(page)).count();
    }
    Ok(lost)
}

fn read_pages(redis: &mut Connection, is_over: &AtomicBool) -> RedisResult<(usize, usize)> {
    let (mut reads, mut wrong) = (0, 0);
    while !is_over.load(Relaxed) {
        // The front page is popular, which gives the live page a hot key to show.
        let (key, stored) = page(if reads % 4 == 0 { 0 } else { fastrand::usize(..PAGES) });
        wrong += usize::from(redis.get::<_, Option<String>>(key)? != Some(stored));
        reads += 1;
        thread::sleep(Duration::from_micros(500));
    }
    Ok((reads, wrong))
}

fn produce(redis: &mut Connection, is_over: &AtomicBool) -> RedisResult<usize> {
    let mut sent = 0;
    while !is_over.load(Relaxed) {
        redis::pipe().atomic().lpush("jobs:todo", sent).incr("jobs:queued", 1).exec(redis)?;
        redis.publish::<_, _, ()>("news", sent)?;
        sent += 1;
        thread::sleep(Duration::from_millis(5));
    }
    redis::pipe().lpush("jobs:todo", &[LAST; WORKERS]).publish("news", LAST).exec(redis)?;
    Ok(sent)
}

fn work(redis: &mut Connection) -> RedisResult<Vec<i64>> {
    let mut done = Vec::new();
    loop {
        let job: i64 =
            redis.blmove("jobs:todo", "jobs:doing", Direction::Right, Direction::Left, 0.0)?;
        redis.lrem::<_, _, ()>("jobs:doing", 1, job)?;
        if job == LAST {
            return Ok(done);
        }
        done.push(job);
    }
}

fn listen(redis: &mut Connection, subscribed: Sender<()>) -> RedisResult<Vec<i64>> {
    let mut subscriber = redis.as_pubsub();
    subscriber.subscribe("news")?;
    drop(subscribed);
    let mut heard = Vec::new();
    loop {
        match subscriber.get_message()?.get_payload()? {
            LAST => return Ok(heard),
            number => heard.push(number),
        }
    }
}
