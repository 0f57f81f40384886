//! Reads a topology from TOML, and gives each fault its line.
//!
//! No message quotes a line of the file, or the value of an unknown key: either may be a secret.

use std::ops::Range;
use std::str::FromStr;

use toml_edit::{Document, Item, Table, TableLike, TomlError, Value};

use super::{Group, NEWEST_FORMAT, Node, Topology, options};
use crate::error::{Error, ErrorKind, Site, quoted, suggest};

const MAX_TEXT_BYTES: usize = 16 << 20;
const FILE_KEYS: [&str; 5] = ["version", "scheme", "nodes", "groups", "spread"];
const NODE_KEYS: [&str; 7] = ["name", "address", "sentinel_name", "weight", "zone", "slots", "id"];
const GROUP_KEYS: [&str; 3] = ["name", "prefixes", "node"];

type Span = Option<Range<usize>>;

impl FromStr for Topology {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if text.len() > MAX_TEXT_BYTES {
            let limit = MAX_TEXT_BYTES >> 20;
            return Err(Error::new(
                ErrorKind::TooLarge,
                format!("a topology is at most {limit} MiB; is this another file?"),
            ));
        }
        let reader = Reader { text };
        let document = Document::parse(text)
            .map_err(|error| reader.fault(error.span(), syntax_message(text, &error)))?;
        reader.topology(document.as_table())
    }
}

struct Reader<'a> {
    text: &'a str,
}

