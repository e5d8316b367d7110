//! The benchmark's figures.

use std::time::Duration;

use hdrhistogram::Histogram;
use nova_client::Class;
use serde::Serialize;

use crate::output::Text;

const SIGNIFICANT_DIGITS: u8 = 2;

pub struct Latencies {
    microseconds: Histogram<u64>,
    /// From the start of the run to the last of them.
    span: Duration,
}

impl Default for Latencies {
    fn default() -> Self {
        let microseconds = Histogram::new(SIGNIFICANT_DIGITS).expect("the precision is supported");
        Self { microseconds, span: Duration::ZERO }
    }
}

impl Latencies {
    pub fn record(&mut self, latency: Duration, count: u64, since_start: Duration) {
        let recorded = self.microseconds.record_n(latency.as_micros() as u64, count);
        recorded.expect("the histogram grows as needed");
        self.span = since_start;
    }

    pub fn merged(mut self, other: Self) -> Self {
        self.microseconds += other.microseconds;
        self.span = self.span.max(other.span);
        self
    }
}

#[derive(Serialize)]
pub struct Report {
    pub class: Class,
    pub streams: u64,
    pub record_bytes: u64,
    pub records: u64,
    pub write: Phase,
    pub follow: Option<Phase>,
    pub read: Phase,
}

#[derive(Serialize)]
pub struct Phase {
    seconds: f64,
    mib_per_second: f64,
    records_per_second: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    latency_ms: Option<Percentiles>,
}

#[derive(Serialize)]
struct Percentiles {
    p50: f64,
    p90: f64,
    p99: f64,
    max: f64,
}

impl Phase {
    pub fn new(records: u64, record_bytes: u64, span: Duration) -> Self {
        let seconds = span.as_secs_f64();
        let records_per_second = records as f64 / seconds;
        let mib_per_second = records_per_second * record_bytes as f64 / f64::from(1 << 20);
        Self { seconds, mib_per_second, records_per_second, latency_ms: None }
    }

    pub fn timed(record_bytes: u64, Latencies { microseconds, span }: Latencies) -> Self {
        let at = |quantile| microseconds.value_at_quantile(quantile) as f64 / 1000.0;
        let percentiles = Percentiles { p50: at(0.5), p90: at(0.9), p99: at(0.99), max: at(1.0) };
        Self { latency_ms: Some(percentiles), ..Self::new(microseconds.len(), record_bytes, span) }
    }

    fn describe(&self, name: &str, text: &mut Text) {
        let [p50, p90, p99, max] = match &self.latency_ms {
            Some(ms) => [ms.p50, ms.p90, ms.p99, ms.max].map(|ms| format!("{ms:.2}")),
            None => ["-"; 4].map(String::from),
        };
        text.row(&[
            &name,
            &format!("{:.2}", self.seconds),
            &format!("{:.1}", self.mib_per_second),
            &format!("{:.0}", self.records_per_second),
            &p50,
            &p90,
            &p99,
            &max,
        ]);
    }
}

impl Report {
    pub fn describe(&self) -> Text {
        let Self { class, streams, record_bytes, records, .. } = self;
        let mut text = Text::default();
        text.row(&[&"streams", &format!("{streams}, {class}")]);
        text.row(&[&"records", &format!("{records} of {record_bytes} bytes, all verified")]);
        text.table("PHASE SECONDS MiB/s RECORDS/s P50_MS P90_MS P99_MS MAX_MS");
        self.write.describe("write", &mut text);
        if let Some(follow) = &self.follow {
            follow.describe("follow", &mut text);
        }
        self.read.describe("read", &mut text);
        text
    }
}
