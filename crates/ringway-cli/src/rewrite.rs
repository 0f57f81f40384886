//! Brings a topology file in line with a changed topology, keeping its comments.

use ringway::Topology;
use toml_edit::{Array, ArrayOfTables, Decor, DocumentMut, Item, RawString, Table, Value};

use crate::failure::{Failure, Result};

/// `topology` has the nodes of `text`, less some, in the same order, and then any new ones.
/// Its groups are those of `text`.
pub fn keeping_comments(text: &str, topology: &Topology) -> Result<String> {
    // The result may replace the user's only copy, so prove it first.
    let is_faithful =
        |merged: &String| merged.parse().is_ok_and(|read: Topology| read == *topology);
    let merged = merge(&text.replace("\r\n", "\n"), &topology.to_string()).filter(is_faithful);
    let merged = merged.ok_or_else(|| {
        Failure::Failed("cannot keep the file's layout; write its nodes as [[nodes]] tables".into())
    })?;
    Ok(if text.contains("\r\n") { merged.replace('\n', "\r\n") } else { merged })
}

fn merge(text: &str, wanted: &str) -> Option<String> {
    let mut document: DocumentMut = text.parse().ok()?;
    let mut wanted: DocumentMut = wanted.parse().ok()?;
    let mut nodes: Vec<Table> = match document.remove_entry("nodes") {
        Some((key, Item::Value(Value::Array(array)))) => {
            as_tables(&array, prefix_of(key.leaf_decor()))
        }
        Some((_, item)) => item.into_array_of_tables().ok()?.into_iter().collect(),
        None => Vec::new(),
    };
    let opens_with_a_table = document.get_values().is_empty();
    let groups = document.get_mut("groups").and_then(Item::as_array_of_tables_mut);
    let firsts = nodes.first_mut().into_iter().chain(groups.and_then(|it| it.get_mut(0)));
    let heading = match firsts.min_by_key(|table| table.position()) {
        Some(first) if opens_with_a_table => take_heading(first.decor_mut()),
        _ => String::new(),
    };
    let wanted_nodes = wanted.remove("nodes")?.into_array_of_tables().ok()?;
    let (nodes, trailing) = merge_nodes(nodes, wanted_nodes);
    update(&mut document, &wanted);
    document.insert("nodes", nodes.into());
    Some(format!("{heading}{document}{trailing}"))
}

/// Also returns the loose comments of removed nodes that had no node after them.
fn merge_nodes(present: Vec<Table>, wanted: ArrayOfTables) -> (ArrayOfTables, String) {
    let mut wanted = wanted.into_iter().peekable();
    let (mut merged, mut loose) = (ArrayOfTables::new(), String::new());
    let mut push = |mut table: Table, loose: &mut String| {
        let prefix = std::mem::take(loose) + prefix_of(table.decor());
        table.decor_mut().set_prefix(prefix);
        merged.push(table);
    };
    for mut table in present {
        match wanted.next_if(|wanted| identity(wanted) == identity(&table)) {
            Some(wanted) => {
                update(&mut table, &wanted);
                push(table, &mut loose);
            }
            None => loose += loose_comments(prefix_of(table.decor())),
        }
    }
    for mut table in wanted {
        // With no position of its own, it follows the node before it.
        table.set_position(None);
        push(table, &mut loose);
    }
    (merged, loose)
}

fn identity(node: &Table) -> Option<&str> {
    node.get("name").or(node.get("address"))?.as_str()
}

/// Gives `table` the keys and values of `wanted`. A changed value keeps the comment on its line.
fn update(table: &mut Table, wanted: &Table) {
    table.retain(|key, _| wanted.contains_key(key));
    for (key, value) in wanted.iter().filter_map(|(key, item)| Some((key, item.as_value()?))) {
        match table.get_mut(key).and_then(Item::as_value_mut) {
            Some(present) if is_same(present, value) => {}
            Some(present) => {
                let decor = present.decor().clone();
                *present = value.clone();
                *present.decor_mut() = decor;
            }
            None => table[key] = value.clone().into(),
        }
    }
}

fn is_same(a: &Value, b: &Value) -> bool {
    let number = |value: &Value| value.as_float().or(value.as_integer().map(|whole| whole as f64));
    (a.as_str(), number(a), a.as_bool()) == (b.as_str(), number(b), b.as_bool())
}

/// Turns `nodes = [{ ... }, ...]` into `[[nodes]]` tables, each under its own comments.
fn as_tables(array: &Array, above_array: &str) -> Vec<Table> {
    let ends = array.iter().skip(1).map(|next| prefix_of(next.decor()));
    let ends = ends.chain([text_of(Some(array.trailing()))]);
    let mut tables = Vec::new();
    for (index, (value, end)) in array.iter().zip(ends).enumerate() {
        // The comment that ends a node's line is stored with whatever comes next.
        let above = prefix_of(value.decor()).lines().skip(usize::from(index > 0));
        let after = end.lines().take(if index + 1 < array.len() { 1 } else { usize::MAX });
        let lines =
            above.chain(text_of(value.decor().suffix()).lines()).chain(after).map(str::trim);
        let comments: String =
            lines.filter(|line| line.starts_with('#')).flat_map(|line| [line, "\n"]).collect();
        let mut table = value.as_inline_table().cloned().unwrap_or_default().into_table();
        table
            .decor_mut()
            .set_prefix(format!("{}\n{comments}", if index == 0 { above_array } else { "" }));
        tables.push(table);
    }
    tables
}

/// Takes the comments that open the file, so that they stay above the keys that will be added.
fn take_heading(first: &mut Decor) -> String {
    let prefix = prefix_of(first).to_owned();
    let heading =
        Some(loose_comments(&prefix)).filter(|loose| !loose.is_empty()).unwrap_or(&prefix);
    first.set_prefix(format!("\n{}", prefix[heading.len()..].trim_start()));
    heading.trim_start().to_owned()
}

/// The comments above a node that a blank line sets apart from it, and so are not about it.
fn loose_comments(prefix: &str) -> &str {
    let (mut end, mut loose_end) = (0, 0);
    for line in prefix.split_inclusive('\n') {
        if line.trim().is_empty() && line.ends_with('\n') {
            loose_end = end;
        }
        end += line.len();
    }
    Some(&prefix[..loose_end]).filter(|loose| loose.contains('#')).unwrap_or_default()
}

fn prefix_of(decor: &Decor) -> &str {
    text_of(decor.prefix())
}

fn text_of(raw: Option<&RawString>) -> &str {
    raw.and_then(RawString::as_str).unwrap_or_default()
}
