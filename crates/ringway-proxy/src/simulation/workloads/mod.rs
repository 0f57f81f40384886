//! Clients that borrow connections, those that feed them, and what each is promised.

mod jobs;
mod messages;
mod publications;
mod streams;
mod watches;

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use self::jobs::Jobs;
use self::publications::Publications;
use self::streams::Streams;
use super::client::Client;
use super::executor::{Call, MS, Process, SECOND, below, now, pick, sleep, up_to};
use super::operator::Failure;
use super::pool::Pool;
use super::servers::KEYS;

/// What each key holds, in a pool with such clients.
pub(super) const STRINGS: Range<usize> = 0..8;
const LISTS: Range<usize> = 8..10;
const STREAMS: Range<usize> = 10..KEYS;

/// For each role. Those that stay long would otherwise crowd the run.
const MOST_CLIENTS: usize = 3;

#[derive(Clone, Copy, PartialEq, Debug)]
pub(super) enum Role {
    Producer,
    Worker,
    StreamWriter,
    StreamReader,
    Watcher,
    Publisher,
    Subscriber,
}

#[derive(Default)]
pub(super) struct Workloads {
    pub(super) jobs: Jobs,
    pub(super) streams: Streams,
    publications: Publications,
    /// Replies that were errors, and connections that the proxy closed.
    pub(super) errors: Cell<usize>,
    running: RefCell<Vec<Running>>,
}

struct Running {
    role: Role,
    proxy: Rc<Process>,
    task: Call<()>,
}

/// Draws one or two workloads, so that each has the run's few faults much to itself.
pub(super) fn draw_roles() -> Vec<Role> {
    use Role::*;
    let workloads: [&[Role]; 5] = [
        &[Producer, Worker, Worker],
        &[StreamWriter, StreamReader],
        &[Watcher],
        &[Publisher, Publisher, Subscriber],
        &[Publisher, Publisher, Subscriber],
    ];
    (0..1 + below(2)).flat_map(|_| pick(&workloads)).copied().collect()
}

impl Workloads {
    fn running_roles(&self) -> Vec<Role> {
        let mut running = self.running.borrow_mut();
        running.retain(|it| !it.task.has_ended() && !it.proxy.is_gone.get());
        running.iter().map(|it| it.role).collect()
    }
}

impl Pool {
    pub(super) fn start_clients(&self) {
        if self.setup.kind.has_borrowers && self.has_clients.get() {
            (0..below(3)).for_each(|_| self.start_client(pick(&self.setup.roles)));
        }
    }

    /// It connects within the next millisecond.
    pub(super) fn start_client(&self, role: Role) {
        let peers = self.workloads.running_roles().into_iter().filter(|&it| it == role).count();
        let Some(proxy) = self.any_proxy().filter(|_| peers < MOST_CLIENTS) else { return };
        let process = Rc::clone(&proxy.process);
        let task = Call::start(Some(&process), async move {
            sleep(up_to(MS)).await;
            let client = Client::connect(&proxy, &format!("{role:?}").to_lowercase());
            // Each gives up at its first error, which has been counted.
            let _ = match role {
                Role::Producer => jobs::produce(&client).await,
                Role::Worker => jobs::work(&client).await,
                Role::StreamWriter => streams::write(&client).await,
                Role::StreamReader => streams::read(&client).await,
                Role::Watcher => watches::update(&client).await,
                Role::Publisher => messages::publish(&client).await,
                Role::Subscriber => messages::subscribe(&client).await,
            };
            client.hang_up();
        });
        self.workloads.running.borrow_mut().push(Running { role, proxy: process, task });
    }

    /// Feeds those that are blocked until every client has ended.
    pub(super) async fn finish_clients(&self) -> Result<(), Failure> {
        let give_up = now() + 10 * SECOND;
        loop {
            let roles = self.workloads.running_roles();
            if roles.is_empty() {
                self.inspect_jobs();
                return Ok(());
            } else if now() > give_up {
                return Err(Failure::Stuck(format!("{roles:?} are never answered")));
            }
            for role in roles {
                match role {
                    Role::Worker => self.start_client(Role::Producer),
                    Role::StreamReader => self.start_client(Role::StreamWriter),
                    _ => {}
                }
            }
            self.network.note_step();
            sleep(20 * MS).await;
        }
    }

    /// What can be judged only when it is known which requests were answered.
    pub(super) fn check_workloads(&self) -> Result<(), String> {
        self.workloads.streams.check()?;
        self.workloads.publications.check(&self.history)
    }

    /// A client's pause between requests: from part of a round trip to much of a move.
    async fn think(&self) {
        self.network.wait_for_steps(below(1 << below(6)), 300 * MS).await;
        sleep(up_to(MS)).await;
    }
}

fn any_of(keys: Range<usize>) -> usize {
    keys.start + below(keys.len())
}

/// How long a command may block. Zero is for ever.
fn block_time() -> Duration {
    pick(&[Duration::ZERO, 2 * MS, 10 * MS, 100 * MS])
}

/// For a blocking command that has just given nil. A move must not cut its wait short.
fn inspect_timeout(client: &Client, sent_at: Duration, time: Duration) {
    if time.is_zero() || now() < sent_at + time {
        let words = format!("{} gets nil before its time-out of {time:?}", client.name);
        client.proxy.pool.history.note_breach(words);
    }
}
