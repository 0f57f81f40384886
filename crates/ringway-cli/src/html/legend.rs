//! Gives a few nodes a number, a colour and a lane each. The rest share one.

use std::collections::HashMap;

use super::{NAME_CHARS, shortened};
use crate::output::counted;

/// As many as the stylesheet has colours that stay apart without colour vision.
const FEATURED: usize = 7;

pub struct Legend {
    lanes: HashMap<String, usize>,
    pub entries: Vec<Entry>,
}

pub struct Entry {
    /// What marks the node in a picture, so that colour is never the only cue.
    pub mark: String,
    pub label: String,
    pub class: String,
}

impl Legend {
    /// `names` are distinct, and those most worth seeing come first.
    pub fn new(names: &[&str]) -> Self {
        let (featured, rest) = names.split_at(names.len().min(FEATURED));
        let mut featured = featured.to_vec();
        featured.sort_unstable();
        let entry = |(name, number): (&&str, usize)| Entry {
            mark: number.to_string(),
            label: shortened(name, NAME_CHARS),
            class: format!("n{number}"),
        };
        let others = Entry {
            mark: "·".to_owned(),
            label: counted(rest.len(), "other node"),
            class: "rest".to_owned(),
        };
        Self {
            lanes: featured.iter().map(|name| (*name).to_owned()).zip(0..).collect(),
            entries: featured
                .iter()
                .zip(1..)
                .map(entry)
                .chain((!rest.is_empty()).then_some(others))
                .collect(),
        }
    }

    pub fn lane(&self, name: &str) -> usize {
        self.lanes.get(name).copied().unwrap_or(self.entries.len() - 1)
    }

    pub fn entry(&self, name: &str) -> &Entry {
        &self.entries[self.lane(name)]
    }
}
