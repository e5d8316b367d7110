//! Errors as gRPC statuses. What a gRPC code cannot say travels in metadata.

use nova_model::{Error, ErrorKind, RETRY_AFTER};
use tonic::metadata::MetadataValue;
use tonic::{Code, Status};

const CODE: &str = "nova-code";
const TAIL: &str = "nova-tail";
const TRIM_POINT: &str = "nova-trim-point";
/// Marks an `overloaded` that came from a cap on sessions, subscriptions or connections.
const CONNECTION_CAP: &str = "nova-connection-cap";

pub fn malformed(error: prost::DecodeError) -> Error {
    Error::invalid(error.to_string())
}

pub fn status_of(error: Error) -> Status {
    use ErrorKind::*;
    let (code, detail) = match error.kind {
        Invalid | TooLarge => (Code::InvalidArgument, None),
        Unauthenticated => (Code::Unauthenticated, None),
        Forbidden => (Code::PermissionDenied, None),
        NotFound => (Code::NotFound, None),
        AlreadyExists => (Code::AlreadyExists, None),
        SeqNumMismatch { tail } | FencingTokenMismatch { tail } => {
            (Code::FailedPrecondition, Some((TAIL, tail)))
        }
        ProducerGap | ProducerExpired => (Code::FailedPrecondition, None),
        PastTail { tail } => (Code::OutOfRange, Some((TAIL, tail))),
        Trimmed { trim_point } => (Code::OutOfRange, Some((TRIM_POINT, trim_point))),
        Overloaded => (Code::ResourceExhausted, None),
        TooManyConnections => (Code::ResourceExhausted, Some((CONNECTION_CAP, 1))),
        Unavailable => (Code::Unavailable, None),
        OutcomeUnknown => (Code::Unknown, None),
        Corrupt => (Code::DataLoss, None),
    };
    let mut status = Status::new(code, error.message);
    let metadata = status.metadata_mut();
    metadata.insert(CODE, MetadataValue::from_static(error.kind.code()));
    if let Some((name, number)) = detail {
        metadata.insert(name, number.into());
    }
    if error.kind.is_transient() {
        metadata.insert("retry-after", RETRY_AFTER.as_secs().into());
    }
    status
}

/// The error that a star sent. `None` is a failure of the transport, which leaves the outcome of a
/// change unknown.
pub fn error_of(status: &Status) -> Option<Error> {
    use ErrorKind::*;
    let text = |name| status.metadata().get(name)?.to_str().ok();
    let number = |name| text(name)?.parse().ok();
    let kind = match text(CODE)? {
        "invalid" => Invalid,
        "too_large" => TooLarge,
        "unauthenticated" => Unauthenticated,
        "forbidden" => Forbidden,
        "not_found" => NotFound,
        "already_exists" => AlreadyExists,
        "seq_num_mismatch" => SeqNumMismatch { tail: number(TAIL)? },
        "fencing_token_mismatch" => FencingTokenMismatch { tail: number(TAIL)? },
        "producer_gap" => ProducerGap,
        "producer_expired" => ProducerExpired,
        "past_tail" => PastTail { tail: number(TAIL)? },
        "trimmed" => Trimmed { trim_point: number(TRIM_POINT)? },
        "overloaded" if text(CONNECTION_CAP).is_some() => TooManyConnections,
        "overloaded" => Overloaded,
        "unavailable" => Unavailable,
        "outcome_unknown" => OutcomeUnknown,
        "corrupt" => Corrupt,
        _ => return None,
    };
    Some(Error::new(kind, status.message()))
}
