mod changes;
mod groups;
mod report;

use std::path::PathBuf;

use changes::Changes;
use report::Bytes;
pub use report::Report;
use ringway::{Placement, Plan};

use crate::failure::{Failure, Result};
use crate::input::{KeyReader, Opener, TopologyFile};
use crate::{html, output, rewrite, servers};

/// Show what moves when the nodes change, against the least possible
///
/// The new topology is NEW, or else OLD, with the changes applied: first every --remove, then
/// every --add, then every --weight. No server is contacted without --scan, and none is changed.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ringway plan examples/three-nodes.toml --add cache-d
  ringway plan examples/three-nodes.toml examples/zones.toml --keys examples/keys.txt
  ringway plan examples/three-nodes.toml --add cache-d=127.0.0.1:7004 --write four-nodes.toml")]
pub struct Args {
    /// The topology file as it is now
    old: PathBuf,
    /// The topology file to change to
    new: Option<PathBuf>,
    #[command(flatten)]
    changes: Changes,
    /// Count these keys, one to a line, instead of all possible keys ("-" is standard input)
    #[arg(long, value_name = "FILE")]
    keys: Option<PathBuf>,
    /// Count the keys and bytes on OLD's servers instead of all possible keys
    #[arg(long, conflicts_with = "keys")]
    scan: bool,
    /// Write the new topology, keeping its comments; FILE is replaced without asking
    #[arg(long, value_name = "FILE")]
    write: Option<PathBuf>,
    /// Also write a page with a picture of what moves
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    opener: Opener,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result {
    let old_file = args.opener.open(&args.old)?;
    let old = old_file.place()?;
    args.spare(&old_file)?;
    let base = match &args.new {
        Some(path) => args.opener.open(path)?,
        None if !args.changes.is_empty() => old_file,
        None => {
            let message =
                "there is no change to plan; give a NEW topology, --add, --remove or --weight";
            return Err(Failure::BadInput(message.to_owned()));
        }
    };
    args.spare(&base)?;
    let new =
        if args.changes.is_empty() { base.place()? } else { place_changed(&base, &args.changes)? };
    let mut bytes = None;
    let plan = match &args.keys {
        None if args.scan => scan(&old, &new, bytes.insert(Bytes::default()))?,
        Some(path) => KeyReader::open(path)?.stream(|keys| Plan::for_keys(&old, &new, keys))?,
        None => Plan::between(&old, &new),
    };
    let report = Report::new(&old, &new, &plan, bytes.as_ref());
    report.warnings.iter().for_each(output::warn);
    // Files come before the report, whose reader may close the pipe.
    if let Some(path) = &args.write {
        output::write_file(path, &rewrite::keeping_comments(&base.text, new.topology())?)?;
        output::note(format!("wrote {}", path.display()));
    }
    if let Some(path) = &args.html {
        html::write(path, &html::PlanPage::new(&report, &plan, &old, &new))?;
    }
    if args.json { output::print_json(&report) } else { output::print(&report.to_string()) }
}

/// Counts the keys that are on their owner. A stray would not be moved.
fn scan(old: &Placement, new: &Placement, bytes: &mut Bytes) -> Result<Plan> {
    let mut strays = 0;
    let plan = servers::scanned(old.topology(), |stored| {
        let keys = stored.filter_map(|stored| {
            let (from, to) = (old.locate(stored.key())?.name(), new.locate(stored.key())?.name());
            if from != stored.node() {
                strays += 1;
                return None;
            }
            bytes.add(from, to, stored.bytes());
            Some(stored.key().to_vec())
        });
        Plan::for_keys(old, new, keys)
    })?;
    if strays > 0 {
        output::warn(format!(
            "{} left out of the count; see `ringway audit`",
            output::counted(strays, "stray")
        ));
    }
    Ok(plan)
}

impl Args {
    /// Refuses to write a topology over the file of another system that it was read from.
    fn spare(&self, file: &TopologyFile) -> Result {
        let target = self.write.as_ref().and_then(|path| path.canonicalize().ok());
        if file.import_notes.is_some()
            && target.is_some()
            && target == file.path.canonicalize().ok()
        {
            let message =
                "--write makes a topology file, which would replace this one; name another";
            return Err(Failure::in_file(&file.path, None, message));
        }
        Ok(())
    }
}

fn place_changed(base: &TopologyFile, changes: &Changes) -> Result<Placement> {
    let refused = |message: String| Failure::in_file(&base.path, None, message);
    let topology = changes.applied_to(&base.topology).map_err(refused)?;
    let placement =
        Placement::new(&topology).map_err(|error| refused(format!("after the change, {error}")))?;
    if !placement.owns_every_key() {
        let message = "the change leaves no nodes, or only drained ones; keep one, or --add one";
        return Err(refused(message.to_owned()));
    }
    Ok(placement)
}
