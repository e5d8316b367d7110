//! Faults that stream stores are known for, each tried through every interface.

use std::path::Path;
use std::time::Duration;

use anyhow::ensure;
use bytes::Bytes;
use futures::future::join_all;
use nova_model::{BATCH_BYTES_MAX, Read, Start};
use nova_suites::{eventually, scratch_dir};
use serde_json::json;

use crate::harness::{MOMENT, Novad, READERS, Reader, Record, WRITERS, Writer};

fn from(start: Start, limit: u64) -> Read {
    Read { start, limit: Some(limit), ..Read::default() }
}

/// Every reader gives the records with these numbers from `demo/s`, or this error.
async fn all_read(novad: &Novad, read: Read, expected: Result<&[u64], &str>) {
    for reader in READERS {
        let records = novad.read(reader, "s", read).await;
        let numbers: Result<Vec<_>, _> = records.map(|all| all.iter().map(|one| one.0).collect());
        assert_eq!(numbers.as_deref().map_err(|error| &**error), expected, "{reader:?} {read:?}");
    }
}

/// Every reader gives back what each of the writers stored.
async fn round_trip(novad: &Novad, writers: &[Writer], records: &[Record]) {
    for &writer in writers {
        let start = novad.write(writer, "s", records).await.unwrap();
        let expected: Vec<_> = (start..).zip(records.to_vec()).collect();
        for reader in READERS {
            let read =
                novad.read(reader, "s", from(Start::SeqNum(start), records.len() as u64)).await;
            assert!(read.unwrap() == expected, "{writer:?} to {reader:?} changed the records");
        }
    }
}

async fn wait_until_settled(novad: &Novad) {
    let settled = || async {
        let chain = &novad.get("/v1/fleet").await.expect(200)["chains"][0];
        ensure!(chain["serving"] == true && chain["backlog_flights"] == 0, "{chain}");
        Ok(())
    };
    eventually("the flights to settle", settled).await.unwrap();
}

#[tokio::test]
async fn a_reader_waits_at_the_tail_and_is_refused_past_it() {
    let novad = Novad::dev(&[]).await;
    for tail in [0, 1] {
        let (at, past) = (from(Start::SeqNum(tail), 1), from(Start::SeqNum(tail + 1), 1));
        all_read(&novad, past, Err(&format!("past_tail {tail}"))).await;
        for reader in [Reader::Http, Reader::Grpc] {
            assert_eq!(novad.read(reader, "s", at).await, Ok(vec![]));
            assert_eq!(novad.read(reader, "s", Read { clamp: true, ..past }).await, Ok(vec![]));
        }

        let waiting = Read { wait: Duration::from_secs(60), ..at };
        let mut readers = join_all(READERS.map(|reader| novad.read(reader, "s", waiting)));
        assert!(tokio::time::timeout(MOMENT, &mut readers).await.is_err());
        novad.append(&["new"]).await;
        for read in readers.await {
            assert_eq!(read, Ok(vec![(tail, Record::of("new"))]));
        }
    }
}

async fn stamp_batches(novad: &Novad) {
    for stamps in [&[10, 20, 20][..], &[20, 20, 30], &[5]] {
        let stamped = |&timestamp| Record { timestamp, ..Record::default() };
        let batch: Vec<_> = stamps.iter().map(stamped).collect();
        novad.write(Writer::Json, "s", &batch).await.unwrap();
    }
}

async fn check_seeks(novad: &Novad) {
    for (timestamp, first) in [(0, 0), (15, 1), (20, 1), (21, 5), (30, 5)] {
        all_read(novad, from(Start::Timestamp(timestamp), 1), Ok(&[first])).await;
    }
    let twenties = Read { start: Start::Timestamp(20), until: Some(30), ..Read::default() };
    all_read(novad, twenties, Ok(&[1, 2, 3, 4])).await;
    let last = novad.read(Reader::Http, "s", from(Start::TailOffset(1), 1)).await.unwrap();
    assert_eq!(last[0].1.timestamp, 30, "5 is raised to the stamp before it");
}

#[tokio::test]
async fn a_seek_finds_the_first_of_equal_stamps_before_settle() {
    let novad = Novad::dev(&[]).await;
    stamp_batches(&novad).await;
    check_seeks(&novad).await;
    assert_eq!(novad.get("/v1/fleet").await.json["chains"][0]["backlog_flights"], 3);
}

