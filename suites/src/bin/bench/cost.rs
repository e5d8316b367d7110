//! What a chain's requests cost, counted at the proxy and priced as in AWS us-east-1.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use nova_client::Class;
use nova_suites::testbed::STANDARD_BUCKET;
use nova_suites::{Counters, Shape, streams};

use crate::report::{GIB, MIB, MODELLED, Report};

const SECONDS_PER_MONTH: f64 = 30.0 * 24.0 * 3600.0;
const RECORD_BYTES: usize = 1024;

/// In dollars. Deletes are free.
struct Prices {
    million_puts_or_lists: f64,
    million_gets: f64,
    gib_up: f64,
    gib_down: f64,
}

const STANDARD: Prices =
    Prices { million_puts_or_lists: 5.0, million_gets: 0.4, gib_up: 0.0, gib_down: 0.0 };
const EXPRESS: Prices =
    Prices { million_puts_or_lists: 1.13, million_gets: 0.03, gib_up: 0.0032, gib_down: 0.0006 };

impl Prices {
    fn of(&self, used: &Counters) -> f64 {
        (used.puts + used.lists) as f64 / 1e6 * self.million_puts_or_lists
            + (used.gets + used.heads) as f64 / 1e6 * self.million_gets
            + used.bytes_in as f64 / GIB * self.gib_up
            + used.bytes_out as f64 / GIB * self.gib_down
    }
}

#[derive(clap::Args)]
pub struct Options {
    /// For the paced loads. Just over a minute includes an audit pass
    #[arg(long, default_value_t = 62)]
    seconds: u32,
    #[arg(long, default_value_t = 8)]
    saturated_seconds: u32,
}

#[derive(Clone, Copy)]
enum Load {
    /// Small records a second.
    Paced(u32),
    Saturated,
}

struct Bill {
    seconds: f64,
    appended_bytes: f64,
    requests: Counters,
    dollars: f64,
}

pub async fn run(options: Options, report: &mut Report) -> Result<()> {
    report.title(format!("cost: one chain's requests and transfer, without storage, {MODELLED}"));
    let classes = [Class::Standard, Class::Express];
    // Paced loads leave the machine nearly idle, so they can share the minute.
    let paced: Vec<_> = classes.iter().flat_map(|class| [0, 1, 50].map(|n| (*class, n))).collect();
    let bills = paced.iter().map(|(class, n)| measure(*class, Load::Paced(*n), options.seconds));
    for ((class, rate), bill) in paced.iter().zip(try_join_all(bills).await?) {
        bill.print(&format!("{class}, {rate} small records a second"), report);
    }
    for class in classes {
        let bill = measure(class, Load::Saturated, options.saturated_seconds).await?;
        let name = format!("{class}, saturated");
        report.note(format!("{name}: appended"), bill.appended_bytes / MIB / bill.seconds, "MiB/s");
        bill.print(&name, report);
        let per_tib = bill.dollars / (bill.appended_bytes / GIB / 1024.0);
        report.note(format!("{name}: cost by volume"), per_tib, "$/TiB");
    }
    Ok(())
}

async fn measure(class: Class, load: Load, seconds: u32) -> Result<Bill> {
    let testbed = Shape::stars(1).serving(class).start().await?;
    let client = testbed.client()?;
    streams::create(&client, 0..1, class).await?;
    let (stream, duration) = (streams::numbered(&client, 0), Duration::from_secs(seconds.into()));
    stream.tail().await?;

    testbed.proxy.reset_counters().await?;
    let (start, mut appended_bytes) = (Instant::now(), 0.0);
    match load {
        Load::Paced(0) => {}
        Load::Paced(rate) => {
            let period = Duration::from_secs(1) / rate;
            streams::trickle(&[stream], period, (rate * seconds) as usize).await?;
        }
        Load::Saturated => {
            let numbers = (0..).take_while(|_| start.elapsed() < duration);
            let records = streams::fill(&stream, numbers, RECORD_BYTES).await?;
            appended_bytes = records as f64 * RECORD_BYTES as f64;
        }
    }
    tokio::time::sleep(duration.saturating_sub(start.elapsed())).await;

    let buckets = testbed.proxy.counters_by_bucket().await?;
    let prices = |bucket: &str| if bucket == STANDARD_BUCKET { STANDARD } else { EXPRESS };
    Ok(Bill {
        seconds: start.elapsed().as_secs_f64(),
        appended_bytes,
        dollars: buckets.iter().fold(0.0, |sum, (bucket, used)| sum + prices(bucket).of(used)),
        requests: buckets.into_values().sum(),
    })
}

impl Bill {
    fn print(&self, name: &str, report: &mut Report) {
        let Counters { puts, gets, heads, lists, .. } = self.requests;
        report.note(format!("{name}: PUTs"), puts as f64 / self.seconds, "/s");
        let reads = (gets + heads + lists) as f64;
        report.note(format!("{name}: GETs and lists"), reads / self.seconds, "/s");
        let monthly = self.dollars / self.seconds * SECONDS_PER_MONTH;
        report.note(format!("{name}: cost"), monthly, "$/month");
    }
}
