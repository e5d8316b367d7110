//! A page on another origin, in headless Chromium, with nothing but `EventSource` and `fetch`.

mod browser;

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use nova_suites::http::Http;
use nova_suites::{Novad, NovadOptions, eventually, scratch_dir};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use self::browser::{Page, Site};

const ROOT_TOKEN: &str = "the-root-token-of-the-browser-suite";
const RECORDS: &str = "/v1/records/b/s";

/// A star with the stream `b/s`, and a token for that stream alone.
struct Scene {
    star: Novad,
    token: String,
    _store: TempDir,
}

impl Scene {
    async fn new(origin: &str, ops: &[&str]) -> Result<Self> {
        let store = scratch_dir()?;
        let options = NovadOptions::on_directory(store.path()).flag("--auth-token", ROOT_TOKEN);
        let star = options.flag("--cors-origins", origin).start().await?;
        call(&star, "POST", "/v1/buckets/b", json!({})).await?;
        call(&star, "POST", "/v1/streams/b/s", json!({})).await?;
        let grant = json!({"bucket": "b", "key": "s", "ops": ops});
        let issued = call(&star, "POST", "/v1/tokens/page", grant).await?;
        let token = issued["token"].as_str().context("no token came")?.to_owned();
        Ok(Self { star, token, _store: store })
    }

    /// The page first appends `append`, unless that is empty, and then follows the stream.
    fn show(&self, site: Site, query: &str, append: &str) -> Result<Page> {
        let url = format!("{}{RECORDS}?{query}", self.star.url());
        site.visit(&[("url", &url), ("token", &self.token), ("append", append)])
    }
}

async fn call(star: &Novad, method: &str, path: &str, body: Value) -> Result<Value> {
    let (http, url) = (Http::with_token(ROOT_TOKEN), star.url() + path);
    let answer = http.call(method.parse()?, &url, body.to_string()).await?;
    Ok(serde_json::from_slice(&answer).unwrap_or_default())
}

/// It looks like an event's end and the start of another.
fn body(seq_num: u64) -> String {
    format!("é {seq_num}\r\n\r\ndata: stray")
}

async fn append(star: &Novad, seq_nums: Range<u64>) -> Result<()> {
    for seq in seq_nums {
        let append = json!({"records": [{"body": body(seq)}], "producer": {"id": "p", "seq": seq}});
        eventually("an append", || call(star, "POST", RECORDS, append.clone())).await?;
    }
    Ok(())
}

fn records(seq_nums: Range<u64>) -> Vec<String> {
    seq_nums.map(|seq_num| format!("{seq_num} {}", body(seq_num))).collect()
}

#[tokio::test]
async fn a_page_sees_each_record_once_through_restarts() -> Result<()> {
    let site = Site::new().await?;
    let mut scene = Scene::new(&site.origin, &["read"]).await?;
    let other = scene.star.options.start().await?;
    append(&scene.star, 0..5).await?;
    let mut page = scene.show(site, "tail_offset=0", "")?;
    page.until("open").await?;

    // The first break comes before the page has had a record.
    for (first, is_graceful) in [(5, true), (35, false), (65, true)] {
        match is_graceful {
            true => ensure!(scene.star.terminate().await?.success()),
            false => scene.star.kill().await?,
        }
        append(&other, first..first + 10).await?;
        // The second of these is a connection that was refused.
        page.until("reconnecting").await?;
        page.until("reconnecting").await?;
        tokio::try_join!(scene.star.restart(), append(&other, first + 10..first + 20))?;
        append(&scene.star, first + 20..first + 30).await?;
        page.until(&format!("record {} ", first + 29)).await?;
    }

    call(&other, "DELETE", "/v1/tokens/page", json!({})).await?;
    page.until("end unauthenticated").await?;
    page.until("closed").await?;
    assert_eq!(page.records(), records(5..95));
    assert!(!scene.star.log().contains(&scene.token));
    Ok(())
}

#[tokio::test]
async fn a_page_waits_for_a_star_that_cannot_serve_it_yet_and_stops_at_its_limit() -> Result<()> {
    let site = Site::new().await?;
    let mut scene = Scene::new(&site.origin, &["read"]).await?;
    append(&scene.star, 0..5).await?;
    scene.star.options = scene.star.options.clone().flag("--max-sse-connections", 1);
    scene.star.restart().await?;
    let occupant = format!(
        "GET {RECORDS} HTTP/1.1\r\nauthorization: Bearer {ROOT_TOKEN}\r\n\
         accept: text/event-stream\r\n\r\n"
    );
    let mut socket = TcpStream::connect(scene.star.address()).await?;
    socket.write_all(occupant.as_bytes()).await?;
    socket.peek(&mut [0]).await?;

    let mut page = scene.show(site, "limit=3", "")?;
    page.until("reconnecting").await?;
    assert_eq!(page.seen, ["open", "reconnecting"]);
    drop(socket);
    page.until("end finished").await?;
    page.until("closed").await?;
    assert_eq!(page.records(), records(0..3));
    Ok(())
}

#[tokio::test]
async fn a_page_gets_what_its_origin_and_its_token_allow() -> Result<()> {
    for (is_listed, op, expected, tail) in [
        (true, "append", ["append 200 stored", "closed"], 1),
        (true, "read", ["append 403 forbidden", "open"], 0),
        (false, "append", ["append blocked", "closed"], 0),
        (false, "read", ["append blocked", "closed"], 0),
    ] {
        let site = Site::new().await?;
        let origin = if is_listed { &site.origin } else { "https://app.test" };
        let scene = Scene::new(origin, &[op]).await?;
        let mut page = scene.show(site, "", "from the page")?;
        page.until(expected[1]).await?;
        assert_eq!(page.seen, expected);
        assert_eq!(call(&scene.star, "GET", "/v1/tail/b/s", json!({})).await?["tail"], tail);
    }
    Ok(())
}
