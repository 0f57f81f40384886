//! Writes a topology as TOML, with its defaults spelled out.

use std::fmt;

use toml_edit::Value;

use super::{Topology, Values};

impl fmt::Display for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "version = {}", self.format_version())?;
        write_text(f, "scheme", Some(self.scheme().name()))?;
        for (rule, value) in self.resolved().iter() {
            match rule.values {
                Values::Number(_) | Values::Flag => writeln!(f, "{} = {value}", rule.key)?,
                Values::Addresses => {
                    write_list(f, rule.key, &Vec::from_iter(value.split(',').map(str::to_owned)))?
                }
                _ => write_text(f, rule.key, Some(value))?,
            }
        }
        write_list(f, "spread", self.spread())?;
        for node in self.nodes() {
            writeln!(f, "\n[[nodes]]")?;
            write_text(f, "name", node.is_named().then(|| node.name()))?;
            write_text(f, "address", node.address())?;
            write_text(f, "sentinel_name", node.sentinel_name())?;
            node.id().map_or(Ok(()), |id| writeln!(f, "id = {id}"))?;
            writeln!(f, "weight = {}", node.weight())?;
            write_text(f, "zone", node.zone())?;
            write_text(f, "slots", node.slots())?;
        }
        for group in self.groups() {
            writeln!(f, "\n[[groups]]")?;
            write_text(f, "name", Some(group.name()))?;
            write_list(f, "prefixes", group.prefixes())?;
            write_text(f, "node", group.node())?;
        }
        Ok(())
    }
}

fn write_text(f: &mut fmt::Formatter<'_>, key: &str, text: Option<&str>) -> fmt::Result {
    text.map_or(Ok(()), |text| writeln!(f, "{key} = {}", Value::from(text)))
}

fn write_list(f: &mut fmt::Formatter<'_>, key: &str, texts: &[String]) -> fmt::Result {
    if texts.is_empty() {
        return Ok(());
    }
    writeln!(f, "{key} = {}", texts.iter().collect::<Value>())
}
