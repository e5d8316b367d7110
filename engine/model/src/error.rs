//! The errors of every interface.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::FencingToken;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// How long a caller should wait after `overloaded` or `unavailable`.
pub const RETRY_AFTER: Duration = Duration::from_secs(1);

/// The kind says what the caller should do. The message names the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    /// The stream's token, with a `FencingTokenMismatch` that a star gives in its own process.
    pub fencing_token: Option<FencingToken>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ErrorKind {
    Invalid,
    TooLarge,
    Unauthenticated,
    Forbidden,
    NotFound,
    AlreadyExists,
    /// Nothing was stored. Decide afresh from the tail, which is committed.
    SeqNumMismatch {
        tail: u64,
    },
    /// Nothing was stored: another writer has fenced the stream.
    FencingTokenMismatch {
        tail: u64,
    },
    /// Nothing was stored: the producer skipped a number.
    ProducerGap,
    /// The stream does not remember the producer, so an earlier attempt may have been stored.
    ProducerExpired,
    PastTail {
        tail: u64,
    },
    Trimmed {
        trim_point: u64,
    },
    /// A budget is full and nothing was stored. Wait for [`RETRY_AFTER`] and send it again.
    Overloaded,
    /// As `Overloaded`, for a cap on sessions, subscriptions or connections.
    TooManyConnections,
    /// Nothing was stored. Wait for [`RETRY_AFTER`], or try another star.
    Unavailable,
    /// It may have been stored, whole. Resend only under a condition that stops a duplicate.
    OutcomeUnknown,
    /// Stored data failed a check.
    Corrupt,
}

impl ErrorKind {
    /// The `code` that the interfaces report.
    pub fn code(self) -> &'static str {
        match self {
            Self::Invalid => "invalid",
            Self::TooLarge => "too_large",
            Self::Unauthenticated => "unauthenticated",
            Self::Forbidden => "forbidden",
            Self::NotFound => "not_found",
            Self::AlreadyExists => "already_exists",
            Self::SeqNumMismatch { .. } => "seq_num_mismatch",
            Self::FencingTokenMismatch { .. } => "fencing_token_mismatch",
            Self::ProducerGap => "producer_gap",
            Self::ProducerExpired => "producer_expired",
            Self::PastTail { .. } => "past_tail",
            Self::Trimmed { .. } => "trimmed",
            Self::Overloaded | Self::TooManyConnections => "overloaded",
            Self::Unavailable => "unavailable",
            Self::OutcomeUnknown => "outcome_unknown",
            Self::Corrupt => "corrupt",
        }
    }

    /// True if the attempt changed nothing and the same request may succeed later.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Overloaded | Self::TooManyConnections | Self::Unavailable)
    }

    /// True if the same request may succeed later, though this attempt may have taken effect.
    pub fn may_succeed_later(self) -> bool {
        self.is_transient() || self == Self::OutcomeUnknown
    }
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), fencing_token: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub fn unauthenticated(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unauthenticated, message)
    }

    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Forbidden, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    pub fn outcome_unknown(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::OutcomeUnknown, message)
    }

    pub fn corrupt(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Corrupt, message)
    }
}
