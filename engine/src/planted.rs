//! Mistakes that the simulator can switch on, to show that its checks catch them.
//!
//! Outside `cfg(madsim)` none can be switched on, and the compiler removes the branches.

use strum::{EnumMessage, EnumString, IntoStaticStr, VariantArray};

/// `cargo sim --list` prints each one's name and comment.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, EnumMessage, EnumString, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Bug {
    /// rule 1: a refused document write counts as lost, whatever is read back
    RefusalIsFinal,
    /// rule 1: a writer knows its own write by the generation alone
    StampWithoutNonce,
    /// rule 2: a stream is loaded without a second look at its bucket
    LoadIgnoresBucket,
    /// rule 2: a bucket delete trusts the listing from before its mark
    DeleteListsFirst,
    /// rule 3: settle writes to whichever stream has the name now
    SettleIgnoresIdentity,
    /// rule 3: a load replays the flights and forgets the packs
    LoadSkipsPacks,
    /// rule 3: a replayed append neither fences nor trims
    ReplaySkipsEffects,
    /// rule 4: acks do not wait for earlier slots
    #[strum(serialize = "ack-out-of-order")]
    AckOutOfSlotOrder,
    /// rule 4: an Express flight commits with W - 1 copies
    QuorumOneShort,
    /// rule 5: a refused PUT counts as a stored copy
    #[strum(serialize = "refusal-is-copy")]
    RefusalCountsAsCopy,
    /// rule 5: whatever is read back from a slot counts as its flight
    AnyObjectIsOwn,
    /// rule 6: a rejection does not wait for the state it was judged on
    RejectionSkipsCommit,
    /// rule 6: match_seq_num is compared with the committed tail
    MatchOnCommitted,
    /// rule 7: flights under way at an epoch's end are said not to be stored
    UnknownIsNotStored,
    /// rule 7: the holder ends its epoch after the last flight that it sent
    EpochEndsAtSent,
    /// rule 8: a session sequences the batches after a rejected one
    SessionGoesOn,
    /// rule 8: a forwarding star resends when its link breaks
    ForwarderResends,
    /// rule 9: the seal ends at an empty slot unpoisoned
    SealSkipsPoison,
    /// rule 9: the seal takes a failed GET as the end
    FailedReadEndsWalk,
    /// rule 9: an Express seal leaves no fence markers
    SealSkipsFences,
    /// rule 10: the auditor deletes the poison at an epoch's end
    AuditDeletesPoison,
    /// rule 11: a holder answers reads without evidence
    ReadSkipsCheck,
    /// rule 11: a read takes the evidence of a check that was already running
    ReadJoinsCheck,
    /// rule 11: rejections and duplicates are answered without evidence
    RejectionSkipsCheck,
    /// rule 11: a zone that fails counts as having no fence marker
    ErrorIsNoFence,
    /// rule 12: "not found" is answered from an earlier read
    NotFoundIsKept,
    /// rule 12: a load pins the backlog after it has read the document
    LoadPinsLate,
    /// rule 13: settle deletes the slots before the chain's document drops them
    DeleteBeforeLink,
    /// rule 13: a reader that finds an object gone does not reload its links
    MissIsCorrupt,
    /// rule 14: a delete is acknowledged before its tombstone is written
    CloseAckedEarly,
    /// rule 14: a new holder does not finish a close that it finds
    LoadForgetsClose,
    /// rule 15: the auditor deletes every unlinked pack
    PacksIgnoreFloor,
    /// rule 15: the auditor deletes every unlinked segment
    SegmentsIgnoreFloor,
    /// tokens: a star that cannot read the revocations goes on accepting tokens
    #[strum(serialize = "token-trust-lasts")]
    TokenTrustNeverLapses,
    /// tokens: a marked token counts as gone before the other stars are told
    RevokingLooksGone,
}

impl Bug {
    #[cfg(not(madsim))]
    pub const fn is_planted(self) -> bool {
        false
    }

    #[cfg(madsim)]
    pub fn is_planted(self) -> bool {
        PLANTED.get() == Some(self)
    }

    /// Switches the bug on for the simulation that runs on this thread.
    #[cfg(madsim)]
    pub fn plant(self) {
        PLANTED.set(Some(self));
    }
}

#[cfg(madsim)]
thread_local! {
    static PLANTED: std::cell::Cell<Option<Bug>> = const { std::cell::Cell::new(None) };
}
