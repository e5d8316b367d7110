//! Appends and pages as S2's JSON, with their bytes as text or in base64.

use std::fmt;

use nova_model::{Append, Error, Page, Record};
use nova_runtime_real::json::{
    Encoding, RecordDecoder, Seen, With, fault, parse, put, put_base64, put_list,
};
use nova_runtime_real::without_bom;
use s2_api::data::Format;
use s2_api::v1::error::ErrorCode;
use serde::Deserialize;
use serde::de::{self, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::draft::Draft;
use super::tail_of;
use crate::failure::{Failure, Result};

pub const MEDIA_TYPE: &str = "application/json";

pub fn decode_append(json: &[u8], format: Format) -> Result<Append> {
    let json = without_bom(json);
    let mut input = Input::new(json.len(), format);
    if parse(json, &mut input).is_some() {
        return Ok(input.draft.finish()?);
    }
    Err(match input.refusal.or(input.decoder.too_large()) {
        Some(error) => error.into(),
        None => {
            let cause = fault(json, &mut Input::new(0, format));
            Failure::new(ErrorCode::BadJson, format!("in the body: {cause}"))
        }
    })
}

struct Input {
    draft: Draft,
    decoder: RecordDecoder,
    encoding: Encoding,
    /// Why a record that was sound JSON was not taken. serde's errors have no kind.
    refusal: Option<Error>,
}

impl Input {
    fn new(bytes: usize, format: Format) -> Self {
        let encoding = match format {
            Format::Raw => Encoding::Text,
            Format::Base64 => Encoding::Base64,
        };
        let (draft, decoder) = (Draft::for_message(bytes), RecordDecoder::default());
        Self { draft, decoder, encoding, refusal: None }
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(field_identifier, rename_all = "snake_case")]
enum Field {
    Records,
    MatchSeqNum,
    FencingToken,
    Timestamp,
    Headers,
    Body,
    #[serde(other)]
    Unknown,
}

/// The next key of an object, which may give none of the known ones twice.
fn next_field<'de, A: MapAccess<'de>>(
    fields: &mut A,
    seen: &mut Seen,
) -> Result<Option<Field>, A::Error> {
    let field = fields.next_key()?;
    match field {
        None | Some(Field::Unknown) => {}
        Some(known) => seen.once(known as u8, "a field")?,
    }
    Ok(field)
}

impl<'de> Visitor<'de> for &mut Input {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an AppendInput")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let mut seen = Seen::default();
        while let Some(field) = next_field(&mut fields, &mut seen)? {
            match field {
                Field::Records => fields.next_value_seed(With(Records(self)))?,
                Field::MatchSeqNum => self.draft.match_seq_num = fields.next_value()?,
                Field::FencingToken => self.draft.fencing_token = fields.next_value()?,
                _ => _ = fields.next_value::<IgnoredAny>()?,
            }
        }
        Ok(())
    }
}

struct Records<'a>(&'a mut Input);

impl<'de> Visitor<'de> for Records<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of AppendRecords")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut records: A) -> Result<(), A::Error> {
        while records.next_element_seed(With(OneRecord(self.0)))?.is_some() {}
        Ok(())
    }
}

struct OneRecord<'a>(&'a mut Input);

impl<'de> Visitor<'de> for OneRecord<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an AppendRecord")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let Input { draft, decoder, encoding, refusal } = self.0;
        let (mut seen, mut timestamp, mut body) = (Seen::default(), None, None);
        decoder.clear();
        while let Some(field) = next_field(&mut fields, &mut seen)? {
            match field {
                Field::Timestamp => timestamp = fields.next_value()?,
                Field::Headers => decoder.next_headers(&mut fields, *encoding)?,
                Field::Body => body = decoder.next_body(&mut fields, *encoding)?,
                _ => _ = fields.next_value::<IgnoredAny>()?,
            }
        }
        let pushed = draft.push(timestamp, decoder.headers(), decoder.body(body));
        pushed.map_err(|error| de::Error::custom(refusal.insert(error)))
    }
}

/// On one line, as SSE needs it.
pub fn put_page(json: &mut Vec<u8>, page: &Page, format: Format) {
    json.extend_from_slice(br#"{"records":"#);
    put_list(json, page.records(), |json, record| put_record(json, record, format));
    if let Some(tail) = tail_of(page) {
        json.extend_from_slice(br#","tail":"#);
        put(json, &tail);
    }
    json.push(b'}');
}

fn put_record(json: &mut Vec<u8>, record: Record<'_>, format: Format) {
    let put_bytes = |json: &mut Vec<u8>, bytes: &[u8]| match format {
        Format::Base64 => put_base64(json, bytes),
        // The strict check is many times faster than the lossy one.
        Format::Raw => match str::from_utf8(bytes) {
            Ok(text) => put(json, text),
            Err(_) => put(json, &String::from_utf8_lossy(bytes)),
        },
    };
    json.extend_from_slice(br#"{"seq_num":"#);
    put(json, &record.seq_num);
    json.extend_from_slice(br#","timestamp":"#);
    put(json, &record.timestamp);
    if record.headers.clone().next().is_some() {
        json.extend_from_slice(br#","headers":"#);
        put_list(json, record.headers, |json, (name, value)| {
            put_list(json, [name, value], put_bytes)
        });
    }
    if !record.body.is_empty() {
        json.extend_from_slice(br#","body":"#);
        put_bytes(json, record.body);
    }
    json.push(b'}');
}
