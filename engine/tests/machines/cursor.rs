use nova_engine::cursor::{Cursor, PageFill};
use nova_engine::position::Target;
use nova_engine::stream::{Gap, View};
use nova_model::{Chunk, ErrorKind, Read, Start, StreamConfig};

use crate::{STREAM, append, commit, sequencer, stamped};

/// Seven records of 4 bytes, stamped 10, 20, 20, 20, 20, 30 and 30.
fn stream() -> (View, Vec<Chunk>) {
    let mut sequencer = sequencer(StreamConfig::default());
    let batches: [&[Option<u64>]; 3] =
        [&[10, 20, 20].map(Some), &[20, 20, 30].map(Some), &[Some(5)]];
    let chunks = batches
        .map(|stamps| commit(&mut sequencer, 99, append(stamped(stamps))).chunk().unwrap().clone());
    (sequencer.committed().view(STREAM), chunks.into())
}

fn read_all(read: Read) -> Vec<u64> {
    let ((view, chunks), mut page) = (stream(), PageFill::new(usize::MAX));
    Cursor::new(&read, &view, 0).unwrap().fill(&mut page, chunks).unwrap();
    page.chunks.iter().flat_map(Chunk::records).map(|record| record.seq_num).collect()
}

#[test]
fn a_seek_finds_the_first_record_that_reaches_it() {
    let seek = |target: Target| {
        stream().1.into_iter().find_map(|chunk| target.cut(chunk)).map(|c| c.start_seq_num())
    };
    let found = [0, 15, 20, 21, 30, 31].map(|timestamp| seek(Target::Timestamp(timestamp)));
    assert_eq!(found, [Some(0), Some(1), Some(1), Some(5), Some(5), None]);
    let record_bytes = stream().0.end.offset / 7;
    assert_eq!(
        [4 * record_bytes - 1, 4 * record_bytes].map(|o| seek(Target::Offset(o))),
        [Some(3), Some(4)]
    );
}

#[test]
fn each_limit_ends_a_read_and_the_first_record_always_fits() {
    assert_eq!(read_all(Read { limit: Some(4), ..Read::default() }), [0, 1, 2, 3]);
    assert_eq!(read_all(Read { bytes: Some(9), ..Read::default() }), [0, 1]);
    assert_eq!(read_all(Read { bytes: Some(1), ..Read::default() }), [0]);
    assert_eq!(read_all(Read { until: Some(20), ..Read::default() }), [0]);
    assert_eq!(read_all(Read { end_seq_num: Some(2), ..Read::default() }), [0, 1]);
    assert_eq!(read_all(Read { start: Start::Timestamp(21), ..Read::default() }), [5, 6]);
}

#[test]
fn a_start_outside_the_stream_is_an_error_unless_clamped() {
    let view = View { trim_point: 2, ..stream().0 };
    let start = |start, clamp| {
        let cursor = Cursor::new(&Read { start, clamp, ..Read::default() }, &view, 0);
        cursor.map(|cursor| cursor.next_seq_num()).map_err(|error| error.kind)
    };
    assert_eq!(start(Start::SeqNum(7), false), Ok(7));
    assert_eq!(start(Start::SeqNum(u64::MAX), false), Err(ErrorKind::PastTail { tail: 7 }));
    assert_eq!(
        start(Start::TailOffset(u64::MAX), false),
        Err(ErrorKind::Trimmed { trim_point: 2 })
    );
    assert_eq!([Start::SeqNum(0), Start::SeqNum(8)].map(|s| start(s, true)), [Ok(2), Ok(7)]);
}

#[test]
fn g3_a_hole_is_reported_and_never_skipped() {
    let (view, mut chunks) = stream();
    chunks.remove(1);
    let filled = Cursor::new(&Read::default(), &view, 0)
        .unwrap()
        .fill(&mut PageFill::new(usize::MAX), chunks);
    assert_eq!(filled, Err(Gap { what: "record", expected: 3, found: 6 }));
}
