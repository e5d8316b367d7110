//! How many storage round trips in sequence the first read of a stream takes.

use std::time::Duration;

use anyhow::{Result, ensure};
use nova_client::{Class, Read, Start};
use nova_suites::{Lag, Proxy, Shape, streams};

use crate::report::{Report, Target, ms, timed};

/// Far longer than anything else in a read, so that the time taken counts the round trips.
const ROUND_TRIP: Duration = Duration::from_millis(200);
/// Enough for a pack's directory to have several pages.
const SMALL_STREAMS: usize = 2000;
const SETTLES: u64 = 3;
const LONG_RECORDS: u64 = 200_000;

pub async fn run(report: &mut Report) -> Result<()> {
    report.title("cold read: storage round trips in sequence, on a star that has just started");
    let mut testbed = Shape::stars(1).without_lag().start().await?;
    let direct = testbed.minio.s3.clone();
    testbed.reroute(0, &direct).await?;
    let client = testbed.client()?;
    let (long, empty) = (SMALL_STREAMS, SMALL_STREAMS + 1);
    streams::create(&client, 0..empty + 1, Class::Standard).await?;
    streams::fill(&streams::numbered(&client, long), 0..LONG_RECORDS, 1024).await?;
    let take_chain = async || streams::numbered(&client, empty).tail().await;
    for _ in 0..SETTLES {
        streams::touch(&client, 0..SMALL_STREAMS).await?;
        // A star settles the flights that it inherits.
        testbed.stars[0].restart().await?;
        take_chain().await?;
        testbed.settled(Class::Standard).await?;
    }

    let slow = Proxy::start_built_in(&testbed.minio, Lag::Fixed(ROUND_TRIP))?;
    for (name, number, seq_num) in [
        ("a small stream, in packs", SMALL_STREAMS / 2, 0),
        ("the middle of a long stream, in segments", long, LONG_RECORDS / 2),
    ] {
        testbed.reroute(0, &slow.s3).await?;
        take_chain().await?;
        let stream = streams::numbered(&client, number);
        let read = Read { start: Start::SeqNum(seq_num), ..Read::default() };
        let (page, took_ms) = timed(stream.read(read)).await?;
        ensure!(page.records().next().is_some_and(|first| first.seq_num == seq_num), "{name}");
        report.figure(name, (took_ms / ms(ROUND_TRIP)).floor(), "trips", Target::AtMost(5.0));
    }
    Ok(())
}
