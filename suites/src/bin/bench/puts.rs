//! The PUT rate of many small streams.

use anyhow::Result;
use nova_suites::scenario::puts::{self, PUTS_PER_SECOND_MAX, RECORDS_PER_SECOND, STREAMS};

use crate::report::{MODELLED, Report, Target};

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = STREAMS)]
    streams: usize,
    /// A minute includes a settle
    #[arg(long, default_value_t = 60)]
    seconds: usize,
}

pub async fn run(Options { streams, seconds }: Options, report: &mut Report) -> Result<()> {
    report.title(format!(
        "puts: {streams} streams, {RECORDS_PER_SECOND} records a second each, {MODELLED}"
    ));
    let rate = puts::puts_per_second(streams, seconds).await?;
    report.figure("PUTs", rate, "/s", Target::AtMost(PUTS_PER_SECOND_MAX));
    Ok(())
}
