//! Many small streams share their PUTs.

use std::time::Duration;

use anyhow::{Result, ensure};
use nova_client::Class;
use tokio::time::Instant;

use crate::{Shape, streams};

pub const STREAMS: usize = 200;
pub const RECORDS_PER_SECOND: usize = 4;
pub const PUTS_PER_SECOND_MAX: f64 = 8.0;

/// The PUTs a second of one star whose streams each get [`RECORDS_PER_SECOND`] small records.
pub async fn puts_per_second(count: usize, seconds: usize) -> Result<f64> {
    let testbed = Shape::stars(1).start().await?;
    let client = testbed.client()?;
    streams::create(&client, 0..count, Class::Standard).await?;
    let handles: Vec<_> = (0..count).map(|number| streams::numbered(&client, number)).collect();

    testbed.proxy.reset_counters().await?;
    let (start, records) = (Instant::now(), seconds * RECORDS_PER_SECOND);
    streams::trickle(&handles, Duration::from_secs(1) / RECORDS_PER_SECOND as u32, records).await?;
    let puts = testbed.proxy.counters().await?.puts;
    let rate = puts as f64 / start.elapsed().as_secs_f64();

    ensure!(puts > 0, "the proxy saw no PUT, so it is not in the star's path");
    streams::for_each(&client, 0..count, async |stream| {
        let tail = stream.tail().await?.tail;
        ensure!(tail == records as u64, "{} has {tail} of {records} records", stream.name());
        Ok(())
    })
    .await?;
    Ok(rate)
}
