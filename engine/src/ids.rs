//! Identities and counters.

use std::fmt;

use nova_model::{StreamId, StreamKey};
use serde::{Deserialize, Serialize};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty), $format:literal) => {
        $(#[$doc])*
        #[derive(
            Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
        )]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, $format, self.0)
            }
        }
    };
}

number!(
    /// A write-ahead log that many streams share.
    ChainId(u32),
    "{}"
);
number!(
    /// One holder's turn on a chain.
    Epoch(u64),
    "{}"
);
number!(
    /// A flight's place in its epoch, from 0.
    Slot(u64),
    "{}"
);
number!(
    /// One run of one star.
    StarId(u64),
    "{:016x}"
);
number!(
    /// A bucket's identity, new at each create.
    BucketId(u64),
    "{:016x}"
);

impl Slot {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SlotId {
    pub chain: ChainId,
    pub epoch: Epoch,
    pub slot: Slot,
}

/// A stream's identity, and what it takes to find its document.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Home {
    pub id: StreamId,
    pub bucket: BucketId,
    pub key: StreamKey,
}

/// Names an object that a document will link, within that document's folder (rule 15).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BuildId {
    /// Of the document, as the object's writer had read it.
    pub generation: u64,
    pub nonce: u64,
}
