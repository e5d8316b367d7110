//! Keys are opaque, in every interface and on every store.

use anyhow::{Context, Result, ensure};
use nova_client::{Batch, BucketOptions, Class, ErrorKind, List, StreamOptions};
use nova_suites::http::Http;
use nova_suites::process::output;
use nova_suites::testbed::{BUCKET, STANDARD_BUCKET};
use nova_suites::{Novad, streams};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::backend::{Backend, settling};
use crate::log::{self, Log};

/// Leaves alone what a server or a store might take for a path.
const ALL_BUT_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.');

crate::on_each_backend!(
    awkward_keys_are_separate_streams_in_every_interface,
    deleting_a_stream_spares_those_whose_keys_start_with_its_own,
);

#[derive(Clone, Copy, Debug)]
enum Interface {
    Grpc,
    Http,
    Cli,
}

const INTERFACES: [Interface; 3] = [Interface::Grpc, Interface::Http, Interface::Cli];

fn awkward_keys() -> Vec<String> {
    let short = [
        "eu/orders",
        "eu/orders/tail",
        "eu%2Forders",
        "#x",
        "a?b",
        "a+b",
        "a b",
        "100%",
        "a\\b",
        "a//b",
        "a/b",
        "a/",
        "/a",
        "a/../b",
        "b",
        "../other/x",
        "A",
        "a",
        "\u{e9}",
        "e\u{301}",
        "-k",
    ];
    let longest = ["ab", "ac"].map(|end| "日".repeat(170) + end);
    let mut keys: Vec<_> = short.map(str::to_owned).into_iter().chain(longest).collect();
    keys.sort();
    keys
}

async fn awkward_keys_are_separate_streams_in_every_interface(backend: Backend) -> Result<()> {
    let (keys, mut star) = (awkward_keys(), backend.star().start().await?);
    log::create_bucket(&star).await?;
    let client = log::client(&star)?;
    client.create_bucket("other", BucketOptions::default()).await?;
    client.stream("other", "x")?.create(StreamOptions::default()).await?;

    let bodies = |key: &str| INTERFACES.map(|interface| format!("{key} by {interface:?}"));
    for (key, creator) in keys.iter().zip(INTERFACES.iter().cycle()) {
        creator.create(&star, key).await.with_context(|| format!("{creator:?} {key:?}"))?;
        for (interface, body) in INTERFACES.iter().zip(bodies(key)) {
            interface.append(&star, key, &body).await.context(body)?;
        }
    }

    let check = async |star: &Novad| {
        for interface in INTERFACES {
            assert_eq!(interface.list(star).await?, keys, "{interface:?}");
            for key in &keys {
                assert_eq!(interface.read(star, key).await?, bodies(key), "{interface:?}");
            }
        }
        let client = log::client(star)?;
        assert_eq!(client.list_streams("other", List::default()).await?.names.len(), 1);
        assert_eq!(client.stream("other", "x")?.tail().await?.tail, 0);
        anyhow::Ok(())
    };
    check(&star).await?;
    star.options = settling(backend.star());
    star.restart().await?;
    log::settled(&star).await?;
    star.restart().await?;
    check(&star).await?;

    star.terminate().await?;
    check_nothing_is_outside_the_store(&backend).await?;
    backend.check_sound().await.map(drop)
}

async fn deleting_a_stream_spares_those_whose_keys_start_with_its_own(
    backend: Backend,
) -> Result<()> {
    let mut star = settling(backend.star()).flag("--audit-interval", "100ms").start().await?;
    log::create_bucket(&star).await?;
    // Long keys are split into folders, so each length near a split is some longer key's start.
    let long = (120..135).map(|length| "k".repeat(length));
    let mut logs = Vec::new();
    for key in ["a", "a/0", "a/b", "ab"].map(str::to_owned).into_iter().chain(long) {
        let mut log = Log::create(&star, &key, Class::Standard).await?;
        log.append(&star, 1).await?;
        logs.push(log);
    }
    log::settled(&star).await?;

    let deleted = logs.remove(0).stream;
    log::client(&star)?.stream_at(deleted.clone()).delete().await?;
    star.restart().await?;
    let client = log::client(&star)?;
    assert_eq!(client.stream_at(deleted).tail().await.unwrap_err().kind, ErrorKind::NotFound);
    let kept: Vec<_> = logs.iter().map(|log| log.stream.name.key.clone()).collect();
    assert_eq!(client.list_streams(BUCKET, List::default()).await?.names, kept);
    for log in &logs {
        log.check(&star).await?;
    }

    star.terminate().await?;
    let names = backend.bucket(STANDARD_BUCKET)?.names("").await?;
    for name in &names {
        let inside = names.iter().find(|other| other.starts_with(&format!("{name}/")));
        ensure!(inside.is_none(), "{name} is a folder of {inside:?}");
    }
    backend.check_sound().await.map(drop)
}

