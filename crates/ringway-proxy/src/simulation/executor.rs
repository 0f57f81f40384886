//! Tasks, virtual time and chance, for one run on one thread.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

pub(super) const MS: Duration = Duration::from_millis(1);
pub(super) const SECOND: Duration = Duration::from_secs(1);

thread_local! {
    static EXECUTOR: RefCell<Executor> = RefCell::new(Executor::new(0, false));
}

struct Executor {
    now: Duration,
    rng: fastrand::Rng,
    tasks: Vec<Option<Task>>,
    /// Nanoseconds, and the task to poll then.
    due: BinaryHeap<Reverse<(u64, usize)>>,
    current: usize,
    trace: Option<Vec<String>>,
}

struct Task {
    process: Option<Rc<Process>>,
    future: Pin<Box<dyn Future<Output = ()>>>,
}

/// A proxy or a copier. Its tasks stop with it, but what it has sent travels on.
#[derive(Default)]
pub(super) struct Process {
    pub(super) name: String,
    pub(super) is_gone: Cell<bool>,
    pub(super) frozen_until: Cell<Duration>,
    /// From etcd.
    pub(super) cut_off_until: Cell<Duration>,
    /// How many of its requests may yet reach a server.
    pub(super) in_flight: Cell<usize>,
}

/// A condition variable.
#[derive(Default)]
pub(super) struct Signal(RefCell<Vec<usize>>);

/// A task that goes on whether or not anyone still waits for it.
pub(super) struct Call<T>(Rc<(RefCell<Option<T>>, Signal)>);

impl Executor {
    fn new(seed: u64, keeps_trace: bool) -> Self {
        Self {
            now: Duration::ZERO,
            rng: fastrand::Rng::with_seed(seed),
            tasks: Vec::new(),
            due: BinaryHeap::new(),
            current: 0,
            trace: keeps_trace.then(Vec::new),
        }
    }

    fn wake(&mut self, task: usize, at: Duration) {
        self.due.push(Reverse((at.as_nanos() as u64, task)));
    }

    fn next_task(&mut self) -> Option<Task> {
        loop {
            let Reverse((at, id)) = self.due.pop()?;
            let Some(task) = self.tasks[id].take() else { continue };
            (self.now, self.current) = (Duration::from_nanos(at), id);
            match &task.process {
                Some(process) if process.is_gone.get() => {}
                Some(process) if process.frozen_until.get() > self.now => {
                    // A process's threads thaw in any order.
                    let thaw = process.frozen_until.get() + MS * self.rng.u32(..100) / 100;
                    self.tasks[id] = Some(task);
                    self.wake(id, thaw);
                }
                _ => return Some(task),
            }
        }
    }
}

/// Returns the trace, and what `main` returned unless it took longer than `limit`.
pub(super) fn run<T: 'static>(
    seed: u64,
    keeps_trace: bool,
    limit: Duration,
    main: impl Future<Output = T> + 'static,
) -> (Option<T>, Vec<String>) {
    EXECUTOR.set(Executor::new(seed, keeps_trace));
    // The engine draws a home when every node is failing.
    fastrand::seed(seed);
    let (main, mut context) = (Call::start(None, main), Context::from_waker(Waker::noop()));
    while !main.has_ended() && now() < limit {
        let Some(mut task) = EXECUTOR.with_borrow_mut(Executor::next_task) else { break };
        if task.future.as_mut().poll(&mut context).is_pending() {
            EXECUTOR.with_borrow_mut(|it| it.tasks[it.current] = Some(task));
        }
    }
    (main.0.0.take(), EXECUTOR.replace(Executor::new(0, false)).trace.unwrap_or_default())
}

pub(super) fn spawn(process: Option<&Rc<Process>>, future: impl Future<Output = ()> + 'static) {
    EXECUTOR.with_borrow_mut(|it| {
        it.wake(it.tasks.len(), it.now);
        it.tasks.push(Some(Task { process: process.cloned(), future: Box::pin(future) }));
    });
}

pub(super) fn now() -> Duration {
    EXECUTOR.with_borrow(|it| it.now)
}

pub(super) async fn sleep(time: Duration) {
    let (until, mut is_set) = (now() + time, false);
    poll_fn(|_| {
        if !std::mem::replace(&mut is_set, true) {
            EXECUTOR.with_borrow_mut(|it| it.wake(it.current, until));
        } else if now() >= until {
            return Poll::Ready(());
        }
        Poll::Pending
    })
    .await;
}

pub(super) fn below(bound: usize) -> usize {
    EXECUTOR.with_borrow_mut(|it| it.rng.u32(..bound as u32) as usize)
}

pub(super) fn one_in(count: usize) -> bool {
    below(count) == 0
}

pub(super) fn up_to(time: Duration) -> Duration {
    Duration::from_micros(below((time.as_micros() as usize).max(1)) as u64)
}

pub(super) fn pick<T: Clone>(items: &[T]) -> T {
    items[below(items.len())].clone()
}

pub(super) fn trace(words: impl FnOnce() -> String) {
    if EXECUTOR.with_borrow(|it| it.trace.is_some()) {
        let line = format!("{:11.6}  {}", now().as_secs_f64(), words());
        EXECUTOR.with_borrow_mut(|it| it.trace.get_or_insert_default().push(line));
    }
}

impl Process {
    pub(super) fn new(name: String) -> Rc<Self> {
        Rc::new(Self { name, ..Self::default() })
    }

    pub(super) fn is_cut_off(&self) -> bool {
        now() < self.cut_off_until.get()
    }

    /// What an operator must be sure of, where connections cannot be killed.
    pub(super) fn is_harmless(&self) -> bool {
        self.is_gone.get() && self.in_flight.get() == 0
    }
}

impl Signal {
    pub(super) fn notify(&self) {
        let waiters = self.0.take();
        EXECUTOR.with_borrow_mut(|it| waiters.into_iter().for_each(|task| it.wake(task, it.now)));
    }

    /// Returns whether `holds` came true in time.
    pub(super) async fn wait(&self, most: Duration, holds: impl Fn() -> bool) -> bool {
        let (until, mut is_set) = (now() + most, false);
        poll_fn(|_| {
            let has_come_true = holds();
            if has_come_true || now() >= until {
                return Poll::Ready(has_come_true);
            }
            EXECUTOR.with_borrow_mut(|it| {
                self.0.borrow_mut().push(it.current);
                if !std::mem::replace(&mut is_set, true) {
                    it.wake(it.current, until);
                }
            });
            Poll::Pending
        })
        .await
    }
}

impl<T: 'static> Call<T> {
    pub(super) fn start(
        process: Option<&Rc<Process>>,
        future: impl Future<Output = T> + 'static,
    ) -> Self {
        let shared = Rc::new((RefCell::new(None), Signal::default()));
        let call = Self(Rc::clone(&shared));
        spawn(process, async move {
            shared.0.replace(Some(future.await));
            shared.1.notify();
        });
        call
    }

    pub(super) fn has_ended(&self) -> bool {
        self.0.0.borrow().is_some()
    }

    pub(super) async fn within(&self, time: Duration) -> Option<T> {
        self.0.1.wait(time, || self.has_ended()).await;
        self.0.0.take()
    }
}
