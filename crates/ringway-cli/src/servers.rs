//! What the commands that contact servers share: flags, the question, and progress.

use std::io::{self, IsTerminal};
use std::num::NonZeroU32;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use ringway::Topology;
use ringway_store::{ErrorKind, OnConflict, Options, StoredKey};

use crate::failure::{Failure, Result};
use crate::output;

#[derive(clap::Args)]
#[command(next_help_heading = "Changing keys")]
pub struct ChangeFlags {
    /// Do not ask first; required without a terminal
    #[arg(long, short)]
    yes: bool,
    /// Check and show the plan, but change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// At most this many keys a second
    #[arg(long, value_name = "KEYS")]
    pub rate: Option<NonZeroU32>,
    /// Move Redis keys of over 8 MiB, each of which blocks both its servers meanwhile
    #[arg(long)]
    allow_big_keys: bool,
    /// The data is a cache: go on despite evictions or too little room
    #[arg(long)]
    cache: bool,
    /// The longest wait for an answer
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = parse_seconds)]
    pub timeout: Duration,
}

/// For a move with writers stopped.
#[derive(clap::Args)]
pub struct MoveFlags {
    #[command(flatten)]
    pub change: ChangeFlags,
    /// Which value wins when a destination holds a different one [default: stop]
    #[arg(long, value_name = "WHICH")]
    on_conflict: Option<Winner>,
    /// Go on although the servers take writes, because those are another pool's
    #[arg(long)]
    ignore_writers: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Winner {
    KeepSource,
    KeepDestination,
}

/// What two topologies do not say of their nodes.
#[derive(clap::Args)]
pub struct NodeFlags {
    /// Leave out this dead node, and give up its keys
    #[arg(long, value_name = "NAME")]
    pub abandon: Vec<String>,
    /// A node that keeps its name on another server needs its keys copied there
    #[arg(long, conflicts_with = "already_there")]
    copy: bool,
    /// A node that keeps its name on another server has its keys there, as after a failover
    #[arg(long)]
    already_there: bool,
}

impl NodeFlags {
    pub fn already_there(&self) -> Option<bool> {
        (self.copy || self.already_there).then_some(self.already_there)
    }
}

impl MoveFlags {
    /// `files` and `flags` are how a later run is told to finish this one.
    pub fn options(&self, files: [&Path; 2], flags: &str, progress: &Progress) -> Options {
        let [old, new] = files
            .map(|file| std::path::absolute(file).unwrap_or(file.to_owned()).display().to_string());
        let on_conflict = match self.on_conflict {
            Some(Winner::KeepSource) => OnConflict::KeepSource,
            Some(Winner::KeepDestination) => OnConflict::KeepDestination,
            None => OnConflict::Stop,
        };
        let draw = progress.reporter();
        let options =
            self.change.options().on_conflict(on_conflict).ignore_writers(self.ignore_writers);
        options
            .labels(old, new + flags)
            .progress(move |step, keys, all| draw(&format!("{step:?}").to_lowercase(), keys, all))
    }
}

impl ChangeFlags {
    pub fn options(&self) -> Options {
        let options = Options::default().timeout(self.timeout).rate(self.rate);
        options.allow_big_keys(self.allow_big_keys).cache(self.cache)
    }

    /// Returns only if the user agrees.
    pub fn ask(&self, question: &str) -> Result {
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            return Err(Failure::BadInput(
                "there is no terminal to ask on, so nothing was changed; add --yes to go ahead"
                    .to_owned(),
            ));
        }
        output::print_aside(&format!("{question} [y/N] "));
        let answer = io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(Failure::Failed("nothing was changed".to_owned())),
        }
    }
}

pub fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("write a number of seconds from 0.001 to 86400")
}

/// A bar with the rate and the time left. It draws itself only on a terminal.
#[derive(Clone)]
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new() -> Self {
        Self(ProgressBar::hidden())
    }

    /// Takes the bar off the screen while `work` is not running, so that it never mixes with text.
    pub fn during<T, E: Into<Failure>>(&self, work: impl FnOnce() -> Result<T, E>) -> Result<T> {
        self.0.set_draw_target(ProgressDrawTarget::stderr());
        let outcome = work();
        self.0.finish_and_clear();
        outcome.map_err(Into::into)
    }

    pub fn note(&self, message: &str) {
        self.0.suspend(|| output::note(message));
    }

    /// It takes the step's name, the keys done, and their total. A step starts at 0.
    pub fn reporter(&self) -> impl Fn(&str, u64, Option<u64>) + Send + Sync + use<> {
        let bar = Mutex::new(self.0.clone());
        move |step, done, total| {
            let Ok(bar) = bar.lock() else { return };
            if done == 0 {
                let template = match total {
                    Some(_) => {
                        "{msg:9} {bar:30} {human_pos} of {human_len} keys, {per_sec:0}, {eta} left"
                    }
                    None => "{msg:9} {human_pos} keys, {per_sec:0}",
                };
                bar.set_style(
                    ProgressStyle::with_template(template).expect("the templates are valid"),
                );
                bar.set_message(step.to_owned());
                bar.set_length(total.unwrap_or(0));
                bar.reset();
            }
            // Threads may report out of turn.
            bar.set_position(done.max(bar.position()));
        }
    }
}

/// Hands the keys on a topology's servers to `consume`, which need not take them all.
pub fn scanned<T>(
    topology: &Topology,
    consume: impl FnOnce(&mut dyn Iterator<Item = StoredKey>) -> T,
) -> Result<T> {
    let progress = Progress::new();
    let (report, mut count) = (progress.reporter(), 0);
    let result = progress.during(|| {
        report("scanning", 0, None);
        let mut failure = None;
        let keys = ringway_store::scan(topology, &Options::default())?;
        let result = consume(&mut keys.map_while(|key| {
            count += 1;
            if count % 1000 == 0 {
                report("scanning", count, None);
            }
            key.map_err(|error| failure = Some(error)).ok()
        }));
        failure.map_or(Ok(result), Err)
    })?;
    if count == 0 {
        return Err(Failure::Failed(
            "the servers hold no keys; check `db` and `key_prefix`, or leave out --scan".to_owned(),
        ));
    }
    Ok(result)
}

/// A key and its size, in a report.
#[derive(serde::Serialize)]
pub struct SizedKey {
    key: String,
    node: String,
    bytes: u64,
    #[serde(skip)]
    shown: String,
}

impl SizedKey {
    pub fn new(stored: &StoredKey) -> Self {
        let (key, shown) = (
            output::key_text(stored.key()).into_owned(),
            ringway_backend::quoted_key(stored.key()),
        );
        Self { key, node: stored.node().to_owned(), bytes: stored.bytes(), shown }
    }

    pub fn table(heading: &str, keys: &[Self]) -> output::Table {
        let mut table = output::Table::new(&[heading, "node"], &["size"]);
        for key in keys {
            table.row(
                [key.shown.clone(), key.node.clone(), output::bytes(key.bytes as f64)],
                String::new(),
            );
        }
        table
    }
}

impl From<ringway_store::Error> for Failure {
    fn from(error: ringway_store::Error) -> Self {
        match error.kind() {
            ErrorKind::Invalid => Self::BadInput(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}
