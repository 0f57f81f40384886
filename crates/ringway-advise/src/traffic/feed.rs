//! Follows one server's lines from command to command: whose transaction each is in, and which
//! script made it.
//!
//! A server prints `MULTI` when it comes, and the queued commands only as `EXEC` runs them. It prints
//! a script's command and then, as the client `lua`, what the script does. The proxy sends each
//! transaction whole, and a `WATCH` down a connection of its own, so one address is one client.

use std::collections::HashMap;

use ringway_proxy::{Role, Usage};

use super::ties::{is_same, shown_command};
use super::{Keys, TieKind, Traffic};
use crate::lines::{Line, Lines};

/// Clients may leave in mid-transaction, which no line shows. The older half is then forgotten.
const MOST_OPEN_CLIENTS: usize = 10_000;
/// How long a watch counts, where no line says whose `EXEC` ends it.
const WATCH_SECONDS: f64 = 1.0;
/// Tools send these for any key, so they do not show how an application uses it.
const INSPECTIONS: &[&str] =
    &["dump", "memory|usage", "pexpiretime", "pttl", "restore", "ttl", "type"];

/// Takes what one server's `MONITOR` prints, or a file of that.
#[derive(Default)]
pub struct Feed {
    lines: Lines,
    clients: Clients,
}

#[derive(Default)]
struct Clients {
    /// Those that are watching, or in a transaction.
    open: HashMap<Vec<u8>, Client>,
    script: Script,
    commands: u64,
    /// Of the first line and the last.
    times: Option<(f64, f64)>,
}

#[derive(Default)]
struct Client {
    since: u64,
    /// Clients of a Unix socket all have one address, so it may have several.
    transactions: usize,
    first_key: Option<Vec<u8>>,
    /// A key that only splitting lets differ from the first.
    split_key: Option<Vec<u8>>,
    is_unsplittable: bool,
    watch: Option<Watch>,
}

struct Watch {
    key: Vec<u8>,
    seconds: f64,
    is_used: bool,
}

/// The one that the lines of `lua` belong to.
#[derive(Default)]
struct Script {
    /// Empty if the capture began within it.
    command: String,
    declared: Vec<Vec<u8>>,
    client: Vec<u8>,
}

impl Feed {
    pub fn read(&mut self, piece: &[u8], traffic: &mut Traffic) {
        self.lines.read(piece, |line| self.clients.take(line, traffic));
    }

    pub fn finish(&mut self, traffic: &mut Traffic) {
        self.lines.finish(|line| self.clients.take(line, traffic));
    }

    /// How many lines had a command.
    pub fn commands(&self) -> u64 {
        self.clients.commands
    }

    /// How many lines were not `MONITOR`'s, and the number of the first.
    pub fn unreadable(&self) -> Option<(u64, u64)> {
        Some((self.lines.unreadable, self.lines.first_unreadable?))
    }

    /// From the first command to the last.
    pub fn seconds(&self) -> f64 {
        self.clients.times.map_or(0.0, |(first, last)| (last - first).max(0.0))
    }

    /// When the last command ran, by the server's clock.
    pub(crate) fn time(&self) -> Option<f64> {
        self.clients.times.map(|(_, last)| last)
    }
}

impl Clients {
    fn take(&mut self, line: &Line<'_>, Traffic { commands, keys }: &mut Traffic) {
        self.commands += 1;
        self.times = Some((self.times.map_or(line.seconds, |(first, _)| first), line.seconds));
        let usage = commands.usage(line.words());
        let is_own_database = keys.may_own_database(line.database);
        let named = usage.keys.iter().map(|&at| line.word(at));
        let used: Vec<_> = named.filter(|key| is_own_database && keys.owns(key)).collect();
        let is_scripted = line.client == b"lua";
        let is_alone = !is_scripted && !self.open.contains_key(line.client);
        if is_alone && (INSPECTIONS.contains(&&*usage.name) || usage.name.starts_with("object|")) {
            return;
        }
        keys.count(&used, usage, line.database);
        match usage.role {
            Role::Unknown if is_own_database => keys.doubt(line.words().skip(1), &usage.name),
            Role::OneNode if is_own_database => keys.need_one_node(|| shown_command(&usage.name)),
            _ => {}
        }
        if is_scripted {
            self.take_scripted(line, usage, &used, keys);
        } else {
            self.take_request(line, usage, &used, keys);
        }
    }

    fn take_request(&mut self, line: &Line<'_>, usage: &Usage, used: &[&[u8]], keys: &mut Keys) {
        self.script.command.clear();
        self.script.declared.clear();
        self.script.client.clear();
        if usage.role == Role::Script {
            self.script.command.push_str(&usage.name);
            self.script.declared.extend(used.iter().map(|key| key.to_vec()));
            self.script.declared.get_mut(1..).unwrap_or_default().sort_unstable();
            self.script.client.extend(line.client);
        }
        if usage.may_make_up_keys {
            used.iter().for_each(|key| keys.tie_to_unknown(key, &usage.name));
        }
        if let (Role::Whole | Role::Script, [first, others @ ..]) = (usage.role, used) {
            for other in others {
                keys.pair([first, other], &usage.name, TieKind::Together);
            }
            for &at in &usage.patterns {
                keys.tie_pattern(Some(first), line.word(at), &usage.name);
            }
        }
        let is_shared = line.client.starts_with(b"unix:");
        if matches!(usage.role, Role::Multi | Role::Watch) {
            keys.has_mixed_clients |= is_shared && self.open.contains_key(line.client);
            self.admit(line.client);
        }
        let Some(client) = self.open.get_mut(line.client) else { return };
        match usage.role {
            Role::Multi => client.begin(line.seconds, is_shared),
            Role::Watch => used.iter().for_each(|key| client.watch(key, line.seconds, keys)),
            Role::Exec | Role::Discard => client.end(is_shared),
            Role::Unwatch if client.transactions == 0 => client.watch = None,
            _ if client.transactions > 0 => client.queue(usage, used, is_shared, keys),
            _ => {}
        }
        if client.transactions == 0 && client.watch.is_none() {
            self.open.remove(line.client);
        }
    }

