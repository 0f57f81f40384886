//! Lists and streams, and the connections that wait for them.

use std::rc::Rc;
use std::time::Duration;

use super::{NIL, Serving, array, bulk, parse};
use crate::simulation::executor::{sleep, spawn};
use crate::simulation::pool::Pool;
use crate::simulation::servers::{Connection, SERVERS, Value, owner};
use crate::wire::redis::UNBLOCKED;

#[derive(Clone, Copy)]
pub(super) struct Wait {
    /// The oldest is served first.
    serial: usize,
    key: usize,
    want: Want,
}

#[derive(Clone, Copy, PartialEq)]
enum Want {
    Job,
    EntriesAfter(usize),
}

impl Serving<'_> {
    /// A stream's entry has no words of its own: its id is all that matters.
    pub(super) fn append(&mut self, key: usize, words: &[&str]) -> String {
        let (item, mut items) = (self.pool.next_serial(), self.items(key));
        let (item, reply) = match words {
            [job] => (parse(job), self.number(items.len() + 1)),
            _ => (item, bulk(&format!("{item}-0"))),
        };
        items.push(item);
        self.store_items(key, items);

        let waiter = |it: &Rc<Connection>| Some((it.session.borrow().wait?, Rc::clone(it)));
        let mut waiters: Vec<_> = self.server.connections.iter().filter_map(waiter).collect();
        waiters.sort_by_key(|(wait, _)| wait.serial);
        for (wait, connection) in waiters.into_iter().filter(|(wait, _)| wait.key == key) {
            if let Some(reply) = self.take(key, wait.want) {
                connection.end_wait(&reply);
            }
        }
        reply
    }

    pub(super) fn pop(&mut self, key: usize, seconds: f64) -> String {
        self.take_or_wait(key, Want::Job, Duration::from_secs_f64(seconds))
    }

    pub(super) fn read_stream(&mut self, key: usize, id: &str, milliseconds: u64) -> String {
        let after = match id {
            "$" => self.items(key).pop().unwrap_or(0),
            _ => parse(id.strip_suffix("-0").expect("no id has a second part")),
        };
        self.take_or_wait(key, Want::EntriesAfter(after), Duration::from_millis(milliseconds))
    }

    pub(super) fn newest_entry(&self, key: usize) -> String {
        array(&Vec::from_iter(self.items(key).pop().map(entry)))
    }

    /// It does nothing to a connection whose command has yet to arrive.
    pub(super) fn unblock(&self, id: usize) -> String {
        let connection = self.server.connections.iter().find(|it| it.id == id);
        self.number(connection.is_some_and(|it| it.end_wait(UNBLOCKED)).into())
    }

    fn take_or_wait(&mut self, key: usize, want: Want, time: Duration) -> String {
        if let Some(reply) = self.take(key, want) {
            return reply;
        }
        let (serial, connection) = (self.pool.next_serial(), Rc::clone(self.connection));
        connection.session.borrow_mut().wait = Some(Wait { serial, key, want });
        self.pool.inspect_waiter(&connection, self.pool.registry.borrow().record.serving());
        if !time.is_zero() {
            spawn(None, async move {
                sleep(time).await;
                if connection.session.borrow().wait.is_some_and(|wait| wait.serial == serial) {
                    connection.end_wait(NIL);
                }
            });
        }
        String::new()
    }

    fn take(&mut self, key: usize, want: Want) -> Option<String> {
        let (mut items, name) = (self.items(key), bulk(&format!("k{key}")));
        match want {
            Want::Job => {
                let job = *items.first()?;
                self.store_items(key, items.split_off(1));
                self.pool.workloads.jobs.note_popped(job);
                Some(array(&[name, bulk(&job.to_string())]))
            }
            Want::EntriesAfter(id) => {
                let entries: Vec<_> = items.into_iter().filter(|&it| it > id).map(entry).collect();
                (!entries.is_empty()).then(|| array(&[array(&[name, array(&entries)])]))
            }
        }
    }

    fn items(&self, key: usize) -> Vec<usize> {
        self.pool.items(self.server.values[key])
    }

    fn store_items(&mut self, key: usize, items: Vec<usize>) {
        let value = (!items.is_empty()).then(|| self.pool.next_serial());
        self.pool.sequences.borrow_mut().extend(value.map(|value| (value, items)));
        self.store(key, value);
    }
}

impl Connection {
    /// Returns whether it was waiting.
    fn end_wait(&self, reply: &str) -> bool {
        let wait = self.session.borrow_mut().wait.take();
        wait.inspect(|_| self.push(reply)).is_some()
    }
}

impl Pool {
    /// Of a list or a stream.
    pub(in crate::simulation) fn items(&self, value: Value) -> Vec<usize> {
        value.map(|value| self.sequences.borrow()[&value].clone()).unwrap_or_default()
    }

    pub(in crate::simulation) fn inspect_waiters(&self, topology: &str) {
        for server in (0..SERVERS).filter(|_| self.setup.kind.has_borrowers) {
            let connections = &self.servers[server].borrow().connections;
            connections.iter().for_each(|connection| self.inspect_waiter(connection, topology));
        }
    }

    fn inspect_waiter(&self, connection: &Connection, topology: &str) {
        let Some(Wait { key, want, .. }) = connection.session.borrow().wait else { return };
        // A reader that has hung up waits for nothing, but a pop could still take a job.
        let counts = want == Want::Job || !connection.is_given_up.get();
        let (id, server) = (connection.id, connection.server);
        if counts && owner(topology, key) != server {
            self.history.note_breach(format!("#{id} waits for k{key} on s{server}, an old owner"));
        }
    }
}

fn entry(id: usize) -> String {
    array(&[bulk(&format!("{id}-0")), array(&[bulk("field"), bulk("value")])])
}
