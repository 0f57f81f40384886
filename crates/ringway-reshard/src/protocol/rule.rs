//! The safety rules, by name, so that the simulation can break each and see it caught.

/// Lists the rules as it declares them, so that none can escape the test that breaks each.
macro_rules! rules {
    ($($(#[$attribute:meta])* $rule:ident,)*) => {
        #[derive(Clone, Copy, PartialEq, Debug)]
        pub(crate) enum Rule {
            $($(#[$attribute])* $rule,)*
        }

        #[cfg(test)]
        impl Rule {
            pub(crate) const ALL: &[Self] = &[$(Self::$rule),*];
        }
    };
}

rules! {
    DrainBeforeTracking,
    DrainBeforeHolding,
    HoldMovingKeys,
    NeverReleaseAlone,
    ConfirmByRevision,
    NoticeMissedHandOver,
    NoticeOverflow,
    NoticeLostMember,
    DeleteOrphanedCopies,
    KillEarlierCopiers,
    CheckRecordAfterConnecting,
    KillDepartedMembers,
    KillSilentMembers,
    ConfirmCopies,
    CheckServersBeforeCommit,
    AwaitReplicasBeforeCommit,
    SettleDoubtfulCommit,
    #[cfg(any(test, feature = "simulation"))]
    CheckLeaseAfterConnecting,
    #[cfg(any(test, feature = "simulation"))]
    SwapByRevision,
    #[cfg(any(test, feature = "simulation"))]
    NoteWritesWhenTheyEnd,
}

#[cfg(any(test, feature = "simulation"))]
thread_local! {
    pub(crate) static BROKEN: std::cell::Cell<Option<Rule>> = const { std::cell::Cell::new(None) };
}

impl Rule {
    /// Always, outside the simulation.
    pub(crate) fn holds(self) -> bool {
        #[cfg(any(test, feature = "simulation"))]
        if BROKEN.get() == Some(self) {
            return false;
        }
        true
    }
}
