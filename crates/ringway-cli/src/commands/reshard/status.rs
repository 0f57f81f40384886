//! The pool's record, beside what each proxy says of itself.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use ringway_reshard::{Activity, Listing, MemberStatus, Phase, Record, Snapshot, Summary, routes};
use ringway_store::__internal::parallel_map;

use super::{Args, Pool};
use crate::failure::{Failure, Result};
use crate::output::{self, Table, counted};
use crate::{import, input};

const ANSWER_TIME: Duration = Duration::from_secs(2);

#[derive(serde::Serialize)]
struct Report {
    epoch: u64,
    phase: Phase,
    fingerprint: String,
    topology: String,
    /// Of the topology that a move is to.
    new_fingerprint: Option<String>,
    #[serde(skip)]
    new_nodes: Vec<String>,
    copier: Option<String>,
    /// `None` unless a copier is running.
    progress: Option<Progress>,
    /// The proxies that have not confirmed a move's last step.
    waiting_for: Vec<String>,
    last_move: Option<Summary>,
    proxies: Vec<Proxy>,
}

#[derive(serde::Serialize)]
struct Progress {
    step: Activity,
    keys: u64,
    total_keys: Option<u64>,
    keys_per_second: f64,
    bytes: u64,
    total_bytes: Option<u64>,
    bytes_per_second: f64,
    seconds_left: Option<f64>,
}

#[derive(serde::Serialize)]
struct Proxy {
    id: String,
    address: String,
    live: bool,
    epoch: Option<u64>,
    fingerprint: Option<String>,
    error: Option<String>,
}

pub fn run(pool: &Pool, args: &Args) -> Result {
    args.write.as_deref().map(check_replaceable).transpose()?;
    let snapshot = pool.registry.read();
    if let (Err(_), Some(path)) = (&snapshot, &args.write)
        && let Some(topology) = pool.registry.topology_in_alarm()
    {
        output::write_file(path, &topology)?;
        output::note(format!(
            "wrote {}, with the topology that a proxy saved when the pool's record went backwards",
            path.display()
        ));
    }
    let Snapshot { record, members } = snapshot?;
    if let Some(path) = &args.write {
        output::write_file(path, record.serving())?;
        output::note(format!("wrote {}, with the topology in force", path.display()));
    }
    let answers = parallel_map(&members, |_, Listing { id, address, .. }| {
        pool.admin.call::<MemberStatus>(address, Some(id), routes::STATUS, &(), ANSWER_TIME)
    });
    let has_confirmed =
        |status: &MemberStatus| status.revision >= record.revision && status.is_settled;
    let awaited = members.iter().zip(&answers).filter(|(_, answer)| {
        !matches!(record.phase, Phase::Idle | Phase::Aborting)
            && !answer.as_ref().is_ok_and(has_confirmed)
    });
    let new = record.layout.moving.as_ref().map(|it| Record::parse(&it.topology)).transpose()?;
    let report = Report {
        epoch: record.epoch,
        phase: record.phase,
        fingerprint: Record::parse(record.serving())?.fingerprint(),
        topology: record.serving().to_owned(),
        new_fingerprint: new.as_ref().map(|it| it.fingerprint()),
        new_nodes: new.iter().flat_map(|it| it.nodes()).map(|it| it.name().to_owned()).collect(),
        copier: record.copier.clone(),
        progress: answers.iter().flatten().find_map(|it| it.progress.clone()).map(Progress::new),
        waiting_for: awaited.map(|(member, _)| member.id.clone()).collect(),
        last_move: record.last_move.clone(),
        proxies: members.into_iter().zip(answers).map(Proxy::new).collect(),
    };
    if args.json { output::print_json(&report) } else { output::print(&report.to_string()) }
}

/// A proxy's own file may be twemproxy's, which holds settings and pools that a topology lacks.
fn check_replaceable(path: &Path) -> Result {
    let text = if path.is_file() { input::read_text(path)? } else { String::new() };
    if text.is_empty() || import::importer(path, &import::with_line_feeds(&text)).is_none() {
        return Ok(());
    }
    let message = "this is another program's configuration, and --write would replace it with TOML; \
                   name another file, or edit this one's servers by hand";
    Err(Failure::in_file(path, None, message))
}

