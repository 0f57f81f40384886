//! Which new settings a running pool can take.

use std::collections::HashMap;

use ringway::Plan;
use tracing::warn;

use crate::PoolSettings;

/// Returns why `new` would take a key away from the server that has it.
pub(crate) fn check(
    old: &PoolSettings,
    new: &PoolSettings,
    has_record: bool,
) -> Result<(), String> {
    let [before, after] = [old, new].map(|settings| settings.placement.topology());
    if old.access.protocol != new.access.protocol || old.access.db != new.access.db {
        return Err("its protocol or its database would change".to_owned());
    }
    if before.option("key_prefix") != after.option("key_prefix") || old.is_random != new.is_random {
        return Err("its key_prefix or its distribution would change".to_owned());
    }
    // The record then outranks the file's placement.
    if has_record {
        return Ok(());
    }
    let [had, has] = [before, after].map(|it| it.option("databases")?.parse::<u32>().ok());
    if has.unwrap_or(1) < had.unwrap_or(1) {
        return Err("it would have fewer databases".to_owned());
    }
    if before.option("hash_tag") != after.option("hash_tag") {
        return Err("another hash_tag would move keys".to_owned());
    }
    if !new.is_random && before.fingerprint() != after.fingerprint() {
        if (before.groups(), before.spread()) != (after.groups(), after.spread()) {
            return Err("other groups would move keys".to_owned());
        }
        let plan = Plan::between(&old.placement, &new.placement);
        if !plan.is_exact() || plan.moved_share() > 0.0 {
            return Err(format!("it would move {:.1}% of the keys", plan.moved_share() * 100.0));
        }
    }

    let live = || before.nodes().iter().filter(|node| before.holds_keys(node));
    let addresses: HashMap<_, _> = live().map(|node| (node.name(), node.location())).collect();
    let names: HashMap<_, _> = live().map(|node| (node.location(), node.name())).collect();
    let changed = after.nodes().iter().filter(|node| {
        addresses.get(node.name()).is_some_and(|&address| address != node.location())
    });
    let changed: Vec<_> = changed.collect();
    if let Some((node, other)) =
        changed.iter().find_map(|it| Some((it, names.get(&it.location())?)))
    {
        return Err(format!(
            "it would move the keys of {:?} to the server of {other:?}",
            node.name()
        ));
    }
    for node in changed {
        warn!(
            pool = new.name,
            node = node.name(),
            "the node has a new address; no data is copied, so its keys must be there already"
        );
    }
    Ok(())
}
