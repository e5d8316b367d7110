//! Requests that are too large, too deep or too slow.

use http_body_util::Full;
use hyper::Request;
use tokio::io::AsyncReadExt;

use crate::harness::{Answer, Novad, over_http2, response_head, soon};

const TAIL: &str = "/v1/tail/demo/s";

async fn get_over_http2(novad: &Novad, path: &str, headers: &[(&str, &str)]) -> Answer {
    let request = Request::get(format!("http://localhost{path}"));
    let request = headers.iter().fold(request, |request, &(k, v)| request.header(k, v));
    over_http2(novad.raw("").await, request.body(Full::default()).unwrap()).await
}

async fn in_both_versions(novad: &Novad, path: &str, headers: &[(&str, &str)]) -> [Answer; 2] {
    [novad.call_with("GET", path, headers, "").await, get_over_http2(novad, path, headers).await]
}

#[tokio::test]
async fn a_head_has_a_limit_on_its_size() {
    let novad = Novad::dev(&[]).await;
    let (under, over) = ("x".repeat(16_000), "x".repeat(16_384));
    for answer in in_both_versions(&novad, TAIL, &[("cookie", &under)]).await {
        answer.expect(200);
    }
    let long_header = in_both_versions(&novad, TAIL, &[("cookie", &over)]).await;
    let long_url = in_both_versions(&novad, &format!("/v1/buckets?after={over}"), &[]).await;
    for answer in long_header.into_iter().chain(long_url) {
        answer.refused(431, "too_large", "16384");
    }
    get_over_http2(&novad, TAIL, &[("cookie", &"x".repeat(40_000))]).await.expect(431);
    let mut huge = novad.raw(format!("GET / HTTP/1.1\r\ncookie: {}", "x".repeat(66_000))).await;
    assert!(response_head(&mut huge).await.starts_with("HTTP/1.1 431"));
}

#[tokio::test]
async fn a_head_has_a_limit_on_its_headers() {
    let novad = Novad::dev(&[]).await;
    // In HTTP/1, `Host` is one more.
    for answer in in_both_versions(&novad, TAIL, &[("a", "b"); 99]).await {
        answer.expect(200);
    }
    let [http1, http2] = in_both_versions(&novad, TAIL, &[("a", "b"); 101]).await;
    http1.expect(431);
    http2.refused(431, "too_large", "100 headers");
}

#[tokio::test]
async fn json_is_refused_at_the_first_level_that_its_route_has_no_use_for() {
    let novad = Novad::dev(&[]).await;
    for (path, opening, cause) in [
        ("records/demo/s", r#"{"records": [{"headers": [["#, "records[0].headers[0][0]: "),
        ("records/demo/s", r#"{"producer": {"id": "#, "producer.id: "),
        ("records/demo/s", r#"{"other": "#, "`other`"),
        ("streams/demo/t", r#"{"timestamping": {"uncapped": "#, "timestamping.uncapped: "),
        ("buckets/b", r#"{"defaults": {"defaults": "#, "`defaults`"),
    ] {
        for nesting in ["[", r#"{"a":"#] {
            let body = opening.to_owned() + &nesting.repeat(3000);
            novad.call("POST", &format!("/v1/{path}"), body).await.refused(400, "invalid", cause);
        }
    }
}

#[tokio::test]
async fn a_body_may_be_saved_with_a_byte_order_mark() {
    let novad = Novad::dev(&[]).await;
    novad
        .call("POST", "/v1/records/demo/s", "\u{feff}{\"records\":\r\n[{}]}\r\n")
        .await
        .expect(200);
    novad.call("PATCH", "/v1/streams/demo/s", "\u{feff}{}").await.expect(200);
}

#[tokio::test]
async fn slow_requests_are_told_so_and_give_their_room_back() {
    let novad = Novad::dev(&[]).await;
    let post = "POST /v1/records/demo/s HTTP/1.1\r\nconnection: close\r\ncontent-length: 9\r\n";
    let (head, body) = (novad.raw(post).await, novad.raw(format!("{post}\r\n{{")).await);
    for (mut slow, status, cause) in [(head, "408", "headers took"), (body, "503", "stalled")] {
        let mut answer = String::new();
        soon(slow.read_to_string(&mut answer)).await.unwrap();
        assert!(answer[9..].starts_with(status) && answer.contains(cause), "{answer}");
    }
    novad.wait_until_used("intake_bytes", 0).await;
}

#[tokio::test]
async fn the_window_of_an_http2_call_follows_its_flag() {
    for (arguments, kib) in [(&[][..], 128u32), (&["--http2-window-kib", "4096"], 4096)] {
        let novad = Novad::dev(arguments).await;
        let mut socket = novad.raw("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").await;
        let mut head = [0; 9];
        soon(socket.read_exact(&mut head)).await.unwrap();
        let mut settings = vec![0; head[2].into()];
        soon(socket.read_exact(&mut settings)).await.unwrap();
        let initial_window = [&[0, 4][..], &(kib << 10).to_be_bytes()].concat();
        assert!(settings.chunks(6).any(|setting| setting == initial_window), "{settings:?}");
    }
}
