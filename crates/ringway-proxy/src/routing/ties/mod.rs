//! The keys that clients use together, so that no move parts them.

mod cure;
mod sample;
#[cfg(test)]
mod tests;
mod throttle;
mod tie;
mod verdict;

use std::collections::HashMap;
use std::sync::Mutex;

use ringway::Placement;
use xxhash_rust::xxh3::xxh3_64;

pub(crate) use self::cure::GroupCure;
use self::sample::Sample;
use self::throttle::{Throttle, mix, shape};
use self::tie::{Layout, Tie};
pub(crate) use self::tie::{Script, TieKind, has_main_node, shares_one_owner};
use crate::lock;

const MOST_KNOWN_SCRIPTS: usize = 32_768;

#[derive(Default)]
pub(crate) struct Ties {
    throttle: Throttle,
    sample: Mutex<Sample>,
    sources: Mutex<Sources>,
    /// The first command that was run and that works only on a pool of one node.
    one_node_command: Mutex<Option<String>>,
}

/// Which scripts use only their declared keys.
#[derive(Default)]
struct Sources {
    by_sha: HashMap<String, bool>,
    /// As a node had them at the last check.
    libraries: Vec<(Vec<u8>, bool)>,
}

/// What requests of one kind have in common, whatever ids their keys hold.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    whole: u64,
    start: u64,
    keys: usize,
}

impl Shape {
    /// `script` is its source, its SHA-1 or its name, if the command runs one.
    #[inline]
    pub(crate) fn of(command: &str, script: Option<&[u8]>) -> Self {
        let seed = mix(shape(0, command.as_bytes()), script.map_or(0, xxh3_64));
        Self { whole: seed, start: seed, keys: 0 }
    }

    #[inline]
    pub(crate) fn with(self, key: &[u8]) -> Self {
        let start = match key.first_chunk() {
            Some(&bytes) if self.keys == 0 => mix(self.start, u32::from_le_bytes(bytes).into()),
            _ => self.start,
        };
        Self { whole: shape(self.whole, key), start, keys: self.keys + 1 }
    }
}

impl Ties {
    /// Whether to note a request. Most are like one that has just been noted.
    #[inline]
    pub(crate) fn wants(&self, shape: Shape, second: u64) -> bool {
        self.throttle.admits(shape.whole, shape.start, second as u16)
    }

    pub(crate) fn note<'a>(
        &self,
        command: &str,
        keys: impl Iterator<Item = &'a [u8]> + Clone,
        kind: TieKind,
        placement: &Placement,
    ) {
        let tie = Tie::new(command, keys, kind);
        let binds = match &tie.kind {
            TieKind::Script(script) => self.may_make_up_keys(script),
            kind => *kind == TieKind::Pattern,
        };
        if (binds || tie.keys.len() > 1) && Layout::of(placement).parted(&tie).is_none() {
            lock(&self.sample).add(tie);
        }
    }

    /// A function always may: its library is read only at a check, and can be replaced.
    pub(crate) fn may_make_up_keys(&self, script: &Script) -> bool {
        matches!(script, Script::Function(_)) || lock(&self.sources).is_safe(script) != Some(true)
    }

    pub(crate) fn note_one_node_command(&self, name: &str) {
        lock(&self.one_node_command).get_or_insert_with(|| name.to_uppercase().replace('|', " "));
    }

    /// `is_safe` says whether a source uses only its declared keys. It is asked once for each.
    pub(crate) fn read_script(&self, source: &[u8], is_safe: fn(&[u8]) -> bool) -> Script {
        let sha = super::sha_of(source);
        let known = lock(&self.sources).by_sha.get(&sha).copied();
        let (verdict, mut sources) =
            (known.unwrap_or_else(|| is_safe(source)), lock(&self.sources));
        if sources.by_sha.len() < MOST_KNOWN_SCRIPTS {
            sources.by_sha.insert(sha.clone(), verdict);
        }
        Script::Lua(sha, Some(verdict))
    }

    pub(crate) fn read_libraries(&self, sources: Vec<Vec<u8>>, is_safe: fn(&[u8]) -> bool) {
        let verdicts: Vec<_> = sources.iter().map(|source| is_safe(source)).collect();
        lock(&self.sources).libraries = sources.into_iter().zip(verdicts).collect();
    }
}

impl Sources {
    /// `None` if its source has not been seen.
    fn is_safe(&self, script: &Script) -> Option<bool> {
        match script {
            Script::Lua(sha, verdict) => verdict.or_else(|| self.by_sha.get(sha).copied()),
            Script::Function(name) => {
                let may_have_it = |it: &&(Vec<u8>, _)| memchr::memmem::find(&it.0, name).is_some();
                self.libraries.iter().filter(may_have_it).map(|it| it.1).min()
            }
        }
    }
}
