//! schemathesis makes requests from a star's `/openapi.json`, and holds the answers to it.

use std::time::Duration;

use anyhow::{Result, ensure};
use nova_suites::http::Http;
use nova_suites::process::command;
use nova_suites::{NovadOptions, Process, scratch_dir};

const ROOT_TOKEN: &str = "the-root-token-of-the-openapi-suite";
const TIME_MAX: Duration = Duration::from_secs(600);
const HOOKS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/openapi/hooks.py");
const SETTINGS: &str = include_str!("schemathesis.toml");

/// `parameters` are TOML lines that fix parameters, and `arguments` go to `schemathesis run`.
async fn check(parameters: &str, arguments: &[&str]) -> Result<()> {
    let scratch = scratch_dir()?;
    let mut star = NovadOptions::on_directory(&scratch.path().join("store"))
        .flag("--auth-token", ROOT_TOKEN)
        .flag("--s3-express-buckets", "a=a,b=b")
        .start()
        .await?;
    let records = r#"{"records": [{"body": "a", "headers": [["k", "v"]]},
        {"body_base64": "/w==", "headers_base64": [["/w==", ""]]}]}"#;
    for (path, body) in [("buckets/b", ""), ("streams/b/s", ""), ("records/b/s", records)] {
        Http::with_token(ROOT_TOKEN).post(&format!("{}/v1/{path}", star.url()), body).await?;
    }

    std::fs::write(scratch.path().join("schemathesis.toml"), [SETTINGS, parameters].concat())?;
    let mut run = command("schemathesis");
    run.current_dir(scratch.path()).env("HOME", scratch.path());
    run.env("SCHEMATHESIS_HOOKS", HOOKS).env("PYTHONDONTWRITEBYTECODE", "1");
    run.args(["run", &format!("{}/openapi.json", star.url())]).args(arguments);
    run.args(["--header", &format!("Authorization: Bearer {ROOT_TOKEN}")]);
    let mut run = Process::spawn("schemathesis", run)?;
    ensure!(run.exited_within(TIME_MAX).await?.success(), "{}", run.log());
    star.ensure_running()
}

#[tokio::test]
async fn every_route_keeps_to_the_document() -> Result<()> {
    check("", &[]).await
}

/// Names that are made up seldom get past `not_found`.
#[tokio::test]
async fn the_routes_of_a_stream_that_exists_keep_to_the_document() -> Result<()> {
    let names = "\"path.bucket\" = \"b\"\n\"path.key\" = \"s\"\n";
    let only = ["--include-path-regex", "bucket\\}", "--exclude-method", "DELETE"];
    // These two would leave no record for reads to show, or throttle the appends.
    let rest =
        ["--exclude-operation-id-regex", "trim|update_stream", "--phases", "coverage,fuzzing"];
    check(names, &[only, rest].concat()).await
}
