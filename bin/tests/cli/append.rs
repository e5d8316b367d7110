//! `nova append`

use nova_client::BATCH_BYTES_MAX;
use serde_json::{Value, json};

use crate::harness::soon;
use crate::run::{Nova, dev, fleet, numbered_lines};

#[tokio::test]
async fn a_file_from_windows_becomes_its_lines() {
    let (_star, nova) = dev().await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, b"\xef\xbb\xbfone\r\n\r\n caf\xe9 \x00\r\nlast").unwrap();
    let summary = nova.text(&format!("append @ {}", file.path().display())).await;
    assert_eq!(summary, "stored 4 records (14 bytes), the last at sequence number 3\n");
    assert_eq!(nova.run("read @").await.bytes(), b"one\n\n caf\xe9 \x00\nlast\n");
}

#[tokio::test]
async fn utf_16_is_refused_unless_raw_and_raw_bytes_come_back_identical() {
    let (_star, nova) = dev().await;
    let input = b"\xff\xfea\0\r\0\n\0b\r\n";
    nova.pipe(input, "append @").await.fails_with(&["UTF-16", "iconv", "0 records"]);
    nova.pipe(input, "append @ --raw -").await.text();
    assert_eq!(nova.run("read @").await.bytes(), input);
}

#[tokio::test]
async fn no_input_stores_nothing_and_bad_targets_are_named() {
    let (_star, nova) = dev().await;
    assert_eq!(nova.text("append @").await, "stored 0 records (0 bytes)\n");
    nova.run("append @ /no/such/file").await.fails_with(&["/no/such/file"]);
    nova.run("append @ /").await.fails_with(&["directory"]);
    nova.pipe("x", "append -b demo -k missing").await.fails_with(&["not_found", "missing"]);
    assert_eq!(nova.json("tail @").await["tail"], 0);
}

#[tokio::test]
async fn json_lines_round_trip_with_any_bytes() {
    let (star, nova) = dev().await;
    let records = [
        json!({"timestamp": 10, "headers": [["a", "1"], ["a", ""]], "body": "two\r\nlines é"}),
        json!({"timestamp": 20, "headers_base64": [["/w==", ""]], "body_base64": "AP8="}),
        json!({"timestamp": 20, "headers": [["only", "headers"]], "body": ""}),
        json!({"timestamp": 30, "headers": [], "body": ""}),
    ];
    let input =
        format!("\u{feff}{}\r\n\r\n{}\n{}\n  \n{}", records[0], records[1], records[2], records[3]);
    let summary = nova.pipe(input, "append @ --format json").await.text();
    assert_eq!(summary.parse::<Value>().unwrap()["records"], 4);

    let printed = nova.text("read @ --format json").await;
    let mut read: Vec<Value> = printed.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(star.get("/v1/records/demo/s").await.expect(200)["records"], json!(read));
    for (seq_num, record) in read.iter_mut().enumerate() {
        assert_eq!(record.as_object_mut().unwrap().remove("seq_num"), Some(json!(seq_num)));
    }
    assert_eq!(read, records);

    star.create("copy").await;
    nova.pipe(&printed, "append -b demo -k copy --format json").await.text();
    assert_eq!(nova.text("read -b demo -k copy --format json").await, printed);
}

