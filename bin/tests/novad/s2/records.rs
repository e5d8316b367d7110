//! Appends and reads, and the statuses from which an SDK decides what to do next.

use http_body_util::BodyExt;
use nova_suites::Signal;
use s2_api::v1::stream::proto::{AppendAck, ReadBatch};
use serde_json::{Value, json};

use super::{RECORDS, Star, bodies, fence, frame, trim};
use crate::harness::{column, soon};

fn seq_nums(batch: &ReadBatch) -> Vec<u64> {
    batch.records.iter().map(|record| record.seq_num).collect()
}

#[tokio::test]
async fn both_apis_read_what_either_appended() {
    let Star { novad: _novad, s2, nova } = Star::start(&[]).await;
    let (base64, ours) = ([("s2-format", "base64")], "/v1/records/the-basin/s");
    let binary = json!({"records": [{"headers": [["/w==", ""]], "body": "/gA=", "timestamp": 5}]});
    let ack = s2.call_with("POST", RECORDS, &base64, binary).await.expect(200);
    assert_eq!(ack["end"], json!({"seq_num": 1, "timestamp": 5}));
    nova.call("POST", ours, json!({"records": [{"body": "é", "timestamp": 6}]})).await.expect(200);

    let expected = json!([
        {"seq_num": 0, "timestamp": 5, "headers_base64": [["/w==", ""]], "body_base64": "/gA="},
        {"seq_num": 1, "timestamp": 6, "headers": [], "body": "é"},
    ]);
    assert_eq!(nova.get(ours).await.expect(200)["records"], expected);
    let all = format!("{RECORDS}?seq_num=0");
    let read = s2.call_with("GET", &all, &base64, Value::Null).await.expect(200);
    assert_eq!(column(&read["records"], "body"), json!(["/gA=", "w6k="]));
    assert_eq!(read["tail"], json!({"seq_num": 2, "timestamp": 6}));
    assert_eq!(column(&s2.get(&all).await.json["records"], "body"), json!(["\u{fffd}\0", "é"]));
}

#[tokio::test]
async fn commands_take_a_place_and_act_for_both_apis() {
    let Star { novad: _novad, s2, nova } = Star::start(&[]).await;
    let batch = json!([{"body": "a"}, fence("old"), trim(99), fence("new"), {"body": "b"}]);
    s2.append(batch).await.expect(200);
    let tail = nova.get("/v1/tail/the-basin/s").await.expect(200);
    assert_eq!(json!([tail["trim_point"], tail["tail"]]), json!([3, 5]));
    nova.get("/v1/records/the-basin/s?seq_num=0").await.refused(416, "trimmed", "3");
    let read = s2.get(&format!("{RECORDS}?seq_num=0")).await.expect(200);
    assert_eq!(column(&read["records"], "body"), json!(["new", "b"]), "S2 skips what is trimmed");

    let deposed = json!({"records": [trim(99)], "fencing_token": "old"});
    let refused = s2.call("POST", RECORDS, deposed.clone()).await;
    assert_eq!(refused.expect(412), json!({"fencing_token_mismatch": "new"}));
    nova.call("POST", "/v1/fence/the-basin/s", json!({"fencing_token": "old"})).await.expect(200);
    s2.call("POST", RECORDS, deposed).await.expect(200);
    assert_eq!(s2.get(&format!("{RECORDS}?seq_num=0")).await.expect(200)["records"], json!([]));
    assert_eq!(s2.get(&format!("{RECORDS}?seq_num=6")).await.expect(416)["tail"]["seq_num"], 6);

    for bad in [fence(&"t".repeat(37)), json!({"headers": [["", "trim"]], "body": "9"})] {
        s2.append(json!([{}, bad])).await.refused(422, "invalid", "record 1");
    }
}

#[tokio::test]
async fn a_session_acknowledges_what_it_stored_before_it_fails() {
    let Star { novad: _novad, s2, .. } = Star::start(&[]).await;
    let not_protobuf = [0, 0, 2, 0, 0xff].as_slice();
    let (mismatched, oversized) = (frame("b", Some(99)), frame(vec![0; 1 << 20], None));
    let cases = [
        (&mismatched[..], 412, "/seq_num_mismatch", json!(1)),
        (not_protobuf, 400, "/code", json!("bad_frame")),
        (&oversized[..], 422, "/code", json!("invalid")),
    ];
    for (tail, (bad, status, field, value)) in (1..).zip(cases) {
        let body = [&frame("a", None), bad, &frame("never", None)].concat();
        let mut answers = s2.session("POST", "", body).await;
        assert_eq!(answers.message::<AppendAck>().await.tail.unwrap().seq_num, tail);
        assert_eq!(answers.failure().await.expect(status).pointer(field), Some(&value));
    }
    let read = s2.get(&format!("{RECORDS}?seq_num=0")).await.expect(200);
    assert_eq!(column(&read["records"], "body"), json!(["a", "a", "a"]));
}

