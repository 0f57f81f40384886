//! Asks the proxies whether a move would part keys that their clients use together.

use std::time::Duration;

use ringway_store::__internal::parallel_map;

use crate::{AdminClient, Error, Listing, Result, Verdict, routes};

/// Of objections, and of warnings.
const MOST_LINES: usize = 10;

/// Returns the warnings. A proxy that does not answer is asked again during the move.
pub(crate) fn check(
    members: &[&Listing],
    topology: &str,
    is_allowed: bool,
    (admin, time): (&AdminClient, Duration),
) -> Result<Vec<String>> {
    let verdicts = parallel_map(members, |_, Listing { id, address, .. }| {
        match admin.call(address, Some(id), routes::PARTING, &topology, time) {
            Err(Error::Unreachable(_)) => Ok(Verdict::default()),
            Err(Error::Invalid(_)) => Ok(Verdict {
                objections: Vec::new(),
                warnings: vec![format!(
                    "proxy {id} at {address} runs an earlier release, so it cannot tell whether \
                     this move separates keys that its clients use together"
                )],
            }),
            answer => {
                answer.map_err(|cause| Error::Failed(format!("proxy {id} at {address} {cause}")))
            }
        }
    });
    let verdicts: Vec<_> = verdicts.into_iter().collect::<Result<_>>()?;
    let objections = first_lines(verdicts.iter().flat_map(|it| &it.objections));
    if !objections.is_empty() && !is_allowed {
        return Err(Error::Parting(objections));
    }
    let warnings = first_lines(verdicts.iter().flat_map(|it| &it.warnings));
    Ok([objections, warnings].concat())
}

fn first_lines<'a>(lines: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut lines: Vec<_> = lines.cloned().collect();
    lines.sort_unstable();
    lines.dedup();
    if let left @ 1.. = lines.len().saturating_sub(MOST_LINES) {
        lines.truncate(MOST_LINES);
        lines.push(format!("and {left} more like these"));
    }
    lines
}
