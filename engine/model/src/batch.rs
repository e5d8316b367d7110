//! A batch: records that are validated and encoded once, and then carried as opaque bytes.
//!
//! Each record is a flag byte (1 if stamped), the timestamp if stamped, the header section and the
//! body. Numbers are LEB128, and each section, header name and header value follows its length.

use bytes::Bytes;
use integer_encoding::VarInt;
use serde::{Deserialize, Serialize, Serializer};

use crate::{Error, ErrorKind, Result};

pub const BATCH_RECORDS_MAX: usize = 1000;
/// The most that the [`metered_size`]s of a batch's records may add up to.
pub const BATCH_BYTES_MAX: usize = 1 << 20;
const HEADER_OVERHEAD_BYTES: usize = 2;

/// What a record counts for: its body, and its headers with 2 more bytes each.
pub fn metered_size<N: AsRef<[u8]>, V: AsRef<[u8]>>(
    headers: impl IntoIterator<Item = (N, V)>,
    body: &[u8],
) -> usize {
    let size = |(name, value): (N, V)| name.as_ref().len() + value.as_ref().len();
    body.len() + headers.into_iter().map(|h| size(h) + HEADER_OVERHEAD_BYTES).sum::<usize>()
}

/// 1 to 1,000 encoded records. Cloning shares the bytes.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Bytes")]
pub struct Batch {
    encoded: Bytes,
    summary: Summary,
}

/// All that the sequencer needs, so that it never looks at a record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Summary {
    count: usize,
    metered_bytes: usize,
    highest_timestamp: Option<u64>,
    has_unstamped: bool,
}

