//! Every route, and what is particular to HTTP.

use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::harness::{Novad, column, response_head};

const STREAM: &str = "/v1/streams/demo/s";
const RECORDS: &str = "/v1/records/demo/s";

#[tokio::test]
async fn a_bucket_is_created_changed_listed_and_deleted() {
    let novad = Novad::dev(&[]).await;
    let path = "/v1/buckets/trades";
    let created =
        novad.post(path, json!({"defaults": {"retention_seconds": 600}})).await.expect(201);
    assert_eq!((&created["name"], &created["create_on_append"]), (&json!("trades"), &json!(false)));
    assert_eq!(novad.get(path).await.expect(200), created);
    novad.call("POST", path, "").await.refused(409, "already_exists", "trades");
    novad.call("POST", "/v1/buckets/Trades", "").await.refused(400, "invalid", "Trades");

    let append = || novad.post("/v1/records/trades/new", json!({"records": [{}]}));
    append().await.refused(404, "not_found", "new");
    novad.call("PATCH", path, json!({"create_on_append": true})).await.expect(200);
    append().await.expect(200);
    assert_eq!(novad.get("/v1/streams/trades/new").await.expect(200)["retention_seconds"], 600);

    let first = novad.get("/v1/buckets?limit=1").await.expect(200);
    assert_eq!(first, json!({"buckets": [{"name": "demo"}], "has_more": true}));
    let rest = novad.get("/v1/buckets?after=demo").await.expect(200);
    assert_eq!(rest, json!({"buckets": [{"name": "trades"}], "has_more": false}));

    novad.call("DELETE", path, "").await.refused(400, "invalid", "force");
    novad.call("DELETE", "/v1/buckets/trades?force=true", "").await.expect(204);
    novad.get(path).await.refused(404, "not_found", "trades");
    novad.get("/v1/tail/trades/new").await.refused(404, "not_found", "");
}

#[tokio::test]
async fn a_patch_changes_only_what_it_names() {
    let novad = Novad::dev(&["--s3-express-buckets", "a=a,b=b"]).await;
    let mut expected = json!({
        "stream_id": novad.stream_id().await,
        "class": "standard",
        "retention_seconds": null,
        "delete_after_idle_seconds": null,
        "delete_after_empty_seconds": null,
        "timestamping": {"mode": "client-prefer", "uncapped": false},
        "producer_policy": "any",
        "max_bytes_per_second": 1 << 30,
    });
    assert_eq!(novad.get(STREAM).await.expect(200), expected);
    for (field, value) in [
        ("/retention_seconds", json!(600)),
        ("/delete_after_idle_seconds", json!(900)),
        ("/delete_after_empty_seconds", json!(800)),
        ("/timestamping/mode", json!("arrival")),
        ("/timestamping/uncapped", json!(true)),
        ("/retention_seconds", Value::Null),
        ("/class", json!("express")),
        ("/producer_policy", json!("fenced")),
        ("/max_bytes_per_second", json!(5000)),
    ] {
        *expected.pointer_mut(field).unwrap() = value.clone();
        let patch = field[1..].rsplit('/').fold(value, |inner, name| json!({name: inner}));
        assert_eq!(novad.call("PATCH", STREAM, &patch).await.expect(200), expected, "{patch}");
    }
    assert_eq!(novad.call("PATCH", STREAM, "").await.expect(200), expected);
    assert_eq!(novad.call("PATCH", STREAM, &expected).await.expect(200), expected);
    assert_eq!(novad.call("DELETE", STREAM, "").await.expect(200), expected);
    novad.get(STREAM).await.refused(404, "not_found", "\"s\"");
}

