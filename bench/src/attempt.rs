//! Runs a move that may fail, so that a table can say so.

use std::process::Command;
use std::time::{Duration, Instant};

use ringway_testkit::Process;
use serde_json::Value;

use crate::measure::median;
use crate::migrate::Run;

const ROUNDS: usize = 3;
const LONGEST_MOVE: Duration = Duration::from_secs(60);

/// A failure is in words that fit a table's cell.
pub type Outcome<T = Run> = Result<T, String>;

/// Calls `meanwhile` every few milliseconds, until the move ends.
pub fn attempt(mut command: Command, mut meanwhile: impl FnMut(&Process)) -> Outcome {
    command.args(["--yes", "--json"]);
    let (start, mut copier) = (Instant::now(), Process::spawn(|_| command));
    while copier.is_running() {
        if start.elapsed() > LONGEST_MOVE {
            return Err(format!("not done in {} s", LONGEST_MOVE.as_secs()));
        }
        meanwhile(&copier);
        std::thread::sleep(Duration::from_millis(5));
    }
    let (seconds, status, log) = (start.elapsed().as_secs_f64(), copier.wait(), copier.log());
    if !status.success() {
        eprintln!("{log}");
        let error = log.split_once("error: ").map_or(status.to_string(), |(_, it)| it.to_owned());
        let words: Vec<_> = error.split_whitespace().take(12).collect();
        return Err(format!("{}…", words.join(" ").replace('|', "/")));
    }
    // The notes come first, and end their lines.
    let json = &log[log.find("\n{").map_or(0, |at| at + 1)..];
    let report: Value =
        serde_json::Deserializer::from_str(json).into_iter().next().unwrap().unwrap();
    let pause_ms = report["pause_ms"].as_f64().unwrap_or(0.0);
    Ok(Run { moved: report["moved_keys"].as_f64().unwrap(), seconds, pause_ms, ..Run::default() })
}

/// Runs it three times, but stops at a failure, which may have taken a minute.
pub fn repeated<T>(mut run: impl FnMut() -> T, has_failed: impl Fn(&T) -> bool) -> Vec<T> {
    let mut runs = vec![run()];
    while runs.len() < ROUNDS && !runs.iter().any(&has_failed) {
        runs.push(run());
    }
    runs
}

pub fn median_of<T>(runs: &[T], figure: impl Fn(&T) -> f64) -> f64 {
    median(runs.iter().map(figure).collect())
}

/// Says whether they all finished.
pub fn verdict<'a>(outcomes: impl IntoIterator<Item = &'a Outcome>) -> String {
    let failure = |(outcome, number): (&Outcome, u32)| {
        outcome.as_ref().err().map(|why| format!("**failed** in run {number}: {why}"))
    };
    outcomes.into_iter().zip(1..).find_map(failure).unwrap_or("finished".into())
}
