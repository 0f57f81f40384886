use std::path::PathBuf;

use crate::failure::Result;
use crate::input::Opener;
use crate::output;

/// Print the topology of a twemproxy pool, an nginx upstream, an HAProxy backend or a Redis Cluster
///
/// Every other command takes these files directly too. A password is never copied.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ringway import examples/nutcracker.yml --pool sessions > sessions.toml
  ringway import examples/nginx.conf
  ringway import examples/haproxy.cfg --pool images")]
pub struct Args {
    /// A twemproxy YAML file, an nginx or HAProxy configuration, or the output of CLUSTER NODES
    file: PathBuf,
    #[command(flatten)]
    opener: Opener,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(serde::Serialize)]
struct Report {
    topology: String,
    notes: Vec<String>,
    warnings: Vec<String>,
}

pub fn run(args: &Args) -> Result {
    let file = args.opener.open(&args.file)?;
    let warnings = file.place()?.warnings();
    let report = Report {
        topology: file.topology.to_string(),
        notes: file.import_notes.unwrap_or_default(),
        warnings: [file.import_warnings, warnings.clone()].concat(),
    };
    report.notes.iter().for_each(output::note);
    warnings.iter().for_each(output::warn);
    if args.json {
        output::print_json(&report)
    } else {
        output::print_bytes(report.topology.as_bytes())
    }
}