async fn check_nothing_is_outside_the_store(backend: &Backend) -> Result<()> {
    match &backend.minio {
        Some(minio) => {
            let objects = minio.s3.list(STANDARD_BUCKET, "").await?;
            ensure!(objects.iter().all(|object| object.name.starts_with("nova/")), "{objects:?}");
        }
        None => ensure!(std::fs::read_dir(backend.scratch.path())?.count() == 1),
    }
    Ok(())
}

impl Interface {
    async fn create(self, star: &Novad, key: &str) -> Result<()> {
        match self {
            Self::Grpc => {
                drop(log::client(star)?.stream(BUCKET, key)?.create(<_>::default()).await?)
            }
            Self::Http => drop(post(star, "streams", key, json!({})).await?),
            Self::Cli => drop(cli(star, &["stream", "create", &format!("--key={key}")]).await?),
        }
        Ok(())
    }

    async fn append(self, star: &Novad, key: &str, body: &str) -> Result<()> {
        match self {
            Self::Grpc => {
                log::client(star)?.stream(BUCKET, key)?.append(Batch::of_bodies([body])?).await?;
            }
            Self::Http => post(star, "records", key, json!({"records": [{"body": body}]})).await?,
            Self::Cli => {
                let file = tempfile::NamedTempFile::new()?;
                std::fs::write(&file, body)?;
                let path = file.path().display().to_string();
                cli(star, &["append", &format!("--key={key}"), &path]).await?;
            }
        }
        Ok(())
    }

    async fn read(self, star: &Novad, key: &str) -> Result<Vec<String>> {
        match self {
            Self::Grpc => {
                let bodies = streams::bodies(&log::client(star)?.stream(BUCKET, key)?).await?;
                Ok(bodies.into_iter().map(String::from_utf8).collect::<Result<_, _>>()?)
            }
            Self::Http => {
                let key = utf8_percent_encode(key, ALL_BUT_PATHS);
                get_column(star, &format!("records/{BUCKET}/{key}"), "records", "body").await
            }
            Self::Cli => cli(star, &["read", &format!("--key={key}")]).await,
        }
    }

    async fn list(self, star: &Novad) -> Result<Vec<String>> {
        match self {
            Self::Grpc => {
                let listing = log::client(star)?.list_streams(BUCKET, List::default()).await?;
                Ok(listing.names.iter().map(ToString::to_string).collect())
            }
            Self::Http => get_column(star, &format!("streams/{BUCKET}"), "streams", "key").await,
            Self::Cli => cli(star, &["stream", "list"]).await,
        }
    }
}

async fn post(star: &Novad, route: &str, key: &str, body: Value) -> Result<()> {
    let url = format!(
        "{}/v1/{route}/{BUCKET}/{}",
        star.url(),
        utf8_percent_encode(key, NON_ALPHANUMERIC)
    );
    Http::default().post(&url, body.to_string()).await.map(drop)
}

async fn get_column(star: &Novad, path: &str, rows: &str, field: &str) -> Result<Vec<String>> {
    let answer = Http::default().get(&format!("{}/v1/{path}", star.url())).await?;
    let answer: Value = serde_json::from_slice(&answer)?;
    let rows = answer[rows].as_array().with_context(|| answer.to_string())?;
    rows.iter().map(|row| Ok(serde_json::from_value(row[field].clone())?)).collect()
}

async fn cli(star: &Novad, arguments: &[&str]) -> Result<Vec<String>> {
    let mut nova = star.nova()?;
    nova.args(arguments).args(["--bucket", BUCKET]);
    Ok(String::from_utf8(output(nova).await?)?.lines().map(str::to_owned).collect())
}
