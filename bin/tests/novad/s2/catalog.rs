//! Basins and streams, as both APIs see them.

use serde_json::{Value, json};

use super::{Star, bodies};
use crate::harness::column;

const WEEK_SECONDS: u64 = 7 * 24 * 3600;

#[tokio::test]
async fn each_api_keeps_its_default_retention_until_the_basin_names_one() {
    let Star { novad: _novad, s2, nova } = Star::start(&[]).await;
    let retentions = async |key: &str| {
        let ours = nova.call("POST", &format!("/v1/streams/the-basin/nova-{key}"), json!({})).await;
        s2.call("PUT", &format!("/v1/streams/s2-{key}"), Value::Null).await.expect(201);
        let theirs = nova.get(&format!("/v1/streams/the-basin/s2-{key}")).await.expect(200);
        json!([ours.expect(201)["retention_seconds"], theirs["retention_seconds"]])
    };
    assert_eq!(retentions("unnamed").await, json!([null, WEEK_SECONDS]));
    let name = async |policy| {
        let change = json!({"default_stream_config": {"retention_policy": policy}});
        s2.call("PATCH", "/v1/basins/the-basin", change).await.expect(200)
    };
    name(json!({"infinite": {}})).await;
    assert_eq!(retentions("named").await, json!([null, null]));
    assert_eq!(name(Value::Null).await["default_stream_config"]["retention_policy"], Value::Null);
    assert_eq!(retentions("cleared").await, json!([null, WEEK_SECONDS]));
}

#[tokio::test]
async fn a_change_touches_only_what_it_names_and_null_is_the_basins_default() {
    let Star { novad: _novad, s2, nova } = Star::start(&[]).await;
    let defaults = json!({"default_stream_config": {"timestamping": {"mode": "arrival"}}});
    s2.call("PATCH", "/v1/basins/the-basin", defaults).await.expect(200);
    let own = json!({"max_bytes_per_second": 5000, "retention_seconds": 60});
    nova.call("PATCH", "/v1/streams/the-basin/s", own).await.expect(200);

    let change = json!({"timestamping": null, "delete_on_empty": {"min_age_secs": 900}});
    let changed = s2.call("PATCH", "/v1/streams/s", change).await.expect(200);
    let expected = json!({
        "storage_class": "standard",
        "retention_policy": {"age": 60},
        "timestamping": {"mode": "arrival", "uncapped": false},
        "delete_on_empty": {"min_age_secs": 900},
    });
    assert_eq!(changed, expected);
    for outcome in ["updated", "noop"] {
        let ensured = s2.call("PUT", "/v1/streams/s", Value::Null).await;
        assert_eq!(ensured.headers["s2-provision-result"], outcome);
    }
    let config = nova.get("/v1/streams/the-basin/s").await.expect(200);
    assert_eq!(config["max_bytes_per_second"], 5000, "S2 has no such field to reset");
    assert_eq!(config["delete_after_empty_seconds"], Value::Null);
}

#[tokio::test]
async fn a_create_may_be_repeated_with_its_request_token_and_config() {
    let Star { novad: _novad, s2, .. } = Star::start(&[]).await;
    for (path, field, other_config) in [
        ("/v1/basins", "basin", json!({"create_stream_on_read": true})),
        ("/v1/streams", "stream", json!({"retention_policy": {"age": 5}})),
    ] {
        let create = async |token, config: &Value| {
            let body = json!({field: "made-twice", "config": config});
            s2.call_with("POST", path, &[("s2-request-token", token)], body).await
        };
        let (first, again) = (create("one", &Value::Null).await, create("one", &Value::Null).await);
        assert_eq!(again.headers["s2-provision-result"], "noop");
        assert_eq!(first.expect(201), again.expect(201));
        for (token, config) in [("two", Value::Null), ("one", other_config)] {
            create(token, &config).await.refused(409, "resource_already_exists", "made-twice");
        }
    }
}

#[tokio::test]
async fn a_list_passes_over_buckets_that_an_sdk_could_not_name() {
    let Star { novad: _novad, s2, nova } = Star::start(&[]).await;
    nova.call("POST", "/v1/buckets/dash-at-the-end-", json!({})).await.expect(201);
    let listed = s2.get("/v1/basins?limit=1").await.expect(200);
    assert_eq!(column(&listed["basins"], "name"), json!(["the-basin"]));
    let demo = s2.call_with("GET", "/v1/streams", &[("s2-basin", "demo")], Value::Null).await;
    assert_eq!(demo.expect(200), json!({"streams": [], "has_more": false}));
}

#[tokio::test]
async fn only_s2s_reads_create_a_stream_and_only_where_the_basin_says_so() {
    let Star { novad: _novad, s2, nova } = Star::start(&[]).await;
    let tail = "/v1/streams/a%2Fb/records/tail";
    s2.get(tail).await.refused(404, "stream_not_found", "a/b");
    let elsewhere = [("s2-basin", "no-such-basin")];
    for (method, path, body) in [
        ("GET", tail, Value::Null),
        ("GET", "/v1/streams/s", Value::Null),
        ("POST", "/v1/streams/s/records", json!({"records": bodies(&["a"])})),
    ] {
        let answer = s2.call_with(method, path, &elsewhere, body).await;
        answer.refused(404, "basin_not_found", "no-such-basin");
    }
    let on_read = json!({"create_stream_on_read": true});
    s2.call("PATCH", "/v1/basins/the-basin", on_read).await.expect(200);
    nova.get("/v1/tail/the-basin/a/b").await.expect(404);
    assert_eq!(s2.get(tail).await.expect(200), json!({"tail": {"seq_num": 0, "timestamp": 0}}));
    nova.get("/v1/tail/the-basin/a/b").await.expect(200);
}

#[tokio::test]
async fn what_nova_does_not_offer_is_refused_by_name() {
    let Star { novad: _novad, s2, .. } = Star::start(&[]).await;
    for (path, named) in [("/v1/metrics/the-basin/s", "metrics"), ("/v1/locations", "locations")] {
        s2.get(path).await.refused(501, "not_implemented", named);
    }
    for (body, named) in [
        (json!({"location": "aws:us-east-1"}), "locations"),
        (json!({"config": {"stream_cipher": "aegis-256"}}), "encryption"),
    ] {
        s2.call("PUT", "/v1/basins/new-basin", body).await.refused(501, "not_implemented", named);
    }
    let (key, records) = ([("s2-encryption-key", "AAAA")], json!({"records": bodies(&["secret"])}));
    let append = s2.call_with("POST", super::RECORDS, &key, records).await;
    append.refused(501, "not_implemented", "encryption");
    let express = s2.call("PUT", "/v1/streams/fast", json!({"storage_class": "express"})).await;
    express.refused(422, "invalid", "--s3-express-buckets");
}

#[tokio::test]
async fn an_ensure_shortens_a_retention_only_when_it_is_told_to() {
    let Star { novad: _novad, s2, nova } = Star::start(&[]).await;
    let named = json!({"retention_policy": {"age": 5}});
    for (before, config, after) in [
        (json!(null), Value::Null, json!(null)),
        (json!(2 * WEEK_SECONDS), Value::Null, json!(2 * WEEK_SECONDS)),
        (json!(60), Value::Null, json!(WEEK_SECONDS)),
        (json!(null), named, json!(5)),
    ] {
        let path = "/v1/streams/the-basin/s";
        nova.call("PATCH", path, json!({"retention_seconds": before})).await.expect(200);
        s2.call("PUT", "/v1/streams/s", config).await.expect(200);
        assert_eq!(nova.get(path).await.expect(200)["retention_seconds"], after);
    }
}
