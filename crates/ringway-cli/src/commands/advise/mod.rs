mod file;
mod report;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use report::Report;
use ringway::{Node, Topology};
use ringway_advise::{Advice, Error, Feed, Nodes, Traffic};
use ringway_backend::Endpoint;
use signal_hook::consts::SIGINT;

use crate::failure::{Failure, Result};
use crate::input::{self, Opener, TopologyFile};
use crate::output::{self, counted};
use crate::servers::parse_seconds;

const COST: &str = "MONITOR can halve the throughput of a server that is at its limit; it also \
    sends values to this command, which keeps none of them";
const OTHER_WAY: &str = "save `redis-cli monitor` on the server's own machine, and pass --capture";

/// Watch Redis's traffic, and propose a topology that spreads only the keys that are safe to spread
///
/// It watches the nodes with MONITOR, or reads a capture, and samples key sizes. Keys that clients
/// use together stay in a group. It changes no server: `ringway reshard` takes the file from there.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ringway advise examples/one.toml --capture examples/capture.txt
  ringway advise examples/one.toml --capture examples/capture.txt --add b=10.0.0.2 --write two.toml")]
pub struct Args {
    /// The topology that the clients use now
    topology: PathBuf,
    /// Add a node
    #[arg(long, value_name = "NAME=ADDRESS", value_parser = parse_node)]
    add: Vec<Node>,
    /// How long to watch the nodes
    #[arg(long, value_name = "N", default_value = "30", value_parser = parse_seconds)]
    seconds: Duration,
    /// Read a file saved from `redis-cli monitor` instead ("-" is standard input)
    #[arg(long, value_name = "FILE", conflicts_with = "seconds")]
    capture: Option<PathBuf>,
    /// Write the new topology; it replaces only another topology file
    #[arg(long, value_name = "FILE")]
    write: Option<PathBuf>,
    #[command(flatten)]
    opener: Opener,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result {
    let old = args.opener.open(&args.topology)?;
    let mut traffic = Traffic::new(&old.place()?);
    if old.topology.option("protocol") == Some("memcached") {
        let message = "this is a memcached pool, whose keys are never used together, so all can be \
                       spread; add nodes with `ringway plan --add`";
        return Err(Failure::in_file(&old.path, None, message));
    }
    let grown = grown(&old, &args.add)?;
    args.write.iter().try_for_each(|path| check_target(path, &old))?;

    let nodes = Nodes::of(&old.topology).and_then(|nodes| {
        nodes.describe_commands(&mut traffic)?;
        Ok(nodes)
    });
    let (seconds, nodes) = match &args.capture {
        Some(path) => (read_capture(path, &mut traffic)?, nodes),
        None => {
            let nodes = nodes?;
            watch(&nodes, args.seconds, &mut traffic)?;
            (args.seconds.as_secs_f64(), Ok(nodes))
        }
    };
    require_traffic(&traffic, args)?;
    let sample = nodes.and_then(|nodes| nodes.sample(traffic.databases()));
    let sample = sample.inspect_err(|error| {
        output::warn(format!(
            "key sizes are unknown, so the weights are left as given, and prefixes with no \
             traffic are not listed: {error}"
        ))
    });

    let requests = traffic.requests();
    let advice = Advice::new(traffic, &grown, sample.ok().as_ref())
        .map_err(|error| Failure::Failed(format!("the proposed topology is not valid: {error}")))?;
    advice.warnings.iter().for_each(output::warn);
    let report = Report::new(&advice, &old.topology, requests, seconds);
    // The file comes before the report, whose reader may close the pipe.
    if let (Some(path), None) = (&args.write, &advice.one_node_command) {
        output::write_file(path, &file::text(&old.text, &advice.topology, &report)?)?;
        output::note(format!("wrote {}; review it before you reshard", path.display()));
    }
    if args.json { output::print_json(&report) } else { output::print(&report.to_string()) }?;
    advice.one_node_command.as_ref().map_or(Ok(()), |command| {
        Err(Failure::Failed(format!(
            "a client sends {command}, which works only on a pool of one node, so there is no \
             topology to propose; give that client a Redis of its own, or stop using that command"
        )))
    })
}

fn parse_node(text: &str) -> Result<Node, &'static str> {
    let is_address = |text| {
        Node::sentinel_name_in(text).is_some()
            || (!text.is_empty() && Endpoint::parse(text, 0).is_ok())
    };
    let parts = text.split_once('=').filter(|(_, address)| is_address(*address));
    let (name, address) =
        parts.ok_or("write a name, \"=\" and an address, as in redis-2=10.0.0.2:6379")?;
    Ok(Node::new(name).with_location(address))
}

