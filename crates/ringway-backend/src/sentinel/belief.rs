//! Which Sentinel to believe, when they disagree. No I/O.

use std::cmp::Reverse;
use std::time::Duration;

use crate::Role;

/// What one Sentinel says of one node.
#[derive(Clone, Default, PartialEq, Debug)]
pub struct Claim {
    /// Of its primary.
    pub address: String,
    /// Rises with every failover.
    pub epoch: u64,
    /// This Sentinel leads a failover, and may have promoted a replica already.
    pub is_promoting: bool,
    /// How long it takes to call a silent primary down.
    pub down_after: Duration,
}

#[derive(Clone, PartialEq, Debug)]
pub(super) struct Belief {
    pub(super) address: String,
    pub(super) epoch: u64,
}

/// `claims` has a place for every Sentinel. `role_of` asks a server itself, and is called only on
/// a first claim or a disagreement.
///
/// For ten seconds after a failover both servers call themselves primaries, so the epoch decides.
/// A server's own word counts only when it says that it is a replica.
pub(super) fn revise(
    mut believed: Option<Belief>,
    claims: &[Option<&Claim>],
    role_of: impl Fn(&str) -> Option<Role>,
) -> Option<Belief> {
    let votes = |address: &str| claims.iter().flatten().filter(|it| it.address == address).count();
    let mut rivals: Vec<_> = claims.iter().flatten().collect();
    if let Some(believed) = &mut believed {
        // Sentinels that were set up afresh count from 0 again. That is safe to follow if all agree.
        if votes(&believed.address) == claims.len() {
            believed.epoch = 0;
        }
        for agreeing in rivals.extract_if(.., |it| it.address == believed.address) {
            believed.epoch = believed.epoch.max(agreeing.epoch);
        }
    }
    rivals.sort_by_key(|it| (Reverse(it.epoch), Reverse(votes(&it.address)), &it.address));
    rivals.dedup_by_key(|it| &it.address);
    let is_right = |rival: &Claim| match &believed {
        Some(believed) if rival.epoch <= believed.epoch => role_of(&believed.address)
            .and_then(|role| role.primary)
            .is_some_and(|(its_primary, _)| its_primary == rival.address),
        _ => true,
    };
    let is_replica = |rival: &Claim| role_of(&rival.address).is_some_and(|role| role.is_replica);
    let winner = rivals.into_iter().find(|rival| is_right(rival) && !is_replica(rival));
    winner.map(|it| Belief { address: it.address.clone(), epoch: it.epoch }).or(believed)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A belief or a claim is a letter and an epoch, and `-` is a Sentinel that is silent.
    /// In `roles`, `ab` says that `a` is a replica of `b`.
    fn after(believed: &str, claims: &str, roles: &str) -> String {
        let read = |word: &str| Some((word[..1].to_owned(), word[1..].parse().ok()?));
        let claim = |(address, epoch)| Claim { address, epoch, ..Claim::default() };
        let claims: Vec<_> = claims.split(' ').map(|word| read(word).map(claim)).collect();
        let role_of = |address: &str| {
            let primary = roles.split(' ').find_map(|pair| pair.strip_prefix(address));
            let primary = primary.map(|it| (it.to_owned(), true));
            Some(Role { is_replica: primary.is_some(), primary, ..Role::default() })
        };
        let believed = read(believed).map(|(address, epoch)| Belief { address, epoch });
        revise(believed, &Vec::from_iter(claims.iter().map(Option::as_ref)), role_of)
            .map_or("-".to_owned(), |it| format!("{}{}", it.address, it.epoch))
    }

    #[test]
    fn the_highest_epoch_wins_even_alone() {
        assert_eq!(after("-", "a0 a0 b1", ""), "b1");
        assert_eq!(after("a0", "a0 a0 b1", ""), "b1");
        assert_eq!(after("a0", "c2 - b1", ""), "c2");
        assert_eq!(after("a0", "b1 a2 -", ""), "a2");
    }

    #[test]
    fn an_earlier_epoch_is_never_gone_back_to() {
        assert_eq!(after("b1", "a0 a0 a0", ""), "b1");
        assert_eq!(after("b1", "- - -", ""), "b1");
        assert_eq!(after("a2", "a0 b1 -", ""), "a2");
        assert_eq!(after("b1", "a0 - -", "bc"), "b1");
    }

    #[test]
    fn a_replica_is_never_believed_in() {
        assert_eq!(after("a0", "a0 b9 a0", "ba"), "a0");
        assert_eq!(after("-", "a0 b9 a0", "ba"), "a0");
        assert_eq!(after("-", "b0 - -", "ba"), "-");
    }

    #[test]
    fn within_one_epoch_the_majority_and_then_the_server_itself_decide() {
        assert_eq!(after("-", "a0 b0 b0", ""), "b0");
        assert_eq!(after("a0", "a0 b0 b0", ""), "a0");
        assert_eq!(after("a0", "a0 b0 b0", "ab"), "b0");
    }

    #[test]
    fn sentinels_that_were_set_up_afresh_are_followed() {
        assert_eq!(after("b7", "b0 b0 b0", ""), "b0");
        assert_eq!(after("b7", "b0 b0 -", ""), "b7");
        assert_eq!(after("b7", "a1 a1 -", "ba"), "a1");
    }
}
