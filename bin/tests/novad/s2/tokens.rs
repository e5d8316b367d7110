//! S2's access tokens, which are nova's.

use s2_api::v1::stream::proto::ReadBatch;
use serde_json::{Value, json};

use super::{BASIN, RECORDS, Star, bodies, fence, trim};
use crate::harness::{Port, ROOT, column};

/// Every route, with a body that it takes.
fn routes() -> Vec<(&'static str, &'static str, Value)> {
    let (basin, stream) = ("/v1/basins/the-basin", "/v1/streams/s");
    let mut routes = vec![
        ("POST", "/v1/basins", json!({"basin": "another-basin"})),
        ("POST", "/v1/streams", json!({"stream": "another"})),
        ("POST", RECORDS, json!({"records": [{}]})),
        ("POST", "/v1/access-tokens", json!({"id": "other", "scope": {"ops": ["read"]}})),
        ("DELETE", "/v1/access-tokens/t", Value::Null),
    ];
    for method in ["GET", "PUT", "PATCH", "DELETE"] {
        routes.extend([basin, stream].map(|path| (method, path, json!({}))));
    }
    let reads =
        ["/v1/basins", "/v1/streams", RECORDS, "/v1/streams/s/records/tail", "/v1/access-tokens"];
    routes.extend(reads.map(|path| ("GET", path, Value::Null)));
    routes
}

async fn guarded() -> Star {
    Star::start(&["--auth-token", ROOT]).await
}

async fn issue(s2: &Port, request: Value) -> Port {
    let issued = s2.call("POST", "/v1/access-tokens", request).await.expect(201);
    s2.with_token(issued["access_token"].as_str())
}

async fn with_ops(s2: &Port, id: &str, ops: Value) -> Port {
    let scope = json!({"basins": {"exact": BASIN}, "streams": {"prefix": ""}, "ops": ops});
    issue(s2, json!({"id": id, "scope": scope})).await
}

#[tokio::test]
async fn every_route_is_closed_without_a_token() {
    let Star { novad: _novad, s2, .. } = guarded().await;
    let others = [("GET", "/v1/metrics"), ("GET", "/v1/locations"), ("GET", "/"), ("PUT", RECORDS)];
    let routes =
        [routes(), others.map(|(method, path)| (method, path, Value::Null)).into()].concat();
    for stranger in [s2.with_token(None), s2.with_token(Some("made-up"))] {
        for (method, path, body) in routes.clone() {
            stranger.call(method, path, body).await.refused(401, "authn", "token");
        }
        stranger.get("/health").await.expect(200);
    }
}

#[tokio::test]
async fn every_route_is_closed_to_a_token_for_something_else() {
    let Star { novad: _novad, s2, .. } = guarded().await;
    let all = json!({"read": true, "write": true});
    let groups = json!({"account": all, "basin": all, "stream": all});
    let scope =
        json!({"basins": {"prefix": "else"}, "streams": {"prefix": ""}, "op_groups": groups});
    let elsewhere = issue(&s2, json!({"id": "t", "scope": scope})).await;
    let lister = with_ops(&s2, "lister", json!(["list-basins"])).await;
    for (holder, listed) in [(elsewhere, json!([])), (lister, json!([BASIN]))] {
        for (method, path, body) in routes() {
            let answer = holder.call(method, path, body).await;
            match (method, path) {
                ("GET", "/v1/basins") => assert_eq!(column(&answer.json["basins"], "name"), listed),
                _ => drop(answer.refused(403, "permission_denied", "token")),
            }
        }
        for method in ["GET", "POST"] {
            holder.call_with(method, RECORDS, &[super::SESSION], Value::Null).await.expect(403);
        }
    }
}

#[tokio::test]
async fn a_token_is_no_wider_on_novas_port() {
    let Star { novad: _novad, s2, nova } = guarded().await;
    let reader = nova.with_token(with_ops(&s2, "t", json!(["read"])).await.token.as_deref());
    reader.get("/v1/records/the-basin/s").await.expect(200);
    for path in ["/v1/tail/the-basin/s", "/v1/streams/the-basin", "/v1/records/demo/s"] {
        reader.get(path).await.expect(403);
    }
}

#[tokio::test]
async fn each_kind_of_record_needs_its_own_operation() {
    let Star { novad: _novad, s2, .. } = guarded().await;
    let kinds = [("append", json!({})), ("fence", fence("")), ("trim", trim(0))];
    for (op, own) in &kinds {
        let holder = with_ops(&s2, op, json!([op])).await;
        for (kind, record) in &kinds {
            holder.append(json!([own, record])).await.expect(if kind == op { 200 } else { 403 });
        }
    }
}

