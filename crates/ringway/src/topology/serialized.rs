//! serde's view of a topology: that of its file, checked in the same way when it is read.

use std::collections::BTreeMap;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Group, NEWEST_FORMAT, Node, Topology, Values};
use crate::Scheme;

#[derive(Serialize, Deserialize)]
struct TopologyFields {
    version: Option<i64>,
    #[serde(default)]
    scheme: Scheme,
    #[serde(flatten)]
    options: BTreeMap<String, OptionValue>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    spread: Vec<String>,
    #[serde(default)]
    nodes: Vec<Node>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    groups: Vec<Group>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "an option is a whole number, true, false, text, or a list of text")]
enum OptionValue {
    Number(i64),
    Flag(bool),
    Text(String),
    List(Vec<String>),
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct NodeFields {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    address: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sentinel_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<u32>,
    weight: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    zone: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    slots: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct GroupFields {
    name: String,
    prefixes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<String>,
}

impl Serialize for Topology {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let options = self.resolved().iter().map(|(rule, text)| {
            let value = match (&rule.values, text.parse()) {
                (Values::Number(_), Ok(number)) => OptionValue::Number(number),
                (Values::Flag, _) => OptionValue::Flag(text == "true"),
                (Values::Addresses, _) => {
                    OptionValue::List(text.split(',').map(String::from).collect())
                }
                _ => OptionValue::Text(text.into()),
            };
            (rule.key.to_owned(), value)
        });
        let fields = TopologyFields {
            version: Some(self.format_version()),
            scheme: self.scheme(),
            options: options.collect(),
            spread: self.spread().into(),
            nodes: self.nodes().into(),
            groups: self.groups().into(),
        };
        fields.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Topology {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let TopologyFields { version, scheme, options, spread, nodes, groups } =
            Deserialize::deserialize(deserializer)?;
        if version > Some(NEWEST_FORMAT) {
            return Err(D::Error::custom("the topology is of a later format; upgrade Ringway"));
        }
        let builder = Topology::builder().scheme(scheme).nodes(nodes).groups(groups).spread(spread);
        let builder = options.into_iter().fold(builder, |builder, (key, value)| match value {
            OptionValue::Number(number) => builder.option(&key, number),
            OptionValue::Flag(flag) => builder.option(&key, flag),
            OptionValue::Text(text) => builder.option(&key, text),
            OptionValue::List(texts) => builder.option(&key, texts.join(",")),
        });
        builder.build().map_err(D::Error::custom)
    }
}

impl Serialize for Node {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let fields = NodeFields {
            name: self.is_named().then(|| self.name().into()),
            address: self.address().map(String::from),
            sentinel_name: self.sentinel_name().map(String::from),
            id: self.id(),
            weight: Some(self.weight()),
            zone: self.zone().map(String::from),
            slots: self.slots().map(String::from),
        };
        fields.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let NodeFields { name, address, sentinel_name, id, weight, zone, slots } =
            Deserialize::deserialize(deserializer)?;
        let node = match (name, address, sentinel_name) {
            (Some(name), address, None) => {
                address.into_iter().fold(Node::new(name), Node::with_address)
            }
            (Some(name), None, Some(known_as)) => Node::new(name).with_sentinel_name(known_as),
            (None, Some(address), None) => Node::unnamed(address),
            _ => {
                return Err(D::Error::custom(
                    "a node has a name, an address, or a name with either an address or a sentinel_name",
                ));
            }
        };
        let node =
            id.into_iter().fold(weight.into_iter().fold(node, Node::with_weight), Node::with_id);
        Ok(slots.into_iter().fold(zone.into_iter().fold(node, Node::with_zone), Node::with_slots))
    }
}

impl Serialize for Group {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (name, prefixes) = (self.name().into(), self.prefixes().into());
        GroupFields { name, prefixes, node: self.node().map(String::from) }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Group {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let GroupFields { name, prefixes, node } = Deserialize::deserialize(deserializer)?;
        Ok(node.into_iter().fold(Group::new(name).with_prefixes(prefixes), Group::with_node))
    }
}

impl Serialize for Scheme {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for Scheme {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}
