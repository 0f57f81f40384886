//! The table, against a real server's own account of its commands and against the manual.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::net::TcpStream;

use redis::Value;
use ringway_testkit::Redis;

use super::keys::Keys;
use super::pubsub::Topic::ShardChannel;
use super::table::{Kind, REFUSED, Spec, TABLE};
use crate::wire::redis::command_info::CommandInfo;
use crate::wire::redis::encode;
use crate::wire::redis::reply::elements;
use crate::wire::redis::request::{Command, Parser};
use crate::wire::{Effect, Limits};

type Version = (u32, u32, u32);

/// Commands that a server may lack, and the Redis from which none does.
#[rustfmt::skip]
const NEWER: &[(Version, &str)] = &[
    ((7, 0, 0), "eval_ro evalsha_ro expiretime fcall fcall_ro function lcs lmpop pexpiretime quit \
                 sintercard sort_ro zintercard zmpop blmpop bzmpop spublish ssubscribe sunsubscribe"),
    ((7, 2, 0), "client|setinfo waitaof"),
    ((8, 8, 0), "delex digest hexpire hexpireat hexpiretime hgetdel hgetex hpersist hpexpire hpexpireat \
                 hpexpiretime hpttl hsetex httl msetex xackdel xdelex"),
    ((8, 8, 0), "arcount ardel ardelrange arget argetrange argrep arinfo arinsert arlastitems arlen armget \
                 armset arnext arop arring arscan arseek arset increx vadd vcard vdim vemb vgetattr vinfo \
                 vismember vlinks vrandmember vrange vrem vsetattr vsim xcfgset xidmprecord xnack"),
    // Only Valkey has it.
    ((u32::MAX, 0, 0), "delifeq"),
];

/// Commands of three words, and the Redis that gave them optional ones.
const WIDENED: &[(Version, &str)] =
    &[((7, 0, 0), "expire expireat pexpire pexpireat xsetid"), ((7, 2, 0), "zrank zrevrank")];

fn is_before(changes: &[(Version, &str)], name: &str, version: Version) -> bool {
    changes.iter().any(|(since, names)| version < *since && names.split(' ').any(|it| it == name))
}

/// For each command whose keys are not at fixed places. Some keys look like options.
const SAMPLES: &str = "\
sort k by store limit 0 1 get store store d
sort_ro k by nosort
lmpop 2 a b left
zmpop 2 a b min count 3
blmpop 0 2 a b left
bzmpop 0 2 a b min
sintercard 2 a b limit 1
zdiff 2 a b withscores
zinter 2 a b weights 1 2
zunion 1 a
zintercard 2 a b
zdiffstore d 2 a b
zinterstore d 2 a b aggregate min
zunionstore d 1 a
georadius k 0 0 1 km count 1 store d
georadiusbymember k store 1 km storedist d
xread count 1 block 0 streams block streams 0 0
xreadgroup group block count count 1 noack streams a b > >
eval s 2 a b c
eval_ro s 1 a b
evalsha s 2 a b c
evalsha_ro s 1 a
fcall f 2 a b c
fcall_ro f 1 a
msetex 2 a 1 b 2 ex 5";

struct Described {
    arity: i64,
    flags: Vec<String>,
    has_keys: bool,
}

fn describe(entries: Vec<Vec<Value>>, into: &mut BTreeMap<String, Described>) {
    fn field<T: redis::FromRedisValue>(entry: &[Value], at: usize) -> T {
        redis::from_redis_value_ref(&entry[at]).unwrap()
    }
    for entry in entries {
        let flags: Vec<String> = field(&entry, 2);
        // Before 7.0 an entry has no key specifications, and no subcommands.
        let has_keys = match entry.get(8) {
            Some(_) => !field::<Vec<Value>>(&entry, 8).is_empty(),
            None => field::<i64>(&entry, 3) > 0 || flags.iter().any(|flag| flag == "movablekeys"),
        };
        let name = field::<String>(&entry, 0).to_lowercase();
        into.insert(name, Described { arity: field(&entry, 1), flags, has_keys });
        if entry.len() > 9 {
            describe(field(&entry, 9), into);
        }
    }
}

fn commands_of(server: &Redis) -> BTreeMap<String, Described> {
    let mut commands = BTreeMap::new();
    describe(server.ask("COMMAND"), &mut commands);
    commands
}

/// The entries that the server has too. It may lack only those that are newer than it.
fn known(server: &Redis) -> impl Iterator<Item = (&'static Spec<'static>, Described)> {
    let (mut commands, version) = (commands_of(server), server.version());
    TABLE.iter().filter_map(move |spec| {
        let described = commands.remove(spec.name);
        let may_lack = is_before(NEWER, spec.name, version)
            || (version < (7, 0, 0) && spec.name.contains('|'));
        assert!(described.is_some() || may_lack, "{}", spec.name);
        Some((spec, described?))
    })
}

/// The entries that the server's account of `spec` covers: before 7.0, its subcommands too.
fn covered(spec: &Spec, version: Version) -> impl Iterator<Item = &'static Spec<'static>> {
    TABLE.iter().filter(move |it| {
        it.name == spec.name
            || (version < (7, 0, 0) && it.name.split('|').next() == Some(spec.name))
    })
}

#[test]
fn arities_and_write_flags_are_the_servers() {
    let server = Redis::start();
    let version = server.version();
    for (spec, described) in known(&server) {
        let arity = if is_before(WIDENED, spec.name, version) { -spec.arity } else { spec.arity };
        assert_eq!(i64::from(arity), described.arity, "{}", spec.name);
        // Only a script itself says whether it writes.
        let may_write = described.flags.iter().any(|flag| flag == "write")
            || ["eval", "evalsha", "fcall"].contains(&spec.name);
        let writes = covered(spec, version).any(|it| it.effect == Effect::Write);
        assert_eq!(writes, may_write, "{}", spec.name);
    }
}

