//! What happens at each bound of the server.

use anyhow::{anyhow, ensure};
use futures::future::join_all;
use futures::{StreamExt, stream};
use nova_model::{Append, Batch, ErrorKind, Read};
use nova_proto::v1;
use nova_proto::v1::nova_client::NovaClient;
use nova_suites::eventually;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tonic::Code;

use crate::grpc::refused;
use crate::harness::{MOMENT, Novad, response_head, soon, stream};

const SHED: (Code, ErrorKind) = (Code::ResourceExhausted, ErrorKind::TooManyConnections);
const MIB: usize = 1 << 20;

fn large_append(key: &str) -> v1::AppendRequest {
    (stream(key), Append::from(Batch::of_bodies([vec![7; 900_000]]).unwrap())).into()
}

async fn logged_a_shed(novad: &Novad) {
    novad.process.wait_for_log("WARN").await.unwrap();
}

#[tokio::test]
async fn sse_connections_past_the_cap_are_shed_until_one_leaves() {
    let novad = Novad::dev(&["--max-sse-connections", "1"]).await;
    let first = novad.events("s", None).await.unwrap();
    let shed = novad.no_events("s", None).await;
    assert_eq!(shed.headers["retry-after"], "1");
    shed.refused(503, "overloaded", "--max-sse-connections");
    logged_a_shed(&novad).await;

    drop(first);
    let admitted = || async { novad.events("s", None).await.map_err(|shed| anyhow!("{shed:?}")) };
    eventually("the place to be free", admitted).await.unwrap();
}

#[tokio::test]
async fn subscriptions_past_the_cap_are_shed() {
    let novad = Novad::dev(&["--max-subscriptions", "1"]).await;
    let request = v1::ReadRequest::from((stream("s"), Read::default()));
    let _first = novad.grpc().subscribe(request.clone()).await.unwrap();
    assert_eq!(refused(novad.grpc().subscribe(request).await), SHED);
    novad.no_events("s", None).await.refused(503, "overloaded", "");
    logged_a_shed(&novad).await;
}

#[tokio::test]
async fn sessions_past_the_cap_are_shed_until_one_leaves() {
    let novad = Novad::dev(&["--max-producer-sessions", "1"]).await;
    let (requests, sent) = futures::channel::mpsc::unbounded();
    requests.unbounded_send(stream("s").into()).unwrap();
    let first = novad.grpc().append_session(sent).await.unwrap();
    let open = || async { novad.grpc().append_session(stream::iter([stream("s").into()])).await };
    assert_eq!(refused(open().await), SHED);
    logged_a_shed(&novad).await;

    drop((first, requests));
    eventually("the place to be free", || async { Ok(open().await?) }).await.unwrap();
}

#[tokio::test]
async fn connections_past_the_cap_are_told_so_and_health_checks_are_not() {
    let novad = Novad::start(&["--dev", "--max-connections", "1"]).await;
    let mut first = novad.raw("GET /v1/fleet HTTP/1.1\r\nhost: localhost\r\n\r\n").await;
    assert!(response_head(&mut first).await.starts_with("HTTP/1.1 200"));

    let shed = novad.get("/v1/fleet").await;
    assert_eq!(shed.headers["retry-after"], "1");
    shed.refused(503, "overloaded", "--max-connections");
    assert_eq!(refused(novad.grpc().fleet(v1::FleetRequest {}).await), SHED);
    novad.get("/healthz").await.expect(200);
    logged_a_shed(&novad).await;

    drop(first);
    let admitted = || async {
        ensure!(novad.get("/v1/fleet").await.status == 200);
        Ok(())
    };
    eventually("the place to be free", admitted).await.unwrap();
}

#[tokio::test]
async fn a_producer_waits_before_its_body_is_asked_for() {
    let novad = Novad::dev(&["--s3-memory-buffer-mib", "16"]).await;
    let head = |length: usize| {
        let headers =
            format!("host: localhost\r\nexpect: 100-continue\r\ncontent-length: {length}");
        format!("POST /v1/records/demo/s HTTP/1.1\r\n{headers}\r\n\r\n")
    };
    let mut holders = vec![novad.raw(head(8 * MIB)).await, novad.raw(head(8 * MIB)).await];
    for holder in &mut holders {
        assert!(response_head(holder).await.starts_with("HTTP/1.1 100"));
    }

    let body = json!({"records": [{}]}).to_string();
    let mut waiting = novad.raw(head(body.len())).await;
    let mut grpc = novad.grpc();
    let mut unary = Box::pin(grpc.append(large_append("s")));
    tokio::select! {
        _ = waiting.read_u8() => panic!("the body was asked for while there was no room"),
        _ = &mut unary => panic!("a gRPC append went past the full budget"),
        () = tokio::time::sleep(MOMENT) => {}
    }

    drop(holders);
    assert!(response_head(&mut waiting).await.starts_with("HTTP/1.1 100"));
    waiting.write_all(body.as_bytes()).await.unwrap();
    assert!(response_head(&mut waiting).await.starts_with("HTTP/1.1 200"));
    unary.await.unwrap();
    novad.wait_until_used("intake_bytes", 0).await;
}

#[tokio::test]
async fn producers_that_share_a_connection_and_overfill_the_budget_all_finish() {
    let novad = Novad::dev(&["--s3-memory-buffer-mib", "16"]).await;
    let (nova, request) = (novad.grpc(), large_append("s"));
    let appends = (0..60).map(|_| async { nova.clone().append(request.clone()).await });
    for ack in join_all(appends).await {
        ack.unwrap();
    }
    assert_eq!(novad.get("/v1/tail/demo/s").await.json["tail"], 60);
}

#[tokio::test]
async fn a_throttled_stream_does_not_hold_up_its_connection() {
    let novad = Novad::dev(&[]).await;
    novad.post("/v1/streams/demo/slow", json!({"max_bytes_per_second": 1})).await.expect(201);
    let mut nova = novad.grpc();
    let mut stalled = Vec::new();
    for _ in 0..8 {
        let endless =
            stream::iter([stream("slow").into()]).chain(stream::repeat(large_append("slow")));
        stalled.push(nova.append_session(endless).await.unwrap());
    }
    for _ in 0..8 {
        nova.append(large_append("s")).await.unwrap();
    }
}

#[tokio::test]
async fn a_session_whose_acks_are_not_taken_stops_and_gives_its_room_back() {
    let novad = Novad::dev(&[]).await;
    let channel = novad.endpoint().initial_stream_window_size(1024).connect_lazy();
    let small =
        v1::AppendRequest::from((stream("s"), Batch::of_bodies([[7; 256]]).unwrap().into()));
    let endless = stream::repeat(small);
    let mut acks = NovaClient::new(channel).append_session(endless).await.unwrap().into_inner();

    let tail = || async { novad.get("/v1/tail/demo/s").await.json["tail"].as_u64().unwrap() };
    let stopped = || async {
        let before = tail().await;
        tokio::time::sleep(MOMENT).await;
        ensure!(before > 0 && tail().await == before && novad.used("intake_bytes").await == 0);
        Ok(before)
    };
    let stopped_at = eventually("the session to stop", stopped).await.unwrap();
    for seq_num in 0..=stopped_at {
        assert_eq!(soon(acks.message()).await.unwrap().unwrap().start_seq_num, seq_num);
    }
}
