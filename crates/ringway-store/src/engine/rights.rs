//! What a move needs its user to be allowed, and what each command guards.

use ringway_backend::Need;

use super::Run;
use crate::{Error, Result};

impl Run {
    /// `must_fence` is for a run that has to end the connections of others.
    pub(super) fn check_rights(&self, must_fence: bool) -> Result {
        let checked = self.on_each(|place| {
            let (is_source, is_destination) =
                (self.job.is_source(place), self.job.is_destination(place));
            let capacity = &self.servers[place].at_start.capacity;
            let is_full = capacity.as_ref().is_some_and(|it| it.free_bytes == 0);
            for (need, applies) in [
                (Need::Export, is_source),
                (Need::Import, is_destination && !is_full),
                (Need::Delete, true),
                (Need::Mark, !is_full),
                (Need::MarkWhenFull, is_full),
                (Need::Kill, must_fence),
            ] {
                if applies {
                    self.require(place, need)?;
                }
            }
            for (need, applies) in [(Need::Usage, is_source), (Need::Kill, !must_fence)] {
                if applies && let Some(denial) = self.denial(place, need)? {
                    self.job.warn(place, denial);
                }
            }
            Ok(())
        });
        checked.map(drop)
    }

    pub(super) fn require(&self, place: usize, need: Need) -> Result {
        self.denial(place, need)?
            .map_or(Ok(()), |denial| Err(self.blame(place, Error::failed(denial))))
    }

    fn denial(&self, place: usize, need: Need) -> Result<Option<String>> {
        let command =
            self.links.to(place).run(|it| it.denied_command(need, &self.job.spare_key()))?;
        let consequence = match need {
            Need::Export => "its keys cannot be read",
            Need::Import => "keys cannot be restored on it",
            Need::Delete => "moved keys cannot be deleted",
            Need::Mark => {
                "it cannot be marked as part of a move, and only that marker keeps an audit from \
                 deleting the copies"
            }
            Need::MarkWhenFull => {
                "it cannot be marked as part of a move while it is over its memory limit"
            }
            Need::Usage => {
                "its keys will count as recently used on their new node, and lose their place in \
                 the order of eviction"
            }
            Need::Kill => {
                "late writes from an interrupted run or an unresponsive proxy cannot be stopped, \
                 and a move that has either cannot be finished"
            }
            Need::LoadLibraries => "it cannot be given the pool's functions",
        };
        Ok(command.map(|command| {
            format!("does not allow {command}, so {consequence}; allow the user that command")
        }))
    }
}
