//! The user's own topology file, changed as advised, with the reasons as comments.

use ringway::{Group, Topology};
use toml_edit::{Array, ArrayOfTables, Decor, DocumentMut, Item, Table, value};

use super::report::{Report, label};
use crate::failure::{Failure, Result};
use crate::rewrite;

/// Starts each comment that is written here, so that later advice replaces it and keeps the user's.
const MARK: &str = "## ";
const MOST_REASONS: usize = 30;

pub fn text(old_text: &str, topology: &Topology, report: &Report<'_>) -> Result<String> {
    let own_lines = old_text.lines().filter(|line| !line.starts_with(MARK));
    let mut document = parse(&own_lines.flat_map(|line| [line, "\n"]).collect::<String>())?;
    set_list(&mut document, "spread", topology.spread());
    set_groups(&mut document, topology.groups());
    let mut document = parse(&rewrite::keeping_comments(&document.to_string(), topology)?)?;
    explain(&mut document, report);
    let text = document.to_string();
    Ok(if old_text.contains("\r\n") { text.replace('\n', "\r\n") } else { text })
}

fn parse(text: &str) -> Result<DocumentMut> {
    text.parse().map_err(|error| Failure::Failed(format!("cannot keep the file's layout: {error}")))
}

fn set_groups(document: &mut DocumentMut, groups: &[Group]) {
    let present = document.remove("groups").and_then(|it| it.into_array_of_tables().ok());
    let mut present = present.unwrap_or_default().into_iter();
    let mut tables = ArrayOfTables::new();
    // Advice keeps every group in its place, and adds others after them.
    for group in groups {
        let mut table = present.next().unwrap_or_default();
        set_text(&mut table, "name", group.name());
        set_list(&mut table, "prefixes", group.prefixes());
        group.node().inspect(|node| set_text(&mut table, "node", node));
        tables.push(table);
    }
    if !tables.is_empty() {
        document.insert("groups", tables.into());
    }
}

fn set_text(table: &mut Table, key: &str, text: &str) {
    if table.get(key).and_then(Item::as_str) != Some(text) {
        table[key] = value(text);
    }
}

/// The entries that stay keep their comments.
fn set_list(table: &mut Table, key: &str, texts: &[String]) {
    if texts.is_empty() {
        table.remove(key);
    } else if let Some(list) = table.entry(key).or_insert(value(Array::new())).as_array_mut() {
        list.retain(|entry| texts.iter().any(|text| entry.as_str() == Some(text)));
        let kept = list.len();
        list.extend(&texts[kept..]);
        if kept == 0 && texts.len() > 4 {
            list.iter_mut().for_each(|entry| entry.decor_mut().set_prefix("\n    "));
            list.set_trailing_comma(true);
            list.set_trailing("\n");
        }
    }
}

fn explain(document: &mut DocumentMut, report: &Report<'_>) {
    let spread = format!(
        "Keys with these prefixes are placed one by one. `ringway advise` knows only the traffic \
         that it saw, {}: remove any prefix whose keys another job uses together.",
        report.traffic()
    );
    for (key, text) in report.settings.iter().chain([&("spread", spread)]) {
        // Last among the settings, so that its comment is not taken for another's.
        if let Some((mut key, item)) = document.remove_entry(key) {
            comment(key.leaf_decor_mut(), &wrapped(text));
            document.insert_formatted(&key, item);
        }
    }
    let has_groups = document.contains_key("groups");
    let nodes = document.get_mut("nodes").and_then(Item::as_array_of_tables_mut);
    if let Some(first) = nodes.and_then(|nodes| nodes.get_mut(0)).filter(|_| has_groups) {
        let text = "A weight is a node's share of the spread keys. Any group on the node is extra.";
        comment(first.decor_mut(), &[text.to_owned()]);
    }
    let groups = document.get_mut("groups").and_then(Item::as_array_of_tables_mut);
    for table in groups.into_iter().flat_map(ArrayOfTables::iter_mut) {
        let mut lines = about_group(table["name"].as_str().unwrap_or_default(), report);
        let prefixes = table.get("prefixes").and_then(Item::as_array);
        if prefixes.is_some_and(|all| all.iter().any(|prefix| prefix.as_str() == Some(""))) {
            lines.push(r#"The prefix "" takes every key that no other prefix matches."#.to_owned());
        }
        comment(table.decor_mut(), &lines);
    }
}

fn about_group(name: &str, report: &Report<'_>) -> Vec<String> {
    let changes = report.mended.iter().filter(|(group, _)| *group == name);
    let mut lines: Vec<_> = changes.flat_map(|(_, change)| wrapped(change)).collect();
    let staying = report.prefixes.iter().filter(|it| it.group == Some(name));
    let reasons =
        staying.filter_map(|it| Some(format!("  {}: {}", label(it.prefix), it.reason.as_ref()?)));
    let mut reasons = reasons.take(MOST_REASONS).peekable();
    lines.extend(reasons.peek().map(|_| "These keys stay together on one node:".to_owned()));
    lines.extend(reasons);
    lines
}

fn wrapped(text: &str) -> Vec<String> {
    textwrap::wrap(text, 100 - MARK.len()).into_iter().map(Into::into).collect()
}

/// Adds lines under any comment that is there.
fn comment(decor: &mut Decor, lines: &[String]) {
    let present = decor.prefix().and_then(|it| it.as_str()).filter(|it| !it.is_empty());
    let present = present.unwrap_or("\n").trim_end_matches([' ', '\t']);
    let lines: String = lines.iter().map(|line| format!("{MARK}{line}\n")).collect();
    decor.set_prefix(format!("{present}{lines}"));
}
