//! Takes a memcached client's requests one at a time, and decides what becomes of each.

use bytes::Bytes;
use ringway_reshard::Gate;

use super::retrieval::Merge;
use super::tokens::Salt;
use crate::VERSION;
use crate::engine::commands::command_id;
use crate::engine::session::{self, Decision, MAX_WRONG_PASSWORDS, Part, UNSETTLED};
use crate::routing::{Refusal, Route};
use crate::wire::memcached::request::{Keyed, Line, Request};
use crate::wire::{Dialect, Expect, Inbox, Limits, Rope, line};

pub(in crate::engine) const COMMANDS: [&str; 25] = [
    "get",
    "set",
    "mg",
    "ms",
    "gets",
    "gat",
    "gats",
    "add",
    "replace",
    "append",
    "prepend",
    "cas",
    "incr",
    "decr",
    "touch",
    "delete",
    "md",
    "ma",
    "me",
    "mn",
    "flush_all",
    "verbosity",
    "stats",
    "version",
    "quit",
];
const MAX_GET_BYTES: usize = 32 << 20;
/// Of any other line, which gets an error if it is over memcached's own limit.
const MAX_READ_BYTES: usize = 16 << 10;
const BINARY_MAGIC: u8 = 0x80;

pub(crate) struct Session {
    is_authenticated: bool,
    wrong_passwords: u8,
    /// How much of the inbox is known to hold no line end.
    searched: usize,
    /// The last request's line as a node gets it, and how long the client's own was.
    spelled: Vec<u8>,
    line_length: usize,
}

impl Session {
    pub(crate) fn new(is_authenticated: bool) -> Self {
        Self {
            is_authenticated,
            wrong_passwords: 0,
            searched: 0,
            spelled: Vec::new(),
            line_length: 0,
        }
    }

    pub(crate) fn is_authenticated(&self) -> bool {
        self.is_authenticated
    }

    pub(crate) fn next(&mut self, inbox: &mut Inbox, route: &mut Route<'_>) -> Decision {
        let line_length = match self.find_line(inbox) {
            Ok(length) => length,
            Err(decision) => return decision,
        };
        let Line { request, value_length, is_noreply } =
            Line::read(&inbox[..line_length], &mut self.spelled);
        let length = value_length.map_or(line_length, |it| it.saturating_add(line_length + 2));
        if length > Limits::of(self.is_authenticated).request_bytes {
            return Decision::ReplyAndClose("SERVER_ERROR object too large for cache\r\n".into());
        }
        let Some(frame) = inbox.get(..length) else { return Decision::Incomplete };
        (self.searched, self.line_length) = (0, line_length);
        let name = self.spelled.split(|&byte| byte == b' ').next().unwrap_or_default();
        route.command = command_id(COMMANDS.iter().position(|it| it.as_bytes() == name));

        let expect = if is_noreply { Expect::Silence } else { Expect::One };
        let decision = match request {
            _ if !self.is_authenticated => self.authenticate(frame, line_length, route),
            Ok(_) if value_length.is_some() && !frame.ends_with(b"\r\n") => {
                Decision::reply("CLIENT_ERROR bad data chunk\r\n")
            }
            Ok(request) => self
                .decide(request, frame, expect, route)
                .unwrap_or_else(|refusal| Decision::Reply(line("CLIENT_ERROR ", refusal.0))),
            Err(error) => Decision::reply(error),
        };
        let decision = match route.gate() {
            Gate::Hold => return Decision::Held,
            Gate::Refuse => Decision::Reply(Dialect::Memcached.try_again(UNSETTLED)),
            Gate::Open | Gate::Track => decision,
        };
        if !matches!(decision, Decision::Forward { .. }) {
            inbox.skip(length);
        }
        if is_noreply && matches!(decision, Decision::Reply(_)) {
            Decision::reply("")
        } else {
            decision
        }
    }

    /// Takes the request of the last [`Decision::Forward`] from the inbox.
    pub(crate) fn forward(&self, inbox: &mut Inbox, length: usize, out: &mut Rope) {
        out.write(&self.spelled);
        out.write(b"\r\n");
        inbox.skip(self.line_length);
        inbox.move_to(length - self.line_length, out);
    }