#[tokio::test]
async fn a_seek_finds_the_first_of_equal_stamps_after_settle() {
    let store = scratch_dir().unwrap();
    let novad =
        Novad::on_directory(store.path(), &["--denorm-age-cap", "100ms"]).await.with_stream().await;
    stamp_batches(&novad).await;
    wait_until_settled(&novad).await;
    check_seeks(&novad).await;
    drop(novad);
    check_seeks(&Novad::on_directory(store.path(), &[]).await).await;
}

#[tokio::test]
async fn the_largest_number_has_its_plain_meaning() {
    const MAX: u64 = u64::MAX;
    let novad = Novad::dev(&[]).await;
    novad.append(&["a", "b"]).await;
    let to_tail = Read { end_seq_num: Some(2), ..Read::default() };
    all_read(&novad, from(Start::SeqNum(MAX), 1), Err("past_tail 2")).await;
    all_read(&novad, from(Start::TailOffset(MAX), 1), Ok(&[0])).await;
    all_read(&novad, Read { start: Start::Timestamp(MAX), ..to_tail }, Ok(&[])).await;
    let (limit, bytes, until) = (Some(MAX), Some(MAX), Some(MAX));
    let generous = Read { start: Start::SeqNum(1), limit, bytes, until, ..to_tail };
    all_read(&novad, generous, Ok(&[1])).await;
    all_read(&novad, from(Start::First, 0), Err("invalid")).await;

    let append = json!({"records": [{}], "match_seq_num": MAX});
    let mismatch =
        novad.post("/v1/records/demo/s", append).await.refused(412, "seq_num_mismatch", "");
    assert_eq!(mismatch["tail"], 2);
    novad.get(&format!("/v1/streams/demo?limit={MAX}")).await.expect(200);
    novad.get(&format!("/v1/plan/demo/s?parts={MAX}")).await.refused(400, "invalid", "parts");
    assert_eq!(novad.trim(MAX).await["trim_point"], 2);
}

