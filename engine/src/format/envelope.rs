//! The header that every stored object starts with, in every format version.

use bytes::{Buf, BufMut, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{FormatError, checksum, put, take};

pub const VERSION: u16 = 1;
pub const HEADER_BYTES: usize = 16;
const MAGIC: &[u8; 4] = b"NOVA";
/// The checksum covers everything from here to the end of the payload.
const CHECKED_FROM: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Document = 1,
    /// The root of a flight, pack or segment, whose directory and blocks follow the envelope.
    Runs = 2,
    IndexPage = 3,
    Poison = 4,
    Fence = 5,
    Due = 6,
    Probe = 7,
}

pub fn wrap(kind: Kind, payload: &[u8]) -> Bytes {
    let mut bytes = Vec::with_capacity(HEADER_BYTES + payload.len());
    bytes.put_slice(MAGIC);
    bytes.put_u32_le(0);
    bytes.put_u16_le(VERSION);
    bytes.put_u16_le(kind as u16);
    bytes.put_u32_le(u32::try_from(payload.len()).expect("roots and documents are small"));
    bytes.put_slice(payload);
    let checksum = checksum(&bytes[CHECKED_FROM..]);
    bytes[MAGIC.len()..CHECKED_FROM].copy_from_slice(&checksum.to_le_bytes());
    bytes.into()
}

/// The payload. Whatever follows it is left alone.
pub fn unwrap(kind: Kind, bytes: &[u8]) -> Result<&[u8], FormatError> {
    let cut_short = FormatError::Damaged("it is cut short");
    let mut header = bytes.get(..HEADER_BYTES).ok_or(cut_short.clone())?;
    if header.split_off(..MAGIC.len()) != Some(MAGIC) {
        return Err(FormatError::Damaged("it does not start like a nova object"));
    }
    let (expected, version) = (header.get_u32_le(), header.get_u16_le());
    let (found_kind, length) = (header.get_u16_le(), header.get_u32_le() as usize);
    let whole = bytes.get(..HEADER_BYTES.saturating_add(length)).ok_or(cut_short)?;
    // The checksum comes first, so that a flipped bit is not taken for a newer version.
    if checksum(&whole[CHECKED_FROM..]) != expected {
        return Err(FormatError::Damaged("its header checksum is wrong"));
    }
    if version != VERSION {
        return Err(FormatError::UnknownVersion(version));
    }
    if found_kind != kind as u16 {
        return Err(FormatError::Damaged("it is another kind of object"));
    }
    Ok(&whole[HEADER_BYTES..])
}

pub fn encode(kind: Kind, value: &impl Serialize) -> Bytes {
    let mut payload = Vec::new();
    put(&mut payload, value);
    wrap(kind, &payload)
}

pub fn decode<T: DeserializeOwned>(kind: Kind, bytes: &[u8]) -> Result<T, FormatError> {
    take(&mut unwrap(kind, bytes)?)
}

pub fn poison() -> Bytes {
    wrap(Kind::Poison, &[])
}

pub fn is_poison(bytes: &[u8]) -> bool {
    unwrap(Kind::Poison, bytes).is_ok()
}

/// Every flight is larger, so a listing tells them apart. Poison that is cut short still blocks.
pub fn has_size_of_poison(size: u64) -> bool {
    size <= HEADER_BYTES as u64
}
