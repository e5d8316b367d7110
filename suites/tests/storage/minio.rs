//! The S3 back end against MinIO itself.

use std::sync::Arc;

use anyhow::{Result, ensure};
use nova_runtime_real::store;
use nova_star::ports::{ListRequest, StoreError, Stores, Version};
use nova_suites::{Lag, Minio, NovadOptions, PATIENCE, Proxy, S3};

use crate::contract::{EXPRESS_BUCKETS, Subject};

const BUCKETS: [&str; 3] = ["standard", EXPRESS_BUCKETS[0], EXPRESS_BUCKETS[1]];

fn open(s3: &S3, spec: &str) -> Result<Arc<dyn Stores>> {
    let variables = s3.environment().into_iter().map(|(name, value)| (name.to_owned(), value));
    Ok(store::open_with_variables(&spec.parse()?, variables)?)
}

/// MinIO drops a connection after a 412 without saying so, which fails some later request. A star
/// would send that again. Here the proxy, which injects nothing, keeps it from happening.
async fn subject() -> Result<Subject> {
    let minio = Minio::start(&BUCKETS).await?;
    let proxy = Proxy::start_built_in(&minio, Lag::None)?;
    // The longest prefix, beside a neighbour whose names start the same way.
    let prefix = format!("Tenant 1/{}", "p".repeat(114));
    minio.s3.put("standard", &format!("{prefix}2/fleet"), "another store's").await?;
    Ok(Subject::new(open(&proxy.s3, &format!("s3://standard/{prefix}"))?, (proxy, minio)))
}

mod contract {
    contract_tests!(super::subject().await.unwrap());
}

#[tokio::test]
async fn a_missing_bucket_is_never_a_missing_key() -> Result<()> {
    let minio = Minio::start(&BUCKETS).await?;
    let bucket = open(&minio.s3, "s3://standard")?.express("never-made")?;
    let version = Version { e_tag: Some("\"0\"".to_owned()), generation: None };
    let list = ListRequest { prefix: "slots/".to_owned(), limit: 1, ..ListRequest::default() };
    let errors = [
        ("get", bucket.get("fences/1", None).await.err()),
        ("ranged get", bucket.get("fences/1", Some(0..0)).await.err()),
        ("list", bucket.list(&list).await.err()),
        ("delete", bucket.delete(&["slots/1/a".to_owned()]).await.err()),
        ("create", bucket.put("slots/1/a", vec![], None).await.err()),
        ("replace", bucket.put("slots/1/a", vec![], Some(&version)).await.err()),
    ];
    for (verb, error) in errors {
        ensure!(matches!(error, Some(StoreError::Misconfigured(_))), "{verb}: {error:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_star_names_the_mistake_in_its_store_and_exits() -> Result<()> {
    let minio = Minio::start(&BUCKETS).await?;
    let on = |location| NovadOptions::on_s3(&minio.s3, location);
    let cases = [
        (on("mistyped/nova"), "does not exist"),
        (on("standard/nova").variable("AWS_SECRET_ACCESS_KEY", "wrong"), "SignatureDoesNotMatch"),
    ];
    for (options, reason) in cases {
        let mut star = options.spawn()?;
        ensure!(star.exited_within(PATIENCE).await?.code() == Some(1));
        ensure!(star.log().contains(reason), "the log does not say {reason:?}");
    }
    Ok(())
}

/// Payloads are not signed, so the checksum alone guards them on their way.
#[tokio::test]
async fn minio_checks_the_crc_of_a_payload() -> Result<()> {
    let minio = Minio::start(&BUCKETS).await?;
    let request = hyper::Request::put(minio.s3.put_url("standard", "a")?)
        .header("x-amz-checksum-crc64nvme", "AAAAAAAAAAA=")
        .body("not what was summed".into())?;
    let answer = nova_suites::http::Http::default().send(request).await?;
    let body = String::from_utf8_lossy(answer.body());
    ensure!(body.contains("ChecksumMismatch"), "{}: {body}", answer.status());
    Ok(())
}
