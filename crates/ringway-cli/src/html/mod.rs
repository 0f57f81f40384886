//! Reports as self-contained pages: inline SVG and CSS, no script and no request.
//!
//! Every name reaches a page through a template, which escapes it.

mod compare;
mod flows;
mod groups;
mod legend;
mod map;
mod plan;
mod shares;
mod show;

use std::path::Path;

use askama::Template;
pub use compare::ComparePage;
pub use plan::PlanPage;
pub use show::ShowPage;

use crate::failure::{Failure, Result};
use crate::output;

/// Longer names are cut, which with the limits on rows keeps a page under 2 MB.
const NAME_CHARS: usize = 48;

pub fn write(path: &Path, page: &impl Template) -> Result {
    let html =
        page.render().map_err(|error| Failure::Failed(format!("cannot draw the page: {error}")))?;
    output::write_file(path, &html)
}

/// Cuts the middle out of a long name, since names tend to differ at their ends.
fn shortened(name: &str, most_chars: usize) -> String {
    let chars: Vec<char> = name.chars().collect();
    if chars.len() <= most_chars {
        return name.to_owned();
    }
    let half = (most_chars - 1) / 2;
    chars[..half].iter().chain(&['…']).chain(&chars[chars.len() - half..]).collect()
}

/// One row of a bar chart.
pub struct Bar {
    pub label: String,
    pub figure: String,
    /// From 0 to 100.
    pub length: f64,
    pub is_stressed: bool,
}

impl Bar {
    /// Takes each row's label and value. The longest bar fills the width.
    fn chart<'a>(
        rows: impl IntoIterator<Item = (&'a str, f64)>,
        format: fn(f64) -> String,
        stressed: &str,
    ) -> Vec<Self> {
        let rows: Vec<_> = rows.into_iter().collect();
        let longest = rows.iter().map(|row| row.1).fold(f64::MIN_POSITIVE, f64::max);
        let bar = |(label, value): (&str, f64)| Self {
            label: label.to_owned(),
            figure: format(value),
            length: value / longest * 100.0,
            is_stressed: label == stressed,
        };
        rows.into_iter().map(bar).collect()
    }
}
