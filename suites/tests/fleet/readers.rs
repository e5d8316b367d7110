//! A reader that has stopped reading holds up neither the others nor a shutdown.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nova_client::{Class, Read, Subscription};
use nova_suites::scenario::outage::RSS_BYTES_MAX;
use nova_suites::testbed::BUCKET;
use nova_suites::{Load, PATIENCE, Shape, Signal, alone, streams};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

const RECORD_BYTES: usize = 64 << 10;

async fn read_each_once(subscription: &mut Subscription, records: u64) -> Result<()> {
    let mut next = 0;
    while next < records {
        let page = timeout(PATIENCE, subscription.next_page()).await??.context("an early end")?;
        for record in page.records() {
            ensure!(record.seq_num == next, "got record {} in place of {next}", record.seq_num);
            streams::check_filled(&record)?;
            next += 1;
        }
    }
    Ok(())
}

/// The stalled and the live subscriber are on the star that does not hold the stream, where they
/// share one upstream subscription. Another is stalled on the holder.
#[tokio::test(flavor = "multi_thread")]
async fn a_subscriber_that_stalls_for_a_gibibyte_gets_every_record_once() -> Result<()> {
    const RECORDS: u64 = (1 << 30) / RECORD_BYTES as u64;
    let _alone = alone().await;
    let shape = Shape::stars(1).without_lag().flag("--s3-memory-buffer-mib", 32);
    let mut testbed = shape.start().await?;
    streams::create(&testbed.client()?, 0..1, Class::Standard).await?;
    testbed.add_star().await?;
    let through = |star| anyhow::Ok(streams::numbered(&testbed.client_of(star)?, 0));
    let _stalled_on_holder = through(0)?.subscribe(Read::default()).await?;
    let mut stalled = through(1)?.subscribe(Read::default()).await?;
    let mut live = through(1)?.subscribe(Read::default()).await?;

    let stream = through(0)?;
    let fill = streams::fill(&stream, 0..RECORDS, RECORD_BYTES);
    tokio::try_join!(fill, read_each_once(&mut live, RECORDS))?;
    read_each_once(&mut stalled, RECORDS).await?;
    for star in &mut testbed.stars {
        let peak = star.peak_rss_bytes()?;
        assert!(peak < RSS_BYTES_MAX, "a star reached {} MiB", peak >> 20);
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn sigterm_exits_promptly_past_idle_and_stalled_readers_and_loses_nothing() -> Result<()> {
    /// More than the socket buffers and flow-control windows between a star and its reader.
    const RECORDS: u64 = (64 << 20) / RECORD_BYTES as u64;
    let _alone = alone().await;
    let mut testbed = Shape::stars(1).start().await?;
    let client = testbed.client()?;
    streams::create(&client, 0..2, Class::Standard).await?;
    let mut stalled = streams::numbered(&testbed.client()?, 0).subscribe(Read::default()).await?;
    let address = testbed.stars[0].address();
    let mut event_sources = Vec::new();
    // The first stalls on the stream that fills, and the second idles on the empty one.
    for key in [0, 1].map(streams::key) {
        let mut socket = BufReader::new(TcpStream::connect(address).await?);
        let headers = format!("host: {address}\r\naccept: text/event-stream");
        let request = format!("GET /v1/records/{BUCKET}/{key} HTTP/1.1\r\n{headers}\r\n\r\n");
        socket.write_all(request.as_bytes()).await?;
        let mut status = String::new();
        socket.read_line(&mut status).await?;
        assert_eq!(status, "HTTP/1.1 200 OK\r\n");
        event_sources.push(socket);
    }
    streams::fill(&streams::numbered(&client, 0), 0..RECORDS, RECORD_BYTES).await?;
    let load = Load::start(&testbed, &[Class::Standard; 4]).await?;

    let star = &mut testbed.stars[0];
    star.signal(Signal::TERM)?;
    let status = star.exited_within(Duration::from_secs(5)).await?;
    assert!(status.success(), "{status}");

    star.restart().await?;
    load.finish(&testbed, 0).await?;
    read_each_once(&mut stalled, RECORDS).await
}
