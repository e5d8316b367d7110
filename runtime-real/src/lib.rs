//! nova on tokio: the ports of a star, and the interfaces that serve it.
//!
//! This crate translates between a [`Star`](nova_star::Star) and the network or a store. The star
//! makes the decisions.

mod framing;
pub mod json;
mod peers;
mod reader;
pub mod server;
pub mod store;
mod system;
mod tls;

use nova_model::BATCH_BYTES_MAX;
pub use peers::GrpcPeers;
pub use reader::Reader;
pub use system::{SystemClock, SystemEntropy};
pub use tls::{Tls, TlsError, TlsOptions};

/// No batch is encoded in more.
pub const ENCODED_BATCH_BYTES_MAX: usize = BATCH_BYTES_MAX + BATCH_BYTES_MAX / 16;

/// Some editors start a text file with a byte order mark.
pub fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}