impl Reader<'_> {
    fn topology(&self, root: &Table) -> Result<Topology, Error> {
        // First, because a newer file may well hold keys that this release does not know.
        self.check_version(root.get("version"))?;
        let file_keys = [FILE_KEYS.as_slice(), &options::known_keys()].concat();
        let under_nodes = (NODE_KEYS.as_slice(), "under a [[nodes]] line");
        let under_groups = (GROUP_KEYS.as_slice(), "under a [[groups]] line");
        let on_top = match root.contains_key("groups") {
            true => (file_keys.as_slice(), "above the first [[nodes]] or [[groups]] line"),
            false => (file_keys.as_slice(), "above the first [[nodes]] line"),
        };
        // On top, `node` is more likely a slip for `nodes` than a group's key astray.
        self.check_keys(root, &file_keys, [under_nodes, (&["prefixes"], under_groups.1)])?;

        let mut builder = Topology::builder();
        if let Some(name) = self.text_of(root, "scheme")? {
            let on_its_line = |error: Error| error.on_line(self.line(key_span(root, "scheme")));
            builder = builder.scheme(name.parse().map_err(on_its_line)?);
        }
        for (key, item) in root.iter().filter(|(key, _)| !FILE_KEYS.contains(key)) {
            builder = match item.as_value() {
                Some(Value::Array(_)) if key == "sentinels" => {
                    let example = r#"["10.0.0.1:26379", "10.0.0.2:26379"]"#;
                    builder.option(key, self.list_of(root, key, example)?.join(","))
                }
                Some(Value::String(text)) => builder.option(key, text.value()),
                Some(Value::Integer(number)) => builder.option(key, number.value()),
                Some(Value::Boolean(flag)) => builder.option(key, flag.value()),
                _ => {
                    let message =
                        format!("`{key}` must be a whole number, true, false, or text in quotes");
                    return Err(self.fault(key_span(root, key), message));
                }
            };
        }
        let nodes = self.tables(root, "nodes", "node")?;
        for (table, span) in &nodes {
            self.check_keys(*table, &NODE_KEYS, [on_top, under_groups])?;
            builder = builder.node(self.node(*table, span)?);
        }
        let groups = self.tables(root, "groups", "group")?;
        for (table, span) in &groups {
            self.check_keys(*table, &GROUP_KEYS, [on_top, under_nodes])?;
            builder = builder.group(self.group(*table, span)?);
        }
        builder.spread(self.prefixes_of(root, "spread")?).build().map_err(|error| {
            let key_or_table = |(table, span): &(&dyn TableLike, Span), key| {
                key_span(*table, key).or(span.clone())
            };
            let span = match &error.site {
                Some(Site::Option(key)) => key_span(root, key),
                Some(Site::Node { index, key }) => key_or_table(&nodes[*index], key),
                Some(Site::Group { index, key }) => key_or_table(&groups[*index], key),
                Some(Site::Prefix { group, index }) => {
                    let list = group.map_or(root.get("spread"), |at| groups[at].0.get("prefixes"));
                    list.and_then(|list| list.as_array()?.get(*index)?.span())
                }
                None => None,
            };
            error.on_line(self.line(span))
        })
    }

    fn check_version(&self, item: Option<&Item>) -> Result<(), Error> {
        let Some(item) = item else { return Ok(()) };
        let message = match item.as_integer() {
            // Whoever adds a newer key to a file need not change its version too.
            Some(1..=NEWEST_FORMAT) => return Ok(()),
            Some(version) if version > NEWEST_FORMAT => format!(
                "the file has format version {version}, but this release reads only up to version \
                 {NEWEST_FORMAT}; upgrade Ringway"
            ),
            _ => "`version` is that of the file format; write version = 1".to_owned(),
        };
        let is_newer = item.as_integer() > Some(NEWEST_FORMAT);
        let kind = if is_newer { ErrorKind::NewerFormat } else { ErrorKind::Syntax };
        Err(self.fault(item.span(), message).of_kind(kind))
    }

    /// Refuses any key not in `known`. `elsewhere` has the keys of other places, and where those are.
    fn check_keys(
        &self,
        table: &dyn TableLike,
        known: &[&str],
        elsewhere: [(&[&str], &str); 2],
    ) -> Result<(), Error> {
        let Some((key, _)) = table.iter().find(|(key, _)| !known.contains(key)) else {
            return Ok(());
        };
        let message = match elsewhere.iter().find(|(keys, _)| keys.contains(&key)) {
            Some((_, place)) => format!("`{key}` is in the wrong place; move it {place}"),
            None => format!("unknown key {}; {}", quoted(key), suggest(key, known.iter().copied())),
        };
        Err(self.fault(key_span(table, key), message))
    }

    /// The tables listed under `key`, each of which is one `thing`.
    fn tables<'t>(
        &self,
        root: &'t Table,
        key: &str,
        thing: &str,
    ) -> Result<Vec<(&'t dyn TableLike, Span)>, Error> {
        let tables = match root.get(key) {
            None => Some(Vec::new()),
            Some(Item::ArrayOfTables(tables)) => {
                Some(tables.iter().map(|table| (table as &dyn TableLike, table.span())).collect())
            }
            Some(Item::Value(Value::Array(values))) => values
                .iter()
                .map(|value| Some((value.as_inline_table()? as &dyn TableLike, value.span())))
                .collect(),
            Some(_) => None,
        };
        tables.ok_or_else(|| {
            let message = format!(
                "`{key}` must be a list of tables; start each {thing} with a [[{key}]] line, in \
                 double brackets, and write name = \"...\" under it"
            );
            self.fault(key_span(root, key), message)
        })
    }

    fn node(&self, table: &dyn TableLike, span: &Span) -> Result<Node, Error> {
        let mut node = match (self.text_of(table, "name")?, self.text_of(table, "address")?) {
            (Some(name), Some(address)) => Node::new(name).with_address(address),
            (Some(name), None) => Node::new(name),
            (None, Some(address)) => Node::unnamed(address),
            (None, None) if table.contains_key("sentinel_name") => {
                let message =
                    "a node has no name, which decides the keys that it owns; add name = \"...\"";
                return Err(self.fault(span.clone(), message));
            }
            (None, None) => {
                let message = "a node has neither a name nor an address; add name = \"...\"";
                return Err(self.fault(span.clone(), message));
            }
        };
        if let Some(name) = self.text_of(table, "sentinel_name")? {
            if node.address().is_some() {
                let message = "a node has both an `address` and a `sentinel_name`, and the Sentinels give its address; remove one";
                return Err(self.fault(key_span(table, "sentinel_name"), message));
            }
            node = node.with_sentinel_name(name);
        }
        if let Some(item) = table.get("weight") {
            let weight = item.as_float().or(item.as_integer().map(|whole| whole as f64));
            let message = "`weight` must be a number without quotes, such as 1 or 2.5";
            let not_a_number = || self.fault(key_span(table, "weight"), message);
            node = node.with_weight(weight.ok_or_else(not_a_number)?);
        }
        if let Some(zone) = self.text_of(table, "zone")? {
            node = node.with_zone(zone);
        }
        if let Some(item) = table.get("id") {
            let id = item.as_integer().and_then(|id| id.try_into().ok());
            let message = "`id` must be a whole number from 1 up, without quotes";
            node = node.with_id(id.ok_or_else(|| self.fault(key_span(table, "id"), message))?);
        }
        if let Some(slot) = table.get("slots").and_then(Item::as_integer) {
            node = node.with_slots(slot.to_string());
        } else if let Some(slots) = self.text_of(table, "slots")? {
            node = node.with_slots(slots);
        }
        Ok(node)
    }

    fn group(&self, table: &dyn TableLike, span: &Span) -> Result<Group, Error> {
        let no_name = || self.fault(span.clone(), "a group has no name; add name = \"...\"");
        let group = Group::new(self.text_of(table, "name")?.ok_or_else(no_name)?)
            .with_prefixes(self.prefixes_of(table, "prefixes")?);
        Ok(match self.text_of(table, "node")? {
            Some(node) => group.with_node(node),
            None => group,
        })
    }

    fn prefixes_of<'t>(&self, table: &'t dyn TableLike, key: &str) -> Result<Vec<&'t str>, Error> {
        self.list_of(table, key, r#"["a:", "b:"]"#)
    }

    fn list_of<'t>(
        &self,
        table: &'t dyn TableLike,
        key: &str,
        example: &str,
    ) -> Result<Vec<&'t str>, Error> {
        let Some(item) = table.get(key) else { return Ok(Vec::new()) };
        let texts = item.as_array().and_then(|list| list.iter().map(Value::as_str).collect());
        texts.ok_or_else(|| {
            let message =
                format!("`{key}` must be a list of text in quotes, as in {key} = {example}");
            self.fault(key_span(table, key), message)
        })
    }

    fn text_of<'t>(&self, table: &'t dyn TableLike, key: &str) -> Result<Option<&'t str>, Error> {
        let not_text =
            || self.fault(key_span(table, key), format!("`{key}` must be text; put it in quotes"));
        table.get(key).map(|item| item.as_str().ok_or_else(not_text)).transpose()
    }

    fn fault(&self, span: Span, message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Syntax, message).on_line(self.line(span))
    }

    fn line(&self, span: Span) -> Option<usize> {
        let before = self.text.bytes().take(span?.start);
        Some(1 + before.filter(|&byte| byte == b'\n').count())
    }
}

fn key_span(table: &dyn TableLike, key: &str) -> Span {
    table.key(key)?.span()
}

/// Names what the parser's own message hides, because it came with text that was pasted.
fn syntax_message(text: &str, error: &TomlError) -> String {
    let at = text.floor_char_boundary(error.span().map_or(0, |span| span.start));
    let line_start = text[..at].rfind('\n').map_or(0, |newline| newline + 1);
    let line = text[line_start..].split(['\n', '#']).next().unwrap_or_default();
    let is_pasted =
        |c: &char| (c.is_whitespace() && !c.is_ascii()) || "“”‘’\u{200b}\u{feff}".contains(*c);
    let cause = match line.chars().find(is_pasted) {
        Some(c) => format!(
            "the line holds U+{:04X}; retype its spaces and quotes as plain ones",
            u32::from(c)
        ),
        None if line.starts_with("```") => "the line is a Markdown fence; remove it".to_owned(),
        None => error.message().to_owned(),
    };
    format!("not valid TOML: {cause}")
}
