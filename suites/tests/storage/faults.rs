//! MinIO behind a proxy that loses replies, refuses writes, lies and goes down.

use std::time::Duration;

use anyhow::{Result, ensure};
use nova_client::{Class, ErrorKind};
use nova_suites::http::Http;
use nova_suites::testbed::{STANDARD_BUCKET, ZONES};
use nova_suites::{Lag, Mode, Novad, PATIENCE, Proxy};
use tokio::time::{Instant, sleep};

use crate::backend::{Backend, settling};
use crate::log::{self, Log};

const OUTAGE: Duration = Duration::from_secs(60);

async fn proxied() -> Result<(Backend, Proxy)> {
    let backend = Backend::minio().await?;
    let proxy = Proxy::start_built_in(backend.minio.as_ref().expect("it is MinIO"), Lag::None)?;
    Ok((backend, proxy))
}

async fn one_of_each_class(star: &Novad) -> Result<[Log; 2]> {
    log::create_bucket(star).await?;
    let standard = Log::create(star, "standard", Class::Standard).await?;
    Ok([standard, Log::create(star, "express", Class::Express).await?])
}

async fn epochs(star: &Novad) -> Result<Vec<u64>> {
    Ok(log::client(star)?.fleet().await?.chains.iter().map(|chain| chain.epoch).collect())
}

/// The fault strikes the start-up probes, the creates, the slots and the CAS of each settle.
async fn check_writes_ride_through(mode: Mode) -> Result<()> {
    let (backend, proxy) = proxied().await?;
    proxy.set_mode(mode).await?;
    let mut star = settling(backend.express_star(ZONES)).through(&proxy.s3).start().await?;
    let mut logs = one_of_each_class(&star).await?;
    for log in &mut logs {
        log.append(&star, 1).await?;
    }
    let first_epochs = epochs(&star).await?;
    proxy.reset_counters().await?;
    for _ in 0..5 {
        for log in &mut logs {
            log.append(&star, 8).await?;
        }
        log::settled(&star).await?;
    }
    // These stay in their slots, so a slot that was wrongly thought stored is a hole.
    for log in &mut logs {
        log.append(&star, 8).await?;
    }
    assert_eq!(epochs(&star).await?, first_epochs, "the star took its own write for a rival's");
    for (bucket, counters) in proxy.counters_by_bucket().await? {
        ensure!(counters.injected > 0, "no fault struck {bucket}");
    }

    star.restart().await?;
    for log in &logs {
        log.check(&star).await?;
    }
    star.kill().await?;
    backend.check_sound().await.map(drop)
}

#[tokio::test]
async fn a_write_whose_reply_is_lost_is_stored_and_acknowledged_once() -> Result<()> {
    check_writes_ride_through(Mode::LoseReply).await
}

#[tokio::test]
async fn a_409_is_retried_and_never_taken_for_a_copy() -> Result<()> {
    check_writes_ride_through(Mode::Conflict).await
}

#[tokio::test]
async fn a_star_refuses_to_run_on_a_store_that_ignores_conditions() -> Result<()> {
    let (backend, proxy) = proxied().await?;
    proxy.set_mode(Mode::IgnoreConditions).await?;
    let mut star = backend.star().through(&proxy.s3).spawn()?;
    assert_eq!(star.exited_within(PATIENCE).await?.code(), Some(1));
    ensure!(star.log().contains("the store ignores If-None-Match"));
    assert_eq!(backend.bucket(STANDARD_BUCKET)?.names("fleet").await?, [""; 0]);
    Ok(())
}

/// A star does not wait long for a zone, so on a loaded machine it may start without this one.
#[tokio::test]
async fn an_express_bucket_that_ignores_conditions_is_named_and_never_used() -> Result<()> {
    let (backend, proxy) = proxied().await?;
    proxy.set_bucket_mode(ZONES[1], Mode::IgnoreConditions).await?;
    let mut star = backend.express_star(ZONES).through(&proxy.s3).spawn()?;
    star.wait_for_log(&format!("{} ignores If-None-Match", ZONES[1])).await?;
    match star.ready().await {
        Ok(()) => one_of_each_class(&star).await?[1].append(&star, 3).await?,
        Err(_) => assert_eq!(star.exited_within(PATIENCE).await?.code(), Some(1)),
    }
    let names = backend.bucket(ZONES[1])?.names("").await?;
    ensure!(names.iter().all(|name| name.starts_with("probes/")), "{names:?}");
    Ok(())
}

#[tokio::test]
async fn a_star_waits_out_an_outage_at_its_start_and_recovers_alone() -> Result<()> {
    let (backend, proxy) = proxied().await?;
    let mut star = backend.express_star(ZONES).through(&proxy.s3).start().await?;
    let mut logs = one_of_each_class(&star).await?;
    for log in &mut logs {
        log.append(&star, 20).await?;
    }

    proxy.set_mode(Mode::Down).await?;
    star.respawn().await?;
    star.listening().await?;
    let (http, until) = (Http::default(), Instant::now() + OUTAGE);
    let refusal = logs[0].try_append(&star, 0..1).await.expect_err("the store is down");
    assert_eq!(refusal.downcast::<nova_client::Error>()?.kind, ErrorKind::Unavailable);
    while Instant::now() < until {
        http.get(&format!("{}/healthz", star.url())).await?;
        let not_ready = http.get(&format!("{}/readyz", star.url())).await.expect_err("it is ready");
        ensure!(not_ready.to_string().contains("503"), "{not_ready}");
        sleep(Duration::from_millis(500)).await;
    }
    ensure!(star.log().contains("SlowDown"), "the log does not say what it is waiting for");

    // Reads go on failing while it walks the flights, and none may pass for the end of the chain.
    proxy.set_mode(Mode::Flaky).await?;
    star.ready().await?;
    for log in &mut logs {
        nova_suites::eventually("the seal", || log.try_tail(&star)).await?;
    }
    proxy.set_mode(Mode::Off).await?;
    for log in &mut logs {
        log.check(&star).await?;
        log.append(&star, 1).await?;
    }
    Ok(())
}

impl Log {
    async fn try_tail(&self, star: &Novad) -> Result<()> {
        let tail = log::client(star)?.stream_at(self.stream.clone()).tail().await?.tail;
        assert_eq!(tail, self.tail);
        Ok(())
    }
}
