//! One stream: its entries, the state that they add up to, and the sequencer that makes them.

mod entry;
mod producers;
mod sequencer;
mod state;

pub use entry::{Change, Close, Entry};
pub use sequencer::{Answer, Command, Sequencer, Verdict};
pub use state::{Gap, StreamState, View};
