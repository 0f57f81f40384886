use std::borrow::Cow;
use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use ringway::{Group, Node, Placement};

use crate::failure::{Failure, Result};
use crate::figures::live_nodes;
use crate::input::{KeyReader, Opener};
use crate::output::{self, counted, key_text};

/// Output waits for the end of a batch of keys, or for this many bytes.
const PENDING_BYTES: usize = 256 << 10;

/// Print the node that owns each key
///
/// Each line of output is the key, a tab and its owner. Without KEY arguments, keys come from
/// standard input, one to a line, and each is answered as soon as it arrives.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ringway locate examples/three-nodes.toml user:42 user:43
  ringway locate examples/zones.toml --replicas 2 < examples/keys.txt")]
pub struct Args {
    /// The topology file
    topology: PathBuf,
    /// The keys to look up
    #[arg(value_name = "KEY")]
    keys: Vec<OsString>,
    /// Print N nodes for each key, in failover order, the owner first
    #[arg(long, value_name = "N")]
    replicas: Option<NonZeroUsize>,
    /// Print the key's group after its nodes, or "-" if it is spread
    #[arg(long)]
    group: bool,
    /// Print the key's slot last, under redis-cluster, table or maglev
    #[arg(long)]
    slot: bool,
    #[command(flatten)]
    opener: Opener,
    /// Print a line of JSON for each key
    #[arg(long)]
    json: bool,
}

#[derive(serde::Serialize)]
struct Answer<'a> {
    key: Cow<'a, str>,
    node: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    replicas: Option<Vec<&'a str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    slot: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<&'a str>,
}

pub fn run(args: &Args) -> Result {
    let placement = args.opener.open(&args.topology)?.place()?;
    placement.topology().warnings().iter().for_each(output::warn);
    if args.slot && placement.by_scheme().slot("").is_none() {
        let message =
            format!("the {} scheme has no slots; leave out --slot", placement.topology().scheme());
        return Err(Failure::in_file(&args.topology, None, message));
    }
    let live = live_nodes(placement.topology()).count();
    if let Some(asked) = args.replicas.filter(|asked| asked.get() > live) {
        output::warn(format!(
            "{asked} replicas asked for, but there are only {}",
            counted(live, "live node")
        ));
    }
    let mut pending = Vec::new();
    if !args.keys.is_empty() {
        let keys: Vec<_> = args.keys.iter().map(|key| key.as_encoded_bytes()).collect();
        return answer(args, &placement, &keys, &mut pending);
    }
    let mut reader = KeyReader::stdin()?;
    while let Some(keys) = reader.next_batch()? {
        answer(args, &placement, &keys, &mut pending)?;
    }
    Ok(())
}

fn answer(args: &Args, placement: &Placement, keys: &[&[u8]], pending: &mut Vec<u8>) -> Result {
    let owners = placement.locate_many(keys).into_iter().flatten();
    for (key, owner) in keys.iter().zip(owners) {
        let replicas = args.replicas.map(|count| {
            placement.replicas(key).take(count.get()).map(Node::name).collect::<Vec<_>>()
        });
        if args.json {
            let answer = Answer {
                key: key_text(key),
                node: owner.name(),
                replicas,
                slot: placement.slot(key),
                group: placement.group(key).map(Group::name),
            };
            serde_json::to_writer(&mut *pending, &answer).expect("memory takes any write");
        } else {
            pending.extend_from_slice(key);
            for name in replicas.as_deref().unwrap_or(&[owner.name()]) {
                pending.push(b'\t');
                pending.extend_from_slice(name.as_bytes());
            }
            if args.group {
                pending.push(b'\t');
                pending.extend_from_slice(placement.group(key).map_or("-", Group::name).as_bytes());
            }
            if args.slot {
                let slot = placement.slot(key).map_or("-".to_owned(), |slot| slot.to_string());
                pending.extend_from_slice(format!("\t{slot}").as_bytes());
            }
        }
        pending.push(b'\n');
        if pending.len() >= PENDING_BYTES {
            flush(pending)?;
        }
    }
    flush(pending)
}

fn flush(pending: &mut Vec<u8>) -> Result {
    output::print_bytes(pending)?;
    pending.clear();
    Ok(())
}
