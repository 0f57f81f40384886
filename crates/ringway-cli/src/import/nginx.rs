//! An `upstream` block of an nginx configuration.

use std::collections::HashMap;

use ringway::{Node, Scheme, Topology};

use super::nginx_syntax::{Statement, Statements};
use super::{Fault, Imported, choose, whole_weight, with_nodes};

const OTHER_METHODS: [&str; 5] = ["ip_hash", "least_conn", "least_time", "random", "fair"];
const IDLE_PARAMETERS: [&str; 8] = [
    "max_conns",
    "max_fails",
    "fail_timeout",
    "resolve",
    "route",
    "service",
    "slow_start",
    "drain",
];

const RESOLVING_PARAMETERS: [&str; 2] = ["resolve", "service"];

struct Upstream {
    line: usize,
    statements: Vec<Statement>,
}

pub fn read(text: &str, pool: Option<&str>) -> Result<Imported, Fault> {
    let upstream = choose(upstreams(text)?, pool)?;
    let mut notes =
        vec![format!("a key is the value of `{}`", hashed_key(&upstream)?.escape_debug())];
    let (mut nodes, mut places) = (Vec::<(usize, Node)>::new(), HashMap::new());
    let (mut idle_weight, mut warnings) = (0.0, Vec::new());
    for Statement { line, words, .. } in &upstream.statements {
        match (words[0].as_str(), &words[1..]) {
            ("include", _) => {
                return Err(Fault::at(
                    *line,
                    "includes are not followed; paste the servers in its place",
                ));
            }
            ("server", []) => return Err(Fault::at(*line, "a server has no address; write one")),
            ("server", [address, parameters @ ..]) => {
                let (weight, is_live) = weight_and_state(parameters, *line)?;
                let names = parameters.iter().filter_map(|it| it.split('=').next());
                warnings.extend(names.filter(|name| RESOLVING_PARAMETERS.contains(name)).map(|name| {
                    format!(
                        "with `{name}`, {} stands for every server that DNS gives, and they count as one node here; list them by address",
                        address.escape_debug()
                    )
                }));
                if !is_live {
                    idle_weight += weight;
                    notes.push(format!(
                        "{} is down or a backup, so it owns no keys and is left out",
                        address.escape_debug()
                    ));
                    continue;
                }
                // A server listed twice makes the same points twice, so the greater weight counts.
                let place = *places.entry(address).or_insert(nodes.len());
                match nodes.get_mut(place) {
                    Some((_, node)) => *node = node.clone().with_weight(node.weight().max(weight)),
                    None => nodes.push((*line, Node::unnamed(address).with_weight(weight))),
                }
            }
            (_, arguments) if arguments.iter().any(|word| word == "server") => {
                return Err(unended(*line));
            }
            _ => {}
        }
    }
    if nodes.is_empty() {
        return Err(Fault::at(upstream.line, "the upstream has no server that is up; add one"));
    }
    if idle_weight >= nodes.iter().map(|(_, node)| node.weight()).sum() {
        notes.push("with half the weight down, nginx sends some keys round robin; remove the servers that are down".to_owned());
    }
    let empty =
        Topology::builder().scheme(Scheme::NGINX).build().expect("it has nothing to refuse");
    Ok(Imported { topology: with_nodes(empty, nodes)?, notes, warnings })
}

fn upstreams(text: &str) -> Result<Vec<(String, Upstream)>, Fault> {
    let (mut statements, mut upstreams) = (Statements::new(text), Vec::new());
    while let Some(Statement { line, words, end }) = statements.next() {
        let ([keyword, name], Some('{')) = (&words[..], end) else { continue };
        if keyword != "upstream" {
            continue;
        }
        let mut inside = Vec::new();
        loop {
            let unclosed = || Fault::at(line, "the upstream is never closed; add its }");
            let statement = statements.next().ok_or_else(unclosed)?;
            match (statement.end, statement.words.is_empty()) {
                (Some('}'), true) => break,
                (Some(';'), false) => inside.push(statement),
                (Some(';'), true) => {}
                (Some('{'), _) => return Err(unclosed()),
                _ => return Err(unended(statement.line)),
            }
        }
        upstreams.push((name.clone(), Upstream { line, statements: inside }));
    }
    if upstreams.is_empty() {
        return Err(Fault::anywhere(
            "there is no upstream block; includes are not followed, so try the output of nginx -T",
        ));
    }
    Ok(upstreams)
}

/// The last balancing method is the one in force.
fn hashed_key(upstream: &Upstream) -> Result<&str, Fault> {
    let is_method = |statement: &&Statement| {
        statement.words[0] == "hash" || OTHER_METHODS.contains(&&*statement.words[0])
    };
    let (line, method) = match upstream.statements.iter().rfind(is_method) {
        None => (upstream.line, "round robin, which gives no key a fixed owner".to_owned()),
        Some(Statement { line, words, .. }) => {
            match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
                ["hash", _, "consistent"] => return Ok(&words[1]),
                ["hash", _] => {
                    (*line, "`hash` without `consistent`, which is another algorithm".to_owned())
                }
                ["hash", ..] => return Err(unended(*line)),
                ["ip_hash"] => (*line, "`ip_hash`, which is another algorithm".to_owned()),
                _ => (*line, format!("`{}`, which gives no key a fixed owner", words[0])),
            }
        }
    };
    Err(Fault::at(
        line,
        format!("this upstream uses {method}; only `hash KEY consistent` can be imported"),
    ))
}

/// A server is live unless it is down or a backup.
fn weight_and_state(parameters: &[String], line: usize) -> Result<(f64, bool), Fault> {
    let (mut weight, mut is_live) = (1.0, true);
    for parameter in parameters {
        match parameter.split_once('=').unwrap_or((parameter, "")) {
            ("weight", value) => weight = whole_weight(value, line)?,
            ("down" | "backup", _) => is_live = false,
            (name, _) if IDLE_PARAMETERS.contains(&name) => {}
            (name, _) => {
                return Err(Fault::at(
                    line,
                    format!("unknown server parameter {name:?}; correct it, or add a missing ;"),
                ));
            }
        }
    }
    Ok((weight, is_live))
}

fn unended(line: usize) -> Fault {
    Fault::at(line, "a directive seems to run on; end it with ; and close any quote")
}
