//! A `backend` or `listen` section of an HAProxy configuration.

use ringway::{Node, Scheme, Topology};

use super::haproxy_syntax::{Line, lines};
use super::{Fault, Imported, choose};

const OTHER_SECTIONS: [&str; 16] = [
    "global",
    "frontend",
    "peers",
    "resolvers",
    "userlist",
    "cache",
    "program",
    "ring",
    "mailers",
    "http-errors",
    "fcgi-app",
    "log-forward",
    "log-profile",
    "crt-store",
    "traces",
    "acme",
];
/// A server's parameters whose value could be taken for another parameter.
const WITH_FREE_TEXT: [&str; 19] = [
    "addr",
    "agent-addr",
    "agent-send",
    "ca-file",
    "check-sni",
    "cookie",
    "crl-file",
    "crt",
    "guid",
    "init-addr",
    "interface",
    "namespace",
    "pool-conn-name",
    "redir",
    "resolvers",
    "sni",
    "source",
    "usesrc",
    "verifyhost",
];
/// Lines that overrule the hash, and what they do.
const OVERRULING: [(&str, &str); 6] = [
    ("cookie", "sends a client that has the cookie to its earlier server"),
    ("stick", "sends a client that is in the table to its earlier server"),
    ("persist", "sends a client that has the cookie to its earlier server"),
    ("use-server", "sends some requests to a server of its own choice"),
    ("hash-balance-factor", "sends a key on while its owner is busy"),
    ("load-server-state-from-file", "takes weights and states from that file"),
];
const MAX_TEMPLATE_SERVERS: u32 = 65_535;

struct Section<'a> {
    heading: &'a Line,
    /// Its place among the `defaults` sections.
    defaults: Option<usize>,
    lines: &'a [Line],
}

/// What a `server` line and the `default-server` lines before it say.
#[derive(Clone, Default)]
struct Parameters {
    weight: Option<u32>,
    id: Option<u32>,
    is_backup: bool,
    is_disabled: bool,
    has_agent: bool,
}

pub fn starts_a_pool(line: &str) -> bool {
    let words: Vec<_> = line.split('#').next().unwrap_or_default().split_whitespace().collect();
    match words[..] {
        // As in nginx, and in TOML.
        _ if line.contains([';', '{']) || words.get(1) == Some(&"=") => false,
        ["defaults" | "global"] | ["backend" | "balance" | "hash-type", _, ..] => true,
        _ => false,
    }
}

pub fn read(text: &str, pool: Option<&str>) -> Result<Imported, Fault> {
    let lines = lines(text)?;
    let (defaults, pools) = sections(&lines)?;
    let section = choose(pools, pool)?;
    let chain: Vec<_> =
        std::iter::successors(Some(&section), |it| defaults.get(it.defaults?)).collect();
    let lines: Vec<_> = chain.iter().rev().flat_map(|it| it.lines).collect();
    let matters = |line: &Line| {
        ["balance", "hash-type", "server", "server-template", "default-server"]
            .contains(&&*line.words[0])
    };
    if let Some(line) = lines.iter().find(|line| line.is_conditional && matters(line)) {
        return Err(Fault::at(
            line.number,
            "this line depends on an `.if`, which Ringway does not evaluate; copy the file, and \
             keep only the lines that apply",
        ));
    }
    let last = |keyword: &str| lines.iter().copied().rfind(|line| line.words[0] == keyword);
    let (key, is_by_source) = hashed_key(last("balance"), section.heading)?;
    let (function, avalanche) = hash_type(last("hash-type"), section.heading)?;
    let (mut notes, mut warnings) = (vec![format!("a key is {key}")], Vec::new());
    for (keyword, effect) in OVERRULING {
        let is_on = |line: &&Line| line.words.get(1).is_some_and(|it| it != "0" && it != "none");
        warnings.extend(last(keyword).filter(is_on).map(|line| {
            format!("line {}: `{keyword}` {effect}, which a topology cannot express", line.number)
        }));
    }
    let (numbers, nodes): (Vec<_>, Vec<_>) =
        servers(&lines, &mut notes, &mut warnings)?.into_iter().unzip();
    if nodes.iter().all(|node| node.weight() == 0.0) {
        return Err(Fault::at(
            section.heading.number,
            "every server is a backup, disabled or of weight 0; add one that is not",
        ));
    }
    let hash = if is_by_source { "source" } else { function };
    let builder = Topology::builder()
        .scheme(Scheme::HAPROXY)
        .option("hash", hash)
        .option("avalanche", avalanche);
    let build = |nodes: &[Node]| builder.clone().nodes(nodes.to_vec()).build();
    let topology = build(&nodes).map_err(|error| {
        let counts: Vec<_> = (1..=nodes.len()).collect();
        let first_refused = counts.partition_point(|&count| build(&nodes[..count]).is_ok());
        Fault { line: numbers.get(first_refused).copied(), message: error.message().to_owned() }
    })?;
    if nodes.iter().any(|node| node.id().is_none()) {
        notes.push("a server with no `id` gets its keys by its place in the list, so removing a server also moves the keys of those after it; give it weight 0 instead".to_owned());
    }
    Ok(Imported { topology, notes, warnings })
}