#[tokio::test]
async fn a_key_is_decoded_once_and_never_normalised() {
    let novad = Novad::dev(&[]).await;
    for written in ["k/", "k//b", "k/../b", "k%252Fb", "k%2Fb", "k+b", "k%20b", "k%3F%23", "/k"] {
        novad.create(written).await;
    }
    novad.call("POST", "/v1/streams/demo/k/b", "").await.refused(409, "already_exists", "k/b");
    let listed = novad.get("/v1/streams/demo?prefix=k").await.expect(200);
    let keys = json!(["k b", "k%2Fb", "k+b", "k/", "k/../b", "k//b", "k/b", "k?#"]);
    assert_eq!(column(&listed["streams"], "key"), keys);
    let page = novad.get("/v1/streams/demo?prefix=k%2F&after=k/&limit=1").await.expect(200);
    assert_eq!(page, json!({"streams": [{"key": "k/../b"}], "has_more": true}));

    for (key, cause) in [("%ff", "UTF-8"), ("a%0Ab", "control"), ("%2e%2e", "URL")] {
        novad.get(&format!("/v1/tail/demo/{key}")).await.refused(400, "invalid", cause);
    }
    novad.get("/v1/streams/demo?prefix=%ff").await.refused(400, "invalid", "UTF-8");
}

