//! The table, against a real server's own account of its commands and against the manual.

use std::collections::{BTreeMap, BTreeSet};

use redis::Value;
use ringway_testkit::Redis;

use super::encode;
use super::keys::Keys;
use super::request::Parser;
use super::table::{Kind, REFUSED, Spec, TABLE};
use crate::protocol::Limits;
use crate::route::Effect;

/// Newer than Redis 7.0, and checked only against a server that has them.
const NEWER: &str = "client|setinfo delex digest msetex hexpire hexpireat hexpiretime hgetdel hgetex hpersist \
    hpexpire hpexpireat hpexpiretime hpttl hsetex httl xackdel xdelex";

/// For each command whose keys are not at fixed places. Some keys look like options.
const SAMPLES: &str = "\
sort k by store limit 0 1 get store store d
sort_ro k by nosort
lmpop 2 a b left
zmpop 2 a b min count 3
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
xread count 1 streams block streams 0 0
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
        let has_keys = !field::<Vec<Value>>(&entry, 8).is_empty();
        into.insert(
            field(&entry, 0),
            Described { arity: field(&entry, 1), flags: field(&entry, 2), has_keys },
        );
        describe(field(&entry, 9), into);
    }
}

fn commands_of(server: &Redis) -> BTreeMap<String, Described> {
    let mut commands = BTreeMap::new();
    describe(server.ask("COMMAND"), &mut commands);
    commands
}

fn known(
    commands: &BTreeMap<String, Described>,
) -> impl Iterator<Item = (&'static Spec, &Described)> {
    TABLE.iter().filter_map(|spec| {
        let described = commands.get(spec.name);
        assert!(
            described.is_some() || NEWER.split(' ').any(|name| name == spec.name),
            "{}",
            spec.name
        );
        Some((spec, described?))
    })
}

#[test]
fn arities_and_write_flags_are_the_servers() {
    let commands = commands_of(&Redis::start());
    for (spec, described) in known(&commands) {
        // Redis 7.2 gave these an optional word.
        let arity =
            if spec.name.ends_with("rank") && described.arity == 3 { -3 } else { described.arity };
        assert_eq!(i64::from(spec.arity), arity, "{}", spec.name);
        // Only a script itself says whether it writes.
        let may_write = described.flags.iter().any(|flag| flag == "write")
            || ["eval", "evalsha", "fcall"].contains(&spec.name);
        assert_eq!(spec.effect == Effect::Write, may_write, "{}", spec.name);
    }
}

#[test]
fn keys_are_where_the_server_finds_them() {
    let server = Redis::start();
    let commands = commands_of(&server);
    for (spec, described) in known(&commands) {
        let keys = spec.keys().unwrap_or(Keys::None);
        assert_eq!(keys != Keys::None, described.has_keys, "{}", spec.name);
        if keys == Keys::None {
            continue;
        }
        let sample = SAMPLES.lines().find(|line| line.split(' ').next() == Some(spec.name));
        let is_movable = described.flags.iter().any(|flag| flag == "movablekeys");
        assert_eq!(sample.is_some(), is_movable, "{}", spec.name);
        let mut words: Vec<_> =
            sample.unwrap_or(spec.name).split([' ', '|']).map(str::to_owned).collect();
        let length =
            described.arity.unsigned_abs() as usize + if described.arity < 0 { 4 } else { 0 };
        words.extend((words.len()..length).filter(|_| sample.is_none()).map(|at| format!("w{at}")));

        let (frame, mut parser, mut found) = (encode(&words), Parser::default(), Vec::new());
        parser.parse(&frame, Limits::USUAL).unwrap();
        let visit = |at: usize| {
            found.push(words[at].clone());
            Ok(())
        };
        keys.each(parser.command(&frame), visit).unwrap();
        let expected: Vec<String> = {
            let asked =
                redis::cmd("COMMAND").arg("GETKEYS").arg(&words).query(&mut server.connect());
            asked.unwrap_or_else(|error| panic!("{words:?}: {error}"))
        };
        assert_eq!(found, expected, "{}", spec.name);
    }
}

#[test]
fn every_command_of_redis_7_is_served_or_refused_with_a_reason() {
    let server = Redis::start();
    let listed: BTreeSet<_> = TABLE.iter().map(|spec| spec.name).chain(refused()).collect();
    let commands = commands_of(&server);
    let wanted =
        commands.iter().filter(|(name, described)| !name.contains('|') || described.has_keys);
    let missing: Vec<_> =
        wanted.map(|(name, _)| name).filter(|name| !listed.contains(name.as_str())).collect();
    assert_eq!(missing, [""; 0]);
}

#[test]
fn the_manual_lists_exactly_these_commands() {
    let manual = include_str!("../../../../docs/proxy.md");
    let table =
        manual.split("\n## Redis commands\n").nth(1).unwrap().split("\n## ").next().unwrap();
    let rows = table.lines().filter_map(|row| row.split('|').nth(2));
    let shown = rows.flat_map(|cell| cell.split('`').skip(1).step_by(2));
    let shown: BTreeSet<_> = shown.map(|name| name.to_lowercase().replace(' ', "|")).collect();
    let served = TABLE.iter().filter(|spec| spec.kind != Kind::Subcommands).map(|spec| spec.name);
    assert_eq!(shown, served.chain(refused()).map(str::to_owned).collect());
}

fn refused() -> impl Iterator<Item = &'static str> {
    REFUSED.iter().flat_map(|(_, names)| names.split(' '))
}
