//! Tokens over HTTP.

use nova_suites::eventually;
use serde_json::json;

use crate::harness::{Answer, Novad, ROOT, guarded};

#[tokio::test]
async fn a_token_is_listed_as_it_was_asked_for_and_without_its_secret() {
    let star = guarded(&[]).await;
    let mut grant = json!({"bucket": "demo", "key": "a/b", "ops": ["read", "append"],
        "expires_at": "2999-01-31T12:00:00.250Z"});
    star.issue("app%2F1", grant.clone()).await;
    star.call_as(ROOT, "POST", "/v1/tokens/app%2F1", &grant).await.expect(409);
    grant["id"] = "app/1".into();
    let listed = star.call_as(ROOT, "GET", "/v1/tokens", "").await.expect(200);
    assert_eq!(listed, json!({"tokens": [grant], "has_more": false}));
    star.call_as(ROOT, "DELETE", "/v1/tokens/app%2F1", "").await.expect(204);
    star.call_as(ROOT, "DELETE", "/v1/tokens/app%2F1", "").await.expect(404);
}

#[tokio::test]
async fn a_grant_that_is_unclear_is_refused() {
    let star = guarded(&[]).await;
    for (grant, cause) in [
        (json!({"bucket": "demo"}), "ops"),
        (json!({"ops": []}), "ops"),
        (json!({"ops": ["write"]}), "write"),
        (json!({"ops": ["read"], "prefix": "a"}), "prefix"),
        (json!({"ops": ["read"], "bucket": ""}), "bucket name"),
        (json!({"ops": ["read"], "key": ""}), "stream key"),
        (json!({"ops": ["read"], "key": "a", "key_prefix": "a"}), "only one"),
        (json!({"ops": ["read"], "expires_at": "tomorrow"}), "RFC 3339"),
        (json!({"ops": ["read"], "expires_at": "1960-01-01T00:00:00Z"}), "passed"),
    ] {
        star.call_as(ROOT, "POST", "/v1/tokens/t", grant).await.refused(400, "invalid", cause);
    }
    let open = Novad::dev(&[]).await;
    open.post("/v1/tokens/t", json!({"ops": ["read"]})).await.refused(
        403,
        "forbidden",
        "--auth-token",
    );
}

#[tokio::test]
async fn what_is_outside_a_scope_looks_the_same_whether_or_not_it_exists() {
    let star = guarded(&[]).await;
    let ops = ["read", "append", "manage"];
    let token = star.issue("t", json!({"bucket": "demo", "key_prefix": "eu/", "ops": ops})).await;
    let look = async || {
        let mut answers = Vec::new();
        for (method, path) in [
            ("GET", "/v1/buckets"),
            ("GET", "/v1/buckets/hidden"),
            ("GET", "/v1/streams/hidden"),
            ("GET", "/v1/streams/demo?limit=1"),
            ("GET", "/v1/streams/demo?prefix=us"),
            ("GET", "/v1/tail/demo/us/1"),
            ("GET", "/v1/tail/demo/eu"),
            ("POST", "/v1/streams/demo/us/1"),
            ("DELETE", "/v1/buckets/demo"),
        ] {
            let Answer { status, json, .. } = star.call_as(&token, method, path, "").await;
            answers.push((path, status, json));
        }
        answers
    };
    star.call_as(&token, "POST", "/v1/streams/demo/eu/1", "").await.expect(201);
    let before = look().await;
    for path in ["/v1/buckets/hidden", "/v1/streams/demo/us/1", "/v1/streams/demo/eu"] {
        star.call_as(ROOT, "POST", path, "").await.expect(201);
    }
    assert_eq!(look().await, before);
    assert_eq!(before[0].2["buckets"], json!([{"name": "demo"}]));
    assert_eq!(before[3].2, json!({"streams": [{"key": "eu/1"}], "has_more": false}));
}

#[tokio::test]
async fn only_a_read_takes_a_scoped_token_in_its_url_and_none_is_logged() {
    let star = guarded(&["--log", "trace"]).await;
    let token = star.issue("t", json!({"ops": ["read", "append", "monitor"]})).await;
    star.get(&format!("/v1/records/demo/s?limit=1&access_token={token}&clamp=true"))
        .await
        .expect(200);
    star.get(&format!("/v1/tail/demo/s?access_token={token}")).await.expect(200);
    let append = json!({"records": [{}]});
    let refusals = [
        (401, star.get(&format!("/v1/records/demo/s?access_token={ROOT}")).await),
        (401, star.get(&format!("/v1/records/demo/s?access_token={token}x")).await),
        (401, star.get(&format!("/v1/fleet?access_token={token}")).await),
        (401, star.post(&format!("/v1/records/demo/s?access_token={token}"), append).await),
        (400, star.get(&format!("/v1/records/demo/s?access_token={token}&wrong=1")).await),
        (404, star.get(&format!("/v1/records/demo/missing?access_token={token}")).await),
    ];
    let mut call = tonic::Request::new(nova_proto::v1::FleetRequest {});
    call.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
    star.grpc().fleet(call).await.unwrap();

    let mut said = star.process.log();
    for (status, answer) in refusals {
        assert_eq!(answer.headers.contains_key("www-authenticate"), status == 401);
        said += &answer.expect(status).to_string();
    }
    assert!(!said.contains(&token) && !said.contains(ROOT));
}

#[tokio::test]
async fn a_revocation_at_one_star_ends_the_events_of_another() {
    let store = tempfile::tempdir().unwrap();
    let arguments = ["--store", store.path().to_str().unwrap(), "--auth-token", ROOT];
    let (first, second) = (Novad::start(&arguments).await, Novad::start(&arguments).await);
    for path in ["/v1/buckets/demo", "/v1/streams/demo/s"] {
        first.call_as(ROOT, "POST", path, "").await.expect(201);
    }
    let token = first.issue("t", json!({"bucket": "demo", "key": "s", "ops": ["read"]})).await;
    let path = format!("s?access_token={token}");
    let mut events = second.events(&path, None).await.unwrap();
    first.call_as(ROOT, "POST", "/v1/records/demo/s", json!({"records": [{}]})).await.expect(200);
    assert_eq!(events.next_seq_num().await, 0);

    first.call_as(ROOT, "DELETE", "/v1/tokens/t", "").await.expect(204);
    assert_eq!(events.until_end().await.1["code"], "unauthenticated");
    let refused = || async {
        let status = second.get(&format!("/v1/tail/demo/{path}")).await.status;
        anyhow::ensure!(status == 401, "it got {status}");
        Ok(())
    };
    eventually("the token to be refused", refused).await.unwrap();
}

#[tokio::test]
async fn a_star_with_a_token_answers_under_any_name_and_to_any_page() {
    let star = guarded(&[]).await;
    let mut headers = vec![("host", "balancer.test"), ("origin", "https://page.test")];
    assert_eq!(star.send("GET", "/v1/fleet", &headers, String::new()).await.status(), 401);
    let authorization = format!("bearer {ROOT}");
    headers.push(("authorization", &authorization));
    let response = star.send("GET", "/v1/fleet", &headers, String::new()).await;
    assert_eq!(response.status(), 200);
    assert!(!response.headers().contains_key("access-control-allow-origin"));
}

#[tokio::test]
async fn an_empty_root_token_stops_the_star() {
    let mut process = crate::harness::spawn(&["--dev"], &[("NOVA_AUTH_TOKEN", " \n")]);
    assert!(!process.exited_within(nova_suites::PATIENCE).await.unwrap().success());
    assert!(process.log().contains("--auth-token"), "{}", process.log());
}
