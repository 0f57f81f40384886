//! The groups of a plan, which its shares leave out.

use ringway::{Group, Placement, Plan};

use crate::output::{Table, counted};

/// A table lists this many groups, those that move first; JSON has them all.
const LISTED_GROUPS: usize = 20;

#[derive(serde::Serialize)]
#[serde(transparent)]
pub struct Groups<'a>(Vec<Row<'a>>);

#[derive(serde::Serialize)]
struct Row<'a> {
    name: &'a str,
    from: Option<&'a str>,
    to: Option<&'a str>,
    moves: bool,
}

impl<'a> Groups<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let rows = plan.groups().iter().map(|group| Row {
            name: group.name(),
            from: group.from(),
            to: group.to(),
            moves: group.moves(),
        });
        Self(rows.collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn moving(&self) -> usize {
        self.0.iter().filter(|row| row.moves).count()
    }

    /// The name, the old node, the new node, and what becomes of the keys.
    pub fn listed(&self) -> Vec<[&str; 4]> {
        let mut rows: Vec<_> = self.0.iter().collect();
        rows.sort_by_key(|row| !row.moves);
        let cells = rows.into_iter().take(LISTED_GROUPS);
        cells
            .map(|row| [row.name, row.from.unwrap_or("-"), row.to.unwrap_or("-"), row.fate()])
            .collect()
    }

    /// Sums up the groups that [`Self::listed`] leaves out.
    pub fn unlisted(&self) -> Option<String> {
        let rest = self.0.len().checked_sub(LISTED_GROUPS).filter(|&rest| rest > 0)?;
        let moving = self.moving().saturating_sub(LISTED_GROUPS);
        Some(format!("and {}, with keys moving in {moving}", counted(rest, "more group")))
    }

    pub fn table(&self) -> String {
        let mut table = Table::new(&["group", "from", "to", "its keys"], &[]);
        for cells in self.listed() {
            table.row(cells.map(str::to_owned), String::new());
        }
        let rest = self.unlisted().map(|rest| rest + "; --json lists all\n");
        format!("{table}{}", rest.unwrap_or_default())
    }
}

impl Row<'_> {
    fn fate(&self) -> &'static str {
        match (self.moves, self.from, self.to) {
            (false, ..) => "stay",
            (true, None, _) => "move here",
            (true, _, None) => "leave the group",
            (true, from, to) if from == to => "stay, but some join or leave it",
            (true, ..) => "move",
        }
    }
}

/// Whether any key at all is spread both before and after.
pub fn both_spread_some_key(old: &Placement, new: &Placement) -> bool {
    let listed = [old, new].map(Placement::topology).into_iter().flat_map(|topology| {
        topology.groups().iter().flat_map(Group::prefixes).chain(topology.spread())
    });
    let is_spread = |prefix: &str| old.group(prefix).is_none() && new.group(prefix).is_none();
    listed.map(String::as_str).chain([""]).any(is_spread)
}
