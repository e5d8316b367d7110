//! TLS for clients and between stars.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::Full;
use hyper::Request;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use nova_suites::tls::{Authority, TlsFiles};
use nova_suites::{eventually, scratch_dir};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::harness::{Answer, Novad, over_http2, refuses, soon};

const NAMES: &[&str] = &["localhost", "127.0.0.1"];

async fn connect(
    novad: &Novad,
    trusted: &Authority,
    protocol: &str,
) -> std::io::Result<TlsStream<TcpStream>> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(trusted.pem().as_bytes()).unwrap()).unwrap();
    let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap();
    let mut config = config.with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![protocol.into()];
    let (name, socket) = ("localhost".try_into().unwrap(), novad.raw("").await);
    let socket = soon(TlsConnector::from(Arc::new(config)).connect(name, socket)).await?;
    assert_eq!(socket.get_ref().1.alpn_protocol(), Some(protocol.as_bytes()));
    Ok(socket)
}

async fn call(novad: &Novad, trusted: &Authority, method: &str, path: &str, body: &str) -> Answer {
    let socket = connect(novad, trusted, "h2").await.unwrap();
    let request = Request::builder().method(method).uri(format!("https://localhost{path}"));
    over_http2(socket, request.body(body.to_owned().into()).unwrap()).await
}

#[tokio::test]
async fn the_port_speaks_both_versions_of_http_and_tells_a_plain_client_to_use_tls() {
    let authority = Authority::new().unwrap();
    let files = TlsFiles::new(&authority, NAMES).unwrap();
    for path in [&files.certificate, &files.key, &files.ca] {
        let pem = std::fs::read_to_string(path).unwrap();
        std::fs::write(path, format!("\u{feff}{}", pem.trim().replace('\n', "\r\n"))).unwrap();
    }
    let novad = Novad::with_tls(&files, &["--dev"]).await;
    call(&novad, &authority, "GET", "/v1/buckets/demo", "").await.expect(200);

    let socket = TokioIo::new(connect(&novad, &authority, "http/1.1").await.unwrap());
    let (mut calls, connection) = http1::handshake(socket).await.unwrap();
    tokio::spawn(connection);
    let request = Request::get("/readyz").body(Full::<Bytes>::default()).unwrap();
    assert_eq!(soon(calls.send_request(request)).await.unwrap().status(), 200);

    novad.get("/v1/buckets/demo").await.refused(400, "invalid", "https://");
}

#[tokio::test]
async fn a_handshake_that_stalls_is_closed() {
    let files = TlsFiles::new(&Authority::new().unwrap(), NAMES).unwrap();
    let novad = Novad::with_tls(&files, &["--dev"]).await;
    for mut stalled in [novad.raw("").await, novad.raw([0x16, 3, 1]).await] {
        assert_eq!(soon(stalled.read(&mut [0])).await.unwrap(), 0);
    }
}

#[tokio::test]
async fn new_certificates_are_taken_up_and_broken_ones_are_not() {
    let (old, new) = (Authority::new().unwrap(), Authority::new().unwrap());
    let files = TlsFiles::new(&old, NAMES).unwrap();
    let novad = Novad::with_tls(&files, &["--dev"]).await;
    let mut opened_before = connect(&novad, &old, "http/1.1").await.unwrap();

    let renewed = new.issue(NAMES).unwrap();
    for (certificate, warning) in
        [(&renewed.certificate[..200], "cut short"), (&renewed.certificate[..], "does not go with")]
    {
        std::fs::write(&files.certificate, certificate).unwrap();
        novad.process.wait_for_log(warning).await.unwrap();
        connect(&novad, &old, "h2").await.expect(warning);
    }
    std::fs::write(&files.key, &renewed.key).unwrap();
    let renewal = || async { Ok(connect(&novad, &new, "h2").await?) };
    eventually("the new certificate", renewal).await.unwrap();
    connect(&novad, &old, "h2").await.unwrap_err();

    opened_before.write_all(b"GET /healthz HTTP/1.1\r\n\r\n").await.unwrap();
    let mut status = [0; 12];
    soon(opened_before.read_exact(&mut status)).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 200");
}

#[tokio::test]
async fn files_that_cannot_be_used_are_named_and_never_quoted() {
    let authority = Authority::new().unwrap();
    let [files, other] = [(); 2].map(|()| TlsFiles::new(&authority, NAMES).unwrap());
    let [(_, certificate), (_, key), _] = files.flags();
    let [(_, unrelated), (_, damaged), _] = other.flags();
    let pem = std::fs::read_to_string(&key).unwrap();
    std::fs::write(&damaged, pem.replace('\n', " ")).unwrap();
    for (certificate, key, cause) in [
        (&*certificate, "/nowhere", "--tls-key /nowhere"),
        (&key, &key, "no PEM certificate"),
        (&unrelated, &key, "does not go with"),
        (&certificate, &damaged, "no whole, unencrypted PEM key\n"),
    ] {
        refuses(&["--dev", "--tls-cert", certificate, "--tls-key", key], cause).await;
    }
    refuses(&["--dev", "--tls-cert", &certificate], "--tls-key").await;
    refuses(&["--dev", "--tls-ca", &certificate], "--tls-cert").await;
}

/// One star holds a stream, with a certificate of `issuer`'s for `names`. Another star, which trusts
/// `trusted`, appends to it. Gives that star's log, and whether it left the stream with its holder.
async fn forwards(
    (issuer, names): (&Authority, &[&str]),
    trusted: &Authority,
    arguments: &[&str],
) -> (bool, String) {
    let store = scratch_dir().unwrap();
    let store = ["--store", store.path().to_str().unwrap()];
    let files = [TlsFiles::new(issuer, names).unwrap(), TlsFiles::new(trusted, NAMES).unwrap()];
    let holder = Novad::with_tls(&files[0], &store).await;
    let append = json!({"records": [{"body": "x".repeat(600_000)}]}).to_string();
    call(&holder, issuer, "POST", "/v1/buckets/b", r#"{"create_on_append": true}"#)
        .await
        .expect(201);
    call(&holder, issuer, "POST", "/v1/records/b/s", &append).await.expect(200);

    let other = Novad::with_tls(&files[1], &[&store, arguments].concat()).await;
    let appended = call(&other, trusted, "POST", "/v1/records/b/s", &append).await;
    let fleet = call(&other, trusted, "GET", "/v1/fleet", "").await;
    let is_forwarded =
        appended.status == 200 && fleet.json["chains"][0]["holder"] == holder.address;
    (is_forwarded, other.process.log())
}

#[tokio::test]
async fn stars_verify_each_other() {
    let (ours, theirs) = (Authority::new().unwrap(), Authority::new().unwrap());
    let shared_name: &[&str] = &["localhost", "stars.test"];
    let (by_address, by_name, wrong_name, wrong_issuer) = tokio::join!(
        forwards((&ours, NAMES), &ours, &[]),
        forwards((&ours, shared_name), &ours, &["--tls-server-name", "stars.test"]),
        forwards((&ours, shared_name), &ours, &[]),
        forwards((&theirs, NAMES), &ours, &[]),
    );
    for (is_forwarded, log) in [by_address, by_name] {
        assert!(is_forwarded && !log.contains("no TLS"), "{log}");
    }
    for ((is_forwarded, log), cause) in [(wrong_name, "not valid for"), (wrong_issuer, "Issuer")] {
        assert!(!is_forwarded && log.contains(cause) && log.contains("--tls-ca"), "{log}");
    }
}