#[tokio::test]
async fn a_bad_json_line_is_named_and_those_before_it_are_stored() {
    let (_star, nova) = dev().await;
    let nested = "[".repeat(100_000);
    let lines = [
        (r#"{"bdoy": "x"}"#, "bdoy"),
        (r#"{"body": 1}"#, "string"),
        (r#"{"body_base64": "!"}"#, "base64"),
        (r#"{"body": "x"} {}"#, "trailing"),
        (r#"{"timestamp": -1}"#, "-1"),
        (&format!(r#"{{"headers": {nested}}}"#), "string"),
    ];
    for (line, cause) in lines {
        let ended = nova.pipe(format!("{{}}\n\n{line}\n{{}}\n"), "append @ --format json").await;
        ended.fails_with(&["line 3", cause, "storing 1 record "]);
    }
    assert_eq!(nova.json("tail @").await["tail"], lines.len());
}

#[tokio::test]
async fn the_size_limit_is_exact_and_the_reader_advances() {
    let (_star, nova) = dev().await;
    let line = |length| "x".repeat(length) + "\n";
    let fitting = line(BATCH_BYTES_MAX - 1) + &line(BATCH_BYTES_MAX);
    let input = fitting.clone() + &line(BATCH_BYTES_MAX + 1) + "never\n";
    let causes = ["too_large", "line 3", "1048576", "storing 2 records (2097151 bytes)"];
    nova.pipe(input, "append @").await.fails_with(&causes);
    assert!(nova.text("read @").await == fitting);
    assert!(nova.text("read @ --seq-num 1 --bytes 1").await == line(BATCH_BYTES_MAX));
}

#[tokio::test]
async fn the_size_limit_counts_decoded_bytes() {
    let (_star, nova) = dev().await;
    let escaped = |length| format!("{{\"body\": \"{}\"}}\n", r"\u0000".repeat(length));
    let base64 =
        |end| format!("{{\"body_base64\": \"{}{end}\"}}\n", "////".repeat(BATCH_BYTES_MAX / 3));
    for input in
        [escaped(BATCH_BYTES_MAX) + &escaped(BATCH_BYTES_MAX + 1), base64("/w==") + &base64("//8=")]
    {
        let causes = ["too_large", "line 2", "storing 1 record (1048576 bytes)"];
        nova.pipe(input, "append @ --format json").await.fails_with(&causes);
    }
}

#[tokio::test]
async fn a_slow_pipe_is_sent_as_it_comes_and_a_failure_does_not_wait_for_it() {
    let (_star, nova) = dev().await;
    nova.text("fence @ --fencing-token first").await;
    let mut follower = nova.spawn("read @ --follow");
    let (mut appender, mut lines) =
        (nova.spawn("append @ --fencing-token first"), follower.lines());
    appender.write("a\nhalf").await;
    assert_eq!(soon(lines.next_line()).await.unwrap().unwrap(), "a");

    nova.text("fence @ --fencing-token second").await;
    appender.write(" a line\n").await;
    let _still_open = appender.0.stdin.take();
    appender.end().await.fails_with(&["fencing_token_mismatch", "storing 1 record "]);
}

#[tokio::test]
async fn match_seq_num_guards_an_upload() {
    let (_star, nova) = dev().await;
    let input = numbered_lines(0..2500);
    nova.pipe(&input, "append @ --match-seq-num 0").await.text();
    let again = nova.pipe(&input, "append @ --match-seq-num 0").await;
    again.fails_with(&["seq_num_mismatch", "2500", "storing 0 records"]);
    assert!(nova.text("read @").await == input);
}

#[tokio::test]
async fn an_upload_and_its_follower_outlive_two_stars() {
    let store = tempfile::tempdir().unwrap();
    let [mut first, mut second, third] = fleet(&store).await;
    let nova = Nova::at(&[&first, &second, &third]);
    let follower = nova.spawn("read @ --follow --limit 90000");
    let mut appender = nova.spawn("append @");
    let upload = async {
        appender.write(numbered_lines(0..30_000)).await;
        first.process.kill().await.unwrap();
        appender.write(numbered_lines(30_000..60_000)).await;
        second.process.terminate().await.unwrap();
        appender.write(numbered_lines(60_000..90_000)).await;
        appender.end().await.text()
    };
    let (summary, followed) = tokio::join!(upload, follower.end());
    assert!(summary.starts_with("stored 90000 records"), "{summary}");
    assert!(followed.text() == numbered_lines(0..90_000));
    assert!(nova.text("read @").await == numbered_lines(0..90_000));
}
