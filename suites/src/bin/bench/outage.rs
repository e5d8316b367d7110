//! Memory through a storage outage, and the recovery.

use anyhow::Result;
use nova_suites::scenario::outage::{self, PRODUCERS, RSS_BYTES_MAX, Transport};

use crate::report::{MIB, MODELLED, Report, Target};

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = PRODUCERS)]
    producers: usize,
    /// How long the store is down
    #[arg(long, default_value = "20s")]
    down_for: humantime::Duration,
    #[arg(long, value_delimiter = ',', default_value = "http,grpc-calls,grpc-sessions")]
    transports: Vec<Transport>,
}

pub async fn run(options: Options, report: &mut Report) -> Result<()> {
    let Options { producers, down_for, transports } = options;
    report.title(format!("outage: {producers} producers of 900 KB, {down_for} down, {MODELLED}"));
    for transport in transports {
        let outage = outage::run(transport, producers, *down_for).await?;
        let (peak, bound) = (outage.peak_rss_bytes as f64 / MIB, RSS_BYTES_MAX as f64 / MIB);
        report.figure(format!("{transport:?}: peak memory"), peak, "MiB", Target::AtMost(bound));
        for (which, after) in [("first", outage.first_ack), ("last", outage.last_ack)] {
            let name = format!("{transport:?}: the {which} producer is done after");
            report.note(name, after.as_secs_f64(), "s");
        }
    }
    Ok(())
}
