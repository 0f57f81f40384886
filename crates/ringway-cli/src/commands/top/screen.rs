//! The report on a terminal, kept up to date.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use ratatui::layout::{Alignment, Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Row, Table};
use ratatui::{DefaultTerminal, Frame};
use signal_hook::consts::{SIGINT, SIGQUIT, SIGTERM};

use super::sections::{Section, Tone, age, inert, sections, summary};
use super::{Pool, Report};
use crate::failure::{Failure, Result};

const ASK_EVERY: Duration = Duration::from_secs(1);
const DRAW_EVERY: Duration = Duration::from_millis(200);
const STALE: Duration = Duration::from_secs(4);
const SUMMARY_LINES: usize = 7;
/// Of every text column but the first, which takes what is left.
const WIDEST_COLUMN: usize = 21;
/// The sections on the first screen have at least this many lines each, and the rest are left out.
const LEAST_LINES: usize = 6;

struct Screen {
    report: Report,
    answered_at: Instant,
    /// Why the last attempt failed.
    failure: Option<String>,
    /// 0 for all sections at once, or else one of them, from 1.
    page: usize,
    /// Of that one, or of the nodes.
    first_row: usize,
}

pub fn run(pool: Pool, report: Report) -> Result {
    let (sender, reports) = mpsc::channel();
    // A proxy that hangs must not keep keys from working.
    thread::spawn(move || {
        thread::sleep(ASK_EVERY);
        while sender.send(pool.ask()).is_ok() {
            thread::sleep(ASK_EVERY);
        }
    });
    let mut screen =
        Screen { report, answered_at: Instant::now(), failure: None, page: 0, first_row: 0 };
    let outcome = ratatui::try_init().and_then(|terminal| screen.keep_up(terminal, &reports));
    ratatui::try_restore().ok();
    outcome.map_err(|error| {
        Failure::Failed(format!("cannot use the terminal: {error}; pipe the output, or add --json"))
    })
}

impl Screen {
    fn keep_up(
        &mut self,
        mut terminal: DefaultTerminal,
        reports: &mpsc::Receiver<Result<Report>>,
    ) -> io::Result<()> {
        let is_stopped = Arc::new(AtomicBool::new(false));
        for signal in [SIGTERM, SIGINT, SIGQUIT] {
            signal_hook::flag::register(signal, Arc::clone(&is_stopped))?;
        }
        while !is_stopped.load(Relaxed) {
            match reports.try_iter().last() {
                Some(Ok(report)) => {
                    (self.report, self.answered_at, self.failure) = (report, Instant::now(), None)
                }
                Some(Err(failure)) => self.failure = Some(inert(&failure.to_string())),
                None => {}
            }
            terminal.draw(|frame| self.draw(frame))?;
            if event::poll(DRAW_EVERY)?
                && let Event::Key(key @ KeyEvent { kind: KeyEventKind::Press, .. }) = event::read()?
                && !self.obey(key)
            {
                break;
            }
        }
        Ok(())
    }

    /// Returns whether to go on.
    fn obey(&mut self, KeyEvent { code, modifiers, .. }: KeyEvent) -> bool {
        let (pages, row) = (sections(&self.report).len() + 1, self.first_row);
        (self.page, self.first_row) = match code {
            KeyCode::Char('q') | KeyCode::Esc => return false,
            KeyCode::Char('c' | 'd') if modifiers == KeyModifiers::CONTROL => return false,
            KeyCode::Tab | KeyCode::Right => ((self.page + 1) % pages, 0),
            KeyCode::BackTab | KeyCode::Left => ((self.page + pages - 1) % pages, 0),
            KeyCode::Down | KeyCode::Char('j') => (self.page, row + 1),
            KeyCode::Up | KeyCode::Char('k') => (self.page, row.saturating_sub(1)),
            KeyCode::PageDown => (self.page, row + 10),
            KeyCode::PageUp => (self.page, row.saturating_sub(10)),
            _ => (self.page, row),
        };
        true
    }