    fn take_scripted(&mut self, line: &Line<'_>, usage: &Usage, used: &[&[u8]], keys: &mut Keys) {
        let Script { command, declared, client } = &self.script;
        let command = if command.is_empty() { "eval" } else { command };
        let first = declared.first().map(Vec::as_slice);
        for key in used {
            match first {
                Some(first) if is_same(first, key) => {}
                Some(_) if declared[1..].binary_search_by(|it| it[..].cmp(key)).is_ok() => {}
                Some(first) => _ = keys.pair([first, key], command, TieKind::Undeclared),
                None => keys.tie_to_home(key, command),
            }
        }
        if keys.may_own_database(line.database) {
            let is_for_any_key =
                matches!(&*usage.name, "scan" | "randomkey" | "flushdb" | "flushall");
            let any = (is_for_any_key && usage.patterns.is_empty()).then_some(&b"*"[..]);
            for pattern in usage.patterns.iter().map(|&at| line.word(at)).chain(any) {
                keys.tie_pattern(first, pattern, command);
            }
        }
        // In a transaction it runs where the other commands do, whatever it declares.
        if let Some(client) = self.open.get_mut(client).filter(|it| it.transactions > 0) {
            used.iter().for_each(|key| client.add(key, keys));
        }
    }

    fn admit(&mut self, address: &[u8]) {
        if self.open.len() >= MOST_OPEN_CLIENTS {
            let mut ages: Vec<_> = self.open.values().map(|client| client.since).collect();
            let middle = *ages.select_nth_unstable(MOST_OPEN_CLIENTS / 2).1;
            self.open.retain(|_, client| client.since > middle);
        }
        self.open.entry(address.to_vec()).or_default().since = self.commands;
    }
}

impl Client {
    fn begin(&mut self, seconds: f64, is_shared: bool) {
        if is_shared {
            self.watch.take_if(|watch| seconds - watch.seconds > WATCH_SECONDS);
        } else if self.transactions > 0 {
            // Another client has the address now.
            self.end(false);
        }
        self.transactions += 1;
    }

    fn watch(&mut self, key: &[u8], seconds: f64, keys: &mut Keys) {
        if let Some(watch) = &self.watch {
            keys.pair([&watch.key, key], "watch", TieKind::Together);
        }
        self.watch = Some(Watch { key: key.to_vec(), seconds, is_used: false });
    }

    fn queue(&mut self, usage: &Usage, used: &[&[u8]], is_shared: bool, keys: &mut Keys) {
        if usage.role == Role::EveryNode && !is_shared {
            keys.need_one_node(|| format!("{} in a transaction", shown_command(&usage.name)));
        }
        self.is_unsplittable |= !usage.is_splittable;
        if self.is_unsplittable
            && let (Some(first), Some(other)) = (&self.first_key, self.split_key.take())
        {
            keys.pair([first, &other], "multi", TieKind::Together);
        }
        used.iter().for_each(|key| self.add(key, keys));
    }

    /// Each key is paired with the first, so a transaction of any length takes no more memory.
    fn add(&mut self, key: &[u8], keys: &mut Keys) {
        if let Some(watch) = &mut self.watch {
            watch.is_used |= watch.key == key;
            keys.pair([&watch.key, key], "watch", TieKind::Together);
        }
        let kind = if self.is_unsplittable { TieKind::Together } else { TieKind::Splittable };
        match &self.first_key {
            None => self.first_key = Some(key.to_vec()),
            Some(first) if keys.pair([first, key], "multi", kind) => {
                self.split_key.get_or_insert_with(|| key.to_vec());
            }
            Some(_) => {}
        }
    }

    fn end(&mut self, is_shared: bool) {
        *self = Self {
            since: self.since,
            transactions: self.transactions.saturating_sub(1),
            watch: self.watch.take().filter(|watch| is_shared && !watch.is_used),
            ..Self::default()
        };
    }
}

impl Keys {
    fn count(&mut self, used: &[&[u8]], usage: &Usage, database: u32) {
        if used.is_empty() {
            self.foreign_requests += u64::from(!usage.keys.is_empty());
            return;
        }
        self.requests += 1;
        if self.only_database.is_none() {
            self.highest_database = self.highest_database.max(database);
        }
        for key in used {
            self.reach(key).0.own.see(key, 1.0 / used.len() as f64);
        }
    }

    fn need_one_node(&mut self, command: impl FnOnce() -> String) {
        self.one_node_command.get_or_insert_with(command);
    }
}
