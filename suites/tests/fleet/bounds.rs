//! What a fleet costs in PUTs and in memory.

use std::time::Duration;

use anyhow::Result;
use nova_client::{Class, ProducerOptions, Read};
use nova_suites::scenario::outage::{self, PRODUCERS, RSS_BYTES_MAX, Transport};
use nova_suites::scenario::puts::{self, PUTS_PER_SECOND_MAX, STREAMS};
use nova_suites::{Shape, alone, streams};
use tokio::time::sleep;

#[tokio::test(flavor = "multi_thread")]
async fn an_idle_fleet_makes_no_puts() -> Result<()> {
    let _alone = alone().await;
    let shape = Shape::stars(3).serving(Class::Express).flag("--audit-interval", "1s");
    let testbed = shape.start().await?;
    let client = testbed.client()?;
    streams::create(&client, 0..6, Class::Standard).await?;
    streams::create(&client, 6..12, Class::Express).await?;
    streams::touch(&client, 0..12).await?;
    let mut waiting = Vec::new();
    for stream in [0, 6].map(|number| streams::numbered(&client, number)) {
        let producer = stream.producer(ProducerOptions::default()).await?;
        producer.submit("last").await?.await?;
        waiting.push((producer, stream.subscribe(Read::default()).await?));
    }
    // Slow copies and hedges of the last flights are still on their way.
    sleep(Duration::from_secs(3)).await;

    testbed.proxy.reset_counters().await?;
    sleep(Duration::from_secs(6)).await;
    streams::for_each(&client, 0..12, async |stream| stream.read(Read::default()).await).await?;
    let counters = testbed.proxy.counters().await?;
    assert!(counters.gets > 0 && counters.lists > 0, "the auditors did not run: {counters:?}");
    assert_eq!(counters.puts, 0, "{counters:?}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn small_streams_share_their_puts() -> Result<()> {
    let _alone = alone().await;
    let rate = puts::puts_per_second(STREAMS, 10).await?;
    assert!(rate <= PUTS_PER_SECOND_MAX, "{rate:.1} PUTs a second");
    Ok(())
}

async fn memory_stays_bounded_while_the_store_is_down(transport: Transport) -> Result<()> {
    let _alone = alone().await;
    let outage = outage::run(transport, PRODUCERS, Duration::from_secs(8)).await?;
    assert!(outage.peak_rss_bytes < RSS_BYTES_MAX, "{outage:?}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outage_holds_back_http_producers() -> Result<()> {
    memory_stays_bounded_while_the_store_is_down(Transport::Http).await
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outage_holds_back_grpc_calls() -> Result<()> {
    memory_stays_bounded_while_the_store_is_down(Transport::GrpcCalls).await
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outage_holds_back_grpc_sessions() -> Result<()> {
    memory_stays_bounded_while_the_store_is_down(Transport::GrpcSessions).await
}
