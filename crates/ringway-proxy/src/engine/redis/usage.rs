//! How the proxy would treat a command, for those who read a server's traffic.

use rustc_hash::FxHashMap;
use sha1::{Digest, Sha1};

use super::keys::Keys;
use super::local::Local;
use super::lua::uses_only_declared_keys;
use super::table::{Kind, Spec};
use super::transaction::SPLITTABLE;
use super::{learning, lookup};
use crate::wire::Limits;
use crate::wire::redis::command_info::CommandInfo;
use crate::wire::redis::reply::elements;
use crate::wire::redis::request::{Command, Parser};
use crate::wire::redis::write_string;

const LONGEST_NAME: usize = 64;
const MOST_SCRIPTS: usize = 100_000;

/// The proxy's table of commands, and those that a node has described.
#[derive(Default)]
pub struct CommandTable {
    learned: FxHashMap<Vec<u8>, CommandInfo>,
    scripts: Scripts,
    parser: Parser,
    frame: Vec<u8>,
    usage: Usage,
}

/// Whether each may make up key names, by the start of its SHA-1.
#[derive(Default)]
struct Scripts(FxHashMap<u64, bool>);

#[derive(Default)]
pub struct Usage {
    /// In lower case. A subcommand's is as in `object|encoding`.
    pub name: String,
    pub role: Role,
    /// Which words are keys. The name is word 0.
    pub keys: Vec<usize>,
    /// Which words are patterns that stand for keys.
    pub patterns: Vec<usize>,
    /// Whether a transaction that is split may hold it.
    pub is_splittable: bool,
    /// It runs a script whose source has passed by, and for which a move would not spread its keys.
    pub may_make_up_keys: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Debug)]
pub enum Role {
    /// Its keys, if it has any, must share a node.
    Whole,
    /// Outside a transaction, each key goes to its own node.
    Split,
    /// It runs on the node of its keys, and may touch any other there.
    Script,
    /// It goes to every node, so no transaction may hold it on a pool of several.
    EveryNode,
    /// It works only on a pool of one node.
    OneNode,
    /// Neither the table nor a node describes it, so any word may be a key.
    Unknown,
    Multi,
    Exec,
    /// It ends a transaction and a watch.
    Discard,
    Watch,
    Unwatch,
    /// It is malformed, or the proxy refuses it on any pool.
    #[default]
    Refused,
}

impl CommandTable {
    /// Takes a node's reply to `COMMAND`, in RESP2.
    pub fn learn(&mut self, reply: &[u8]) {
        for info in elements(reply).into_iter().flatten().filter_map(CommandInfo::read) {
            self.learned.insert(info.name.clone().into(), info);
        }
    }

    pub fn usage<'a>(&mut self, words: impl ExactSizeIterator<Item = &'a [u8]>) -> &Usage {
        let Self { learned, scripts, parser, frame, usage } = self;
        frame.clear();
        frame.push(b'*');
        frame.extend_from_slice(itoa::Buffer::new().format(words.len()).as_bytes());
        frame.extend_from_slice(b"\r\n");
        words.for_each(|word| write_string(word, frame));
        parser.reset();
        usage.clear();
        if let Ok(Some(_)) = parser.parse(frame, Limits::USUAL) {
            let command = parser.command(frame);
            match lookup::find(command) {
                Ok(Some(spec)) => {
                    usage.describe(spec, command);
                    usage.may_make_up_keys = scripts.judge(spec.name, command);
                }
                Ok(None) => match learned.get(&command.word(0).to_ascii_lowercase()) {
                    Some(info) => {
                        learning::spec(info, command).map(|it| usage.describe(&it, command)).ok();
                    }
                    None => usage.guess(command),
                },
                Err(_) => {}
            }
        }
        usage
    }
}

impl Scripts {
    fn judge(&mut self, name: &str, command: Command<'_>) -> bool {
        match name {
            "eval" | "eval_ro" => self.read(command.word(1)),
            "evalsha" | "evalsha_ro" => self.recall(command.word(1)).unwrap_or(false),
            "script|load" => {
                self.read(command.word(2));
                false
            }
            _ => false,
        }
    }

    fn read(&mut self, source: &[u8]) -> bool {
        let id = Sha1::digest(source)[..8].iter().fold(0, |id, &byte| id << 8 | u64::from(byte));
        let verdict = self.0.get(&id).copied().unwrap_or_else(|| !uses_only_declared_keys(source));
        if self.0.len() < MOST_SCRIPTS {
            self.0.insert(id, verdict);
        }
        verdict
    }

    fn recall(&self, sha: &[u8]) -> Option<bool> {
        let id = u64::from_str_radix(str::from_utf8(sha.get(..16)?).ok()?, 16).ok()?;
        self.0.get(&id).copied()
    }
}

impl Usage {
    fn clear(&mut self) {
        self.name.clear();
        self.keys.clear();
        self.patterns.clear();
        (self.role, self.is_splittable, self.may_make_up_keys) = (Role::Refused, false, false);
    }

    fn describe(&mut self, spec: &Spec<'_>, command: Command<'_>) {
        self.name.push_str(spec.name);
        self.is_splittable = SPLITTABLE.contains(&spec.name);
        self.role = match spec.kind {
            Kind::Local(Local::Multi) => Role::Multi,
            Kind::Local(Local::Exec) => Role::Exec,
            Kind::Local(Local::Discard | Local::Reset) => Role::Discard,
            Kind::Local(Local::Watch) => Role::Watch,
            Kind::Local(Local::Unwatch) => Role::Unwatch,
            Kind::Split(_) => Role::Split,
            Kind::Span(span) if !span.needs_only_home() => Role::EveryNode,
            Kind::OneNode(_) => Role::OneNode,
            _ if spec.keys() == Keys::Script => Role::Script,
            _ => Role::Whole,
        };
        let note_key = |at| {
            self.keys.push(at);
            Ok(())
        };
        spec.keys().each(command, note_key).ok();
        let follows = |at: usize, option| command.word_is(at - 1, option);
        let is_pattern = |&at: &usize| match spec.name {
            "keys" => true,
            "scan" => follows(at, "match"),
            _ => (follows(at, "by") || follows(at, "get")) && command.word(at).contains(&b'*'),
        };
        if spec.keys() == Keys::Sort || matches!(spec.name, "keys" | "scan") {
            self.patterns.extend((1..command.len()).filter(is_pattern));
        }
    }

    /// Some families span the server whatever keys they declare, which their name alone tells.
    fn guess(&mut self, command: Command<'_>) {
        let name = command.word(0);
        if lookup::is_family(command)
            || !(1..=LONGEST_NAME).contains(&name.len())
            || !name.iter().all(u8::is_ascii_graphic)
        {
            return;
        }
        let mut with_one_key = b"*6\r\n".to_vec();
        write_string(name, &mut with_one_key);
        with_one_key.extend_from_slice(b":-1\r\n*0\r\n:1\r\n:1\r\n:1\r\n");
        let Some(info) = CommandInfo::read(&with_one_key) else { return };
        self.role = match learning::spec(&info, command) {
            Ok(Spec { kind: Kind::OneNode(_), .. }) => Role::OneNode,
            _ => Role::Unknown,
        };
        self.name = info.name;
    }
}