    fn decide(
        &mut self,
        request: Request<'_>,
        frame: &[u8],
        expect: Expect,
        route: &mut Route<'_>,
    ) -> Result<Decision, Refusal> {
        Ok(match request {
            Request::Retrieve(retrieval) => retrieval.decide(frame, &mut self.spelled, route)?,
            Request::Keyed(Keyed { key, effect, is_quiet, tokens, returns_token }) => {
                let node = route.owner(&key, effect)?;
                let expect = if is_quiet { Expect::Quiet } else { expect };
                if tokens.is_empty() && !returns_token {
                    return Ok(Decision::Forward { node, length: frame.len(), expect });
                }
                let (salt, mut request) = (Salt::of(route.view, node), Rope::default());
                let whole =
                    Bytes::from([&self.spelled, &b"\r\n"[..], &frame[self.line_length..]].concat());
                salt.write_request(&whole, &tokens, &mut request);
                let merge = session::Merge::Memcached(Merge::Salted(salt));
                Decision::Scatter(vec![Part { node, request, expect }], merge)
            }
            Request::FlushAll => {
                route.allow_flush()?;
                let line = Bytes::from([&self.spelled, &b"\r\n"[..]].concat());
                let parts = route.view.servers().map(|node| Part {
                    node,
                    request: line.clone().into(),
                    expect,
                });
                Decision::Scatter(parts.collect(), session::Merge::Memcached(Merge::Same))
            }
            Request::Stats => Decision::Reply(stats(route).into()),
            Request::Version => Decision::Reply(format!("VERSION {}\r\n", version()).into()),
            Request::Quit => Decision::ReplyAndClose(Bytes::new()),
            Request::Fixed(reply) => Decision::reply(reply),
        })
    }

    fn find_line(&mut self, input: &[u8]) -> Result<usize, Decision> {
        if input.first() == Some(&BINARY_MAGIC) {
            return Err(refuse_binary(input));
        }
        let is_get = matches!(input, [b'g', b'e' | b'a', b't', ..]) && self.is_authenticated;
        let most = if is_get { MAX_GET_BYTES } else { MAX_READ_BYTES };
        let unsearched = &input[self.searched..input.len().min(most)];
        let end = memchr::memchr(b'\n', unsearched);
        self.searched += end.unwrap_or(unsearched.len());
        match end {
            Some(_) => Ok(self.searched + 1),
            None if self.searched < most => Err(Decision::Incomplete),
            None => Err(Decision::ReplyAndClose("CLIENT_ERROR line too long\r\n".into())),
        }
    }

    /// As memcached has it: a `set` of any key, whose value is a user name and the password.
    fn authenticate(&mut self, frame: &[u8], line_length: usize, route: &Route<'_>) -> Decision {
        if !frame.starts_with(b"set ") {
            return Decision::reply("CLIENT_ERROR unauthenticated\r\n");
        }
        let value = frame[line_length..].strip_suffix(b"\r\n").unwrap_or_default();
        let guess = value.splitn(2, |&byte| byte == b' ').nth(1).unwrap_or_default();
        let password = route.view.settings.client_password.as_ref();
        self.is_authenticated = password.is_none_or(|password| password.matches(guess));
        self.wrong_passwords += u8::from(!self.is_authenticated);
        let failure = "CLIENT_ERROR authentication failure\r\n";
        match self.wrong_passwords {
            _ if self.is_authenticated => Decision::reply("STORED\r\n"),
            MAX_WRONG_PASSWORDS.. => Decision::ReplyAndClose(failure.into()),
            _ => Decision::reply(failure),
        }
    }
}

/// Clients choose features by the first numbers.
fn version() -> String {
    format!("1.6.0-ringway-{VERSION}")
}

fn stats(route: &Route<'_>) -> String {
    let counters = &route.pool.counters;
    let stats = [
        ("pid", std::process::id().to_string()),
        ("uptime", (route.now - route.pool.started).as_secs().to_string()),
        ("time", route.pool.unix_time_at(route.now).as_secs().to_string()),
        ("version", version()),
        ("curr_connections", counters.clients.get().to_string()),
        ("total_connections", counters.accepted.get().to_string()),
    ];
    stats.map(|(name, value)| format!("STAT {name} {value}\r\n")).concat() + "END\r\n"
}

/// A reply in the binary protocol, so that the client can show it.
fn refuse_binary(input: &[u8]) -> Decision {
    const MESSAGE: &[u8] = b"the proxy does not speak the binary protocol; use the text protocol";
    const NOT_SUPPORTED: u8 = 0x83;
    let Some(&(mut header)) = input.first_chunk::<24>() else { return Decision::Incomplete };
    // The opcode and the client's opaque number are echoed.
    header[0] = BINARY_MAGIC + 1;
    header[2..12].copy_from_slice(&[0, 0, 0, 0, 0, NOT_SUPPORTED, 0, 0, 0, MESSAGE.len() as u8]);
    header[16..].fill(0);
    Decision::ReplyAndClose([&header[..], MESSAGE].concat().into())
}
