//! Tokens and TLS.

use nova_suites::tls::{Authority, TlsFiles};
use serde_json::json;

use crate::harness::{Novad, ROOT, soon};
use crate::run::Nova;

#[tokio::test]
async fn tokens_are_created_used_listed_and_revoked() {
    let star = Novad::start(&["--dev", "--auth-token", ROOT]).await;
    let anyone = Nova::at(&[&star]);
    anyone.run("fleet").await.fails_with(&["error[unauthenticated]", "NOVA_TOKEN"]);
    // As it comes out of a file.
    let root = anyone.with("NOVA_TOKEN", &format!("{ROOT}\r\n"));
    assert!(!root.text("--help").await.contains(ROOT));
    root.text("bucket update demo --create-on-append").await;

    let writer = root.text("token create w --bucket demo --key s --ops append").await;
    let writer = anyone.with("NOVA_TOKEN", &writer);
    let scope = "--bucket demo --key-prefix s --ops read,monitor";
    let reader = format!("token create r {scope} --expires-at 2999-01-01T02:00:00+02:00");
    let reader = root.json(&reader).await["token"].as_str().unwrap().to_owned();
    let listed = json!({"id": "r", "bucket": "demo", "key_prefix": "s", "ops": ["read", "monitor"],
        "expires_at": "2999-01-01T00:00:00Z"});
    assert_eq!(
        root.json("token list --limit 1").await,
        json!({"tokens": [listed], "has_more": true})
    );
    assert_eq!(root.text("token list").await.lines().count(), 3);

    // The right to append is enough for a producer, even where it has to create the stream.
    writer.pipe("hello", "append @").await.text();
    writer.pipe("hello", "append -b demo -k other").await.fails_with(&["error[forbidden]"]);
    writer.run("read @").await.fails_with(&["error[forbidden]", "op read"]);
    assert_eq!(root.text("stream list -b demo").await, "s\n");

    let mut follower = anyone.spawn(&format!("read @ --follow --token {reader}"));
    let mut lines = follower.lines();
    assert_eq!(soon(lines.next_line()).await.unwrap().unwrap(), "hello");
    root.text("token revoke r").await;
    let ended = follower.end().await;
    ended.fails_with(&["error[unauthenticated]", "revoked"]);
    assert!(!ended.stderr.contains(&reader));
}

#[tokio::test]
async fn a_misplaced_or_malformed_token_is_not_repeated() {
    for (variable, value, cause) in [
        ("NOVA_TOKEN", "hunter2\u{e9}", "printable ASCII"),
        ("NOVA_ENDPOINT", "http://me:hunter2@127.0.0.1:1", "more than a host"),
    ] {
        let nova = Nova::at(&[]).with("NOVA_ENDPOINT", "http://127.0.0.1:1");
        let ended = nova.with(variable, value).run("fleet").await;
        ended.fails_with(&[cause]);
        assert!(!ended.stderr.contains("hunter2"), "{}", ended.stderr);
    }
}

#[tokio::test]
async fn https_verifies_the_authority_and_the_name() {
    let authority = Authority::new().unwrap();
    let files = TlsFiles::new(&authority, &["star.test"]).unwrap();
    let other = TlsFiles::new(&Authority::new().unwrap(), &["star.test"]).unwrap();
    let star = Novad::with_tls(&files, &["--dev", "--auth-token", ROOT]).await;
    let plain = Nova::at(&[&star]).with("NOVA_TOKEN", ROOT).with("NOVA_RETRY_FOR", "0s");
    let nova = plain.with("NOVA_ENDPOINT", &format!("https://{}", star.address));
    let list = |ca: &std::path::Path| format!("bucket list --tls-ca {}", ca.display());
    let named = nova.with("NOVA_TLS_SERVER_NAME", "star.test");

    assert_eq!(named.text(&list(&files.ca)).await, "demo\n");
    nova.run(&list(&files.ca)).await.fails_with(&["not valid for name", "--tls-server-name"]);
    named.run(&list(&other.ca)).await.fails_with(&["UnknownIssuer", "--tls-ca"]);
    named.run(&list(&files.key)).await.fails_with(&["no PEM certificate"]);
    plain.run("bucket list").await.fails_with(&["use https://"]);
    plain.run(&list(&files.ca)).await.fails_with(&["needs https://"]);

    std::fs::write(&other.ca, format!("\u{feff}{}", authority.pem().replace('\n', "\r\n")))
        .unwrap();
    assert_eq!(named.text(&list(&other.ca)).await, "demo\n");
    if cfg!(target_os = "linux") {
        let as_system = named.with("SSL_CERT_FILE", files.ca.to_str().unwrap());
        assert_eq!(as_system.text("bucket list").await, "demo\n");
    }
}
