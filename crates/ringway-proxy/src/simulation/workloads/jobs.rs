//! Queues: every job is delivered once, unless a worker could not be told what it had popped.

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::{LISTS, any_of, block_time, inspect_timeout};
use crate::simulation::client::{Client, NoReply, words};
use crate::simulation::executor::{MS, below, now, one_in, up_to};
use crate::simulation::pool::Pool;
use crate::simulation::servers::{KEYS, owner};

#[derive(Default)]
pub(in crate::simulation) struct Jobs {
    /// For each list, those whose producers were answered.
    pushed: RefCell<[Vec<usize>; KEYS]>,
    /// By a server, for whoever it was.
    popped: RefCell<BTreeSet<usize>>,
    delivered: RefCell<BTreeSet<usize>>,
    /// For each list, the pops whose workers never learnt the outcome. Redis too may lose a job to each.
    doubtful_pops: RefCell<[usize; KEYS]>,
}

impl Jobs {
    pub(in crate::simulation) fn note_popped(&self, job: usize) {
        self.popped.borrow_mut().insert(job);
    }
}

pub(super) async fn produce(client: &Client) -> Result<(), NoReply> {
    let pool = &client.proxy.pool;
    let (key, job) = (any_of(LISTS), pool.next_serial());
    client.ask(&[&format!("RPUSH k{key} {job}")]).await?;
    pool.workloads.jobs.pushed.borrow_mut()[key].push(job);
    Ok(())
}

pub(super) async fn work(client: &Client) -> Result<(), NoReply> {
    let (pool, jobs) = (&client.proxy.pool, &client.proxy.pool.workloads.jobs);
    for _ in (0..1 + below(3)).take_while(|_| pool.has_clients.get()) {
        let (key, sent_at, time) = (any_of(LISTS), now(), block_time());
        jobs.doubtful_pops.borrow_mut()[key] += 1;
        client.send(&[&format!("BLPOP k{key} {}", time.as_secs_f64())]);
        let may_leave = pool.setup.workers_leave && one_in(4);
        if may_leave && !client.has_input_within(up_to(10 * MS)).await {
            trace!("{} leaves", client.name);
            break;
        }
        let reply = client.receive().await;
        if reply != Err(NoReply::MaybeApplied) {
            jobs.doubtful_pops.borrow_mut()[key] -= 1;
        }
        match words(&reply?).pop().map(|job| job.parse().expect("a job is a number")) {
            None => inspect_timeout(client, sent_at, time),
            Some(job) if jobs.delivered.borrow_mut().insert(job) => {}
            Some(job) => {
                pool.history.note_breach(format!("job {job} of k{key} is delivered twice"))
            }
        }
    }
    Ok(())
}

impl Pool {
    /// For when the last client has ended.
    pub(super) fn inspect_jobs(&self) {
        let jobs = &self.workloads.jobs;
        let (popped, delivered) = (jobs.popped.borrow(), jobs.delivered.borrow());
        for key in LISTS.filter(|_| self.setup.kind.has_borrowers) {
            let server = &self.servers[owner(&self.target.borrow(), key)];
            let queued = self.items(server.borrow().values[key]);
            let mut seen = delivered.clone();
            if let Some(job) = queued.into_iter().find(|&job| !seen.insert(job)) {
                self.history.note_breach(format!("job {job} of k{key} will be delivered twice"));
            }
            let mut lost = jobs.pushed.borrow()[key].clone();
            lost.retain(|job| !seen.contains(job));
            if lost.len() > jobs.doubtful_pops.borrow()[key]
                || lost.iter().any(|job| !popped.contains(job))
            {
                self.history.note_breach(format!("jobs {lost:?} of k{key} are lost"));
            }
        }
    }
}
