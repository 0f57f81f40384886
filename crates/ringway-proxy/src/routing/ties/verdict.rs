//! What a move would do to the keys that clients use together.

use ringway::{Group, Placement};
use ringway_backend::quoted_key;
use ringway_reshard::Verdict;
use rustc_hash::FxHashSet;

use super::cure::GroupCure;
use super::tie::{Layout, Script, Tie, TieKind};
use super::{Sources, Ties};
use crate::lock;

/// Of objections, and of warnings.
const MOST_LINES: usize = 20;

struct Change<'a> {
    old: Layout<'a>,
    new: Layout<'a>,
}

impl Ties {
    /// One line for each kind of request.
    pub(crate) fn verdict(&self, old: &Placement, new: &Placement) -> Verdict {
        let change = Change { old: Layout::of(old), new: Layout::of(new) };
        let (sample, sources) = (lock(&self.sample), lock(&self.sources));
        let mut families = FxHashSet::default();
        let mut lines = |judge: &dyn Fn(&Tie) -> Option<String>| {
            let lines = sample.entries.iter().filter_map(|entry| {
                let line = (!families.contains(&entry.family())).then(|| judge(&entry.tie))??;
                families.insert(entry.family()).then_some(line)
            });
            lines.take(MOST_LINES).collect::<Vec<_>>()
        };
        let mut objections = Vec::from_iter(self.one_node_objection(&change));
        objections.extend(lines(&|tie| change.objection(tie, &sources)));
        Verdict { objections, warnings: lines(&|tie| change.warning(tie, &sources)) }
    }

    /// The first objection to a move that is under way. Each tie is tested once, since a hold waits for this.
    pub(crate) fn objection(&self, old: &Placement, new: &Placement, term: u64) -> Option<String> {
        let change = Change { old: Layout::of(old), new: Layout::of(new) };
        let (mut sample, sources) = (lock(&self.sample), lock(&self.sources));
        let mut untested = sample.entries.iter_mut().filter(|it| it.cleared_in != Some(term));
        self.one_node_objection(&change).or_else(|| {
            untested.find_map(|entry| {
                let objection = change.objection(&entry.tie, &sources);
                entry.cleared_in = objection.is_none().then_some(term);
                objection
            })
        })
    }

    fn one_node_objection(&self, change: &Change<'_>) -> Option<String> {
        let is_spread = change.old.has_one_node && !change.new.has_one_node;
        let command = lock(&self.one_node_command).clone().filter(|_| is_spread)?;
        Some(format!(
            "{command} was used, which works only on a pool of one node; keep to one node, or stop using it and restart the proxy"
        ))
    }
}

impl Change<'_> {
    fn objection(&self, tie: &Tie, sources: &Sources) -> Option<String> {
        if self.old.parted(tie).is_some() {
            return None;
        }
        let (subject, keys) = (subject(tie), tie.keys.iter().map(Vec::as_slice));
        let cure = || GroupCure::for_keys(keys.clone(), self.new.placement);
        if let Some(pair) = self.new.parted(tie) {
            let [first, other] = pair.map(quoted_key);
            let which = if tie.kind == TieKind::Pattern { "keys that start with " } else { "" };
            let is_spread = |key| self.new.placement.group(key).is_none();
            let or_split = match tie.kind == TieKind::Splittable && keys.clone().all(is_spread) {
                true => ", or set split_transactions = true if it need not be atomic",
                false => "",
            };
            return Some(format!(
                "{subject} used {first} and {which}{other}, which would be on different nodes; {}{or_split}",
                cure()
            ));
        }
        let TieKind::Script(script) = &tie.kind else { return None };
        let is_loosened =
            |key: &&[u8]| self.old.keeps_together(key) && !self.new.keeps_together(key);
        // One with no key runs where the empty key's group is.
        let key = keys.clone().chain(tie.keys.is_empty().then_some(&[][..])).find(is_loosened)?;
        let (doubt, other_cure) = match (sources.is_safe(script), script) {
            (Some(true), _) => return None,
            (Some(false), _) => ("it may build other key names", ""),
            (None, Script::Lua(..)) => (
                "it may build other key names (the proxy has not seen its source)",
                ", or let every proxy see its source by sending each SCRIPT LOAD",
            ),
            (None, Script::Function(_)) => (
                "it may build other key names (the proxy has not seen its source)",
                ", or allow the proxy to run FUNCTION LIST so that it can read the source",
            ),
        };
        Some(match tie.keys.is_empty() {
            true => format!(
                "{subject} declares no key, and {doubt}, which would be on other nodes; \
                 add a group for all keys that are not spread ([[groups]] name = \"main\", prefixes = [\"\"]){other_cure}"
            ),
            false => format!(
                "{subject} declared {}, and {doubt}, which would be on other nodes; {}{other_cure}",
                quoted_key(key),
                cure()
            ),
        })
    }

    fn warning(&self, tie: &Tie, sources: &Sources) -> Option<String> {
        if self.old.parted(tie).is_some() {
            return None;
        } else if self.new.leaves_to_chance(tie) && !self.old.leaves_to_chance(tie) {
            let [first, second] = [0, 1].map(|at| quoted_key(&tie.keys[at]));
            let cure = GroupCure::for_keys(tie.keys.iter().map(Vec::as_slice), self.new.placement);
            return Some(format!(
                "{} used {first} and {second}, which will share a node only by chance; if it also uses others like them, {cure}",
                subject(tie)
            ));
        }
        let TieKind::Script(script) = &tie.kind else { return None };
        let key = tie.keys.first().map_or(&[][..], Vec::as_slice);
        let was_with_others = self.old.keeps_with_others(key);
        (was_with_others && self.regroups() && sources.is_safe(script) != Some(true)).then(|| {
            let declared = match tie.keys.first() {
                Some(key) => format!("declared {}", quoted_key(key)),
                None => "declares no key".to_owned(),
            };
            format!(
                "{} {declared}, and may build other key names; only `ringway advise` can see \
                 whether it also touches a prefix that is spread",
                subject(tie)
            )
        })
    }

    /// Whether keys that were sure to share a node may no longer be.
    fn regroups(&self) -> bool {
        let [old, new] = [&self.old, &self.new].map(|it| it.placement.topology());
        let [before, after] = [old, new].map(|it| it.groups().iter().map(Group::prefixes));
        let has_one_group = matches!(new.groups(), [_])
            && new.spread().is_empty()
            && self.new.placement.group("").is_some();
        let is_newly_spread = self.old.spreads_over_one_node && !self.new.spreads_over_one_node;
        !self.new.has_one_node
            && !has_one_group
            && (self.old.has_one_node
                || is_newly_spread
                || old.spread() != new.spread()
                || before.ne(after))
    }
}

fn subject(tie: &Tie) -> String {
    match &tie.kind {
        TieKind::Script(Script::Lua(sha, _)) => format!("the script {sha} ({})", tie.command),
        TieKind::Script(Script::Function(name)) => {
            format!("the function {} ({})", quoted_key(name), tie.command)
        }
        _ => tie.command.clone(),
    }
}
