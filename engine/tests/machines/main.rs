//! One story for each rule that a machine keeps, and properties of the stored formats.

mod commit;
mod cursor;
mod documents;
mod flusher;
mod format;
mod names;
mod read_check;
mod seal;
mod sequencer;

use std::time::Duration;

use nova_engine::stream::{Command, Entry, Sequencer, StreamState, Verdict};
use nova_engine::time::Time;
use nova_model::{Append, Batch, BatchBuilder, StreamConfig, StreamId};
use proptest::test_runner::{Config, RngSeed};

const STREAM: StreamId = StreamId([1; 16]);

fn at_ms(ms: u64) -> Time {
    Time(Duration::from_millis(ms))
}

fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        cases: 128,
        failure_persistence: None,
        ..Config::default()
    }
}

/// Of a new stream that remembers two producers.
fn sequencer(config: StreamConfig) -> Sequencer {
    Sequencer::new(STREAM, StreamState::new(config, 0, 2))
}

fn stamped(timestamps: &[Option<u64>]) -> Batch {
    let mut builder = BatchBuilder::default();
    for timestamp in timestamps {
        builder.push(*timestamp, std::iter::empty::<(&str, &str)>(), b"body").unwrap();
    }
    builder.finish().unwrap()
}

/// Sequences and commits a command that must make an entry.
fn commit(sequencer: &mut Sequencer, wall_ms: u64, command: Command) -> Entry {
    match sequencer.handle_command(wall_ms, command) {
        Verdict::Sequenced { entry, .. } => {
            sequencer.handle_commit(&entry);
            entry
        }
        verdict => panic!("the command made no entry: {verdict:?}"),
    }
}

fn append(batch: Batch) -> Command {
    Command::Append(Append::from(batch))
}