#[tokio::test]
async fn a_read_session_skips_a_trim_and_ends_at_its_count() {
    let Star { novad: _novad, s2, .. } = Star::start(&[]).await;
    let mut batches = s2.session("GET", "?seq_num=0&count=2&wait=600", "").await;
    assert_eq!(batches.message::<ReadBatch>().await.tail.unwrap().seq_num, 0);
    s2.append(json!([{}, trim(2), {}, {}, {}])).await.expect(200);
    assert_eq!(seq_nums(&batches.message().await), [2, 3]);
    assert_eq!(batches.next().await, None);

    let mut at_tail = s2.session("GET", "?count=1", "").await;
    let heartbeat: ReadBatch = at_tail.message().await;
    assert_eq!((heartbeat.records.len(), heartbeat.tail.unwrap().seq_num), (0, 5));
    assert_eq!(at_tail.next().await, None, "it has a bound and no wait");
}

#[tokio::test]
async fn a_timestamp_that_is_clamped_to_the_tail_gets_the_next_record() {
    let Star { novad: _novad, s2, .. } = Star::start(&[]).await;
    let mut batches = s2.session("GET", &format!("?timestamp={}&clamp=true", u64::MAX), "").await;
    batches.message::<ReadBatch>().await;
    s2.append(bodies(&["a"])).await.expect(200);
    assert_eq!(seq_nums(&batches.message().await), [0]);
}

#[tokio::test]
async fn events_go_on_from_the_last_id_with_what_is_left_of_the_limits() {
    let Star { novad: _novad, s2, .. } = Star::start(&[]).await;
    let records = ["aa", "bb", "cc", "dd"].map(|body| json!({"body": body, "timestamp": 1}));
    s2.append(json!(records)).await.expect(200);
    let headers = [("accept", "text/event-stream"), ("last-event-id", "0,1,10")];
    let response = s2.send("GET", &format!("{RECORDS}?seq_num=0&bytes=29"), &headers, "").await;
    let text = soon(response.into_body().collect()).await.unwrap().to_bytes();
    let batch = r#"{"records":[{"seq_num":1,"timestamp":1,"body":"bb"}],"tail":{"seq_num":4,"timestamp":1}}"#;
    assert_eq!(text, format!("event: batch\nid: 1,2,20\ndata: {batch}\n\ndata: [DONE]\n\n"));
}

#[tokio::test]
async fn a_full_cap_and_a_drain_both_say_that_a_retry_is_safe() {
    let Star { mut novad, s2, .. } = Star::start(&["--max-subscriptions", "1"]).await;
    let mut batches = s2.session("GET", "", "").await;
    batches.message::<ReadBatch>().await;
    let shed = s2.call_with("GET", RECORDS, &[super::SESSION], Value::Null).await;
    assert_eq!(shed.headers["retry-after"], "1");
    shed.refused(429, "rate_limited", "--max-subscriptions");

    novad.process.signal(Signal::TERM).unwrap();
    batches.failure().await.refused(503, "server_draining", "");
}

#[tokio::test]
async fn a_draining_star_advises_its_sessions_to_reconnect() {
    let Star { mut novad, s2, .. } = Star::start(&["--drain-delay", "600s"]).await;
    let is_advised = async || {
        let ack = s2.session("POST", "", frame("a", None)).await.next().await;
        matches!(ack, Some(super::SessionMessage::Regular(ack)) if ack.reconnect_advised())
    };
    assert!(!is_advised().await);
    novad.process.signal(Signal::TERM).unwrap();
    let draining = || async {
        anyhow::ensure!(s2.get("/health").await.status == 503, "it is healthy");
        Ok(())
    };
    nova_suites::eventually("the drain to begin", draining).await.unwrap();
    assert!(is_advised().await);
}

/// An SDK resends an append only after a code that promises that nothing was stored, and S2's
/// `unavailable` does not.
#[tokio::test]
async fn an_append_that_finds_no_holder_says_that_a_resend_is_safe() {
    let store = nova_suites::scratch_dir().unwrap();
    let store = ["--store", store.path().to_str().unwrap()];
    let express =
        Star::on_store(&[&store[..], &["--s3-express-buckets", "a=a,b=b"]].concat()).await;
    let defaults = json!({"defaults": {"class": "express"}});
    express.nova.post("/v1/buckets/the-basin", defaults).await.expect(201);
    express.nova.post("/v1/streams/the-basin/s", json!({})).await.expect(201);
    drop(express);

    // This star is ready, and cannot hold an Express chain.
    let Star { novad: _novad, s2, .. } = Star::on_store(&store).await;
    let (single, session, read) = tokio::join!(
        s2.append(bodies(&["a"])),
        s2.call_with("POST", RECORDS, &[super::SESSION], Value::Null),
        s2.get(RECORDS),
    );
    for append in [single, session] {
        append.refused(502, "hot_server", "--s3-express-buckets");
    }
    read.refused(503, "unavailable", "--s3-express-buckets");
}
