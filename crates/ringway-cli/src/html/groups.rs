use askama::Template;

use super::{NAME_CHARS, shortened};

/// A table of groups, which the pictures leave out.
#[derive(Template)]
#[template(path = "groups.html")]
pub struct GroupTable {
    headings: [&'static str; 4],
    rows: Vec<[String; 4]>,
    /// Sums up the groups that have no row.
    rest: Option<String>,
}

impl GroupTable {
    pub fn new(
        headings: [&'static str; 4],
        rows: &[[impl AsRef<str>; 4]],
        rest: Option<String>,
    ) -> Self {
        let rows =
            rows.iter().map(|row| row.each_ref().map(|cell| shortened(cell.as_ref(), NAME_CHARS)));
        Self { headings, rows: rows.collect(), rest }
    }
}
