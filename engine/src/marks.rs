//! The rare branches. The simulator counts how often it reaches each, since a sweep says nothing
//! about code that it never ran. Outside `cfg(madsim)` a mark compiles to nothing.

use strum::{EnumMessage, VariantArray};

/// A sweep prints each one's comment beside its count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumMessage, VariantArray)]
pub enum Mark {
    /// an unclear document write had landed
    WriteFoundLanded,
    /// another document write took the generation
    WriteFoundLost,
    /// later writes hid whether a document write landed
    WriteOvertaken,
    /// the old document was read back, so the same bytes went again
    WriteSentAgain,
    /// a refused object was already there
    CreateFoundStored,
    /// an object was refused and is absent
    CreateMetConflict,
    /// a slow store request was sent again
    RequestHedged,
    /// a store request failed for too long
    RequestGivenUp,

    /// a flight had W copies before an earlier one
    QuorumBehindGap,
    /// a slow copy was sent again
    FlightHedged,
    /// the read beside a hedge found that the slow copy had landed
    PeekFoundOwn,
    /// a refused slot held the holder's own flight
    SlotFoundOwn,
    /// a refused slot held nothing
    SlotFoundEmpty,
    /// a refused slot held poison
    SlotFoundPoison,
    /// a copy was cancelled after its flight had committed
    StragglerCancelled,
    /// a flight missed the publish deadline
    DeadlineMissed,
    /// an entry waited too long for room in the backlog
    BacklogStalled,
    /// a release could not commit all that was pooled
    DrainCutShort,
    /// an epoch ended with entries that were in no flight
    PooledEntryFailed,
    /// a holder found that another star had written its chain
    ChainWriteLost,

    /// a seal adopted a flight
    FlightAdopted,
    /// a seal adopted a flight whose slot has poison elsewhere
    AdoptedBesidePoison,
    /// a seal copied a flight that it saw in fewer than W buckets
    FlightRepaired,
    /// a seal's poison was refused or failed, so it read the slot again
    PoisonRefused,
    /// a seal found another seal's poison
    SealFoundPoison,
    /// a seal read a damaged copy
    SealFoundDamage,
    /// a seal could not pass a damaged slot
    SealFoundNoGoodCopy,
    /// a star lost a chain before it had opened it
    SealerDeposed,
    /// a read of a committed flight met poison and tried another copy
    CopyWasPoison,
    /// a read found a flight deleted, with a zone that did not answer
    FlightGoneZoneDown,
    /// a read of a committed flight met a damaged copy
    CopyWasDamaged,

    /// a read check found that the epoch was over
    CheckFoundSuccessor,
    /// too few zones answered a read check, so the document did
    CheckFellBack,
    /// a holder gave up its producers and subscribers
    HolderInDoubt,
    /// a holder in doubt got evidence again
    DoubtCleared,
    /// an answer waited for the state that it was judged on
    AnswerWaited,
    /// a producer's batch was already stored
    Duplicate,
    /// a duplicate was too old for its range to be remembered
    OldDuplicate,
    /// a stream had forgotten a producer
    ProducerExpired,
    /// a session's duplicate could not be confirmed
    DuplicateUnconfirmed,
    /// a session ended at a rejected batch
    SessionRejected,
    /// a forwarded request never reached the holder
    ForwardUnsent,
    /// a forwarded request may have been sequenced
    ForwardUnknown,
    /// a forwarded session broke with batches under way
    ForwardedSessionBroke,

    /// a holder that answers but cannot reach storage was taken over
    AilingHolderDeposed,
    /// a star could do no better than an ailing holder
    AilingHolderKept,
    /// a star waited before it took a chain back
    TakeoverBackedOff,
    /// another star fenced the chain first
    TakeoverLost,
    /// a star took a chain while it was shutting down
    TakenWhileClosing,
    /// a star gave a spare chain to one that joined
    SpareHandedOver,
    /// another process had a holder's address
    PeerReplaced,
    /// a holder did not answer pings
    PeerSilent,
    /// an Express bucket was not the one that first had its name
    ZoneReplaced,

    /// a bucket turned out to have a stream after it was marked
    BucketDeleteUndone,
    /// a stream's bucket was deleted while it was being created
    CreateMetBucketDelete,
    /// a load's pinned backlog was settled under it
    LoadMetMiss,
    /// a load found a close that was not finished
    LoadFoundClose,
    /// a load found its bucket being deleted
    LoadMetBucketDelete,
    /// a load found its bucket deleted or created again
    LoadMetNewBucket,
    /// a loaded stream was evicted
    StreamEvicted,
    /// a stream's document went to another chain
    StreamMoved,
    /// a trim came between a read's view and its records
    ReadOvertakenByTrim,
    /// a subscriber went on at a new holder or epoch
    ReaderReopened,
    /// a relay skipped to the tail
    RelayFellBehind,
    /// an object was gone, and the reader reloaded its links
    LinksWereStale,

    /// another write to a stream's document came before a settle's
    PromotionLostRace,
    /// a settle had nothing to add to a stream's document
    PromotionWasLate,
    /// a stream could not be settled, and stayed in the packs
    PromotionMetDamage,
    /// a segment that was mostly trimmed was written again
    SegmentRewritten,
    /// segments were folded into an index page
    IndexFolded,
    /// a trim opened an index page
    IndexUnfolded,
    /// a merge dropped what a marker covers
    MergeDroppedDead,
    /// a small run left the packs for its age
    OldRunPromoted,
    /// the auditor had a chain's floor raised
    ChainFloorRaised,
    /// a running build kept a chain's floor down
    FloorHeldByBuild,
    /// the auditor had a stream's floor raised
    StreamFloorRaised,
    /// the auditor deleted dead slots
    AuditDeletedSlots,
    /// the auditor deleted unlinked packs
    AuditDeletedPacks,
    /// the auditor deleted unlinked segments
    AuditDeletedSegments,
    /// the auditor deleted a start-up probe
    AuditDeletedProbes,

    /// a request waited too long for room
    ShedAtBudget,
    /// a session or subscription was over its cap
    ShedAtCap,
    /// an append could not wait at its stream's throughput bound
    ShedAtBound,
    /// every loaded stream was in use
    ShedAtStreamLimit,

    /// a token was turned away because the revocations could not be read
    TokenInDoubt,
    /// a token left the full cache
    TokenEvicted,
    /// a star missed more revocations than are remembered
    RevocationsMissed,
    /// another star wrote the revocations first
    RevocationContended,
}

impl Mark {
    #[inline]
    pub fn hit(self) {
        #[cfg(madsim)]
        {
            HITS[self as usize].fetch_add(1, std::sync::atomic::Ordering::Relaxed);
            tracing::debug!(target: "mark", "{self:?}");
        }
    }

    #[inline]
    pub fn hit_if(self, is_reached: bool) {
        if is_reached {
            self.hit();
        }
    }

    /// In this process, which runs one simulation.
    #[cfg(madsim)]
    pub fn hits(self) -> u64 {
        HITS[self as usize].load(std::sync::atomic::Ordering::Relaxed)
    }
}

#[cfg(madsim)]
static HITS: [std::sync::atomic::AtomicU64; Mark::VARIANTS.len()] =
    [const { std::sync::atomic::AtomicU64::new(0) }; _];
