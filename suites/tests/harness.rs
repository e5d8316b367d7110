//! The suites prove nothing unless the proxy's faults are what they claim to be.

use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use hyper::{Request, StatusCode};
use nova_suites::http::Http;
use nova_suites::{Counters, Lag, Minio, Mode, Proxy, eventually};
use tokio::time::timeout;

const BUCKET: &str = "first";
const OTHER_BUCKET: &str = "second";

async fn start() -> Result<(Minio, Proxy)> {
    let minio = Minio::start(&[BUCKET, OTHER_BUCKET]).await?;
    let proxy = Proxy::start_built_in(&minio, Lag::None)?;
    Ok((minio, proxy))
}

async fn create(proxy: &Proxy, name: &str, body: &'static str) -> Result<StatusCode> {
    let request = Request::put(proxy.s3.put_url(BUCKET, name)?).header("if-none-match", "*");
    Ok(Http::default().send(request.body(Bytes::from(body))?).await?.status())
}

#[tokio::test]
async fn requests_pass_through_and_are_counted() -> Result<()> {
    let (minio, proxy) = start().await?;
    proxy.s3.put(BUCKET, "a/b", "12345").await?;
    assert_eq!(proxy.s3.get(BUCKET, "a/b").await?, "12345");
    let expected = Counters { puts: 1, gets: 1, bytes_in: 5, bytes_out: 5, ..Counters::default() };
    assert_eq!(proxy.counters().await?, expected);

    proxy.reset_counters().await?;
    assert_eq!(proxy.s3.bytes_in(BUCKET).await?, 5);
    let counters = proxy.counters().await?;
    assert_eq!((counters.lists, counters.requests()), (1, 1));

    minio.s3.remove_bucket(BUCKET).await?;
    assert!(proxy.s3.list(BUCKET, "").await.is_err());
    Ok(())
}

#[tokio::test]
async fn only_a_lost_reply_stores_what_it_fails() -> Result<()> {
    const WRITES: usize = 60;
    let (minio, proxy) = start().await?;
    for (mode, status) in
        [(Mode::Down, 503), (Mode::Flaky, 500), (Mode::LoseReply, 500), (Mode::Conflict, 409)]
    {
        proxy.set_mode(mode).await?;
        let mut failed = 0;
        for number in 0..WRITES {
            let answer = create(&proxy, &format!("{mode:?}/{number}"), "x").await?;
            assert!(answer == status || answer == 200, "{mode:?} answered {answer}");
            failed += usize::from(answer == status);
        }
        assert!(failed > 0 && (failed == WRITES) == (mode == Mode::Down), "{mode:?}: {failed}");
        let stored = minio.s3.list(BUCKET, &format!("{mode:?}/")).await?.len();
        assert_eq!(stored, if mode == Mode::LoseReply { WRITES } else { WRITES - failed });
    }
    Ok(())
}

#[tokio::test]
async fn a_hung_write_lands_after_its_writer_has_left() -> Result<()> {
    let (minio, proxy) = start().await?;
    proxy.set_bucket_mode(BUCKET, Mode::Hang).await?;
    let arrived = eventually("the PUT to arrive", || async {
        ensure!(proxy.counters().await?.puts == 1);
        Ok(())
    });
    let mut write = Box::pin(create(&proxy, "late", "x"));
    tokio::select! {
        answer = &mut write => panic!("a hung write was answered: {answer:?}"),
        arrived = arrived => arrived?,
    }
    assert!(timeout(Duration::from_millis(200), write).await.is_err());
    proxy.s3.put(OTHER_BUCKET, "unaffected", "x").await?;
    assert_eq!(minio.s3.bytes_in(BUCKET).await?, 0);

    proxy.set_mode(Mode::Off).await?;
    eventually("the write to land", || minio.s3.get(BUCKET, "late")).await.map(drop)
}

#[tokio::test]
async fn a_false_store_overwrites_despite_the_condition() -> Result<()> {
    let (minio, proxy) = start().await?;
    assert_eq!(create(&proxy, "once", "first").await?, 200);
    assert_eq!(create(&proxy, "once", "second").await?, 412);
    proxy.set_mode(Mode::IgnoreConditions).await?;
    assert_eq!(create(&proxy, "once", "third").await?, 200);
    assert_eq!(minio.s3.get(BUCKET, "once").await?, "third");
    Ok(())
}
