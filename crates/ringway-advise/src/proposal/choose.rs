//! Decides which prefixes to spread.
//!
//! It takes the longest prefix that has the keys, so that what it has not seen stays in the group.

use std::collections::HashSet;
use std::rc::Rc;

use xxhash_rust::xxh3::xxh3_64;

use super::mend::Mending;
use crate::traffic::tally::Tally;
use crate::traffic::tree::Branch;
use crate::traffic::{Keys, Region, Tie, segment};

/// How many different keys of a prefix the traffic must have before it counts as known.
pub const PLENTY: u64 = 100;
/// Where a segment takes more values than this, they are taken for ids, such as users' names.
const MOST_KINDS: usize = 50;
/// Keeping one prefix may keep those that share its tags, and so on. After this many rounds, all stay.
const MOST_ROUNDS: usize = 8;

/// The keys that have a prefix, and no longer one of the advice.
#[derive(Debug)]
pub struct Prefix {
    pub prefix: String,
    pub verdict: Verdict,
    /// Where they stay. It is `None` if they are spread.
    pub group: Option<String>,
    /// Different keys in the traffic. Above 256 it is an estimate.
    pub seen_keys: u64,
    pub requests: f64,
    /// On the nodes, by the sample.
    pub keys: f64,
    pub bytes: f64,
    /// One that is then atomic on each node only.
    pub split_transaction: Option<Rc<Tie>>,
}

#[derive(Clone, PartialEq, Debug)]
pub enum Verdict {
    Spread,
    Tied(Rc<Tie>),
    TooFew,
    /// Its keys are on the nodes, and none was in the traffic.
    Unseen,
    /// They share no prefix, or none that can be written.
    NoPrefix,
    /// A group of the topology names it.
    Grouped,
}

#[derive(Default)]
pub(super) struct Choice {
    pub(super) prefixes: Vec<Prefix>,
    pub(super) spread: Vec<String>,
    /// Prefixes within those that stay in their group all the same.
    pub(super) excepted: Vec<(String, usize)>,
    /// The sets of tagged keys of which some stay.
    staying: HashSet<usize>,
}

/// A branch, with all that is known of the keys under it.
struct Subtree<'a> {
    branch: &'a Branch,
    prefix: String,
    /// Where its own segment starts. The root of a region has none.
    start: Option<usize>,
    all: Tally,
    /// Why its own keys must stay, and why any under it must.
    own_tie: Option<Rc<Tie>>,
    tie: Option<Rc<Tie>>,
    /// It is one of many that differ by an id.
    is_id: bool,
    children: Vec<Self>,
}

struct Chooser<'a> {
    keys: &'a Keys,
    mending: &'a Mending,
    /// The set of each number in [`Branch::tagged`].
    sets: &'a [usize],
    /// Those that an earlier round found to stay. `None` stands for all.
    staying: Option<&'a HashSet<usize>>,
    choice: Choice,
}

pub(super) fn choose(keys: &mut Keys, mending: &Mending) -> Choice {
    let sets = keys.room.tagged.find_all();
    let (keys, mut staying) = (&*keys, HashSet::new());
    let round = |staying: Option<&HashSet<usize>>| {
        let mut chooser =
            Chooser { keys, mending, sets: &sets, staying, choice: Choice::default() };
        keys.regions.iter().for_each(|region| chooser.decide_region(region));
        chooser.choice
    };
    for _ in 0..MOST_ROUNDS {
        let choice = round(Some(&staying));
        if choice.staying.is_subset(&staying) {
            return choice;
        }
        staying.extend(choice.staying);
    }
    round(None)
}

