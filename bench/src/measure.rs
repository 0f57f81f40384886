//! Times contenders in turn, so that a change in the machine's speed reaches them all.

use std::fmt::Display;
use std::time::Instant;

const ROUNDS: usize = 15;

/// Returns each contender's median time in seconds, after one round of warming up.
pub fn interleaved<const N: usize>(mut contenders: [&mut dyn FnMut(); N]) -> [f64; N] {
    let mut times = [(); N].map(|()| Vec::new());
    for _ in 0..=ROUNDS {
        for (contender, times) in contenders.iter_mut().zip(&mut times) {
            let start = Instant::now();
            contender();
            times.push(start.elapsed().as_secs_f64());
        }
    }
    times.map(|times| median(times[1..].to_vec()))
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn header(columns: &[&str]) {
    println!("| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

pub fn row(cells: &[&dyn Display]) {
    let cells: Vec<_> = cells.iter().map(ToString::to_string).collect();
    println!("| {} |", cells.join(" | "));
}

pub fn ms(seconds: f64) -> String {
    format!("{:.2} ms", seconds * 1e3)
}

/// How many times faster `ours` is than `peer`.
pub fn speedup(ours: f64, peer: f64) -> String {
    format!("**{:.2}×**", peer / ours)
}

/// The most memory that a running process has held, as Linux tells it.
pub fn peak_memory_of(process: u32) -> Option<String> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(format!("{:.1} MiB", peak.trim_end_matches("kB").trim().parse::<f64>().ok()? / 1024.0))
}
