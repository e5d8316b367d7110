//! What stars say to each other. A link carries one request and its replies, a frame each.

mod client;
mod forward;
mod server;

use bytes::Bytes;
pub use client::{Health, Peer, PeerTable};
pub use forward::Accepted;
use nova_engine::document::Holder;
use nova_engine::ids::{ChainId, Home, StarId};
use nova_engine::position::Target;
use nova_engine::stream::Answer;
use nova_model::{Ack, ChainStatus, Chunk, StarStatus, StreamRef};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::fault::Fault;
use crate::read::{Found, Opened};

/// Stars that differ in this take each other for strangers.
const PROTOCOL_VERSION: u32 = 1;

/// The first frame of a link.
#[derive(Serialize, Deserialize)]
struct Hello {
    version: u32,
    nonce: u64,
    proof: [u8; 32],
    request: Request,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// `joined` says that the fleet has a new holder.
    Ping {
        joined: bool,
    },
    Status,
    /// Asks for a chain, if the holder has another of its class.
    Spare {
        chain: ChainId,
        heir: Holder,
    },
    /// From a star that cannot serve the chain's class, and finds it without a holder.
    Adopt {
        chain: ChainId,
    },
    RaiseFloor {
        chain: ChainId,
        home: Home,
        generation: u64,
    },
    /// A sized `Command` follows.
    Execute {
        stream: StreamRef,
    },
    /// After `Accepted`, sized `Append`s follow.
    Session {
        stream: StreamRef,
    },
    Open {
        stream: StreamRef,
        seek: Option<Target>,
    },
    Find {
        stream: StreamRef,
        target: Target,
        unless_settled: bool,
    },
    Follow {
        stream: StreamRef,
        seq_num: u64,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Failed(Fault),
    Pong(Pong),
    Status(StarStatus, Vec<ChainStatus>),
    Accepted,
    Answer(Answer),
    Ack(Ack),
    Opened(Opened),
    Found(Found),
    /// The target is in the stream's segments.
    Settled,
    Fed {
        chunks: Vec<Chunk>,
        tail: u64,
        trim_point: u64,
    },
}

/// The chains that a star holds or is taking, and those of them that are ailing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pong {
    pub holding: Vec<ChainId>,
    pub ailing: Vec<ChainId>,
}

#[derive(Clone, Copy)]
enum Side {
    Caller,
    Answerer,
}

/// Shows that a star has the fleet's secret without giving it away. It is good for one run of one
/// star only, so another process at that address gains nothing from it.
fn proof(secret: &[u8; 32], side: Side, answerer: StarId, nonce: u64) -> blake3::Hash {
    let parts = [side as u64, answerer.0, nonce].map(u64::to_le_bytes);
    blake3::keyed_hash(secret, parts.as_flattened())
}

fn encode(message: &impl Serialize) -> Bytes {
    let size = postcard::experimental::serialized_size(message).expect("plain data encodes");
    postcard::to_extend(message, Vec::with_capacity(size)).expect("plain data encodes").into()
}

fn decode<T: DeserializeOwned>(frame: &[u8]) -> Option<T> {
    postcard::from_bytes(frame).ok()
}

/// A message after a frame with its size, so that the receiver can wait for room before reading it.
fn sized(message: &impl Serialize) -> [Bytes; 2] {
    let frame = encode(message);
    [encode(&frame.len()), frame]
}
