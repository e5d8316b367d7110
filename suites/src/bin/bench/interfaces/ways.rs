//! Writing lines to stream 0 and reading them back, through each interface.

use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use nova_client::{Client, ProducerOptions, Read, StreamHandle};
use nova_suites::http::Http;
use nova_suites::process::output;
use nova_suites::{Novad, streams};
use serde::Deserialize;
use serde_json::json;
use tokio::io::AsyncReadExt;

use super::lines::Lines;
use crate::drive::{Door, NAMESPACE};

const REQUESTS_AT_ONCE: usize = 32;

fn handle(star: &Novad) -> Result<StreamHandle> {
    Ok(Client::connect([star.url()])?.stream(NAMESPACE, &streams::key(0))?)
}

fn cli(star: &Novad, verb: &str) -> Result<tokio::process::Command> {
    let mut nova = star.nova()?;
    nova.args([verb, "--bucket", NAMESPACE, "--key", &streams::key(0)]);
    Ok(nova.into())
}

pub async fn sdk_append(star: &Novad, lines: &Lines) -> Result<()> {
    let producer = handle(star)?.producer(ProducerOptions::default()).await?;
    for line in lines.iter() {
        producer.submit(line).await?;
    }
    Ok(producer.close().await.map(drop)?)
}

pub async fn sdk_read(star: &Novad, lines: &Lines) -> Result<()> {
    let read = Read { limit: Some(lines.count() as u64), ..Read::default() };
    let (mut pages, mut expected) = (handle(star)?.subscribe(read).await?, lines.iter());
    while let Some(page) = pages.next_page().await? {
        ensure!(page.records().all(|record| Some(record.body) == expected.next()), "a wrong line");
    }
    lines.check_count(lines.count() - expected.count())
}

pub async fn cli_append(star: &Novad, file: &Path) -> Result<()> {
    let mut append = cli(star, "append")?;
    append.arg(file);
    output(append).await.map(drop)
}

pub async fn cli_read(star: &Novad, lines: &Lines) -> Result<()> {
    let mut read = cli(star, "read")?.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut printed = read.stdout.take().context("no pipe")?;
    let mut block = vec![0; lines.block.len()];
    for _ in 0..lines.blocks {
        printed.read_exact(&mut block).await?;
        ensure!(block == lines.block.as_bytes(), "nova read printed other lines");
    }
    ensure!(printed.read(&mut block).await? == 0, "nova read printed too much");
    ensure!(read.wait().await?.success(), "nova read failed");
    Ok(())
}

/// Every batch is the same, so their order does not matter.
pub async fn http_append(door: Door, lines: &Lines) -> Result<()> {
    let records: Vec<_> = lines.block.lines().map(|body| json!({ "body": body })).collect();
    let (http, batch) = (Http::default(), Bytes::from(json!({ "records": records }).to_string()));
    let url = format!("http://{}{}", door.address, door.records_path(0));
    let appends = stream::iter(0..lines.blocks).map(|_| http.post(&url, batch.clone()));
    appends.buffer_unordered(REQUESTS_AT_ONCE).map_ok(drop).try_collect().await
}

#[derive(Deserialize)]
struct Page<'a> {
    #[serde(borrow)]
    records: Vec<Record<'a>>,
}

#[derive(Deserialize)]
struct Record<'a> {
    body: &'a str,
}

pub async fn http_read(door: Door, lines: &Lines) -> Result<()> {
    let (http, mut expected, mut read, count) = (Http::default(), lines.iter(), 0, lines.count());
    while read < count {
        let path = format!("{}?seq_num={read}", door.records_path(0));
        let json = door.call(&http, "GET", &path, String::new()).await?;
        let Page { records } = serde_json::from_slice(&json)?;
        ensure!(!records.is_empty(), "the stream ends at {read}");
        ensure!(
            records.iter().all(|it| Some(it.body.as_bytes()) == expected.next()),
            "a wrong line"
        );
        read += records.len();
    }
    Ok(())
}

/// Counts the events without decoding them. Each has three lines.
pub async fn sse_read(door: Door, lines: &Lines) -> Result<()> {
    /// Those of the `retry` before the records, and of the `end` after them.
    const OTHER_LINES: usize = 2 + 3;
    let path = format!("{}?seq_num=0&limit={}", door.records_path(0), lines.count());
    let request = door.request("GET", &path, "").header("accept", "text/event-stream");
    let chunks = Http::default().stream(request.body(Bytes::new())?).await?;
    let count = async |sum, chunk: Bytes| {
        let is_comment = chunk.starts_with(b":\n\n");
        Ok(sum + memchr::memchr_iter(b'\n', &chunk).count() - 2 * usize::from(is_comment))
    };
    lines.check_count(chunks.try_fold(0, count).await?.saturating_sub(OTHER_LINES) / 3)
}
