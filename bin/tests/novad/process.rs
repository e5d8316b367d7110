//! Flags, start-up and shutdown.

use anyhow::ensure;
use nova_suites::{PATIENCE, Signal, eventually, scratch_dir};

use crate::harness::{Novad, READERS, Record, WRITERS, refuses, spawn};

#[tokio::test]
async fn without_a_token_it_refuses_to_listen_beyond_loopback() {
    for address in ["0.0.0.0:0", "[::]:0"] {
        refuses(&["--dev", "--listen", address], "only on loopback").await;
    }
}

#[tokio::test]
async fn a_wildcard_address_needs_a_name_and_warns_without_tls() {
    let exposed =
        ["--dev", "--listen", "0.0.0.0:0", "--auth-token", "a-root-token-for-this-one-test"];
    refuses(&exposed, "give --advertise").await;
    let novad = Novad::start(&[&exposed[..], &["--advertise", "127.0.0.1:1"]].concat()).await;
    assert!(novad.process.log().contains("without --tls-cert"));
}

#[tokio::test]
async fn it_says_why_it_will_not_start() {
    let directory = scratch_dir().unwrap();
    let file = directory.path().join("file");
    std::fs::write(&file, "").unwrap();
    let (file, running) = (file.to_str().unwrap(), Novad::dev(&[]).await);
    refuses(&["--store", file], file).await;
    refuses(&["--dev", "--store", file], "--dev keeps nothing").await;
    for (flag, value, cause) in [
        ("--listen", &*running.address, "cannot listen on"),
        ("--advertise", "no-port", "a host and a port"),
        ("--advertise", "0.0.0.0:8080", "wildcard"),
        ("--cors-origins", "app.test", "such as https://"),
        ("--cors-origins", "*", "needs --auth-token"),
        ("--s3-express-buckets", "a", "zone=bucket"),
        ("--s3-express-buckets", "a=a", "--s3-express-buckets"),
        ("--express-quorum", "1", "--express-quorum"),
        ("--drain-delay", "soon", "--drain-delay"),
        ("--s3-memory-buffer-mib", "0", "--s3-memory-buffer-mib"),
    ] {
        refuses(&["--dev", flag, value], cause).await;
    }
}

#[tokio::test]
async fn every_flag_has_its_variable() {
    let mut help = spawn(&["--help"], &[]);
    help.exited_within(PATIENCE).await.unwrap();
    let help = help.log();
    let flags = help.lines().filter_map(|line| line.strip_prefix("      --")?.split(' ').next());
    let variables: Vec<_> = flags.map(|flag| flag.to_uppercase().replace('-', "_")).collect();
    assert!(variables.len() >= 20, "{help}");
    for variable in variables {
        let is_named = ["=", "]"].iter().any(|end| help.contains(&format!("NOVA_{variable}{end}")));
        assert!(is_named, "--help lacks NOVA_{variable}");
    }

    let novad = Novad::when_ready(spawn(&[], &[("NOVA_DEV", "1"), ("NOVA_ZONE", "north")])).await;
    novad.get("/v1/buckets/demo").await.expect(200);
    assert_eq!(novad.get("/v1/fleet").await.expect(200)["stars"][0]["zone"], "north");
}

#[tokio::test]
async fn it_is_quiet_when_all_is_well() {
    let mut novad = Novad::dev(&[]).await;
    let at_start = novad.process.log();
    novad.append(&["a"]).await;
    novad.get("/v1/tail/demo/missing").await.expect(404);
    assert_eq!(novad.process.log(), at_start);
    novad.process.signal(Signal::INT).unwrap();
    assert!(novad.process.exited_within(PATIENCE).await.unwrap().success());
    assert!(!novad.process.log().contains("WARN"));
}

#[tokio::test]
async fn a_draining_star_serves_and_is_not_ready() {
    let mut novad = Novad::dev(&["--drain-delay", "1h"]).await;
    novad.get("/readyz").await.expect(200);
    novad.process.signal(Signal::TERM).unwrap();
    let not_ready = || async {
        ensure!(novad.get("/readyz").await.status == 503);
        Ok(())
    };
    eventually("/readyz to fail", not_ready).await.unwrap();
    novad.get("/healthz").await.expect(200);
    novad.append(&["still served"]).await;

    let _stalled =
        novad.raw("POST /v1/records/demo/s HTTP/1.1\r\ncontent-length: 9\r\n\r\n{").await;
    assert!(novad.process.terminate().await.unwrap().success(), "a second signal ends the delay");
}

#[tokio::test]
async fn stars_that_share_a_directory_serve_each_others_streams() {
    let store = scratch_dir().unwrap();
    let holder = Novad::on_directory(store.path(), &[]).await.with_stream().await;
    let other = Novad::on_directory(store.path(), &[]).await;
    let record = Record::of("x".repeat(600_000));
    for (writer, reader) in WRITERS.into_iter().zip(READERS) {
        let seq_num = other.write(writer, "s", std::slice::from_ref(&record)).await.unwrap();
        let start = nova_model::Start::SeqNum(seq_num);
        let read = nova_model::Read { start, limit: Some(1), ..Default::default() };
        assert!(other.read(reader, "s", read).await.unwrap() == [(seq_num, record.clone())]);
    }
    let fleet = other.get("/v1/fleet").await.expect(200);
    assert_eq!(fleet["stars"].as_array().unwrap().len(), 2, "{fleet}");
    assert_eq!(fleet["chains"][0]["holder"], holder.address, "it took over instead of forwarding");

    drop(holder);
    assert_eq!(other.get("/v1/tail/demo/s").await.expect(200)["tail"], 4);
}
