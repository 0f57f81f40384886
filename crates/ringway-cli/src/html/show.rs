use askama::Template;
use ringway::Placement;

use super::groups::GroupTable;
use super::legend::Legend;
use super::map::Map;
use super::shares::Shares;
use crate::commands::show::{GROUP_HEADINGS, Report};

#[derive(Template)]
#[template(path = "show.html")]
pub struct ShowPage<'a> {
    report: &'a Report<'a>,
    placement: &'a Placement,
    legend: Legend,
}

impl<'a> ShowPage<'a> {
    pub fn new(report: &'a Report<'a>, placement: &'a Placement) -> Self {
        let mut nodes: Vec<_> = report.nodes.iter().filter(|node| node.target > 0.0).collect();
        nodes.sort_by(|a, b| b.target.total_cmp(&a.target));
        let legend = Legend::new(&nodes.iter().map(|node| node.name).collect::<Vec<_>>());
        Self { report, placement, legend }
    }

    fn map(&self) -> Option<Map<'_>> {
        Map::new(None, self.placement.by_scheme(), &self.legend)
    }

    fn groups(&self) -> GroupTable {
        GroupTable::new(GROUP_HEADINGS, &self.report.listed_groups(), self.report.unlisted_groups())
    }

    fn shares(&self) -> Shares<'_> {
        Shares::new(self.placement, &self.legend)
    }
}
