//! The safety rules, by name, so that the simulation can break each and see it caught.

/// Lists the rules as it declares them, so that none can escape the test that breaks each.
macro_rules! rules {
    ($($rule:ident,)*) => {
        #[derive(Clone, Copy, PartialEq, Debug)]
        pub enum Rule {
            $($rule,)*
        }

        #[cfg(feature = "simulation")]
        impl Rule {
            pub const ALL: &[Self] = &[$(Self::$rule),*];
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
    CheckLeaseAfterConnecting,
    SwapByRevision,
    NoteWritesWhenTheyEnd,
    DrainBlockedCommands,
    KeepReplyThatBeatsUnblock,
    AwaitUnblockBeforeLending,
    ResolveLastIdBeforeBlocking,
    FailWatchOfMovedKeys,
    FailWatchOfBrokenConnection,
    ListenBeforePublishing,
    HoldPublishes,
    DrainOldHomeFirst,
    DrainLeavingNodes,
    CloseSubscriberThatMayMiss,
    FilterEventsByOwner,
    SwitchFilterAtSeal,
    DistrustDeposedPrimary,
    ComparePrimaries,
    AwaitReplicasAfterDeleting,
    CatchUpByMember,
    RecopySpoiledKeys,
    DistrustScripts,
    DistrustUnexplainedReports,
}

#[cfg(feature = "simulation")]
thread_local! {
    pub static BROKEN: std::cell::Cell<Option<Rule>> = const { std::cell::Cell::new(None) };
}

impl Rule {
    /// Always, outside the simulation.
    pub fn holds(self) -> bool {
        #[cfg(feature = "simulation")]
        if BROKEN.get() == Some(self) {
            return false;
        }
        true
    }
}
