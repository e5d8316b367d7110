//! Express ack latency with three zones, two and one.

use anyhow::Result;
use nova_suites::Mode;
use nova_suites::scenario::zones::{ExpressStream, PUBLISH_DEADLINE};
use nova_suites::testbed::ZONES;

use crate::report::{MODELLED, Report, Target, median, ms, percentile};

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 500)]
    appends: usize,
}

pub async fn run(Options { appends }: Options, report: &mut Report) -> Result<()> {
    report.title(format!("express: 1 KiB appends to a quiet chain, {MODELLED}"));
    let mut stream = ExpressStream::start().await?;
    let (mut acks, mut puts) = (Vec::new(), Vec::new());
    for _ in 0..appends {
        acks.push(ms(stream.time_ack().await?));
        puts.push(ms(stream.time_plain_puts().await?));
    }
    let (healthy, plain) = (median(acks.clone()), median(puts));
    report.note("second-fastest of three plain PUTs, median", plain, "ms");
    report.note("ack, median", healthy, "ms");
    report.note("ack, 99th percentile", percentile(acks, 99), "ms");
    report.figure("added at the median", healthy - plain, "ms", Target::AtMost(2.0));

    stream.testbed.proxy.set_bucket_mode(ZONES[0], Mode::Hang).await?;
    let mut acks = Vec::new();
    for _ in 0..appends {
        acks.push(ms(stream.time_ack().await?));
    }
    stream.testbed.proxy.set_mode(Mode::Off).await?;
    let hanging = median(acks);
    report.note("ack with the star's own zone hanging, median", hanging, "ms");
    report.figure("against the healthy median", hanging / healthy, "x", Target::AtMost(1.5));

    let deadline = Target::AtMost(ms(PUBLISH_DEADLINE));
    for (mode, state) in [(Mode::Down, "answering 503"), (Mode::Hang, "hanging")] {
        let longest = ms(stream.time_failures(mode, 3).await?);
        report.figure(format!("longest time to fail, two zones {state}"), longest, "ms", deadline);
    }
    stream.verify().await
}