impl Summary {
    fn add(&mut self, timestamp: Option<u64>, metered_bytes: usize) -> Result<()> {
        if self.count == BATCH_RECORDS_MAX {
            let message = format!("a batch holds at most {BATCH_RECORDS_MAX} records: split it");
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        if self.metered_bytes + metered_bytes > BATCH_BYTES_MAX {
            let message = format!(
                "a batch holds at most {BATCH_BYTES_MAX} bytes of bodies and headers, and record \
                 {} takes it to {}",
                self.count,
                self.metered_bytes + metered_bytes
            );
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        self.count += 1;
        self.metered_bytes += metered_bytes;
        self.highest_timestamp = self.highest_timestamp.max(timestamp);
        self.has_unstamped |= timestamp.is_none();
        Ok(())
    }

    fn into_batch(self, encoded: Bytes) -> Result<Batch> {
        if self.count == 0 {
            return Err(Error::invalid("a batch needs at least one record"));
        }
        Ok(Batch { encoded, summary: self })
    }
}

impl Batch {
    /// A batch of records that have only a body.
    pub fn of_bodies(bodies: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<Self> {
        let mut builder = BatchBuilder::default();
        for body in bodies {
            builder.push_body(body.as_ref())?;
        }
        builder.finish()
    }

    pub fn count(&self) -> usize {
        self.summary.count
    }

    pub fn metered_bytes(&self) -> usize {
        self.summary.metered_bytes
    }

    pub fn highest_timestamp(&self) -> Option<u64> {
        self.summary.highest_timestamp
    }

    pub fn has_unstamped(&self) -> bool {
        self.summary.has_unstamped
    }

    /// The bytes that [`Batch::records`] borrows from, for `Bytes::slice_ref`.
    pub fn encoded(&self) -> &Bytes {
        &self.encoded
    }

    /// Each record's timestamp, headers and body, as the producer gave them.
    pub fn records(&self) -> impl Iterator<Item = (Option<u64>, Headers<'_>, &[u8])> {
        let mut rest = &self.encoded[..];
        std::iter::from_fn(move || take_record(&mut rest))
    }
}

impl TryFrom<Bytes> for Batch {
    type Error = Error;

    /// Checks bytes that [`Batch::encoded`] gave in another process.
    fn try_from(encoded: Bytes) -> Result<Self> {
        let malformed = || Error::invalid("the batch is not well formed");
        let (mut summary, mut rest) = (Summary::default(), &encoded[..]);
        while !rest.is_empty() {
            let (timestamp, mut headers, body) = take_record(&mut rest).ok_or_else(malformed)?;
            summary.add(timestamp, metered_size(&mut headers, body))?;
            if !headers.0.is_empty() {
                return Err(malformed());
            }
        }
        summary.into_batch(encoded)
    }
}

impl Serialize for Batch {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.encoded.serialize(serializer)
    }
}

/// Validates records and copies them into one buffer.
#[derive(Debug, Default)]
pub struct BatchBuilder {
    encoded: Vec<u8>,
    summary: Summary,
}

impl BatchBuilder {
    /// The size of the request that holds the records is a good `bytes`.
    pub fn with_capacity(bytes: usize) -> Self {
        Self { encoded: Vec::with_capacity(bytes), summary: Summary::default() }
    }

    pub fn count(&self) -> usize {
        self.summary.count
    }

    pub fn metered_bytes(&self) -> usize {
        self.summary.metered_bytes
    }

    pub fn has_room_for(&self, metered_bytes: usize) -> bool {
        self.count() < BATCH_RECORDS_MAX && self.metered_bytes() + metered_bytes <= BATCH_BYTES_MAX
    }

    /// Fails with `too_large`, and changes nothing, if the record does not fit.
    pub fn push<N: AsRef<[u8]>, V: AsRef<[u8]>>(
        &mut self,
        timestamp: Option<u64>,
        headers: impl Iterator<Item = (N, V)> + Clone,
        body: &[u8],
    ) -> Result<()> {
        self.summary.add(timestamp, metered_size(headers.clone(), body))?;
        self.encoded.push(u8::from(timestamp.is_some()));
        if let Some(timestamp) = timestamp {
            self.put_number(timestamp);
        }
        let size = |part: &[u8]| part.len().required_space() + part.len();
        let section: usize =
            headers.clone().map(|(n, v)| size(n.as_ref()) + size(v.as_ref())).sum();
        self.put_number(section as u64);
        for (name, value) in headers {
            self.put_section(name.as_ref());
            self.put_section(value.as_ref());
        }
        self.put_section(body);
        Ok(())
    }

    pub fn push_body(&mut self, body: &[u8]) -> Result<()> {
        self.push(None, Headers(&[]), body)
    }

    pub fn finish(mut self) -> Result<Batch> {
        // Budgets count a batch by its length, so it must not hold much more than that.
        if self.encoded.capacity() - self.encoded.len() > self.encoded.len() / 8 {
            self.encoded = self.encoded.as_slice().to_vec();
        }
        self.summary.into_batch(self.encoded.into())
    }

    fn put_number(&mut self, number: u64) {
        let mut scratch = [0; 10];
        let length = number.encode_var(&mut scratch);
        self.encoded.extend_from_slice(&scratch[..length]);
    }

    fn put_section(&mut self, section: &[u8]) {
        self.put_number(section.len() as u64);
        self.encoded.extend_from_slice(section);
    }
}

/// A record's headers in order, as name and value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Headers<'a>(&'a [u8]);

impl<'a> Iterator for Headers<'a> {
    type Item = (&'a [u8], &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        let mut rest = self.0;
        let header = (take_section(&mut rest)?, take_section(&mut rest)?);
        self.0 = rest;
        Some(header)
    }
}

pub(crate) fn take_record<'a>(rest: &mut &'a [u8]) -> Option<(Option<u64>, Headers<'a>, &'a [u8])> {
    let timestamp = match rest.split_off_first()? {
        0 => None,
        1 => Some(take_number(rest)?),
        _ => return None,
    };
    Some((timestamp, Headers(take_section(rest)?), take_section(rest)?))
}

fn take_number(rest: &mut &[u8]) -> Option<u64> {
    let (number, length) = u64::decode_var(rest)?;
    *rest = &rest[length..];
    Some(number)
}

fn take_section<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(take_number(rest)?).ok()?;
    rest.split_off(..length)
}
