//! Advice on captures that are written out here. The command's tests use real servers.

mod advice;
mod captures;
mod never_parts;

use ringway::{Node, Placement, Topology};

use crate::nodes::Sampled;
use crate::{Advice, Feed, Sample, Traffic, Verdict};

const CLIENT: &str = "0 10.0.0.9:5000";

#[derive(Default)]
struct Capture(String);

fn pool(settings: &str, names: &str) -> Topology {
    let nodes: String = names.chars().map(|it| format!("[[nodes]]\nname = \"{it}\"\n")).collect();
    format!("{settings}\n{nodes}").parse().unwrap()
}

impl Capture {
    /// With enough keys to spread each of these, in which `#` stands for an id.
    fn of(patterns: &[&str]) -> Self {
        let mut capture = Self::default();
        for (pattern, id) in patterns.iter().flat_map(|it| (1000..1300).map(move |id| (it, id))) {
            capture = capture.and(&format!("GET {}", pattern.replace('#', &id.to_string())));
        }
        capture
    }

    /// Commands are parted by `;`. One that starts with `lua` is a script's.
    fn and(self, commands: &str) -> Self {
        self.by(CLIENT, commands)
    }

    fn by(mut self, client: &str, commands: &str) -> Self {
        for command in commands.split("; ") {
            let (client, command) =
                command.strip_prefix("lua ").map_or((client, command), |it| ("0 lua", it));
            self.0 +=
                &format!("1700000000.000001 [{client}] \"{}\"\n", command.replace(' ', "\" \""));
        }
        self
    }

    fn advice(&self, topology: &Topology) -> Advice {
        self.advice_with(topology, None)
    }

    /// It adds the nodes `y` and `z`.
    fn advice_with(&self, topology: &Topology, sample: Option<&Sample>) -> Advice {
        let (mut traffic, mut feed) =
            (Traffic::new(&Placement::new(topology).unwrap()), Feed::default());
        feed.read(self.0.as_bytes(), &mut traffic);
        assert_eq!(feed.unreadable(), None);
        let mut grown = topology.clone();
        ["y", "z"].into_iter().for_each(|name| grown.add_node(Node::new(name)).unwrap());
        Advice::new(traffic, &grown, sample).unwrap()
    }

    /// What is spread of a pool of one node.
    fn spread(&self) -> Vec<String> {
        self.advice(&pool("", "a")).topology.spread().to_vec()
    }
}

/// Of the first node: so many keys of each pattern, of 100 bytes each.
fn sample(patterns: &[(&str, usize)]) -> Sample {
    let keys = patterns.iter().flat_map(|&(pattern, count)| {
        (0..count).map(move |id| pattern.replace('#', &id.to_string()).into_bytes())
    });
    let keys = keys.map(|key| Sampled { key, node: 0, keys: 1.0, bytes: 100.0 }).collect();
    Sample { keys, ..Sample::default() }
}

fn verdict<'a>(advice: &'a Advice, prefix: &str) -> &'a Verdict {
    let found = advice.prefixes.iter().find(|it| it.prefix == prefix);
    &found.unwrap_or_else(|| panic!("no {prefix:?} in {:#?}", advice.prefixes)).verdict
}
