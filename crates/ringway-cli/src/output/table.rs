//! Aligned tables, bars, and figures as text.

use std::fmt;

use anstyle::{AnsiColor, Style};
use comfy_table::{CellAlignment, presets};

const BAR_CELLS: f64 = 30.0;

/// Columns of text, then columns of figures, then a bar on any row that has one.
pub struct Table {
    table: comfy_table::Table,
    bars: Vec<String>,
}

impl Table {
    pub fn new(text_columns: &[&str], figure_columns: &[&str]) -> Self {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING).set_header([text_columns, figure_columns].concat());
        for column in table.column_iter_mut() {
            column.set_padding((0, 2));
            if column.index >= text_columns.len() {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        Self { table, bars: Vec::new() }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>, bar: String) {
        self.table.add_row(cells.into_iter().collect::<Vec<_>>());
        self.bars.push(bar);
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (bold, blue) = (Style::new().bold(), AnsiColor::Blue.on_default());
        let mut lines = self.table.lines();
        writeln!(f, "{bold}{}{bold:#}", lines.next().unwrap_or_default().trim_end())?;
        lines.zip(&self.bars).try_for_each(|(line, bar)| match bar.as_str() {
            "" => writeln!(f, "{}", line.trim_end()),
            _ => writeln!(f, "{line}{blue}{bar}{blue:#}"),
        })
    }
}

/// A bar that is full at `longest`, and never empty for a value above 0.
pub fn bar(value: f64, longest: f64) -> String {
    if value <= 0.0 {
        return String::new();
    }
    let eighths = ((value / longest * BAR_CELLS * 8.0).round() as usize).max(1);
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

/// Two decimals, or as many more as it takes to show three digits.
pub fn percent(share: f64) -> String {
    let percent = share * 100.0;
    let decimals =
        if percent > 0.0 { (2.0 - percent.log10().floor()).clamp(2.0, 10.0) } else { 2.0 };
    format!("{percent:.*}%", decimals as usize)
}

pub fn bytes(count: f64) -> String {
    indicatif::DecimalBytes(count as u64).to_string()
}
