//! Which of a script's variables can only hold a declared key.
//!
//! Scopes are not told apart: a name counts only if all that is ever given that name does.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::tokens::Tokens;

/// How many names a key may be passed through.
const MOST_ALIASES: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// `KEYS`, or what a function gets in its place.
    KeyList,
    Key,
    /// `redis.call` or `redis.pcall`.
    Call,
}

enum Source<'a> {
    Expression(Range<usize>),
    ElementOf(&'a str),
    KeyList,
    Unknown,
}

pub(super) struct Variables<'t, 'a> {
    tokens: &'t Tokens<'a>,
    sources: FxHashMap<&'a str, Vec<Source<'a>>>,
    roles: FxHashMap<&'a str, Role>,
    /// The tokens that are given a value there, and not read.
    targets: FxHashSet<usize>,
    /// By where each value starts, the name that it is given.
    receivers: FxHashMap<usize, &'a str>,
}

impl<'t, 'a> Variables<'t, 'a> {
    pub(super) fn of(tokens: &'t Tokens<'a>) -> Self {
        let (roles, targets, receivers) = Default::default();
        let sources = FxHashMap::from_iter([("KEYS", vec![Source::KeyList])]);
        let mut all = Self { tokens, sources, roles, targets, receivers };
        let callbacks = callbacks(tokens);
        for at in 0..tokens.len() {
            match tokens.at(at) {
                "function" => all.note_parameters(at, callbacks.contains(&at)),
                "for" => all.note_loop(at),
                _ if tokens.is_assignment(at) => all.note_assignment(at),
                _ => {}
            }
        }
        // Whoever is handed a list can change it.
        for at in (0..tokens.len()).filter(|&at| tokens.is_variable(at)) {
            let is_list = |it: &&mut Vec<_>| matches!(it[..], [Source::KeyList, ..]);
            if !all.targets.contains(&at) && !only_reads_table(tokens, at) {
                let list = all.sources.get_mut(tokens.at(at)).filter(is_list);
                list.into_iter().for_each(|it| it.push(Source::Unknown));
            }
        }
        for _ in 0..=MOST_ALIASES {
            let roles = all.sources.iter().filter_map(|(name, it)| Some((*name, all.common(it)?)));
            all.roles = roles.collect();
        }
        all
    }

    pub(super) fn role(&self, expression: Range<usize>) -> Option<Role> {
        let is_one_index = self.tokens.partner(expression.start + 1) + 1 == expression.end;
        match self.tokens.within(expression) {
            ["redis" | "server", ".", "call" | "pcall"] => Some(Role::Call),
            [name] => self.roles.get(name).copied(),
            [list, "[", ..] if is_one_index => self.element_of(list),
            _ => None,
        }
    }

    pub(super) fn is_target(&self, at: usize) -> bool {
        self.targets.contains(&at)
    }

    /// Whether the value that starts here is given a name that only ever stands for a call.
    pub(super) fn is_named_call(&self, at: usize) -> bool {
        self.receivers.get(&at).is_some_and(|name| self.roles.get(name) == Some(&Role::Call))
    }

    fn element_of(&self, list: &str) -> Option<Role> {
        (self.roles.get(list) == Some(&Role::KeyList)).then_some(Role::Key)
    }

    fn common(&self, sources: &[Source<'_>]) -> Option<Role> {
        let mut roles = sources.iter().map(|source| match source {
            Source::Expression(range) => self.role(range.clone()),
            Source::ElementOf(list) => self.element_of(list),
            Source::KeyList => Some(Role::KeyList),
            Source::Unknown => None,
        });
        let first = roles.next()?;
        first.filter(|_| roles.all(|role| role == first))
    }

    fn bind(&mut self, at: usize, source: Source<'a>) {
        self.targets.insert(at);
        self.sources.entry(self.tokens.at(at)).or_default().push(source);
    }

    fn note_parameters(&mut self, function: usize, is_callback: bool) {
        let tokens = self.tokens;
        let Some(open) = (function..tokens.partner(function)).find(|&at| tokens.at(at) == "(")
        else {
            return;
        };
        for at in (open + 1..tokens.partner(open)).step_by(2) {
            let is_list = is_callback && at == open + 1;
            self.bind(at, if is_list { Source::KeyList } else { Source::Unknown });
        }
    }

    fn note_loop(&mut self, start: usize) {
        let tokens = self.tokens;
        if let [_, ",", _, "in", "ipairs" | "pairs", "(", list, ")", "do"] =
            tokens.within(start + 1..start + 10)
        {
            self.bind(start + 1, Source::Unknown);
            return self.bind(start + 3, Source::ElementOf(list));
        }
        for name in tokens.expressions(start + 1) {
            self.bind(name.start, Source::Unknown);
        }
    }

    fn note_assignment(&mut self, equals: usize) {
        let (tokens, mut end, mut targets) = (self.tokens, equals, Vec::new());
        while let Some(start) = target_start(tokens, end) {
            targets.push(start..end);
            end = if tokens.before(start) == "," { start - 1 } else { 0 };
        }
        let mut values = tokens.expressions(equals + 1).into_iter();
        for target in targets.into_iter().rev() {
            // To assign to a field is to change the table.
            match values.next().filter(|_| target.len() == 1) {
                Some(value) => {
                    self.receivers.insert(value.start, tokens.at(target.start));
                    self.bind(target.start, Source::Expression(value));
                }
                None => self.bind(target.start, Source::Unknown),
            }
        }
    }
}

/// Goes back over something like `a.b[c]`.
fn target_start(tokens: &Tokens<'_>, end: usize) -> Option<usize> {
    let mut at = end.checked_sub(1)?;
    while !tokens.is_variable(at) {
        at = tokens.partner(at).min(at).checked_sub(1)?;
    }
    Some(at)
}

fn only_reads_table(tokens: &Tokens<'_>, at: usize) -> bool {
    let readers = ["ipairs", "pairs", "unpack", "concat", "getn"];
    tokens.at(at + 1) == "["
        || matches!(tokens.before(at), "#" | "return")
        || (tokens.before(at) == "(" && readers.contains(&tokens.before(at - 1)))
}

/// Where each function starts that only Redis calls, with the declared keys as its first argument.
fn callbacks(tokens: &Tokens<'_>) -> FxHashSet<usize> {
    let mut uses = FxHashMap::<_, Vec<_>>::default();
    for at in (0..tokens.len()).filter(|&at| tokens.is_variable(at)) {
        uses.entry(tokens.at(at)).or_default().push(at);
    }
    let registered = |at: usize| match tokens.within(at..at + 4) {
        ["register_function", "(", _, ","] => Some(at + 4),
        ["callback", "=", ..] if !tokens.is_assignment(at + 1) => Some(at + 2),
        _ => None,
    };
    let function = |at: usize| match uses.get(tokens.at(at))?[..] {
        _ if tokens.at(at) == "function" => Some(at),
        [declared, _] if tokens.before(declared) == "function" => Some(declared - 1),
        _ => None,
    };
    (0..tokens.len()).filter_map(registered).filter_map(function).collect()
}
