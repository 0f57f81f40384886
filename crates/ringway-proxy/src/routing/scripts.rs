//! The scripts that clients have sent. Redis cannot export them, so a new node or primary gets them from here.

use std::collections::HashMap;

use sha1::{Digest, Sha1};

/// For each of `SCRIPT LOAD` and `EVAL`, so that scripts made up on the fly crowd out no loaded one.
const MAX_BYTES: usize = 8 << 20;
/// Counted for each script besides its text, which also bounds their number.
const OVERHEAD: usize = 1 << 10;

#[derive(Default)]
pub(crate) struct Scripts {
    /// With whether the copier has been given it.
    known: HashMap<Vec<u8>, bool>,
    bytes: [usize; 2],
}

impl Scripts {
    /// Returns whether it is new, and there was room for it.
    pub(crate) fn remember(&mut self, script: &[u8], is_loaded: bool) -> bool {
        let bytes = &mut self.bytes[usize::from(is_loaded)];
        let is_kept =
            *bytes + script.len() + OVERHEAD <= MAX_BYTES && !self.known.contains_key(script);
        if is_kept {
            *bytes += script.len() + OVERHEAD;
            self.known.insert(script.to_vec(), false);
        }
        is_kept
    }

    pub(crate) fn sources(&self) -> impl Iterator<Item = &[u8]> {
        self.known.keys().map(Vec::as_slice)
    }

    pub(crate) fn hand_over(&mut self, all: bool) -> impl Iterator<Item = Vec<u8>> {
        self.known.iter_mut().filter_map(move |(script, is_handed)| {
            (!std::mem::replace(is_handed, true) || all).then(|| script.clone())
        })
    }
}

/// What `EVALSHA` knows a script by.
pub(crate) fn sha_of(source: &[u8]) -> String {
    Sha1::digest(source).iter().map(|byte| format!("{byte:02x}")).collect()
}
