use std::collections::BTreeMap;

use askama::Template;
use ringway::{Placement, Plan};

use super::Bar;
use super::flows::Flows;
use super::groups::GroupTable;
use super::legend::Legend;
use super::map::Map;
use super::shares::Shares;
use crate::commands::plan::Report;
use crate::figures::live_nodes;
use crate::output::percent;

#[derive(Template)]
#[template(path = "plan.html")]
pub struct PlanPage<'a> {
    report: &'a Report<'a>,
    plan: &'a Plan,
    old: &'a Placement,
    new: &'a Placement,
    legend: Legend,
}

impl<'a> PlanPage<'a> {
    pub fn new(
        report: &'a Report<'a>,
        plan: &'a Plan,
        old: &'a Placement,
        new: &'a Placement,
    ) -> Self {
        let nodes = live_nodes(old.topology()).chain(live_nodes(new.topology()));
        let mut traffic: BTreeMap<_, _> = nodes.map(|node| (node.name(), 0.0)).collect();
        for flow in plan.flows() {
            for name in [flow.from(), flow.to()] {
                *traffic.entry(name).or_default() += flow.share();
            }
        }
        let mut names: Vec<_> = traffic.keys().copied().collect();
        names.sort_by(|a, b| traffic[b].total_cmp(&traffic[a]));
        Self { report, plan, old, new, legend: Legend::new(&names) }
    }

    fn headline(&self) -> Vec<Bar> {
        let rows = self.report.headline();
        Bar::chart(rows, percent, rows[0].0)
    }

    fn map(&self) -> Option<Map<'_>> {
        Map::new(Some(self.old.by_scheme()), self.new.by_scheme(), &self.legend)
    }

    fn groups(&self) -> GroupTable {
        let groups = &self.report.groups;
        GroupTable::new(["group", "from", "to", "its keys"], &groups.listed(), groups.unlisted())
    }

    fn flows(&self) -> Flows<'_> {
        Flows::new(self.plan, &self.legend)
    }

    fn shares(&self) -> Shares<'_> {
        Shares::new(self.new, &self.legend)
    }
}