#[tokio::test]
async fn an_ensure_changes_nothing_for_a_token_that_may_only_create() {
    let Star { novad: _novad, s2, .. } = guarded().await;
    let creator = with_ops(&s2, "t", json!(["create-basin", "create-stream"])).await;
    for (path, changed) in [
        ("/v1/basins/the-basin", json!({"config": {"create_stream_on_read": true}})),
        ("/v1/streams/s", json!({"retention_policy": {"age": 1}})),
    ] {
        creator.call("PUT", path, Value::Null).await.expect(200);
        creator.call("PUT", path, changed).await.expect(403);
    }
}

#[tokio::test]
async fn a_scope_that_nova_cannot_express_is_refused() {
    let Star { novad: _novad, s2, .. } = guarded().await;
    let delegating =
        json!({"access_tokens": {"prefix": ""}, "op_groups": {"account": {"write": true}}});
    for (scope, named) in [
        (delegating, "access_tokens"),
        (json!({"ops": ["read", "issue-access-token"]}), "issue-access-token"),
        (json!({"ops": ["stream-metrics"]}), "stream-metrics"),
    ] {
        let request = json!({"id": "t", "scope": scope});
        s2.call("POST", "/v1/access-tokens", request).await.refused(422, "invalid", named);
    }
    let listed = s2.get("/v1/access-tokens").await.expect(200);
    assert_eq!(column(&listed["access_tokens"], "id"), json!(["root"]));
}

#[tokio::test]
async fn a_list_has_the_tokens_of_both_apis_and_the_root_in_order() {
    let Star { novad: _novad, s2, nova } = guarded().await;
    let ours = json!({"bucket": BASIN, "key_prefix": "a/", "ops": ["append"]});
    nova.call("POST", "/v1/tokens/a", ours).await.expect(201);
    with_ops(&s2, "z", json!(["read"])).await;
    for (after, id, has_more) in [("", "a", true), ("a", "root", true), ("root", "z", false)] {
        let page = s2.get(&format!("/v1/access-tokens?limit=1&start_after={after}")).await.json;
        assert_eq!(column(&page["access_tokens"], "id"), json!([id]));
        assert_eq!(page["has_more"], has_more);
    }
    let scope = &s2.get("/v1/access-tokens").await.json["access_tokens"][0]["scope"];
    assert_eq!(
        json!([scope["streams"], scope["ops"]]),
        json!([{"prefix": "a/"}, ["append", "fence"]])
    );
}

#[tokio::test]
async fn an_auto_prefix_is_added_unseen_and_a_revocation_ends_a_session() {
    let Star { novad: _novad, s2, .. } = guarded().await;
    let all = json!({"read": true, "write": true});
    let groups = json!({"basin": all, "stream": all});
    let scope =
        json!({"basins": {"exact": BASIN}, "streams": {"prefix": "u/"}, "op_groups": groups});
    let user = issue(&s2, json!({"id": "t", "auto_prefix_streams": true, "scope": scope})).await;
    for name in ["r", "s"] {
        let created = user.call("POST", "/v1/streams", json!({"stream": name})).await;
        assert_eq!(created.expect(201)["name"], name);
    }
    user.append(bodies(&["mine"])).await.expect(200);
    let names = async |port: &Port, query| {
        column(&port.get(&format!("/v1/streams{query}")).await.expect(200)["streams"], "name")
    };
    assert_eq!(names(&user, "").await, json!(["r", "s"]));
    assert_eq!(names(&user, "?start_after=r").await, json!(["s"]));
    assert_eq!(names(&s2, "").await, json!(["s", "u/r", "u/s"]));
    assert_eq!(s2.get("/v1/streams/s/records/tail").await.json["tail"]["seq_num"], 0);

    let mut batches = user.session("GET", "", "").await;
    assert_eq!(batches.message::<ReadBatch>().await.tail.unwrap().seq_num, 1);
    s2.call("DELETE", "/v1/access-tokens/t", Value::Null).await.expect(204);
    batches.failure().await.refused(401, "authn", "revoked");
    let again = s2.call("DELETE", "/v1/access-tokens/t", Value::Null).await;
    again.refused(404, "access_token_not_found", "");
}

#[tokio::test]
async fn a_reader_may_cause_a_stream_but_not_choose_its_config() {
    let Star { novad: _novad, s2, .. } = guarded().await;
    let on_read = json!({"create_stream_on_read": true});
    s2.call("PATCH", "/v1/basins/the-basin", on_read).await.expect(200);
    let reader = with_ops(&s2, "t", json!(["check-tail"])).await;
    let (tail, brief) = ("/v1/streams/new/records/tail", r#"{"retention_policy":{"age":1}}"#);
    reader.call_with("GET", tail, &[("s2-stream-config", brief)], Value::Null).await.expect(403);
    reader.get(tail).await.expect(200);
}
