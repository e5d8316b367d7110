//! The JSON of the HTTP interface, which the command line also reads and prints.

mod append;
mod parse;
mod record_decoder;
mod record_encoder;
mod schema;
mod shared;
mod token;

use std::ops::Range;

use nova_model::{BucketConfig, BucketInfo, BucketName, Plan, StreamConfig, StreamId, StreamInfo};
use schemars::JsonSchema;
use serde::Serialize;

pub(crate) use self::append::{AppendJson, decode_append};
pub(crate) use self::parse::Object;
pub use self::parse::{Seen, With, fault, located, parse};
pub use self::record_decoder::{Encoding, RecordDecoder};
pub(crate) use self::record_encoder::encode_page;
pub use self::record_encoder::{buffer_for, put, put_base64, put_list, put_record};
pub(crate) use self::schema::Page as PageJson;
pub use self::shared::encode_shared;
pub use self::token::{IssuedToken, Token, parse_expiry};

#[derive(Serialize, JsonSchema)]
pub struct Bucket {
    name: BucketName,
    #[serde(flatten)]
    config: BucketConfig,
}

/// It has no name, so that it is also a valid `PATCH`.
#[derive(Serialize, JsonSchema)]
pub struct Stream {
    stream_id: StreamId,
    #[serde(flatten)]
    config: StreamConfig,
}

#[derive(Serialize, JsonSchema)]
pub struct ReadPlan {
    /// Contiguous, none empty, and of similar size. There may be fewer than were asked for.
    parts: Vec<PlanPart>,
    stream_id: StreamId,
}

#[derive(Serialize, JsonSchema)]
struct PlanPart {
    start_seq_num: u64,
    /// Exclusive.
    end_seq_num: u64,
}

pub fn bucket(BucketInfo { name, config }: BucketInfo) -> Bucket {
    Bucket { name, config }
}

pub fn stream(StreamInfo { stream_id, config, .. }: StreamInfo) -> Stream {
    Stream { stream_id, config }
}

pub fn plan(plan: &Plan) -> ReadPlan {
    let part = |part: &Range<u64>| PlanPart { start_seq_num: part.start, end_seq_num: part.end };
    ReadPlan { parts: plan.parts.iter().map(part).collect(), stream_id: plan.stream_id }
}
