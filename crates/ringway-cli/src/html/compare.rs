use askama::Template;

use super::Bar;
use crate::commands::compare::Report;
use crate::output::counted;

#[derive(Template)]
#[template(path = "compare.html")]
pub struct ComparePage<'a> {
    report: &'a Report,
    charts: Vec<(&'static str, Vec<Bar>)>,
}

impl<'a> ComparePage<'a> {
    pub fn new(report: &'a Report) -> Self {
        let recommended = report.recommendation.as_ref().map_or("", |pick| pick.scheme);
        let mut charts = Vec::from(Report::COLUMNS.map(|column| {
            let rows = report
                .schemes
                .iter()
                .filter_map(|row| Some((row.scheme, (column.value)(row.figures.as_ref()?)?)));
            (column.title, Bar::chart(rows, column.format, recommended))
        }));
        let labels: Vec<_> =
            report.points_sweep.iter().map(|step| counted(step.points, "point")).collect();
        let sweep = labels
            .iter()
            .zip(&report.points_sweep)
            .map(|(label, step)| (label.as_str(), step.balance.sigma_over_mu));
        charts.push((
            "A ring's σ/μ, by points a unit of weight",
            Bar::chart(sweep, |ratio| format!("{ratio:.4}"), ""),
        ));
        charts.retain(|(_, bars)| !bars.is_empty());
        Self { report, charts }
    }
}