pub fn words_for(step: Activity) -> &'static str {
    match step {
        Activity::Checking => "checking",
        Activity::Tracking => "tracking",
        Activity::Copying => "copying",
        Activity::CatchingUp => "catching up",
        Activity::Holding => "holding",
        Activity::Cleaning => "cleaning",
        Activity::Verifying => "verifying",
        Activity::Aborting => "aborting",
    }
}

impl Progress {
    fn new((told, keys_per_second): (ringway_reshard::Progress, f64)) -> Self {
        Self {
            step: told.step,
            keys: told.keys,
            total_keys: told.total_keys,
            keys_per_second,
            bytes: told.bytes,
            total_bytes: told.total_bytes,
            bytes_per_second: told.bytes as f64 / told.seconds_taken(keys_per_second),
            seconds_left: told.seconds_left(keys_per_second),
        }
    }
}

impl Proxy {
    fn new((member, answer): (Listing, ringway_reshard::Result<MemberStatus>)) -> Self {
        Self {
            id: member.id,
            address: member.address,
            live: member.is_live,
            epoch: answer.as_ref().ok().map(|it| it.epoch),
            error: answer.as_ref().err().map(ToString::to_string),
            fingerprint: answer.ok().map(|it| it.fingerprint),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { epoch, fingerprint, .. } = self;
        writeln!(
            f,
            "The pool is {}, at epoch {epoch} with fingerprint {fingerprint}.",
            self.phase.name()
        )?;
        match (&self.new_fingerprint, &self.last_move) {
            (Some(new), _) => {
                let nodes = self.new_nodes.join(", ");
                writeln!(f, "A move to fingerprint {new} is unfinished. Its nodes are {nodes}.")?
            }
            (None, Some(Summary { moved_keys, pause_ms, removable })) => {
                let keys = counted(*moved_keys, "key");
                writeln!(f, "The last reshard moved {keys}, with a pause of {pause_ms:.1} ms.")?;
                if !removable.is_empty() {
                    writeln!(
                        f,
                        "The old servers of these nodes can be switched off: {}.",
                        removable.join(", ")
                    )?;
                }
            }
            (None, None) => {}
        }
        match (&self.progress, &self.copier) {
            (Some(progress), _) => writeln!(f, "{progress}")?,
            (None, Some(copier)) => writeln!(
                f,
                "The move's copier, {copier}, is not reporting progress. If it has stopped, run \
                 its `ringway reshard` command again."
            )?,
            (None, None) if self.phase != Phase::Idle => {
                writeln!(f, "No copier is running; run the same `ringway reshard` command again.")?
            }
            (None, None) => {}
        }
        if !self.waiting_for.is_empty() {
            writeln!(f, "The move is waiting for proxy {}.", self.waiting_for.join(" and "))?;
        }
        let mut table = Table::new(&["proxy", "admin", "live", "fingerprint"], &["epoch"]);
        for proxy in &self.proxies {
            let known = |cell: Option<String>| cell.unwrap_or_else(|| "?".to_owned());
            let cells = [
                proxy.id.clone(),
                proxy.address.clone(),
                (if proxy.live { "yes" } else { "no" }).to_owned(),
                known(proxy.fingerprint.clone()),
                known(proxy.epoch.map(|epoch| epoch.to_string())),
            ];
            table.row(cells, String::new());
        }
        writeln!(f, "\n{table}")?;
        let mut errors = self.proxies.iter().filter_map(|it| Some((&it.id, it.error.as_ref()?)));
        errors.try_for_each(|(id, error)| writeln!(f, "Proxy {id} {error}."))
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "The copier is {}", words_for(self.step))?;
        if let Some((all, left)) = self.total_keys.zip(self.seconds_left) {
            write!(f, ": {} of {all} keys, {:.0} a second", self.keys, self.keys_per_second)?;
            if let Some(all) = self.total_bytes {
                let [done, all] = [self.bytes, all].map(|it| output::bytes(it as f64));
                write!(f, "; {done} of {all}, {} a second", output::bytes(self.bytes_per_second))?;
            }
            write!(f, ", {left:.0} s left")?;
        }
        write!(f, ".")
    }
}
