//! The flags of commands that change keys, and their question.

use std::io::{self, IsTerminal};
use std::num::{NonZeroU32, NonZeroU64};
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use ringway_backend::lock;
use ringway_store::{OnConflict, Options};

use super::Progress;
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
    /// At most this many bytes a second, such as 50mb, by the sizes that the plan shows
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub byte_rate: Option<NonZeroU64>,
    /// Also move keys of over 8 MiB that cannot be copied in pieces, such as a module's. Each
    /// blocks both its servers while it is copied
    #[arg(long)]
    allow_big_keys: bool,
    /// Go on although clients that are connected straight to a node wait there in BLPOP or a
    /// similar command
    #[arg(long)]
    allow_blocked_clients: bool,
    /// The data is a cache: go on despite evictions, and drop items too large for their new owner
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
        let (draw, progress, said) = (progress.reporter(), progress.clone(), Mutex::new(None));
        let options =
            self.change.options().on_conflict(on_conflict).ignore_writers(self.ignore_writers);
        options
            .labels(old, new + flags)
            .counting(move |step, count| draw(&format!("{step:?}").to_lowercase(), count))
            .waiting(move |whom| {
                let before = std::mem::replace(&mut *lock(&said), whom.map(str::to_owned));
                if let Some(whom) = whom.filter(|_| before.as_deref() != whom) {
                    progress.note(&format!("waiting: {whom}"));
                }
            })
    }
}

impl ChangeFlags {
    pub fn options(&self) -> Options {
        let options =
            Options::default().timeout(self.timeout).rate(self.rate).byte_rate(self.byte_rate);
        let options = options.allow_blocked_clients(self.allow_blocked_clients);
        let options = options.may_sample(self.yes && !self.dry_run);
        options.allow_big_keys(self.allow_big_keys).cache(self.cache)
    }

    /// Returns only if the user agrees.
    pub fn ask(&self, question: &str) -> Result {
        if self.yes { Ok(()) } else { ask(question) }
    }
}

/// Returns only if the user agrees.
pub fn ask(question: &str) -> Result {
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

fn parse_size(text: &str) -> Result<NonZeroU64, &'static str> {
    let bytes = ringway_proxy::parse_bytes(text).and_then(NonZeroU64::new);
    bytes.ok_or("write a whole number above 0 and a unit, such as 500kb or 50mb")
}

pub fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("write a number of seconds from 0.001 to 86400")
}