impl<'a> Chooser<'a> {
    fn decide_region(&mut self, region: &'a Region) {
        let doubt = self.keys.tie_of_all.clone();
        let mut root = self.survey(&region.root, region.prefix.clone(), None, doubt, 0);
        let group_of = |prefix: &str| {
            let taken = self.mending.taken.find(prefix.as_bytes()).copied();
            region.group.or(taken.filter(|_| region.is_rest || self.mending.has_taken(prefix)))
        };
        let group = group_of(&root.prefix);
        if let Some(group) = group.filter(|_| region.is_kept()) {
            return self.report(&root.prefix, &root.all, Verdict::Grouped, Some(group));
        } else if let Some(group) = group {
            return self.divide(&root, group, region.group.is_none());
        } else if !region.is_rest {
            return self.report(&root.prefix, &root.all, Verdict::Spread, None);
        }
        let mut rest = root.branch.own.clone();
        let children = std::mem::take(&mut root.children);
        let groups: Vec<_> = children.iter().map(|child| group_of(&child.prefix)).collect();
        for (child, group) in children.iter().zip(groups) {
            match group {
                Some(group) => self.decide(child, group, true),
                None if child.is_id => rest.add(&child.all),
                None => self.report(&child.narrowed().prefix, &child.all, Verdict::Spread, None),
            }
        }
        self.report(&root.prefix, &rest, Verdict::Spread, None);
    }

    /// `above` is a tie that holds for every key with this prefix.
    fn survey(
        &self,
        branch: &'a Branch,
        prefix: String,
        start: Option<usize>,
        above: Option<Rc<Tie>>,
        depth: usize,
    ) -> Subtree<'a> {
        let doubt = || self.keys.maybe_keys.get(&xxh3_64(prefix.as_bytes())).filter(|_| depth == 1);
        let above = above.or_else(|| doubt().cloned());
        let stays = |(number, _): &&(usize, _)| {
            self.staying.is_none_or(|staying| staying.contains(&self.sets[*number]))
        };
        let by_tag = branch.tagged.as_ref().filter(stays).map(|(_, tie)| Rc::clone(tie));
        let own_tie = branch.own.tie.clone().or(above.clone()).or(by_tag);
        let (mut all, mut tie, mut children) = (branch.own.clone(), own_tie.clone(), Vec::new());
        let names = branch.names.by_segment.len();
        let are_names_ids = depth > 0 && (names > MOST_KINDS || branch.names.is_closed);
        let are_numbers_ids = branch.numbered.by_segment.len() > 1 || branch.numbered.is_closed;
        for (place, (segment, child)) in branch.children().enumerate() {
            let above = above.clone().or_else(|| branch.tie_of_start(segment.as_bytes()).cloned());
            let mut child =
                self.survey(child, prefix.clone() + segment, Some(prefix.len()), above, depth + 1);
            child.is_id = are_names_ids || (place >= names && are_numbers_ids);
            all.add(&child.all);
            tie = tie.or(child.tie.clone());
            children.push(child);
        }
        Subtree { branch, prefix, start, all, own_tie, tie, is_id: false, children }
    }

    /// `was_spread` says that its keys are spread now, and would move to the group.
    fn decide(&mut self, tree: &Subtree<'_>, group: usize, was_spread: bool) {
        if !tree.has_spreadable() {
            self.keep(tree);
            let tree = tree.narrowed();
            self.report(&tree.prefix, &tree.all, stay(tree.obstacle(), &tree.all), Some(group));
        } else if tree.is_spreadable() && tree.is_one_kind() {
            self.choice.spread.push(tree.prefix.clone());
            let mut known = Tally::default();
            self.except_unseen(tree, Some(group).filter(|_| !was_spread), &mut known);
            self.report(&tree.prefix, &known, Verdict::Spread, None);
        } else {
            self.divide(tree, group, was_spread);
        }
    }

    /// Its own keys stay, and each kind under it is decided by itself.
    fn divide(&mut self, tree: &Subtree<'_>, group: usize, was_spread: bool) {
        let (mut rest, mut tie) = (tree.branch.own.clone(), tree.own_tie.clone());
        self.choice.staying.extend(tree.branch.tagged.as_ref().map(|it| self.sets[it.0]));
        let tie_of_ids = tree.tie_of_ids();
        for child in &tree.children {
            if child.is_id && (tie_of_ids.is_some() || !child.has_spreadable()) {
                self.keep(child);
                rest.add(&child.all);
                tie = tie.or(tie_of_ids.clone());
            } else {
                self.decide(child, group, was_spread);
            }
        }
        let tie = tie.or_else(|| rest.transaction.as_ref().map(|(_, tie)| Rc::clone(tie)));
        self.report(&tree.prefix, &rest, stay(tie, &rest), Some(group));
    }

    /// Keeps in `group` each kind of key under a spread prefix that the traffic did not have.
    fn except_unseen(&mut self, tree: &Subtree<'_>, group: Option<usize>, known: &mut Tally) {
        known.add(&tree.branch.own);
        for child in &tree.children {
            match group {
                Some(group) if !child.is_id && child.all.seen_keys() == 0 => {
                    self.choice.excepted.push((child.prefix.clone(), group));
                    self.report(&child.prefix, &child.all, Verdict::Unseen, Some(group));
                }
                Some(_) if !child.is_id && child.all.seen_keys() >= PLENTY => {
                    self.except_unseen(child, group, known)
                }
                _ => known.add(&child.all),
            }
        }
    }

    fn keep(&mut self, tree: &Subtree<'_>) {
        self.choice.staying.extend(tree.branch.tagged.as_ref().map(|it| self.sets[it.0]));
        tree.children.iter().for_each(|child| self.keep(child));
    }

    fn report(&mut self, prefix: &str, tally: &Tally, verdict: Verdict, group: Option<usize>) {
        if tally.is_empty() {
            return;
        }
        let transaction = tally.transaction.as_ref().filter(|_| group.is_none());
        self.choice.prefixes.push(Prefix {
            prefix: prefix.to_owned(),
            verdict,
            group: group.map(|group| self.mending.groups[group].name().to_owned()),
            seen_keys: tally.seen_keys(),
            requests: tally.requests,
            keys: tally.stored_keys,
            bytes: tally.stored_bytes,
            split_transaction: transaction.map(|(_, tie)| Rc::clone(tie)),
        });
    }
}

