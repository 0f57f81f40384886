//! Reads scenarios. Each is a paragraph: a title after `#`, any conditions, and then its steps.
//!
//! | Line | Meaning |
//! |---|---|
//! | `needs A, B` | Conditions: `Redis 7.0`, `no Valkey`, `RESP2`, `RESP3`, `one node`, `no move` |
//! | `a: X; Y` | Client `a` pipelines these commands, and reads a reply to each |
//! | `a waits: X; Y` | It sends them, and one of them blocks |
//! | `a wakes` | It reads their replies |
//! | `a streams: X; Y` | It sends them and a `PING`, and reads all that comes before the answer to that |
//! | `a hears` | The same with no commands, and at least one message comes |
//!
//! | In a command | Meaning |
//! |---|---|
//! | `^x` | A key or channel with this run's hash tag |
//! | `%x` | One of this run with no tag, on any node |
//! | `[X\|Y]` | The scenario is run with each |
//! | `!` in front | The plain server answers with an error. It must not otherwise, so a misspelt scenario fails. |
//! | `~` in front | The reply's items come in no fixed order |

const FILES: [&str; 6] = [
    include_str!("blocking.txt"),
    include_str!("connection.txt"),
    include_str!("databases.txt"),
    include_str!("pubsub.txt"),
    include_str!("transactions.txt"),
    include_str!("watch.txt"),
];

#[derive(Clone)]
pub struct Scenario {
    pub title: String,
    pub needs: Vec<String>,
    pub steps: Vec<Step>,
}

#[derive(Clone)]
pub struct Step {
    pub client: char,
    pub verb: Verb,
    pub commands: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Verb {
    Asks,
    Waits,
    Wakes,
    Streams,
    Hears,
}

pub fn scenarios() -> Vec<Scenario> {
    let paragraphs = FILES.iter().flat_map(|file| file.trim().split("\n\n"));
    paragraphs.flat_map(variants).map(|text| scenario(&text)).collect()
}

/// Every way to make the choices. Brackets without a bar, as in `KEYS[1]`, are none.
fn variants(text: &str) -> Vec<String> {
    let Some((before, after)) = text.split_once('|') else { return vec![text.to_owned()] };
    let (start, end) = (before.rfind('[').unwrap(), before.len() + 1 + after.find(']').unwrap());
    let with = |choice| variants(&format!("{}{choice}{}", &text[..start], &text[end + 1..]));
    text[start + 1..end].split('|').flat_map(with).collect()
}

fn scenario(text: &str) -> Scenario {
    let title = text.lines().next().unwrap().strip_prefix("# ").expect("a title comes first");
    let mut lines = text.lines().filter(|line| !line.starts_with('#')).peekable();
    let needs = lines.next_if(|line| line.starts_with("needs "));
    let needs = needs.iter().flat_map(|line| line["needs ".len()..].split(", ")).map(Into::into);
    Scenario { title: title.into(), needs: needs.collect(), steps: lines.map(step).collect() }
}

fn step(line: &str) -> Step {
    let (head, commands) = line.split_once(": ").unwrap_or((line, ""));
    let verb = match &head[1..] {
        "" => Verb::Asks,
        " waits" => Verb::Waits,
        " wakes" => Verb::Wakes,
        " streams" => Verb::Streams,
        " hears" => Verb::Hears,
        _ => panic!("{line:?} is no step"),
    };
    let commands = commands.split("; ").filter(|it| !it.is_empty()).map(Into::into).collect();
    Step { client: head.as_bytes()[0].into(), verb, commands }
}
