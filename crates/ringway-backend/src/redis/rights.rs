//! Finds out which commands a user may run, by running each in a way that changes nothing.

use super::Redis;
use super::wire::Pipeline;
use crate::{Need, Result};

/// A command's name, and the rest of a harmless call of it. `KEY` is a key that does not exist.
fn trials(need: Need) -> &'static [(&'static str, &'static str)] {
    match need {
        Need::Export => &[("DUMP", "KEY"), ("PTTL", "KEY"), ("MEMORY USAGE", "KEY")],
        Need::Import => &[("RESTORE", "KEY 1 none ABSTTL"), ("EXISTS", "KEY")],
        Need::Delete => &[("UNLINK", "KEY")],
        Need::Mark => &[("SET", "KEY none XX")],
        Need::MarkWhenFull => &[("EVAL", "return 1 KEY")],
        Need::Usage => &[("OBJECT IDLETIME", "KEY"), ("OBJECT FREQ", "KEY")],
        Need::Kill => &[("CLIENT LIST", "TYPE master"), ("CLIENT KILL", "ID 9223372036854775807")],
        Need::LoadLibraries => &[("FUNCTION LOAD", "none")],
    }
}

pub(super) fn denied_command(
    redis: &mut Redis,
    need: Need,
    spare_key: &[u8],
) -> Result<Option<&'static str>> {
    if need == Need::Kill && !redis.wire.is_named {
        return Ok(Some("CLIENT SETNAME"));
    }
    let mut pipeline = Pipeline::default();
    for (name, rest) in trials(need) {
        let words = name.split(' ').chain(rest.split(' '));
        let words = words.map(|word| if word == "KEY" { spare_key } else { word.as_bytes() });
        pipeline.push(&words.collect::<Vec<_>>());
    }
    let mut replies = trials(need).iter().zip(redis.wire.send(&pipeline)?);
    Ok(replies.find(|(_, reply)| reply.is_denial()).map(|((name, _), _)| *name))
}
