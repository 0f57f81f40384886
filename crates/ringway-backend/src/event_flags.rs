//! Redis's setting `notify-keyspace-events`.

use std::collections::BTreeSet;
use std::fmt;

/// What `A` stands for.
const ALL_CLASSES: &str = "g$lshzxetd";
/// Keyspace and keyevent channels. With neither, nothing is sent.
const CHANNELS: [char; 2] = ['K', 'E'];

#[derive(Clone, PartialEq, Debug)]
pub struct EventFlags(BTreeSet<char>);

impl EventFlags {
    pub(crate) fn new(setting: &str) -> Self {
        Self(setting.chars().filter(|it| it.is_ascii_alphabetic() || *it == '$').collect())
    }

    pub fn sends_any(&self) -> bool {
        self.0.iter().any(|it| CHANNELS.contains(it))
            && self.0.iter().any(|it| !CHANNELS.contains(it))
    }

    pub fn sends_expired(&self) -> bool {
        self.sends_any() && self.has('x')
    }

    /// Whether it sends every event that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        !other.sends_any() || other.0.iter().all(|&flag| self.has(flag))
    }

    pub fn union(&self, other: &Self) -> Self {
        Self(&self.0 | &other.0)
    }

    fn has(&self, flag: char) -> bool {
        self.0.contains(&flag) || (self.0.contains(&'A') && ALL_CLASSES.contains(flag))
    }
}

impl fmt::Display for EventFlags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|flag| write!(f, "{flag}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_need_a_class_and_a_channel_and_all_leaves_some_out() {
        for (ours, theirs, covers) in [
            ("", "KE", true),
            ("", "A", true),
            ("AKE", "xE", true),
            ("xK", "xE", false),
            ("xE", "AE", false),
            ("AKE", "Em", false),
        ] {
            let [a, b] = [ours, theirs].map(EventFlags::new);
            assert_eq!(a.covers(&b), covers, "{ours:?} and {theirs:?}");
            assert!(a.union(&b).covers(&b));
        }
        let expired = ["AK", "xE", "x", "gE"].map(|it| EventFlags::new(it).sends_expired());
        assert_eq!(expired, [true, true, false, false]);
    }
}
