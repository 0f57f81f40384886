//! All that the copier asks of the outside. The driver does it for real, and the simulation in a model.
//!
//! The methods are `async` only so that the simulation can interleave them, and crash between any two.

use std::time::Duration;

use ringway_backend::Key;
use ringway_store::__internal::PieceCopied;

use super::changes::Changes;
use super::copier::Progress;
use super::journal::{Journal, Report, Request};
use super::record::{Listing, Record, Snapshot};
use crate::Result;

#[derive(Default)]
pub struct Copied {
    pub bytes: u64,
    /// Words for the heaviest keys.
    pub heaviest: Vec<String>,
    /// The keys that were left, because they must go in pieces.
    pub big: Vec<Key>,
}

#[allow(async_fn_in_trait, reason = "no world is sent between threads")]
pub trait World {
    fn now(&self) -> Duration;
    async fn sleep(&self, time: Duration);
    fn is_interrupted(&self) -> bool;
    fn show(&self, progress: Progress);

    async fn read(&mut self) -> Result<Snapshot>;
    /// Also removes the member `leaver`. After an error, it may have happened or may yet.
    async fn swap(&mut self, before: &Record, after: &Record, leaver: Option<&str>)
    -> Result<bool>;
    async fn ask(&mut self, members: &[(&Listing, Request)]) -> Vec<Result<Report>>;

    /// Opens every connection to the servers that this term will ever use.
    async fn connect(&mut self, name: &str) -> Result;
    /// Returns whether nothing that was sent can land any more, or the next copier can see to that.
    async fn close(&mut self) -> bool;
    /// For after an error. Waits to see whether a node is failing over, and returns whether one has.
    async fn follow_failover(&mut self) -> bool;
    /// Words for a node whose primary is another server for that member than for this run.
    fn disputed_primary(&self, report: &Report) -> Result<Option<String>>;
    fn can_kill(&self) -> bool;
    async fn kill(&mut self, matches: &(dyn Fn(&str) -> bool + Sync)) -> Result;

    /// Marks the servers, and starts to listen to them and to scan them.
    async fn start_pass(&mut self) -> Result;
    /// The next moving keys on their old owners and, if asked, on their new ones.
    async fn scan(&mut self, with_copies: bool) -> Result<Option<Vec<Key>>>;
    /// The keys that the servers themselves report as written, or `None` if some were missed.
    async fn written_keys(&mut self) -> Result<Option<Vec<Key>>>;
    /// Makes each key on its new owner as it is on its old one, in every database.
    async fn copy(&mut self, keys: &[Key]) -> Result<Copied>;
    /// The same for keys that the last call of `scan` returned, which a world may know more about.
    async fn copy_scanned(&mut self, keys: &[Key]) -> Result<Copied> {
        self.copy(keys).await
    }

    /// Some of the moving keys that must go in pieces.
    fn known_big_keys(&self) -> Vec<Key>;
    /// The place of a key's old owner in its topology.
    fn old_node_of(&self, key: &[u8]) -> Option<usize>;
    /// Begins a new copy of a key in pieces. One is under way at a time.
    async fn start_big_copy(&mut self, key: &[u8]) -> Result<PieceCopied>;
    async fn copy_piece(&mut self, key: &[u8]) -> Result<PieceCopied>;
    /// Deletes the pieces of the copy that is under way, if there is one.
    async fn abandon_big_copy(&mut self) -> Result;
    /// Reads again what has changed of a big key. Returns `false` if that cannot mend its copy.
    async fn catch_up(&mut self, key: &[u8], changes: &Changes) -> Result<bool>;
    /// Whether fields of a big key have expired since it was last looked at. If it `is_behind` writes
    /// that were noted, its length cannot tell.
    async fn has_lost_fields_to_expiry(&mut self, key: &[u8], is_behind: bool) -> Result<bool>;
    /// The big keys whose copies differ from them in length or deadline.
    async fn unlike_copies(&mut self) -> Result<Vec<Key>>;

    /// Gives the new owners the journal's scripts and functions.
    async fn load(&mut self, journal: &Journal) -> Result;
    /// Looks for the next copies of this pass. Returns the keys of those that are not there, and
    /// whether any remain to be looked for.
    async fn confirm(&mut self) -> Result<(Vec<Key>, bool)>;
    /// Does beforehand whatever would lengthen a hold.
    async fn prepare_hold(&mut self) -> Result;
    /// Waits a moment, and then gives words for a new owner's replica that lacks some copy.
    async fn lagging_replica(&mut self, is_holding: bool) -> Result<Option<String>>;
    /// The last write before the commit. Fails if a server has restarted, evicted or been emptied.
    async fn check(&mut self) -> Result;
    /// Deletes every key that is not on its new owner.
    async fn clean(&mut self, has_copied: bool) -> Result;
    /// Deletes every key that is on its new owner and not its old one.
    async fn delete_copies(&mut self) -> Result;
    /// Waits a moment, and then gives words for a replica that may still have a key that was deleted.
    async fn unreplicated_deletions(&mut self) -> Result<Option<String>>;
    /// Unmarks the servers. Returns how many keys have moved, and the old nodes that can be switched off.
    async fn finish(&mut self, warning: Option<String>) -> Result<(u64, Vec<String>)>;
}
