//! The name of every stored object. No name is a folder of another.

use std::sync::LazyLock;

use data_encoding::{Encoding, Specification};
use nova_model::{BucketName, StreamId, TokenId};

use crate::ids::{BucketId, BuildId, ChainId, Epoch, Home, Slot, SlotId};

pub const FLEET: &str = "fleet";
/// In each Express bucket: which bucket this is (rule 10).
pub const IDENTITY: &str = "identity";
pub const REVOCATIONS: &str = "revocations";
pub const BUCKETS: &str = "buckets/";
pub const CHAINS: &str = "chains/";
pub const DUE: &str = "due/";
pub const PROBES: &str = "probes/";
pub const SEGMENTS: &str = "segments/";
pub const STREAMS: &str = "streams/";
pub const TOKENS: &str = "tokens/";
pub const ZONES: &str = "zones/";

const PATH_SEGMENT_CHARS: usize = 200;
/// Starts with a byte below `/` and every digit, so that a key sorts before those it is a prefix of.
const TEXT_SUFFIX: &str = ".d";

/// Base 32 keeps byte order with this alphabet, and fits 512 bytes in an S3 name. It has one case,
/// because some file systems ignore case.
static BASE32: LazyLock<Encoding> = LazyLock::new(|| {
    let mut specification = Specification::new();
    specification.symbols.push_str("0123456789abcdefghijklmnopqrstuv");
    specification.encoding().expect("32 distinct symbols make an encoding")
});

fn in_path_segments(folder: &str, symbols: &str) -> String {
    let mut name = String::with_capacity(folder.len() + symbols.len() + 8);
    name.push_str(folder);
    for (index, symbol) in symbols.chars().enumerate() {
        if index > 0 && index % PATH_SEGMENT_CHARS == 0 {
            name.push('/');
        }
        name.push(symbol);
    }
    name
}

/// The name of the document for `text`. Names sort as their texts do.
pub fn of_text(folder: &str, text: &str) -> String {
    in_path_segments(folder, &BASE32.encode(text.as_bytes())) + TEXT_SUFFIX
}

pub fn text_of(folder: &str, name: &str) -> Option<String> {
    let symbols = name.strip_prefix(folder)?.strip_suffix(TEXT_SUFFIX)?.replace('/', "");
    String::from_utf8(BASE32.decode(symbols.as_bytes()).ok()?).ok()
}

/// For listing the texts that start with `prefix`: what all their names start with, and a name
/// that sorts just before them all.
pub fn text_range(folder: &str, prefix: &str) -> (String, String) {
    let symbols = BASE32.encode(prefix.as_bytes());
    let whole_symbols = &symbols[..prefix.len() * 8 / 5];
    (in_path_segments(folder, whole_symbols), in_path_segments(folder, &symbols))
}

pub fn bucket(name: &BucketName) -> String {
    of_text(BUCKETS, name.as_str())
}

pub fn streams_of(bucket: BucketId) -> String {
    format!("{STREAMS}{bucket}/")
}

pub fn stream(bucket: BucketId, key: &str) -> String {
    of_text(&streams_of(bucket), key)
}

impl Home {
    pub fn document(&self) -> String {
        stream(self.bucket, self.key.as_str())
    }
}

pub fn token(id: &TokenId) -> String {
    of_text(TOKENS, id.as_str())
}

pub fn zone(bucket: &str) -> String {
    of_text(ZONES, bucket)
}

pub fn chain(chain: ChainId) -> String {
    format!("{CHAINS}{:08x}", chain.0)
}

pub fn chain_of(name: &str) -> Option<ChainId> {
    u32::from_str_radix(name.strip_prefix(CHAINS)?, 16).ok().map(ChainId)
}

pub fn slots_of(chain: ChainId) -> String {
    format!("slots/{:08x}/", chain.0)
}

pub fn slot(id: SlotId) -> String {
    format!("{}{:016x}-{:016x}", slots_of(id.chain), id.epoch.0, id.slot.0)
}

pub fn slot_of(name: &str) -> Option<(Epoch, Slot)> {
    last_two_numbers(name).map(|(epoch, slot)| (Epoch(epoch), Slot(slot)))
}

pub fn fences_of(chain: ChainId) -> String {
    format!("fences/{:08x}/", chain.0)
}

pub fn fence(chain: ChainId, epoch: Epoch) -> String {
    format!("{}{:016x}", fences_of(chain), epoch.0)
}

/// Holds the chain's packs, and the flights that a seal repaired.
pub fn packs_of(chain: ChainId) -> String {
    format!("packs/{:08x}/", chain.0)
}

/// A pack, or a repaired flight.
pub fn pack(chain: ChainId, build: BuildId) -> String {
    built(&packs_of(chain), build)
}

/// Holds the stream's segments and index pages.
pub fn segments_of(stream: StreamId) -> String {
    format!("{SEGMENTS}{stream}/")
}

/// A segment, or an index page.
pub fn segment(stream: StreamId, build: BuildId) -> String {
    built(&segments_of(stream), build)
}

pub fn stream_of_segment(name: &str) -> Option<StreamId> {
    name.strip_prefix(SEGMENTS)?.split_once('/')?.0.parse().ok()
}

fn built(folder: &str, build: BuildId) -> String {
    format!("{folder}{:016x}-{:016x}", build.generation, build.nonce)
}

pub fn build_of(name: &str) -> Option<BuildId> {
    last_two_numbers(name).map(|(generation, nonce)| BuildId { generation, nonce })
}

/// A reminder to look at a stream's retention or idleness. Reminders sort by time.
pub fn due(wall_ms: u64, stream: StreamId) -> String {
    format!("{DUE}{wall_ms:016x}-{stream}")
}

pub fn time_of_due(name: &str) -> Option<u64> {
    u64::from_str_radix(name.strip_prefix(DUE)?.split_once('-')?.0, 16).ok()
}

/// Written and deleted by the start-up check of conditional writes.
pub fn probe(nonce: u64) -> String {
    format!("{PROBES}{nonce:016x}")
}

fn last_two_numbers(name: &str) -> Option<(u64, u64)> {
    let (first, second) = name.rsplit_once('/')?.1.split_once('-')?;
    Some((u64::from_str_radix(first, 16).ok()?, u64::from_str_radix(second, 16).ok()?))
}