#[tokio::test]
async fn what_is_not_a_number_in_range_is_refused_by_name() {
    let novad = Novad::dev(&[]).await;
    novad.append(&["a"]).await;
    let id = novad.stream_id().await;
    for (text, json) in [("18446744073709551616", None), ("-1", None), ("abc", Some("\"abc\""))] {
        for name in ["seq_num", "timestamp", "tail_offset", "limit", "bytes", "until", "wait"] {
            let path = format!("s?{name}={text}");
            novad.get(&format!("/v1/records/demo/{path}")).await.refused(400, "invalid", name);
            novad.no_events(&path, None).await.refused(400, "invalid", name);
        }
        let json = json.unwrap_or(text);
        let trim = format!(r#"{{"seq_num": {json}}}"#);
        novad.call("POST", "/v1/trim/demo/s", trim).await.refused(400, "invalid", "seq_num");
        let append = format!(r#"{{"records": [{{}}], "match_seq_num": {json}}}"#);
        novad.call("POST", "/v1/records/demo/s", append).await.refused(400, "invalid", "match_seq");
    }
    for number in ["18446744073709551615", "18446744073709551616", "-1", "abc"] {
        for last_id in [format!("{id}:{number}"), number.to_owned()] {
            novad.no_events("s", Some(&last_id)).await.refused(400, "invalid", "Last-Event-ID");
        }
    }
    let tail = novad.get("/v1/tail/demo/s").await.expect(200);
    assert_eq!((&tail["tail"], &tail["trim_point"]), (&json!(1), &json!(0)));
}

#[tokio::test]
async fn any_bytes_come_back_the_same_and_make_no_extra_event() {
    let novad = Novad::dev(&[]).await;
    let in_every_part = |bytes: &'static [u8]| {
        let bytes = Bytes::from_static(bytes);
        let headers = vec![("plain".into(), bytes.clone()), (bytes.clone(), "plain".into())];
        Record { headers, ..Record::of(bytes) }
    };
    let texts = ["a\rb", "a\r\nb", " a", "\n\nevent: end\ndata: {}\n\nid: 9", "\0\u{2028}é\"\\"];
    round_trip(&novad, &WRITERS, &texts.map(str::as_bytes).map(in_every_part)).await;
    let binary = [in_every_part(b"\x00\xff"), Record::of(b"\xc3"), Record::of("text")];
    round_trip(&novad, &WRITERS[1..], &binary).await;
}

#[tokio::test]
async fn empty_records_are_delivered_and_an_empty_batch_is_invalid() {
    let novad = Novad::dev(&[]).await;
    let headers = vec![("".into(), "".into()), ("k".into(), "v".into()), ("k".into(), "".into())];
    round_trip(&novad, &WRITERS, &[Record::default(), Record { headers, ..Record::default() }])
        .await;
    for writer in WRITERS {
        assert_eq!(novad.write(writer, "s", &[]).await, Err("invalid".into()), "{writer:?}");
    }
}

#[tokio::test]
async fn every_interface_draws_the_limits_of_a_batch_in_the_same_place() {
    let novad = Novad::dev(&[]).await;
    // As JSON, each of these bytes is a six-byte escape. The header counts for 4.
    let sized = |bytes: usize| {
        let headers = vec![("k".into(), "v".into())];
        [Record { headers, ..Record::of(vec![1; bytes - 5]) }, Record::of("x")]
    };
    for writer in WRITERS {
        novad.write(writer, "s", &sized(BATCH_BYTES_MAX - 1)).await.unwrap();
        novad.write(writer, "s", &sized(BATCH_BYTES_MAX)).await.unwrap();
        novad.write(writer, "s", &vec![Record::default(); 1000]).await.unwrap();
        let far_over = [Record::of(vec![b'x'; 9 << 20])];
        for over in [&sized(BATCH_BYTES_MAX + 1)[..], &vec![Record::default(); 1001], &far_over] {
            assert_eq!(novad.write(writer, "s", over).await, Err("too_large".into()), "{writer:?}");
        }
    }
    round_trip(&novad, &[Writer::Grpc], &sized(BATCH_BYTES_MAX)).await;
    for seq_num in [0, 1] {
        let one_byte = Read { start: Start::SeqNum(seq_num), bytes: Some(1), ..Read::default() };
        all_read(&novad, one_byte, Ok(&[seq_num])).await;
    }
}

#[tokio::test]
async fn a_reader_below_the_trim_point_is_told() {
    let novad = Novad::dev(&[]).await;
    novad.append(&["a", "b", "c"]).await;
    assert_eq!(novad.trim(2).await["trim_point"], 2);
    assert_eq!(novad.trim(1).await["trim_point"], 2);
    for below in [from(Start::SeqNum(1), 1), from(Start::TailOffset(3), 1)] {
        all_read(&novad, below, Err("trimmed 2")).await;
        all_read(&novad, Read { clamp: true, ..below }, Ok(&[2])).await;
    }
    all_read(&novad, from(Start::First, 1), Ok(&[2])).await;
    all_read(&novad, from(Start::Timestamp(0), 1), Ok(&[2])).await;
}

fn has_files(directory: &Path) -> bool {
    let mut entries = directory.read_dir().into_iter().flatten().flatten();
    entries.any(|entry| entry.path().is_file() || has_files(&entry.path()))
}

#[tokio::test]
async fn a_stream_trimmed_to_nothing_keeps_its_tail_through_audits_and_restarts() {
    let store = scratch_dir().unwrap();
    let eager = ["--denorm-age-cap", "100ms", "--audit-interval", "200ms"];
    let mut novad = Novad::on_directory(store.path(), &eager).await.with_stream().await;
    let record = Record { timestamp: 77, ..Record::of(vec![7; BATCH_BYTES_MAX]) };
    novad.write(Writer::Grpc, "s", &[record]).await.unwrap();
    wait_until_settled(&novad).await;
    let segments = store.path().join("segments");
    assert!(has_files(&segments));

    let trimmed = novad.trim(1).await;
    assert_eq!([&trimmed["tail"], &trimmed["trim_point"], &trimmed["timestamp"]], [1, 1, 77]);
    let freed = || async {
        ensure!(!has_files(&segments));
        Ok(())
    };
    eventually("the auditor to free the segment", freed).await.unwrap();

    for _ in 0..2 {
        drop(novad);
        novad = Novad::on_directory(store.path(), &eager).await;
        assert_eq!(novad.get("/v1/tail/demo/s").await.expect(200), trimmed);
        all_read(&novad, Read { end_seq_num: Some(1), ..Read::default() }, Ok(&[])).await;
        all_read(&novad, from(Start::SeqNum(0), 1), Err("trimmed 1")).await;
    }

    let mut follower = novad.events("s", None).await.unwrap();
    let before = novad.process.cpu_time().unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    let busy = novad.process.cpu_time().unwrap() - before;
    assert!(busy < Duration::from_millis(300), "a task spins: {busy:?} of CPU in an idle second");
    novad.append(&["next"]).await;
    assert_eq!(follower.next_seq_num().await, 1);
}