fn grown(old: &TopologyFile, added: &[Node]) -> Result<Topology> {
    let refused = |message: String| Failure::in_file(&old.path, None, format!("--add: {message}"));
    let mut grown = old.topology.clone();
    for node in added {
        let twin = grown.nodes().iter().find(|it| it.location() == node.location());
        if let Some(twin) = twin.filter(|twin| twin.name() != node.name()) {
            return Err(refused(format!(
                "{:?} has the address of {:?}; give each node a server of its own",
                node.name(),
                twin.name()
            )));
        }
        grown.add_node(node.clone()).map_err(|error| refused(error.to_string()))?;
    }
    Ok(grown)
}

/// Before the watch, which may be long.
fn check_target(path: &Path, old: &TopologyFile) -> Result {
    let folder = path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
    let is_topology = || input::read_text(path).is_ok_and(|text| text.parse::<Topology>().is_ok());
    let message = match path.canonicalize() {
        Err(_) if folder.is_dir() => return Ok(()),
        Err(_) => "cannot write it, because its folder does not exist",
        Ok(target) if old.path.canonicalize().is_ok_and(|it| it == target) => {
            "clients need this topology until the keys have moved; give --write another file"
        }
        Ok(target) if target.is_file() && is_topology() => return Ok(()),
        Ok(_) => "this is not a topology file, and --write would replace it; name another",
    };
    Err(Failure::in_file(path, None, message))
}

/// Returns how many seconds it covers.
fn read_capture(path: &Path, traffic: &mut Traffic) -> Result<f64> {
    let mut feed = Feed::default();
    input::read_pieces(path, |piece| feed.read(piece, traffic))?;
    feed.finish(traffic);
    let path = if path == "-" { Path::new("standard input") } else { path };
    match feed.unreadable() {
        Some((_, first)) if feed.commands() == 0 => {
            let message =
                "this is not what MONITOR prints; save it with `redis-cli monitor > FILE`";
            return Err(Failure::in_file(path, Some(first as usize), message));
        }
        Some((count, first)) => output::warn(format!(
            "{}:{first}: skipped {} that MONITOR did not print whole, starting with this one; the \
             advice misses any keys that they use together",
            path.display(),
            counted(count, "line")
        )),
        None => {}
    }
    Ok(feed.seconds())
}

fn watch(nodes: &Nodes, time: Duration, traffic: &mut Traffic) -> Result {
    output::note(COST);
    output::note(format!("watching for {} s", time.as_secs_f64()));
    let (is_interrupted, is_over) = (Arc::<AtomicBool>::default(), Arc::<AtomicBool>::default());
    signal_hook::flag::register_conditional_default(SIGINT, Arc::clone(&is_over)).ok();
    signal_hook::flag::register(SIGINT, Arc::clone(&is_interrupted)).ok();
    let bar = output::progress(time.as_secs() as usize);
    let outcome = nodes.watch(time, traffic, |passed| {
        bar.set_position(passed.as_secs());
        !is_interrupted.load(Ordering::Relaxed)
    });
    is_over.store(true, Ordering::Relaxed);
    Ok(outcome?)
}

fn require_traffic(traffic: &Traffic, args: &Args) -> Result {
    let cure = match (traffic.requests(), traffic.foreign_requests(), &args.capture) {
        (1.., 0, _) => return Ok(()),
        (1.., foreign, _) => {
            let foreign = counted(foreign, "request");
            output::note(format!("left out {foreign} outside the pool's `db` or `key_prefix`"));
            return Ok(());
        }
        (0, 1.., _) => {
            "all requests were outside the pool's `db` or `key_prefix`, so check those settings"
        }
        (0, 0, Some(_)) => "save the capture while the application is busy",
        (0, 0, None) => "watch while the application is busy, or raise --seconds",
    };
    Err(Failure::Failed(format!("no request had a key of the pool, so there is no advice; {cure}")))
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Failed(match error {
            Error::Invalid(message) => return Self::BadInput(message),
            Error::Node(message) => message,
            Error::MonitorDenied(_) => format!(
                "{error}; allow it (ACL SETUSER NAME +monitor), or save `redis-cli monitor` as \
                 another user and pass --capture"
            ),
            Error::MonitorDropped(_) => format!(
                "{error}, so there is no advice; if the node is up and its \
                 client-output-buffer-limit closed the connection, {OTHER_WAY}"
            ),
            Error::MonitorBehind(_) => format!("{error}; watch at a quieter time, or {OTHER_WAY}"),
            Error::Interrupted => {
                format!("{error}, so there is no advice; for a shorter watch, use --seconds")
            }
        })
    }
}
