//! `/metrics` and the log.

use std::collections::BTreeSet;

use http_body_util::BodyExt;
use nova_suites::{PATIENCE, scratch_dir};
use serde_json::{Value, json};

use crate::harness::{Novad, guarded, response_head, spawn};

async fn scrape(novad: &Novad) -> String {
    let (head, body) = novad.send("GET", "/metrics", &[], String::new()).await.into_parts();
    assert_eq!(head.headers["content-type"], "text/plain; version=0.0.4; charset=utf-8");
    String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap()
}

#[tokio::test]
async fn a_scrape_shows_the_stars_work_and_the_edges_caps() {
    let novad = Novad::dev(&["--max-sse-connections", "1"]).await;
    novad.append(&["a", "b"]).await;
    let follow =
        "GET /v1/records/demo/s HTTP/1.1\r\nHost: localhost\r\nAccept: text/event-stream\r\n\r\n";
    let mut first = novad.raw(follow).await;
    response_head(&mut first).await;
    response_head(&mut novad.raw(follow).await).await;
    let text = scrape(&novad).await;
    for line in [
        r#"nova_appended_records_total{class="standard"} 2"#,
        r#"nova_budget_used{budget="sse_connections"} 1"#,
        r#"nova_sheds_total{budget="sse_connections"} 1"#,
        r#"nova_sheds_total{budget="connections"} 0"#,
    ] {
        assert!(text.lines().any(|found| found == line), "no {line} in\n{text}");
    }
}

#[tokio::test]
async fn a_scrape_needs_the_monitor_op() {
    let novad = guarded(&[]).await;
    novad.get("/metrics").await.expect(401);
    for (op, status) in [("monitor", 200), ("read", 403)] {
        let token = novad.issue(op, json!({"ops": [op]})).await;
        novad.call_as(&token, "GET", "/metrics", "").await.expect(status);
    }
}

#[tokio::test]
async fn the_manual_and_the_alerts_name_the_metrics_that_exist() {
    let text = scrape(&Novad::dev(&[]).await).await;
    let served = text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    let named_in = |text: &'static str| {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let names = words.filter(|word| word.starts_with("nova_") && *word != "nova_star");
        names.map(|name| name.trim_end_matches("_bucket")).collect::<BTreeSet<_>>()
    };
    let documented = named_in(include_str!("../../../docs/operations.md"));
    assert_eq!(documented, served.collect());
    assert!(named_in(include_str!("../../../deploy/alerts.yml")).is_subset(&documented));
}

/// Requests, their errors, settles and audits are not the operator's concern.
#[tokio::test]
async fn the_log_says_nothing_between_start_and_stop_when_all_is_well() {
    let arguments = ["--audit-interval", "20ms", "--denorm-age-cap", "20ms"];
    let mut novad = Novad::dev(&arguments).await;
    let started = novad.process.log();
    novad.append(&["a", "b"]).await;
    novad.get("/v1/records/demo/s").await.expect(200);
    novad.get("/v1/tail/demo/missing").await.expect(404);
    novad.call("POST", "/v1/records/demo/s", "not JSON").await.expect(400);
    novad.trim(2).await;
    novad.call("DELETE", "/v1/streams/demo/s", "").await.expect(200);
    let has_settled = || async {
        let text = scrape(&novad).await;
        let settled = text.contains(r#"nova_chain_backlog_flights{chain="0",class="standard"} 0"#);
        anyhow::ensure!(settled, "{text}");
        Ok(())
    };
    nova_suites::eventually("the flights to settle", has_settled).await.unwrap();
    assert_eq!(novad.process.log(), started);

    assert!(novad.process.terminate().await.unwrap().success());
    let log = novad.process.log();
    assert!(log.lines().all(|line| line.contains(" INFO ")), "{log}");
}

fn json_lines(log: &str) -> Vec<Value> {
    log.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

#[tokio::test]
async fn a_json_log_has_one_object_on_each_line() {
    let process = spawn(&["--dev"], &[("NOVA_LOG_FORMAT", "json")]);
    process.wait_for_log(r#""message":"ready""#).await.unwrap();
    let lines = json_lines(&process.log());
    let opened = lines.iter().find(|line| line["message"] == "opened").unwrap();
    assert_eq!((&opened["level"], &opened["class"]), (&json!("INFO"), &json!("standard")));
    assert!(opened["timestamp"].is_string());

    let scratch = scratch_dir().unwrap();
    let file = scratch.path().join("a \"file\"\nand no folder");
    std::fs::write(&file, "").unwrap();
    let mut refused = spawn(&["--store", file.to_str().unwrap(), "--log-format", "json"], &[]);
    assert!(!refused.exited_within(PATIENCE).await.unwrap().success());
    assert_eq!(json_lines(&refused.log()).pop().unwrap()["level"], "ERROR");
}
