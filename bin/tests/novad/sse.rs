//! What a browser's `EventSource` needs: ids, resumes, and statuses that it can live with.

use serde_json::{Value, json};

use crate::harness::{Event, Events, Novad, Record, Writer};

async fn finished(events: &mut Events) -> Vec<u64> {
    let (records, end) = events.until_end().await;
    assert_eq!(end, json!({}));
    records.iter().map(|record| record["seq_num"].as_u64().unwrap()).collect()
}

/// Ten records of 2 bytes, stamped with their sequence numbers.
async fn ten_records() -> Novad {
    let novad = Novad::dev(&[]).await;
    let records: Vec<_> =
        (0..10).map(|timestamp| Record { timestamp, ..Record::of("ab") }).collect();
    novad.write(Writer::Json, "s", &records).await.unwrap();
    novad
}

#[tokio::test]
async fn a_reconnect_goes_on_with_the_next_record() {
    let novad = ten_records().await;
    let id = novad.stream_id().await;
    let mut events = novad.events("s?seq_num=3", None).await.unwrap();
    let Event { name, data } = events.next().await.unwrap();
    assert_eq!(name, "");
    assert_eq!(data, json!({"seq_num": 3, "timestamp": 3, "headers": [], "body": "ab"}));
    assert_eq!((events.last_id, events.retry_ms), (Some(format!("{id}:3")), Some(1000)));

    let path = format!("s?seq_num=3&last_event_id={id}:5");
    assert_eq!(novad.events(&path, None).await.unwrap().next_seq_num().await, 6);
    let mut at_tail = novad.events(&path, Some(&format!("{id}:9"))).await.unwrap();
    novad.append(&["live"]).await;
    assert_eq!(at_tail.next_seq_num().await, 10);
}

#[tokio::test]
async fn a_break_anywhere_in_a_limited_read_changes_nothing_and_its_end_is_a_204() {
    let novad = ten_records().await;
    for (query, whole) in [
        ("limit=3", 0..3),
        ("seq_num=2&limit=3", 2..5),
        ("seq_num=7&limit=3", 7..10),
        ("timestamp=2&limit=3", 2..5),
        ("tail_offset=5&limit=3", 5..8),
        ("seq_num=2&bytes=6", 2..5),
        ("seq_num=2&bytes=7", 2..5),
        ("seq_num=2&bytes=1", 2..3),
        ("seq_num=2&until=5", 2..5),
        ("seq_num=7&end_seq_num=10", 7..10),
        ("until=0", 0..0),
    ] {
        let path = format!("s?{query}");
        let mut events = novad.events(&path, None).await.unwrap();
        for seq_num in whole.clone() {
            assert_eq!(events.next_seq_num().await, seq_num, "{query}");
            let rest = Vec::from_iter(seq_num + 1..whole.end);
            match novad.events(&path, events.last_id.as_deref()).await {
                Ok(mut resumed) => {
                    assert!(!rest.is_empty(), "{query} has finished and answered 200");
                    assert_eq!(finished(&mut resumed).await, rest, "{query}");
                }
                Err(answer) => assert_eq!((answer.status, rest), (204, vec![]), "{query}"),
            }
        }
        assert!(finished(&mut events).await.is_empty(), "{query}");
        novad.no_events(&path, events.last_id.as_deref()).await.expect(204);
    }
}

#[tokio::test]
async fn a_finished_read_stays_finished_when_the_tail_moves() {
    let novad = ten_records().await;
    let mut events = novad.events("s?tail_offset=2&limit=2", None).await.unwrap();
    assert_eq!(finished(&mut events).await, [8, 9]);
    novad.append(&["more", "more"]).await;
    novad.no_events("s?tail_offset=2&limit=2", events.last_id.as_deref()).await.expect(204);
}

#[tokio::test]
async fn a_break_before_the_first_record_skips_none() {
    let novad = Novad::dev(&[]).await;
    for (tail, path) in (0..).zip(["s?tail_offset=0", "s?tail_offset=0", "s?seq_num=99&clamp=true"])
    {
        let mut events = novad.events(path, None).await.unwrap();
        assert!(events.block().await.unwrap().is_none());
        novad.append(&["during the break"]).await;
        let mut resumed = novad.events(path, events.last_id.as_deref()).await.unwrap();
        assert_eq!(resumed.next_seq_num().await, tail, "{path}");
    }
}

#[tokio::test]
async fn a_resume_is_never_clamped_and_never_reads_another_stream() {
    let novad = ten_records().await;
    let id = novad.stream_id().await;
    let resume = async |last| novad.no_events("s?clamp=true", Some(&format!("{id}:{last}"))).await;
    novad.trim(5).await;
    assert_eq!(resume(3).await.refused(416, "trimmed", "")["trim_point"], 5);
    assert_eq!(resume(10).await.refused(416, "past_tail", "")["tail"], 10);

    novad.call("DELETE", "/v1/streams/demo/s", "").await.expect(200);
    novad.create("s").await;
    novad.append(&["a", "b"]).await;
    resume(0).await.refused(404, "not_found", "");
}

#[tokio::test]
async fn the_last_event_carries_the_error() {
    let mut novad = Novad::dev(&[]).await;
    novad.create("other").await;
    let mut deleted = novad.events("s", None).await.unwrap();
    let mut handed_off = novad.events("other", None).await.unwrap();
    let code = |(_, mut end): (Vec<Value>, Value)| end["code"].take();

    novad.call("DELETE", "/v1/streams/demo/s", "").await.expect(200);
    assert_eq!(code(deleted.until_end().await), "not_found");
    assert!(novad.process.terminate().await.unwrap().success());
    assert_eq!(code(handed_off.until_end().await), "unavailable");
}

#[tokio::test]
async fn a_stream_that_is_unavailable_answers_200_and_retry() {
    let store = nova_suites::scratch_dir().unwrap();
    let express = Novad::on_directory(store.path(), &["--s3-express-buckets", "a=a,b=b"]).await;
    express.post("/v1/buckets/demo", json!({"defaults": {"class": "express"}})).await.expect(201);
    express.create("s").await;
    drop(express);

    let without_express = Novad::on_directory(store.path(), &[]).await;
    let (read, events) =
        tokio::join!(without_express.get("/v1/records/demo/s"), without_express.events("s", None));
    assert_eq!(read.headers["retry-after"], "1");
    read.refused(503, "unavailable", "--s3-express-buckets");
    let mut events = events.unwrap();
    assert!(events.next().await.is_none());
    assert_eq!(events.retry_ms, Some(1000));
}