type Named<'a> = (String, Section<'a>);

/// The `defaults` sections, and those that have servers.
fn sections(lines: &[Line]) -> Result<(Vec<Section<'_>>, Vec<Named<'_>>), Fault> {
    let is_heading = |line: &Line| {
        let keyword = &*line.words[0];
        ["defaults", "backend", "listen"].contains(&keyword) || OTHER_SECTIONS.contains(&keyword)
    };
    let (mut defaults, mut pools) = (Vec::<Section<'_>>::new(), Vec::new());
    for section in lines.chunk_by(|_, next| !is_heading(next)) {
        let (heading, lines) = (&section[0], &section[1..]);
        let (keyword, name) = (&*heading.words[0], heading.words.get(1));
        let inherited = match &heading.words[1..] {
            [.., from, parent] if from == "from" => {
                let unknown = || {
                    Fault::at(
                        heading.number,
                        "no earlier `defaults` section has that name; if it is in another file, join the two",
                    )
                };
                Some(
                    defaults
                        .iter()
                        .rposition(|it| it.heading.words.get(1) == Some(parent))
                        .ok_or_else(unknown)?,
                )
            }
            _ if keyword == "defaults" => None,
            _ => defaults.len().checked_sub(1),
        };
        let section = Section { heading, defaults: inherited, lines };
        let has_servers =
            lines.iter().any(|line| ["server", "server-template"].contains(&&*line.words[0]));
        match (keyword, name) {
            ("defaults", _) => defaults.push(section),
            ("backend" | "listen", Some(name)) if has_servers => {
                pools.push((name.clone(), section))
            }
            _ => {}
        }
    }
    Ok((defaults, pools))
}

/// In words, and whether it is the client's address.
fn hashed_key(balance: Option<&Line>, heading: &Line) -> Result<(String, bool), Fault> {
    let words: Vec<_> =
        balance.iter().flat_map(|line| &line.words[1..]).map(String::as_str).collect();
    let number = balance.unwrap_or(heading).number;
    let key = match words[..] {
        ["source", ..] => return Ok(("the client's IP address".to_owned(), true)),
        ["uri", ref options @ ..] => {
            let part = if options.contains(&"whole") { "with its query" } else { "up to any ?" };
            let is_cut = options.iter().any(|it| ["len", "depth"].contains(it));
            format!(
                "the URI {part}{}",
                if is_cut { ", cut short as `len` and `depth` say" } else { "" }
            )
        }
        ["url_param", name, ..] => format!("the value of the parameter {name:?}, not decoded"),
        [_, "use_domain_only"] => {
            return Err(Fault::at(
                number,
                "`use_domain_only` hashes a part of the host name in a way of its own, which no scheme has; remove it from a copy of the file to see the servers",
            ));
        }
        [method, ..] if method.starts_with("hdr(") || method.starts_with("rdp-cookie") => {
            format!("the value of `{}`", method.escape_debug())
        }
        ["hash", expression, ..] => {
            // A converter's argument may be a secret.
            let (sample, rest) =
                expression.split_once(',').map_or((expression, ""), |it| (it.0, ",..."));
            format!("the value of `{}{rest}`, as bytes", sample.escape_debug())
        }
        _ => {
            let method = words.first().unwrap_or(&"roundrobin").escape_debug();
            return Err(Fault::at(
                number,
                format!(
                    "this backend uses `balance {method}`, which gives no key a fixed owner; only one that hashes, such as `balance uri`, can be imported"
                ),
            ));
        }
    };
    Ok((key, false))
}

/// The function, and whether it avalanches.
fn hash_type<'a>(line: Option<&'a Line>, heading: &Line) -> Result<(&'a str, bool), Fault> {
    let words: Vec<_> = line.iter().flat_map(|line| &line.words[1..]).map(String::as_str).collect();
    let message = match words[..] {
        ["consistent"] => return Ok(("sdbm", true)),
        ["consistent", function @ ("sdbm" | "djb2" | "wt6" | "crc32"), ref rest @ ..]
            if matches!(rest, [] | ["avalanche"]) =>
        {
            return Ok((function, !rest.is_empty()));
        }
        ["consistent", ..] => {
            "after `hash-type consistent`, write sdbm, djb2, wt6 or crc32, optionally followed by \
             avalanche"
        }
        _ => {
            "this backend's `hash-type` is map-based, which is another algorithm; only `hash-type consistent` can be imported"
        }
    };
    Err(Fault::at(line.unwrap_or(heading).number, message))
}

