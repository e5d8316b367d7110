//! Sizes, compression and the guards of a star without a token.

use std::io::{Read, Write};

use bytes::BufMut;
use http_body_util::BodyExt;
use s2_api::v1::stream::proto::ReadBatch;
use serde_json::{Value, json};

use super::{RECORDS, Star, bodies};
use crate::harness::{Answer, column, refuses, soon};

const MIB: usize = 1 << 20;

fn compressed(encoding: &str, bytes: &[u8]) -> Vec<u8> {
    if encoding == "zstd" {
        return zstd::bulk::compress(bytes, 1).unwrap();
    }
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn a_record_counts_for_eight_more_bytes_than_in_nova() {
    let Star { novad: _novad, s2, nova } = Star::start(&[]).await;
    let of_size = |bytes| bodies(&[&"x".repeat(bytes)]);
    s2.append(of_size(MIB - 7)).await.refused(422, "invalid", "metered bytes");
    s2.append(json!(vec![json!({}); 1001])).await.refused(422, "invalid", "1000 records");
    s2.append(of_size(MIB - 8)).await.expect(200);
    for records in [of_size(MIB), json!(vec![of_size(MIB / 2)[0].clone(); 2])] {
        nova.call("POST", "/v1/records/the-basin/s", json!({"records": records})).await.expect(200);
    }
    for seq_num in 0..4 {
        let read = s2.get(&format!("{RECORDS}?seq_num={seq_num}")).await.expect(200);
        assert_eq!(column(&read["records"], "seq_num"), json!([seq_num]), "one record fits a read");
    }
    let mut batches = s2.session("GET", "?seq_num=0&count=9", "").await;
    for seq_num in 0..4 {
        let ReadBatch { records, .. } = batches.message().await;
        assert_eq!((records.len(), records[0].seq_num), (1, seq_num));
    }
    assert_eq!(batches.next().await, None);
}

#[tokio::test]
async fn bodies_may_be_compressed_both_ways() {
    let Star { novad: _novad, s2, .. } = Star::start(&[]).await;
    let body = "x".repeat(5000);
    for encoding in ["gzip", "zstd"] {
        let append =
            compressed(encoding, json!({"records": bodies(&[&body])}).to_string().as_bytes());
        let sent = s2.send("POST", RECORDS, &[("content-encoding", encoding)], append).await;
        Answer::of(sent).await.expect(200);

        let last = format!("{RECORDS}?tail_offset=1");
        let read = s2.send("GET", &last, &[("accept-encoding", encoding)], "").await;
        assert_eq!(read.headers()["content-encoding"], encoding);
        let bytes = soon(read.into_body().collect()).await.unwrap().to_bytes();
        let decoder: Box<dyn Read> = match encoding {
            "zstd" => Box::new(zstd::Decoder::new(&bytes[..]).unwrap()),
            _ => Box::new(flate2::read::GzDecoder::new(&bytes[..])),
        };
        assert_eq!(
            serde_json::from_reader::<_, Value>(decoder).unwrap()["records"][0]["body"],
            body
        );
    }
}

#[tokio::test]
async fn decompression_stops_at_its_limit_and_gives_its_room_back() {
    let Star { novad, s2, .. } = Star::start(&[]).await;
    for (encoding, flags) in [("gzip", 2 << 5), ("zstd", 1 << 5)] {
        let member = compressed(encoding, &[b' '; MIB]);
        let (header, bomb) = ([("content-encoding", encoding)], member.repeat(100));
        for (path, body) in [(RECORDS, &bomb), ("/v1/streams", &member)] {
            let sent = s2.send("POST", path, &header, body.clone()).await;
            Answer::of(sent).await.refused(422, "invalid", "decompresses to over");
        }
        let mut frame = Vec::new();
        frame.put_uint(bomb.len() as u64 + 1, 3);
        frame.put_u8(flags);
        let answers = s2.session("POST", "", [frame, bomb].concat()).await;
        answers.failure().await.refused(400, "bad_frame", "decompresses to over");
    }
    for (header, cause) in
        [([0xff, 0xff, 0xff, 0], "length"), ([0; 4], "length"), ([0, 0, 9, 0], "ended")]
    {
        s2.session("POST", "", header.to_vec()).await.failure().await.refused(
            400,
            "bad_frame",
            cause,
        );
    }
    novad.wait_until_used("intake_bytes", 0).await;
}

#[tokio::test]
async fn bad_input_gets_the_code_of_its_part() {
    let Star { novad: _novad, s2, .. } = Star::start(&[]).await;
    s2.append(json!([{"body": 5}])).await.refused(400, "bad_json", "records[0].body");
    s2.get(&format!("{RECORDS}?count=-1")).await.refused(400, "bad_query", "query");
    s2.get("/v1/streams/a%0Ab").await.refused(400, "bad_path", "control character");
    let format = s2.call_with("GET", RECORDS, &[("s2-format", "hex")], Value::Null).await;
    format.refused(400, "bad_header", "s2-format");
    let proto =
        s2.send("POST", RECORDS, &[("content-type", "application/protobuf")], "\n\x05").await;
    Answer::of(proto).await.refused(400, "bad_proto", "AppendInput");
}

#[tokio::test]
async fn a_body_may_be_saved_with_a_byte_order_mark() {
    let Star { novad: _novad, s2, .. } = Star::start(&[]).await;
    s2.call("POST", RECORDS, "\u{feff}{\"records\":\r\n[{}]}\r\n").await.expect(200);
    s2.call("POST", "/v1/streams", "\u{feff}{\"stream\": \"t\"}\r\n").await.expect(201);
}

#[tokio::test]
async fn without_a_token_only_this_machine_and_no_web_page_may_call() {
    let Star { novad: _novad, s2, .. } = Star::start(&[]).await;
    for header in [("origin", "https://page.test"), ("host", "page.test")] {
        let answer = s2.call_with("DELETE", "/v1/streams/s", &[header], Value::Null).await;
        answer.refused(403, "permission_denied", "page.test");
    }
    refuses(&["--dev", "--s2-listen", "0.0.0.0:0"], "--auth-token").await;
}

#[tokio::test]
async fn compressed_appends_that_outnumber_the_intake_do_not_block_each_other() {
    let Star { novad: _novad, s2, .. } = Star::start(&["--s3-memory-buffer-mib", "16"]).await;
    let body = compressed("zstd", json!({"records": [{}]}).to_string().as_bytes());
    let append = || s2.send("POST", RECORDS, &[("content-encoding", "zstd")], body.clone());
    for answer in futures::future::join_all((0..200).map(|_| append())).await {
        assert_eq!(answer.status(), 200);
    }
}
