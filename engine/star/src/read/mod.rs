//! Reads, subscriptions and plans, on any star.

pub mod history;
mod holder;
mod plan;
mod read_ahead;
mod reader;
mod relay;

pub use holder::{Found, Opened};
use nova_model::{BATCH_BYTES_MAX, BATCH_RECORDS_MAX, Chunk};
pub use read_ahead::ReadAheads;
pub use relay::Relays;

/// The first of `chunks` that are enough to fill a page.
pub fn page_of(chunks: impl IntoIterator<Item = Chunk>) -> Vec<Chunk> {
    let (mut records, mut bytes) = (0, 0);
    let is_needed = |chunk: &Chunk| {
        let is_needed = records < BATCH_RECORDS_MAX && bytes < BATCH_BYTES_MAX;
        records += chunk.header.count as usize;
        bytes += chunk.encoded.len();
        is_needed
    };
    chunks.into_iter().take_while(is_needed).collect()
}