/// Each with its line. One that gets no keys stays, drained, because it takes up an id.
fn servers(
    lines: &[&Line],
    notes: &mut Vec<String>,
    warnings: &mut Vec<String>,
) -> Result<Vec<(usize, Node)>, Fault> {
    let (mut usual, mut nodes) = (Parameters::default(), Vec::new());
    for &&Line { number, ref words, .. } in lines {
        let (names, address, rest) = match (&*words[0], &words[1..]) {
            ("default-server", rest) => {
                usual = usual.with(rest, number, warnings)?;
                continue;
            }
            ("server", [name, address, rest @ ..]) => (vec![name.clone()], address, rest),
            ("server-template", [prefix, range, address, rest @ ..]) => {
                warnings.push(format!("line {number}: every server of the template is taken to be up; give weight 0 to those that DNS leaves without an address"));
                (
                    template_numbers(range, number)?.map(|at| format!("{prefix}{at}")).collect(),
                    address,
                    rest,
                )
            }
            ("server" | "server-template", _) => {
                return Err(Fault::at(
                    number,
                    "a server lacks its name or its address; write both",
                ));
            }
            _ => continue,
        };
        let Parameters { weight, id, is_backup, is_disabled, has_agent } =
            usual.clone().with(rest, number, warnings)?;
        let (is_idle, first) = (is_backup || is_disabled, names[0].escape_debug());
        if is_idle {
            notes.push(format!("{first} is disabled or a backup, so it has weight 0"));
        } else if has_agent {
            warnings.push(format!("line {number}: an agent may change the weight of {first}; the topology uses the weight in the file"));
        }
        let weight = if is_idle { 0 } else { weight.unwrap_or(1) };
        for name in &names {
            // A template's servers share one name in DNS, and not one address.
            let node = if names.len() > 1 {
                Node::new(name)
            } else {
                Node::new(name).with_address(address)
            };
            nodes.push((
                number,
                id.into_iter().fold(node.with_weight(weight.into()), Node::with_id),
            ));
        }
        if nodes.len() > MAX_TEMPLATE_SERVERS as usize {
            return Err(Fault::at(
                number,
                format!("there are over {MAX_TEMPLATE_SERVERS} servers; split the backend"),
            ));
        }
    }
    Ok(nodes)
}

fn template_numbers(range: &str, line: usize) -> Result<std::ops::RangeInclusive<u32>, Fault> {
    let (first, last) = range.split_once('-').unwrap_or(("1", range));
    let numbers = first.parse().ok().zip(last.parse().ok());
    let numbers = numbers
        .filter(|&(first, last): &(u32, u32)| first <= last && last - first < MAX_TEMPLATE_SERVERS);
    let message = format!(
        "a template has a number of servers up to {MAX_TEMPLATE_SERVERS}, or a range such as 1-5; write one"
    );
    numbers.map(|(first, last)| first..=last).ok_or_else(|| Fault::at(line, message))
}

impl Parameters {
    fn with(
        mut self,
        words: &[String],
        line: usize,
        warnings: &mut Vec<String>,
    ) -> Result<Self, Fault> {
        let mut words = words.iter().map(String::as_str);
        while let Some(word) = words.next() {
            let mut number = || {
                let not_a_number = || {
                    Fault::at(
                        line,
                        format!("`{word}` needs a whole number; write one, and not a variable"),
                    )
                };
                words.next().and_then(|it| it.parse().ok()).map(Some).ok_or_else(not_a_number)
            };
            match word {
                "weight" => self.weight = number()?,
                "id" => self.id = number()?,
                "backup" | "no-backup" => self.is_backup = word == "backup",
                "disabled" | "enabled" => self.is_disabled = word == "disabled",
                "agent-check" | "no-agent-check" => self.has_agent = word == "agent-check",
                "hash-key" => warnings.extend(words.next().filter(|it| *it != "id").map(|_| {
                    format!("line {line}: `hash-key` places servers in a way that this scheme lacks, so the owners will differ")
                })),
                "track" => warnings.extend(words.next().map(|_| {
                    format!("line {line}: a server with `track` is taken to be up; give it weight 0 if the one that it tracks is not")
                })),
                _ if WITH_FREE_TEXT.contains(&word) => drop(words.next()),
                _ => {}
            }
        }
        Ok(self)
    }
}