    fn draw(&mut self, frame: &mut Frame<'_>) {
        let mut lines = self.staleness(frame.area().width.into());
        lines.extend(
            summary(&self.report)
                .into_iter()
                .take(SUMMARY_LINES)
                .map(|(tone, text)| Line::styled(text, style(tone))),
        );
        let parts =
            [Constraint::Length(lines.len() as u16), Constraint::Fill(1), Constraint::Length(1)];
        let [top, mut rest, bottom] = Layout::vertical(parts).areas(frame.area());
        frame.render_widget(Paragraph::new(lines), top);
        frame.render_widget("Tab: next list   Up, Down: scroll   q: quit".dim(), bottom);

        let (all, room) = (sections(&self.report), usize::from(rest.height));
        let shown = match self.page.checked_sub(1) {
            Some(one) => &all[one..=one],
            None => &all[..(room / LEAST_LINES).clamp(3, all.len())],
        };
        for (place, (section, height)) in shown.iter().zip(heights(shown, room)).enumerate() {
            let area;
            [area, rest] =
                Layout::vertical([Constraint::Length(height as u16), Constraint::Fill(1)])
                    .areas(rest);
            let rows = height.saturating_sub(HEADING_LINES);
            if place == 0 {
                self.first_row = self.first_row.min(section.rows.len().saturating_sub(rows));
            }
            draw_section(section, if place == 0 { self.first_row } else { 0 }, area, frame);
        }
    }

    fn staleness(&self, width: usize) -> Vec<Line<'static>> {
        let silence = self.answered_at.elapsed();
        let cause = match &self.failure {
            Some(failure) => failure,
            None if silence > STALE => "no answer yet",
            None => return Vec::new(),
        };
        let words =
            format!("STALE, from {} ago: {cause}. Trying again.", age(silence.as_secs_f64()));
        let line = |text: std::borrow::Cow<'_, str>| {
            Line::styled(text.into_owned(), style(Tone::Bad).reversed())
        };
        textwrap::wrap(&words, width.max(1)).into_iter().take(3).map(line).collect()
    }
}

/// A blank line, the title, and the columns' names.
const HEADING_LINES: usize = 3;

/// Shares the lines out evenly, and gives none more than it can fill.
fn heights(sections: &[Section], lines: usize) -> Vec<usize> {
    let wanted = |it: &Section| if it.rows.is_empty() { 2 } else { HEADING_LINES + it.rows.len() };
    let (mut heights, mut room) = (vec![0; sections.len()], lines);
    for level in 0..lines {
        for (height, section) in heights.iter_mut().zip(sections) {
            if room > 0 && level < wanted(section) {
                (*height, room) = (*height + 1, room - 1);
            }
        }
    }
    heights
}

fn draw_section(section: &Section, first_row: usize, area: Rect, frame: &mut Frame<'_>) {
    let Section { title, text_columns, figure_columns, rows, absence } = section;
    let [_, heading, body] =
        Layout::vertical([Constraint::Length(1), Constraint::Length(1), Constraint::Fill(1)])
            .areas(area);
    let shown = rows.len().min(usize::from(body.height).saturating_sub(1));
    let remark = match rows.len() {
        0 => format!(": {absence}"),
        all if shown < all && shown > 0 => {
            format!(" ({} to {} of {all})", first_row + 1, first_row + shown)
        }
        _ => String::new(),
    };
    frame.render_widget(Line::from(vec![title.bold(), remark.into()]), heading);
    if rows.is_empty() {
        return;
    }
    let names = [*text_columns, *figure_columns].concat();
    let widest = |at: usize| {
        rows.iter().map(|row| Line::raw(&row.cells[at]).width()).fold(names[at].len(), usize::max)
    };
    let mut widths: Vec<_> = (0..names.len()).map(|at| widest(at).min(WIDEST_COLUMN)).collect();
    let others: usize = widths[1..].iter().map(|width| width + 2).sum();
    widths[0] = widest(0).min(usize::from(body.width).saturating_sub(others).max(8));
    let cells = |cells: &mut dyn Iterator<Item = &str>| {
        let cell = |(at, text): (usize, &str)| {
            let alignment =
                if at < text_columns.len() { Alignment::Left } else { Alignment::Right };
            Line::raw(cut(text, widths[at])).alignment(alignment)
        };
        Row::new(cells.enumerate().map(cell))
    };
    let rows = rows.iter().skip(first_row).take(shown);
    let rows =
        rows.map(|row| cells(&mut row.cells.iter().map(String::as_str)).style(style(row.tone)));
    let table = Table::new(rows, widths.iter().map(|&width| width as u16)).column_spacing(2);
    frame.render_widget(table.header(cells(&mut names.iter().copied()).dim()), body);
}

/// Keys and hosts often differ only at their ends, so the middle goes.
fn cut(text: &str, width: usize) -> String {
    let characters: Vec<_> = text.chars().collect();
    if characters.len() <= width {
        return text.to_owned();
    }
    let (start, end) = ((width - 1) / 2, width / 2);
    characters[..start].iter().chain(&['…']).chain(&characters[characters.len() - end..]).collect()
}

fn style(tone: Tone) -> Style {
    match tone {
        Tone::Bad => Style::new().red().bold(),
        Tone::Notable => Style::new().yellow().bold(),
        Tone::Plain => Style::new(),
        Tone::Faint => Style::new().dim(),
    }
}