fn stay(tie: Option<Rc<Tie>>, tally: &Tally) -> Verdict {
    match (tie, tally.seen_keys()) {
        (Some(tie), _) => Verdict::Tied(tie),
        (None, 0) => Verdict::Unseen,
        (None, PLENTY..) => Verdict::NoPrefix,
        (None, _) => Verdict::TooFew,
    }
}

impl Subtree<'_> {
    /// A tie, or a transaction that also has a key without this prefix.
    fn obstacle(&self) -> Option<Rc<Tie>> {
        let beyond =
            self.all.transaction.as_ref().filter(|(shared, _)| *shared < self.prefix.len());
        self.tie.clone().or_else(|| beyond.map(|(_, tie)| Rc::clone(tie)))
    }

    /// What holds for one id may hold for the next tomorrow.
    fn tie_of_ids(&self) -> Option<Rc<Tie>> {
        let of_ids = self.children.iter().filter(|child| child.is_id).find_map(Self::obstacle);
        // Its own keys may be ids too. Those of a whole region are unrelated.
        of_ids.or_else(|| self.own_tie.clone().filter(|_| self.start.is_some()))
    }

    fn is_spreadable(&self) -> bool {
        self.obstacle().is_none() && self.all.seen_keys() >= PLENTY
    }

    fn has_spreadable(&self) -> bool {
        let may_take_ids = self.tie_of_ids().is_none();
        self.is_spreadable()
            || self.children.iter().any(|it| (may_take_ids || !it.is_id) && it.has_spreadable())
    }

    /// Whether its keys are best spread by this prefix, and not by longer ones.
    fn is_one_kind(&self) -> bool {
        let (mut own, mut has_kinds) = (self.branch.own.clone(), false);
        for child in &self.children {
            if child.obstacle().is_some() {
                // A transaction spans its children.
                return true;
            } else if child.is_id || child.all.seen_keys() < PLENTY {
                own.add(&child.all);
            } else {
                has_kinds = true;
            }
        }
        // A cache puts its version after its prefix, and its pipelines may mix any keys after that.
        let is_version = self.start.is_some_and(|start| segment::is_number(&self.prefix[start..]));
        !has_kinds || own.seen_keys() >= PLENTY || is_version
    }

    /// The longest prefix that all its keys have.
    fn narrowed(&self) -> &Self {
        match &self.children[..] {
            [only] if self.branch.own.is_empty() && self.own_tie.is_none() => only.narrowed(),
            _ => self,
        }
    }
}
