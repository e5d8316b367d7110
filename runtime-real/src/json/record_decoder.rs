//! One record's JSON, decoded into buffers that serve the next record too.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use nova_model::{BATCH_BYTES_MAX, Error, ErrorKind};
use serde::Deserialize;
use serde::de::{self, MapAccess, SeqAccess, Visitor};

use super::parse::{Seen, With, fault, parse};

/// Each counts for at least 2 bytes of a batch.
pub(super) const HEADERS_MAX: usize = BATCH_BYTES_MAX / 2;

#[derive(Default)]
pub struct RecordDecoder {
    /// A body that could not be borrowed from the JSON.
    body: Vec<u8>,
    header_bytes: Vec<u8>,
    /// Where each name starts, where its value starts, and where that ends.
    header_bounds: Vec<[u32; 3]>,
}

impl RecordDecoder {
    /// The timestamp, headers and body of a record. It may have a `seq_num`, as one that was read.
    #[allow(clippy::type_complexity, reason = "these are the arguments of `BatchBuilder::push`")]
    pub fn decode<'a>(
        &'a mut self,
        json: &'a [u8],
    ) -> nova_model::Result<(
        Option<u64>,
        impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone,
        &'a [u8],
    )> {
        let Some((timestamp, body)) = parse(json, Record { decoder: self, takes_seq_num: true })
        else {
            let invalid = || {
                Error::invalid(fault(
                    json,
                    Record { decoder: &mut Self::default(), takes_seq_num: true },
                ))
            };
            return Err(self.too_large().unwrap_or_else(invalid));
        };
        Ok((timestamp, self.headers(), self.body(body)))
    }

    /// Forgets the last record.
    pub fn clear(&mut self) {
        self.body.clear();
        self.header_bytes.clear();
        self.header_bounds.clear();
    }

    /// Reads an object's next value as the body. Gives it, if it could be borrowed.
    pub fn next_body<'de, A: MapAccess<'de>>(
        &mut self,
        fields: &mut A,
        encoding: Encoding,
    ) -> Result<Option<&'de [u8]>, A::Error> {
        fields.next_value_seed(With(Text(&mut self.body, encoding)))
    }

    pub fn next_headers<'de, A: MapAccess<'de>>(
        &mut self,
        fields: &mut A,
        encoding: Encoding,
    ) -> Result<(), A::Error> {
        fields.next_value_seed(With(HeaderList(self, encoding)))
    }

    pub fn headers(&self) -> impl Iterator<Item = (&[u8], &[u8])> + Clone {
        let part = |start: u32, end: u32| &self.header_bytes[start as usize..end as usize];
        self.header_bounds
            .iter()
            .map(move |&[name, value, end]| (part(name, value), part(value, end)))
    }

    pub fn body<'a>(&'a self, borrowed: Option<&'a [u8]>) -> &'a [u8] {
        borrowed.unwrap_or(&self.body)
    }

    /// serde's errors have no kind, so a caller asks this after one.
    pub fn too_large(&self) -> Option<Error> {
        let message = || format!("a batch has room for at most {HEADERS_MAX} headers");
        (self.header_bounds.len() > HEADERS_MAX).then(|| Error::new(ErrorKind::TooLarge, message()))
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(field_identifier, rename_all = "snake_case")]
enum RecordField {
    Body,
    BodyBase64,
    Headers,
    HeadersBase64,
    Timestamp,
    SeqNum,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    Text,
    Base64,
}

/// Fills the decoder, and gives the timestamp, and the body if it could be borrowed.
pub(super) struct Record<'a> {
    pub decoder: &'a mut RecordDecoder,
    /// A record that was read has one, which is passed over.
    pub takes_seq_num: bool,
}

impl<'de> Visitor<'de> for Record<'_> {
    type Value = (Option<u64>, Option<&'de [u8]>);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a record, such as {"body": "text"}"#)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self::Value, A::Error> {
        use RecordField::*;
        let Self { decoder, takes_seq_num } = self;
        decoder.clear();
        let (mut seen, mut timestamp, mut body) = (Seen::default(), None, None);
        while let Some(field) = fields.next_key::<RecordField>()? {
            let encoding = match field {
                BodyBase64 | HeadersBase64 => Encoding::Base64,
                _ => Encoding::Text,
            };
            match field {
                Body | BodyBase64 => {
                    seen.once(Body as u8, "`body` or `body_base64`")?;
                    body = decoder.next_body(&mut fields, encoding)?;
                }
                Headers | HeadersBase64 => {
                    seen.once(Headers as u8, "`headers` or `headers_base64`")?;
                    decoder.next_headers(&mut fields, encoding)?;
                }
                Timestamp => {
                    seen.once(Timestamp as u8, "`timestamp`")?;
                    timestamp = fields.next_value()?;
                }
                SeqNum if takes_seq_num => _ = fields.next_value::<u64>()?,
                SeqNum => {
                    let remedy = "give the append a `match_seq_num` instead";
                    return Err(de::Error::custom(format_args!(
                        "`seq_num` cannot be set: {remedy}"
                    )));
                }
            }
        }
        Ok((timestamp, body))
    }
}

struct HeaderList<'a>(&'a mut RecordDecoder, Encoding);

impl<'de> Visitor<'de> for HeaderList<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of [name, value] pairs")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut headers: A) -> Result<(), A::Error> {
        let Self(decoder, encoding) = self;
        while let Some(bounds) =
            headers.next_element_seed(With(Header(&mut decoder.header_bytes, encoding)))?
        {
            decoder.header_bounds.push(bounds);
            if let Some(too_large) = decoder.too_large() {
                return Err(de::Error::custom(too_large));
            }
        }
        Ok(())
    }
}

/// Adds a name and a value to a buffer, and gives where they start and end.
struct Header<'a>(&'a mut Vec<u8>, Encoding);

impl<'de> Visitor<'de> for Header<'_> {
    type Value = [u32; 3];

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a [name, value] pair")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut pair: A) -> Result<[u32; 3], A::Error> {
        let mut bounds = [self.0.len() as u32; 3];
        for index in 0..2 {
            let part = pair.next_element_seed(With(Text(self.0, self.1)))?;
            let borrowed = part.ok_or_else(|| de::Error::invalid_length(index, &self))?;
            self.0.extend_from_slice(borrowed.unwrap_or_default());
            bounds[index + 1] = self.0.len() as u32;
        }
        Ok(bounds)
    }
}

/// Gives a string's bytes if they stand in the request as they are, or else adds them to a buffer.
struct Text<'a>(&'a mut Vec<u8>, Encoding);

impl<'de> Visitor<'de> for Text<'_> {
    type Value = Option<&'de [u8]>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_borrowed_str<E: de::Error>(self, text: &'de str) -> Result<Self::Value, E> {
        if self.1 == Encoding::Text { Ok(Some(text.as_bytes())) } else { self.visit_str(text) }
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        match self.1 {
            Encoding::Text => self.0.extend_from_slice(text.as_bytes()),
            Encoding::Base64 => STANDARD
                .decode_vec(text, self.0)
                .map_err(|cause| E::custom(format_args!("not padded standard base64 ({cause})")))?,
        }
        Ok(None)
    }
}
