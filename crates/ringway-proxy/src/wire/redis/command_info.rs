//! A node's own account of a command, from `COMMAND INFO`.

use super::reply::{elements, integer, pairs, text};
use super::request::Command;
use crate::wire::number;

pub(crate) struct CommandInfo {
    /// In lower case. A subcommand's is as in `object|encoding`.
    pub(crate) name: String,
    /// With its ACL categories, which start with `@`.
    flags: Vec<String>,
    /// Empty if it names no key, or if its keys cannot be told.
    pub(crate) keys: Vec<KeySpec>,
    pub(crate) subcommands: Vec<Self>,
}

/// Where a run of keys starts and ends. Positions count from the command's name.
#[derive(PartialEq, Debug)]
pub(crate) struct KeySpec {
    start: Start,
    end: End,
    step: usize,
}

#[derive(PartialEq, Debug)]
enum Start {
    At(usize),
    /// After this word, which is looked for from there on or, if that is negative, backwards.
    After(String, i64),
}

#[derive(PartialEq, Debug)]
enum End {
    /// The last key counts from the start or, if negative, from the end. Only one in `share` of the
    /// words that are left is then a key.
    Range { last: i64, share: usize },
    /// Both count from the start.
    Counted { count_at: usize, first: usize },
}

impl CommandInfo {
    /// `None` for the nil that stands for an unknown command.
    pub(crate) fn read(entry: &[u8]) -> Option<Self> {
        let fields: Vec<_> = elements(entry)?.collect();
        let list = |at: usize| fields.get(at).and_then(|it| elements(it)).into_iter().flatten();
        let flags: Vec<_> = list(2).chain(list(6)).filter_map(lower_case).collect();
        let specs: Vec<_> = list(8).map(KeySpec::read).collect();
        let is_movable = flags.iter().any(|flag| flag == "movablekeys");
        let keys = match specs.into_iter().collect::<Option<Vec<_>>>() {
            Some(specs) if specs.is_empty() && !is_movable => {
                KeySpec::of_range(fields.get(3..6)?).into_iter().collect()
            }
            // Then the module's own code finds the keys, and the specification may not have them all.
            Some(specs) if !is_movable || !specs.iter().all(KeySpec::is_fixed) => specs,
            _ => Vec::new(),
        };
        let subcommands = list(9).filter_map(Self::read).collect();
        Some(Self { name: lower_case(fields.first()?)?, flags, keys, subcommands })
    }

    pub(crate) fn is(&self, flag: &str) -> bool {
        self.flags.iter().any(|it| it == flag)
    }
}

fn lower_case(reply: &[u8]) -> Option<String> {
    Some(String::from_utf8_lossy(text(reply)?).to_ascii_lowercase())
}

fn field<'a>(map: &'a [u8], name: &str) -> Option<&'a [u8]> {
    pairs(map)?.find(|(it, _)| *it == name.as_bytes()).map(|(_, value)| value)
}

fn whole(reply: &[u8]) -> Option<usize> {
    u32::try_from(integer(reply)?).ok().map(|it| it as usize)
}

impl KeySpec {
    /// `None` if it does not tell all of its keys.
    fn read(spec: &[u8]) -> Option<Self> {
        if elements(field(spec, "flags")?)?.filter_map(text).any(|flag| flag == b"incomplete") {
            return None;
        }
        let part = |name| field(field(spec, name)?, "spec");
        let (start, end) = (part("begin_search")?, part("find_keys")?);
        let start = match field(start, "index") {
            Some(index) => Start::At(whole(index)?),
            None => Start::After(
                lower_case(field(start, "keyword")?)?,
                integer(field(start, "startfrom")?)?,
            ),
        };
        let count = |name| whole(field(end, name)?);
        let step = count("keystep").filter(|&step| step > 0)?;
        let end = match field(end, "lastkey") {
            Some(last) => End::Range { last: integer(last)?, share: count("limit")?.max(1) },
            None => End::Counted { count_at: count("keynumidx")?, first: count("firstkey")? },
        };
        Some(Self { start, end, step })
    }

    /// From the first key, the last and the step, which is all that servers before 7.0 give.
    fn of_range(fields: &[&[u8]]) -> Option<Self> {
        let [first, step] = [0, 2].map(|at| whole(fields[at]).filter(|&it| it > 0));
        let (first, last) = (first?, integer(fields[1])?);
        let last = if last < 0 { last } else { (last - first as i64).max(0) };
        Some(Self { start: Start::At(first), end: End::Range { last, share: 1 }, step: step? })
    }

    fn is_fixed(&self) -> bool {
        matches!((&self.start, &self.end), (Start::At(_), End::Range { share: 1, .. }))
    }

    /// There are none in a command that is too malformed to tell.
    pub(crate) fn positions(&self, command: Command<'_>) -> impl Iterator<Item = usize> + use<> {
        self.span(command).unwrap_or(0..0).step_by(self.step)
    }

    fn span(&self, command: Command<'_>) -> Option<std::ops::Range<usize>> {
        let (length, size) = (command.len(), |offset: i64| offset.unsigned_abs() as usize);
        let start = match &self.start {
            Start::At(at) => *at,
            Start::After(word, from @ 0..) => {
                (size(*from)..length).find(|&at| command.word_is(at, word))? + 1
            }
            Start::After(word, from) => {
                (1..=length.checked_sub(size(*from))?).rfind(|&at| command.word_is(at, word))? + 1
            }
        };
        let (first, count) = match self.end {
            End::Range { last: last @ 0.., .. } => (start, size(last) + 1),
            End::Range { last, share } => {
                (start, (length.checked_sub(start)? / share + 1).checked_sub(size(last))?)
            }
            End::Counted { count_at, first } => {
                let count: usize = number(command.word(start + count_at))?;
                (start + first, count.checked_mul(self.step)?)
            }
        };
        Some(first..first.saturating_add(count).min(length))
    }
}
