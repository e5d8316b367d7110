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

pub use peers::GrpcPeers;
pub use system::{SystemClock, SystemEntropy};
