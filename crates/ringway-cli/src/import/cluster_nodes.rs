//! The output of Redis's `CLUSTER NODES`, or a server's `nodes.conf`.

use ringway::{Node, Scheme, Topology};

use super::{Fault, Imported};

const FIELDS_BEFORE_SLOTS: usize = 8;

/// A line starts with a node's id, of 40 hex digits.
pub fn is_node_line(line: &str) -> bool {
    line.split_whitespace()
        .next()
        .is_some_and(|id| id.len() == 40 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

pub fn read(text: &str, _pool: Option<&str>) -> Result<Imported, Fault> {
    let (mut masters, mut notes) = (Vec::new(), Vec::new());
    for (line, number) in text.lines().zip(1..) {
        let fields: Vec<_> = line.split_whitespace().collect();
        let is_prompt = |word: &str| word.ends_with('>') || ["$", "vars"].contains(&word);
        if fields.first().is_none_or(|first| is_prompt(first) || first.starts_with(['#', '`'])) {
            continue;
        }
        if !is_node_line(line) || fields.len() < FIELDS_BEFORE_SLOTS {
            let message = "this is not a whole line of CLUSTER NODES; save the output again, without wrapping";
            return Err(Fault::at(number, message));
        }
        let has_flag = |flag| fields[2].split(',').any(|present| present == flag);
        let (moving, slots): (Vec<&str>, Vec<&str>) =
            fields[FIELDS_BEFORE_SLOTS..].iter().partition(|slot| slot.starts_with('['));
        if !has_flag("master") || (slots.is_empty() && ["fail", "noaddr"].into_iter().any(has_flag))
        {
            continue;
        }
        let address = match fields[1].split(['@', ',']).next().unwrap_or_default() {
            ":0" => {
                return Err(Fault::at(
                    number,
                    "a master that holds slots has no address; ask another node of the cluster",
                ));
            }
            // A node that has met no other does not know its own address.
            port if port.rfind(':') == Some(0) => {
                notes.push(format!(
                    "line {number} gives only a port, so the host is taken to be 127.0.0.1"
                ));
                format!("127.0.0.1{port}")
            }
            address => address.to_owned(),
        };
        if !moving.is_empty() {
            notes.push(format!(
                "slots are in mid-move at {}; each counts for its present owner",
                address.escape_debug()
            ));
        }
        let first_slot =
            slots.iter().filter_map(|range| range.split('-').next()?.parse::<u32>().ok()).min();
        masters.push((
            first_slot.unwrap_or(u32::MAX),
            Node::unnamed(address).with_slots(slots.join(",")),
        ));
    }
    if masters.is_empty() {
        return Err(Fault::anywhere(
            "no line is flagged master; save the whole output of CLUSTER NODES",
        ));
    }
    // The output's own order changes from one call to the next.
    masters.sort_by(|a, b| (a.0, a.1.name()).cmp(&(b.0, b.1.name())));
    let builder = Topology::builder().scheme(Scheme::REDIS_CLUSTER).option("protocol", "redis");
    let topology = builder.nodes(masters.into_iter().map(|(_, node)| node)).build();
    Ok(Imported {
        topology: topology.map_err(|error| Fault::anywhere(error.message()))?,
        notes,
        warnings: Vec::new(),
    })
}