#[tokio::test]
async fn a_mistake_is_refused_with_its_cause() {
    let novad = Novad::dev(&[]).await;
    for (method, path, body, cause) in [
        ("POST", "/v1/buckets/b", r#"{"default": {}}"#, "`default`"),
        ("POST", "/v1/buckets/b", r#"{"defaults": {"klass": 1}}"#, "`klass`"),
        ("POST", "/v1/streams/demo/t", r#"{"class": "fast"}"#, "`fast`"),
        ("POST", "/v1/streams/demo/t", r#"{"class": "express"}"#, "--s3-express-buckets"),
        ("POST", "/v1/streams/demo/t?class=express", "", "`class`"),
        ("POST", "/v1/streams/demo/t", "[]", "JSON object"),
        ("POST", "/v1/streams/demo/t", "{} {}", "trailing"),
        ("PATCH", STREAM, r#"{"class": null}"#, "class"),
        ("PATCH", STREAM, r#"{"timestamping": ["arrival"]}"#, "an object"),
        ("PATCH", "/v1/buckets/demo", r#"{"defaults": []}"#, "an object"),
        ("POST", RECORDS, r#"{"records": [{}], "producer": ["p", 0, 0]}"#, "an object"),
        ("PATCH", STREAM, r#"{"timestamping": {"capped": true}}"#, "`capped`"),
        ("PATCH", STREAM, r#"{"retention_seconds": 0}"#, "retention_seconds"),
        ("POST", RECORDS, r#"{"records": [{"bdy": ""}]}"#, "`bdy`"),
        ("POST", RECORDS, r#"{"records": ["#, "EOF"),
        ("POST", "/v1/trim/demo/s", "", "`seq_num`"),
        ("POST", "/v1/fence/demo/s", "", "`fencing_token`"),
        ("GET", "/v1/records/demo/s?seqnum=1", "", "`seqnum`"),
        ("GET", "/v1/records/demo/s?seq_num=0&tail_offset=0", "", "only one"),
        ("GET", "/v1/records/demo/s?limit=1&limit=2", "", "`limit`"),
        ("GET", "/v1/records/demo/s?clamp=yes", "", "clamp"),
        ("GET", "/v1/records/demo/s?wait=61", "", "wait"),
        ("GET", "/v1/records/demo/s?last_event_id=1", "", "Accept"),
        ("GET", "/v1/tail/demo/s?stream_id=7", "", "stream_id"),
        ("GET", "/v1/buckets?limit=0", "", "limit"),
    ] {
        novad.call(method, path, body).await.refused(400, "invalid", cause);
    }
    novad.get("/v1/nothing").await.refused(404, "not_found", "/v1/nothing");
    let wrong_method = novad.get("/v1/trim/demo/s").await;
    assert_eq!(wrong_method.headers["allow"], "POST");
    wrong_method.refused(405, "invalid", "GET");
    novad.call("PATCH", STREAM, " ".repeat(20_000)).await.refused(413, "too_large", "16384");
    let long_field = json!({"é".repeat(100_000): 1});
    let error = novad.post(RECORDS, long_field).await.refused(400, "invalid", "é");
    assert!(error.to_string().len() < 3000, "the error repeats the whole request");
}

#[tokio::test]
async fn an_append_obeys_its_conditions() {
    let novad = Novad::dev(&[]).await;
    let append = |mut conditions: Value| {
        conditions["records"] = json!([{"body": "a"}, {"body": "b"}]);
        novad.post(RECORDS, conditions)
    };
    let ack = append(json!({"match_seq_num": 0})).await.expect(200);
    assert_eq!([&ack["start_seq_num"], &ack["end_seq_num"], &ack["tail"]], [0, 2, 2]);
    let stale = append(json!({"match_seq_num": 0})).await.refused(412, "seq_num_mismatch", "");
    assert_eq!(stale["tail"], 2);

    let producer = |id, seq| append(json!({"producer": {"id": id, "seq": seq, "since": 0}}));
    assert_eq!(producer("p", 0).await.expect(200)["duplicate"], false);
    let resent = producer("p", 0).await.expect(200);
    assert_eq!((&resent["start_seq_num"], &resent["duplicate"]), (&json!(2), &json!(true)));
    producer("p", 2).await.refused(412, "producer_gap", "");
    producer("q", 1).await.refused(412, "producer_expired", "");

    let fence = |body| novad.post("/v1/fence/demo/s", body);
    assert_eq!(
        fence(json!({"fencing_token": "one", "expected_token": ""})).await.expect(200)["tail"],
        4
    );
    let mismatch = "fencing_token_mismatch";
    fence(json!({"fencing_token": "two", "expected_token": ""})).await.refused(412, mismatch, "");
    fence(json!({"fencing_token": "two", "match_seq_num": 0})).await.refused(
        412,
        "seq_num_mismatch",
        "",
    );
    assert_eq!(append(json!({"fencing_token": "two"})).await.refused(412, mismatch, "")["tail"], 4);
    append(json!({"fencing_token": "one"})).await.expect(200);
    let trim = |token| novad.post("/v1/trim/demo/s", json!({"seq_num": 1, "fencing_token": token}));
    trim("two").await.refused(412, mismatch, "");
    assert_eq!(trim("one").await.expect(200)["trim_point"], 1);
    novad.get("/v1/records/demo/s?seq_num=0").await.refused(416, "trimmed", "");
    novad.get("/v1/records/demo/s?seq_num=7").await.refused(416, "past_tail", "");
}

#[tokio::test]
async fn a_read_and_a_plan_have_the_documented_shape() {
    let novad = Novad::dev(&[]).await;
    let record = json!({"body": "hi", "headers": [["k", "v"]], "timestamp": 5});
    let form = [("content-type", "application/x-www-form-urlencoded")];
    let appended = novad.call_with("POST", RECORDS, &form, json!({"records": [record]})).await;
    let stream_id = appended.expect(200)["stream_id"].clone();
    let records = json!([{"seq_num": 0, "timestamp": 5, "headers": [["k", "v"]], "body": "hi"}]);
    let page = json!({"records": records, "tail": 1, "next_seq_num": 1, "stream_id": stream_id});
    assert_eq!(novad.get(RECORDS).await.expect(200), page);
    assert_eq!(
        novad.get("/v1/records/demo/s?seq_num=1&wait=0.05").await.json["records"],
        json!([])
    );

    for _ in 0..8 {
        novad.append(&["record"; 10]).await;
    }
    let plan = novad.get("/v1/plan/demo/s?parts=2&seq_num=1&end_seq_num=81").await.expect(200);
    let middle = &plan["parts"][0]["end_seq_num"];
    assert_eq!(column(&plan["parts"], "start_seq_num"), json!([1, middle]));
    assert_eq!(column(&plan["parts"], "end_seq_num"), json!([middle, 81]));
}

#[tokio::test]
async fn a_stream_id_guards_every_verb() {
    let novad = Novad::dev(&[]).await;
    let old = novad.call("DELETE", STREAM, "").await.expect(200)["stream_id"].take();
    let new = json!(novad.create("s").await);
    for (method, verb, mut body) in [
        ("GET", "records", Value::Null),
        ("GET", "tail", Value::Null),
        ("GET", "plan", Value::Null),
        ("GET", "streams", Value::Null),
        ("POST", "records", json!({"records": [{}]})),
        ("POST", "trim", json!({"seq_num": 0})),
        ("POST", "fence", json!({"fencing_token": "t"})),
        ("PATCH", "streams", json!({})),
        ("DELETE", "streams", json!({})),
    ] {
        let path = format!("/v1/{verb}/demo/s");
        let guarded = |id: &Value| format!("{path}?stream_id={}", id.as_str().unwrap());
        novad.call(method, &guarded(&old), &body).await.refused(404, "not_found", "");
        if !body.is_null() {
            body["stream_id"] = old.clone();
            novad.call(method, &path, &body).await.refused(404, "not_found", "");
            novad.call(method, &guarded(&new), &body).await.refused(400, "invalid", "stream_id");
            body["stream_id"] = new.clone();
        }
        novad.call(method, &guarded(&new), &body).await.expect(200);
    }
}

#[tokio::test]
async fn the_openapi_document_has_what_the_handlers_take_and_give() {
    let document = Novad::dev(&[]).await.get("/openapi.json").await.expect(200);
    let resolved = |schema: &Value| {
        &document.pointer(&schema["$ref"].as_str().unwrap()[1..]).unwrap()["properties"]
    };
    let records = &document["paths"]["/v1/records/{bucket}/{key}"];
    let json = |part: &Value| resolved(&part["content"]["application/json"]["schema"]);
    assert_eq!(json(&records["post"]["requestBody"])["records"]["maxItems"], 1000);
    assert_eq!(json(&records["post"]["responses"]["200"])["tail"]["type"], "integer");
    assert_eq!(records["get"]["responses"]["416"]["description"], "past_tail, trimmed");
    assert_eq!(records["get"]["security"], json!([{"bearer": []}, {"access_token": []}]));
    assert_eq!(document["paths"]["/healthz"]["get"]["security"], json!([]));
    for reference in document.to_string().split(r##""$ref":"#"##).skip(1) {
        let (pointer, _) = reference.split_once('"').unwrap();
        assert!(document.pointer(pointer).is_some(), "{pointer} is missing");
    }
}

#[tokio::test]
async fn a_web_page_cannot_drive_a_star() {
    let novad = Novad::dev(&[]).await;
    let append =
        async |header| novad.call_with("POST", RECORDS, &[header], json!({"records": [{}]})).await;
    for origin in ["https://page.test", "null", "http://localhost:3000"] {
        append(("origin", origin)).await.refused(403, "forbidden", origin);
    }
    for host in ["page.test", "localhost.page.test", "127.0.0.1.page.test:8080", "0.0.0.0"] {
        append(("host", host)).await.refused(403, "forbidden", host);
    }
    assert_eq!(novad.get("/v1/tail/demo/s").await.json["tail"], 0);
    for host in ["localhost", "LOCALHOST:9", "127.8.8.8:80", "[::1]:8080"] {
        append(("host", host)).await.expect(200);
    }
}

#[tokio::test]
async fn slow_chunked_bodies_leave_most_of_the_intake_to_others() {
    let novad = Novad::dev(&[]).await;
    let head =
        format!("POST {RECORDS} HTTP/1.1\r\nhost: localhost\r\ntransfer-encoding: chunked\r\n\r\n");
    let mut slow = Vec::new();
    for _ in 0..40 {
        slow.push(novad.raw(head.clone() + "1\r\n{\r\n").await);
    }
    novad.post(RECORDS, json!({"records": [{}]})).await.expect(200);
    assert!(novad.used("intake_bytes").await <= 64 << 20);
}

#[tokio::test]
async fn a_body_may_be_chunked_and_one_declared_too_large_is_never_asked_for() {
    let novad = Novad::dev(&[]).await;
    let post =
        |header: &str| format!("POST {RECORDS} HTTP/1.1\r\nhost: localhost\r\n{header}\r\n\r\n");
    let mut chunked = novad.raw(post("transfer-encoding: chunked")).await;
    chunked.write_all(b"b\r\n{\"records\":\r\n5\r\n[{}]}\r\n0\r\n\r\n").await.unwrap();
    assert!(response_head(&mut chunked).await.starts_with("HTTP/1.1 200"));

    let mut polite = novad.raw(post("content-length: 99999999999\r\nexpect: 100-continue")).await;
    assert!(response_head(&mut polite).await.starts_with("HTTP/1.1 413"));

    // Many clients read nothing until they have written everything.
    let mut eager = novad.raw(post("content-length: 30000000") + &" ".repeat(30_000_000)).await;
    assert!(response_head(&mut eager).await.starts_with("HTTP/1.1 413"));
}