#[test]
fn keys_are_where_the_server_finds_them() {
    let server = Redis::start();
    let version = server.version();
    // Redis counts a shard channel as a key that is none.
    let names_shard =
        |spec: &Spec| matches!(spec.kind, Kind::PublishToShard | Kind::Subscribe(ShardChannel, _));
    for (spec, described) in known(&server).filter(|(spec, _)| !names_shard(spec)) {
        let has_keys = covered(spec, version).any(|it| it.keys() != Keys::None);
        assert_eq!(has_keys, described.has_keys, "{}", spec.name);
        let keys = spec.keys();
        if keys == Keys::None {
            continue;
        }
        let words = sample_of(spec, &described);
        let (frame, mut parser) = (encode(&words), Parser::default());
        parser.parse(&frame, Limits::USUAL).unwrap();
        let mut expected: Vec<String> = {
            let asked =
                redis::cmd("COMMAND").arg("GETKEYS").arg(&words).query(&mut server.connect());
            asked.unwrap_or_else(|error| panic!("{words:?}: {error}"))
        };
        expected.sort();
        assert_eq!(found(keys, parser.command(&frame)), expected, "{}", spec.name);
    }
}

/// The same parser reads what a node says of a module's commands.
#[test]
fn the_servers_own_account_finds_the_same_keys_as_the_table() {
    let server = Redis::start();
    let mut told = 0;
    for (spec, described) in known(&server).filter(|(spec, _)| spec.keys() != Keys::None) {
        let (frame, mut parser) = (encode(sample_of(spec, &described)), Parser::default());
        parser.parse(&frame, Limits::USUAL).unwrap();
        let info = CommandInfo::read(
            elements(&raw_reply(&server, ["COMMAND", "INFO", spec.name])).unwrap().next().unwrap(),
        );
        let keys = info.unwrap().keys;
        // These samples have keys that look like options, which only the command's own code tells apart.
        if !keys.is_empty() && !["georadiusbymember", "xreadgroup"].contains(&spec.name) {
            let [learned, known] =
                [Keys::Listed(&keys), spec.keys()].map(|it| found(it, parser.command(&frame)));
            assert_eq!(learned, known, "{}", spec.name);
            told += 1;
        }
    }
    assert!(told > 100, "{told}");
}

fn raw_reply(server: &Redis, words: [&str; 3]) -> Vec<u8> {
    let (mut stream, mut reply) = (TcpStream::connect(server.address()).unwrap(), Vec::new());
    stream.write_all(&[encode(words), encode(["QUIT"])].concat()).unwrap();
    stream.read_to_end(&mut reply).unwrap();
    reply
}

fn sample_of(spec: &Spec, described: &Described) -> Vec<String> {
    let sample = SAMPLES.lines().find(|line| line.split(' ').next() == Some(spec.name));
    let is_movable = described.flags.iter().any(|flag| flag == "movablekeys");
    assert_eq!(sample.is_some(), is_movable, "{}", spec.name);
    let mut words: Vec<_> =
        sample.unwrap_or(spec.name).split([' ', '|']).map(str::to_owned).collect();
    let length = described.arity.unsigned_abs() as usize + if described.arity < 0 { 4 } else { 0 };
    words.extend((words.len()..length).filter(|_| sample.is_none()).map(|at| format!("w{at}")));
    words
}

/// Sorted, since Redis 6.2 names a destination last.
fn found(keys: Keys, command: Command) -> Vec<String> {
    let mut found = Vec::new();
    let visit = |at| {
        found.push(String::from_utf8(command.word(at).into()).unwrap());
        Ok(())
    };
    keys.each(command, visit).unwrap();
    found.sort();
    found
}

#[test]
fn every_command_of_the_server_is_served_or_refused_with_a_reason() {
    let server = Redis::start();
    // Redis 6.2 lists the words by which it knows HTTP. The proxy hangs up on them too.
    let served = TABLE.iter().map(|spec| spec.name);
    let listed: BTreeSet<_> = served.chain(refused()).chain(["host:", "post"]).collect();
    let commands = commands_of(&server);
    let is_listed = |name: &str| {
        let (family, subcommand) = name.split_once('|').unwrap_or((name, ""));
        // Valkey has further subcommands, which the proxy learns.
        listed.contains(name)
            || subcommand == "help"
            || (server.is_valkey() && listed.contains(family) && !commands[name].has_keys)
            || family == "command"
            || refused().any(|it| it == family)
    };
    let missing: Vec<_> = commands.keys().filter(|name| !is_listed(name)).collect();
    assert_eq!(missing, [""; 0]);
}

#[test]
fn the_manual_lists_exactly_these_commands() {
    let manual = include_str!("../../../../../docs/proxy.md");
    let table =
        manual.split("\n## Redis commands\n").nth(1).unwrap().split("\n## ").next().unwrap();
    let table = table.split("\n### Blocking").next().unwrap();
    let rows = table.lines().filter_map(|row| row.split('|').nth(2));
    let shown = rows.flat_map(|cell| cell.split('`').skip(1).step_by(2));
    let shown: BTreeSet<_> = shown.map(|name| name.to_lowercase().replace(' ', "|")).collect();
    let served = TABLE.iter().filter(|spec| spec.kind != Kind::Subcommands).map(|spec| spec.name);
    assert_eq!(shown, served.chain(refused()).map(str::to_owned).collect());
}

fn refused() -> impl Iterator<Item = &'static str> {
    REFUSED.iter().flat_map(|(_, names)| names.split(' '))
}
