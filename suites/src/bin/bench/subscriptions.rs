//! As many gRPC subscriptions as a star takes by default.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use nova_client::{Class, Read, Subscription};
use nova_suites::{Shape, streams};

use crate::report::{MIB, Report, median, ms, percentile, timed};

const OPENED_AT_ONCE: usize = 256;
/// Longer than the flush interval, so that no append waits for a cut.
const PAUSE: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 16_384)]
    subscriptions: usize,
    #[arg(long, default_value_t = 1)]
    streams: usize,
    /// Each appends a record to every stream, and waits for its deliveries
    #[arg(long, default_value_t = 10)]
    rounds: usize,
}

pub async fn run(options: Options, report: &mut Report) -> Result<()> {
    let Options { subscriptions: count, streams: stream_count, rounds } = options;
    report.title(format!("subscriptions: {count} over gRPC, to {stream_count} streams, on MinIO"));
    let shape = Shape::stars(1).without_lag().flag("--max-subscriptions", count);
    let mut testbed = shape.start().await?;
    let client = testbed.client()?;
    streams::create(&client, 0..stream_count, Class::Standard).await?;
    let (star, stream_of) =
        (&mut testbed.stars[0], |n| streams::numbered(&client, n % stream_count));

    let idle_bytes = star.rss_bytes()?;
    let opens = stream::iter(0..count).map(async |n| stream_of(n).subscribe(Read::default()).await);
    let opens = opens.buffer_unordered(OPENED_AT_ONCE).try_collect::<Vec<Subscription>>();
    let (mut subscriptions, open_ms) = timed(opens).await?;
    report.note("opened", count as f64 / open_ms * 1000.0, "/s");

    let (cpu_before, mut delays) = (star.cpu_time()?, Vec::new());
    for round in 0..rounds as u64 {
        tokio::time::sleep(PAUSE).await;
        let sent = Instant::now();
        let deliveries = subscriptions.iter_mut().map(async |subscription| {
            let page = subscription.next_page().await?.context("a subscription ended")?;
            ensure!(page.records().map(|it| it.seq_num).eq([round]), "a wrong page: {page:?}");
            Ok(ms(sent.elapsed()))
        });
        let deliveries = stream::iter(deliveries).buffer_unordered(count).try_collect::<Vec<_>>();
        delays.extend(tokio::try_join!(streams::touch(&client, 0..stream_count), deliveries)?.1);
    }
    let cpu = star.cpu_time()? - cpu_before;
    report.note("from an append to its delivery, median", median(delays.clone()), "ms");
    report.note("from an append to its delivery, 99th percentile", percentile(delays, 99), "ms");
    report.note("CPU for each delivery", ms(cpu) * 1000.0 / (count * rounds) as f64, "µs");
    let peak_bytes = star.peak_rss_bytes()?;
    report.note("peak memory", peak_bytes as f64 / MIB, "MiB");
    report.note(
        "for each subscription",
        (peak_bytes - idle_bytes) as f64 / count as f64 / 1024.0,
        "KiB",
    );
    Ok(())
}
