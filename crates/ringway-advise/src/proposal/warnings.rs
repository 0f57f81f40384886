//! What the advice could not see, or cannot mend.

use ringway::Placement;
use ringway_backend::quoted_key;

use super::{Advice, holders};
use crate::Sample;
use crate::lines::LONGEST_WORD;
use crate::nodes::Sampled;
use crate::traffic::Keys;

pub(super) fn about(
    advice: &Advice,
    keys: &Keys,
    sample: Option<&Sample>,
    new: &Placement,
) -> Vec<String> {
    let mut warnings = Vec::new();
    if let (Some(command), None) = (&keys.one_node_command, &advice.one_node_command) {
        warnings.push(format!(
            "a client sends {command}, which sees only one node's keys; the proxy refuses it on this pool"
        ));
    }
    if !keys.unknown_commands.is_empty() {
        let names: Vec<_> = keys.unknown_commands.iter().map(String::as_str).collect();
        warnings.push(format!(
            "no node says which arguments of {} are keys, so no prefix in those arguments is \
             spread; run this where the nodes can be reached, and allow COMMAND",
            names.join(", ")
        ));
    }
    if keys.room.has_run_out {
        warnings.push("there are too many prefixes to tell apart, so some count as one".to_owned());
    }
    if keys.has_mixed_clients {
        warnings.push(
            "MONITOR does not tell the clients of a Unix socket apart, so a transaction may seem to \
             have another client's keys; connect by TCP for better advice"
                .to_owned(),
        );
    }
    let is_grown = advice.topology.nodes().len() > keys.placement.topology().nodes().len();
    if is_grown && advice.prefixes.iter().all(|prefix| prefix.group.is_some()) {
        warnings.push("no prefix can be spread, so the new nodes would hold nothing".to_owned());
    }
    if let Some(sample) = sample {
        warnings.extend(other_databases(sample));
        warnings.extend(strays(sample, &keys.placement, new));
    }
    warnings
}

fn other_databases(sample: &Sample) -> Option<String> {
    let (numbers, last) = (&sample.other_databases, sample.other_databases.last()?);
    let numbers: Vec<_> = numbers.iter().map(ToString::to_string).collect();
    Some(format!(
        "the nodes also hold keys in database {}, which the pool does not own and the traffic did \
         not use; if they are the pool's, set `databases = {}`",
        numbers.join(", "),
        last + 1
    ))
}

/// A script that makes up key names leaves them on its own node, whoever owns them.
fn strays(sample: &Sample, old: &Placement, new: &Placement) -> Vec<String> {
    let (nodes, holders) = (old.topology().nodes(), holders(old.topology()));
    let is_on_owner = |sampled: &Sampled, placement: &Placement| {
        placement
            .locate(&sampled.key)
            .is_some_and(|it| it.name() == nodes[holders[sampled.node]].name())
    };
    let whole = sample.keys.iter().filter(|sampled| sampled.key.len() <= LONGEST_WORD);
    let (mended, others): (Vec<_>, Vec<_>) = whole
        .filter(|sampled| !is_on_owner(sampled, old))
        .partition(|sampled| is_on_owner(sampled, new) && new.group(&sampled.key).is_some());
    let found = |strays: &[&Sampled]| {
        let example = quoted_key(&strays.iter().min_by_key(|it| &it.key)?.key);
        let about = if sample.is_partial { "about " } else { "" };
        Some(match strays.iter().map(|it| it.keys).sum::<f64>().round() {
            1.0 => format!("1 stray, {example}"),
            count => format!("{about}{count} strays, such as {example}"),
        })
    };
    let mended = found(&mended).map(|found| {
        format!(
            "the nodes hold {found}, on the node that a group is to be pinned to; clients are \
             using those keys, so do not delete them. `ringway reshard` refuses strays: stop the \
             writers, and use `ringway migrate`, which keeps them"
        )
    });
    let others = found(&others).map(|found| {
        format!(
            "the nodes hold {found}, which this traffic does not explain; if a script creates \
             them, run `ringway advise` while that script runs, and otherwise see `ringway audit`"
        )
    });
    mended.into_iter().chain(others).collect()
}
