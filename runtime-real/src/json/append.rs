//! An append's JSON, decoded straight into a batch, with no allocation for a record.

use std::fmt;

use nova_model::{
    Append, BATCH_RECORDS_MAX, BatchBuilder, Error, FencingToken, Producer, ProducerId, StreamId,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::{self, MapAccess, SeqAccess, Visitor};

use super::parse::{Object, Seen, With, fault, parse};
use super::record_decoder::{Record, RecordDecoder};
use super::schema::NewRecord;
use crate::ENCODED_BATCH_BYTES_MAX;

/// The append, and the `stream_id` that guards it.
pub(crate) fn decode_append(json: &[u8]) -> nova_model::Result<(Append, Option<StreamId>)> {
    let batch = BatchBuilder::with_capacity(json.len().min(ENCODED_BATCH_BYTES_MAX));
    let mut draft = AppendJson { batch, ..AppendJson::default() };
    if parse(json, &mut draft).is_none() {
        let invalid =
            || Error::invalid(format!("in the body: {}", fault(json, &mut AppendJson::default())));
        return Err(draft.too_large.or(draft.decoder.too_large()).unwrap_or_else(invalid));
    }
    let AppendJson { batch, match_seq_num, fencing_token, producer, stream_id, .. } = draft;
    let producer =
        producer.map(|Object(ProducerJson { id, seq, since })| Producer { id, seq, since });
    Ok((Append { match_seq_num, fencing_token, producer, ..batch.finish()?.into() }, stream_id))
}

/// A batch of up to 1 MiB of bodies and headers, and the conditions on which it is stored.
#[derive(Default, JsonSchema)]
#[schemars(rename = "Append", deny_unknown_fields)]
pub(crate) struct AppendJson {
    #[schemars(rename = "records", with = "Vec<NewRecord>", length(min = 1, max = BATCH_RECORDS_MAX))]
    batch: BatchBuilder,
    /// Stores the batch only if this is the tail.
    match_seq_num: Option<u64>,
    /// Stores the batch only if this is the stream's token.
    fencing_token: Option<FencingToken>,
    producer: Option<Object<ProducerJson>>,
    stream_id: Option<StreamId>,
    /// serde's errors have no kind, so this one waits here.
    #[schemars(skip)]
    too_large: Option<Error>,
    #[schemars(skip)]
    decoder: RecordDecoder,
}

/// Each `seq` of an `id` is stored once, in order from 0.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Producer", deny_unknown_fields)]
struct ProducerJson {
    id: ProducerId,
    seq: u64,
    /// A tail that was read before the first batch.
    since: Option<u64>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(field_identifier, rename_all = "snake_case")]
enum AppendField {
    Records,
    MatchSeqNum,
    FencingToken,
    Producer,
    StreamId,
}

impl<'de> Visitor<'de> for &mut AppendJson {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with `records`")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let mut seen = Seen::default();
        while let Some(field) = fields.next_key::<AppendField>()? {
            seen.once(field as u8, "a field")?;
            match field {
                AppendField::Records => fields.next_value_seed(With(Records(self)))?,
                AppendField::MatchSeqNum => self.match_seq_num = fields.next_value()?,
                AppendField::FencingToken => self.fencing_token = fields.next_value()?,
                AppendField::Producer => self.producer = fields.next_value()?,
                AppendField::StreamId => self.stream_id = fields.next_value()?,
            }
        }
        Ok(())
    }
}

struct Records<'a>(&'a mut AppendJson);

impl<'de> Visitor<'de> for Records<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of records")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut records: A) -> Result<(), A::Error> {
        let AppendJson { batch, decoder, too_large, .. } = self.0;
        while let Some((timestamp, body)) =
            records.next_element_seed(With(Record { decoder, takes_seq_num: false }))?
        {
            let pushed = batch.push(timestamp, decoder.headers(), decoder.body(body));
            pushed.map_err(|error| de::Error::custom(too_large.insert(error)))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
