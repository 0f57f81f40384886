//! Puts keys that are used together, and that the topology lets part, into one group.

use std::collections::BTreeMap;
use std::rc::Rc;

use ringway::Group;

use crate::rules::Rules;
use crate::traffic::links::{Links, Part};
use crate::traffic::{Keys, Tie, free_name};

/// A change to the groups, and the request that calls for it.
#[derive(Debug)]
pub struct Mended {
    pub group: String,
    /// Those that it gains. With none, it joins another group's node.
    pub prefixes: Vec<String>,
    pub tie: Option<Rc<Tie>>,
}

pub(super) struct Mending {
    pub(super) groups: Vec<Group>,
    pub(super) changes: Vec<Mended>,
    /// The group of each prefix that was spread.
    pub(super) taken: Rules<usize>,
}

pub(super) fn mend(keys: &mut Keys) -> Mending {
    let is_taken = take_parts(keys);
    let mut sets: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for place in (0..is_taken.len()).filter(|&place| is_taken[place]) {
        sets.entry(keys.links.sets.find(place)).or_default().push(place);
    }
    let mut mending =
        Mending { groups: keys.groups.clone(), changes: Vec::new(), taken: Rules::new() };
    sets.values().for_each(|places| mending.gather(places, keys));
    mending
}

/// Returns which parts must be in a group, and joins the sets of those that overlap.
fn take_parts(keys: &mut Keys) -> Vec<bool> {
    let is_listed: Vec<_> = (keys.links.parts.iter())
        .map(|it| matches!(&it.part, Part::Spread(prefix) if is_listed(prefix, keys)))
        .collect();
    let Links { parts, sets, .. } = &mut keys.links;
    let mut is_taken: Vec<_> = parts.iter().map(|it| it.tie.is_some()).collect();
    let prefixes = parts.iter().enumerate().filter_map(|(place, it)| match &it.part {
        Part::Spread(prefix) if !is_listed[place] => Some((place, prefix)),
        _ => None,
    });
    let mut overlaps = Vec::new();
    for (outer, short) in prefixes.clone() {
        for (inner, _) in prefixes.clone().filter(|(_, long)| long.starts_with(short)) {
            overlaps.push((outer, inner));
            // The keys that count as "" are those with no prefix of their own, and may start anyhow.
            if short.is_empty() && parts[outer].tie.is_none() {
                overlaps.push((inner, outer));
            }
        }
    }
    loop {
        let before = is_taken.clone();
        for &(outer, inner) in overlaps.iter().filter(|(outer, _)| before[*outer]) {
            sets.join(outer, inner);
        }
        for place in (0..parts.len()).filter(|&place| before[place]) {
            is_taken[sets.find(place)] = true;
        }
        for place in 0..parts.len() {
            is_taken[place] = is_taken[sets.find(place)];
        }
        if is_taken == before {
            return is_taken;
        }
    }
}

/// Whether it is in the topology's `spread`, where no shorter prefix reaches it.
fn is_listed(prefix: &str, keys: &Keys) -> bool {
    keys.regions.iter().any(|region| !region.is_rest && region.prefix == prefix)
}

impl Mending {
    /// Whether a group has gained this very prefix.
    pub(super) fn has_taken(&self, prefix: &str) -> bool {
        self.changes.iter().any(|change| change.prefixes.iter().any(|it| it == prefix))
    }

    fn gather(&mut self, places: &[usize], keys: &Keys) {
        let linked = || places.iter().map(|&place| &keys.links.parts[place]);
        let tie = linked().find_map(|it| it.tie.clone());
        let (mut groups, mut prefixes) = (Vec::new(), Vec::new());
        for it in linked() {
            match &it.part {
                Part::Group(group) => groups.push(*group),
                Part::Spread(prefix) => prefixes.push(prefix.clone()),
            }
        }
        // The "" group is the likeliest to be large, so it stays and the others come to it.
        groups.sort_by_key(|&group| (Some(group) != keys.regions[0].group, group));
        prefixes.sort();
        let target = groups.first().copied().unwrap_or_else(|| {
            let nodes = keys.placement.topology().nodes();
            let name = free_name(&name_after(&prefixes), &self.groups);
            let is_home = |part: &Part| *part == Part::Spread(String::new());
            let home = linked().find(|it| is_home(&it.part)).and_then(|it| it.node);
            let node = home.or_else(|| linked().find_map(|it| it.node)).unwrap_or(0);
            self.groups.push(Group::new(name).with_node(nodes[node].name()));
            self.groups.len() - 1
        });

        let node_of = |group: &Group| match group.node() {
            Some(name) => name.to_owned(),
            None => keys.placement.locate_group(group.name()).map_or("", |it| it.name()).to_owned(),
        };
        let node = node_of(&self.groups[target]);
        for &place in groups.iter().filter(|_| groups.len() > 1) {
            let group = &mut self.groups[place];
            if node_of(group) != node {
                let group = group.name().to_owned();
                self.changes.push(Mended { group, prefixes: Vec::new(), tie: tie.clone() });
            }
            *group = group.clone().with_node(&node);
        }

        let mut gained: Vec<String> = Vec::new();
        for prefix in &prefixes {
            self.taken.insert(prefix, target);
            let covers =
                |shorter: &String| prefix.starts_with(shorter) && !is_listed(shorter, keys);
            if is_listed(prefix, keys) || !gained.iter().any(covers) {
                gained.push(prefix.clone());
            }
        }
        if !gained.is_empty() {
            let group = &mut self.groups[target];
            *group = with_more(group, &gained);
            self.changes.push(Mended { group: group.name().to_owned(), prefixes: gained, tie });
        }
    }
}

pub(super) fn with_more(group: &Group, prefixes: &[String]) -> Group {
    let all = group.prefixes().iter().chain(prefixes);
    let more = Group::new(group.name()).with_prefixes(all);
    group.node().into_iter().fold(more, Group::with_node)
}

fn name_after(prefixes: &[String]) -> String {
    let name = prefixes[0].trim_matches(|c: char| !c.is_alphanumeric());
    let name: String = name.chars().filter(|c| !c.is_control()).take(32).collect();
    if name.is_empty() { "main".to_owned() } else { name }
}
