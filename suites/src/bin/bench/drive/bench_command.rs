//! `s2 bench` and `nova bench`. Each writes one stream while following it, reads it again, and
//! verifies what it read.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nova_client::Class;
use nova_suites::nova;
use nova_suites::process::{command, output};
use nova_suites::scratch_dir;

use super::{Api, Door, NAMESPACE, number_at};
use crate::report::ms;

/// Far above what any server reaches, so that `s2 bench` does not pace its writer.
const UNPACED_MIB_PER_SECOND: u64 = 100_000;
/// What `s2 bench` keeps unacknowledged. `nova bench` is held to the same.
pub const WINDOW_MIB: usize = 5;

pub struct Job {
    pub record_bytes: usize,
    pub duration: Duration,
    pub mib_per_second: Option<u64>,
    pub class: Class,
}

pub struct Outcome {
    pub bytes: f64,
    /// In MiB/s. The lower of the writer's rate and its follower's.
    pub written: f64,
    pub read_again: f64,
    pub ack_p50_ms: f64,
    pub ack_p99_ms: f64,
}

/// The `s2` program, kept from the user's config and from its check for updates.
pub fn s2(home: &std::path::Path) -> Command {
    let mut s2 = command("s2");
    s2.env("HOME", home).envs([("S2_NO_UPDATE_CHECK", "1"), ("NO_COLOR", "1")]);
    s2
}

impl Job {
    pub async fn run(&self, door: Door) -> Result<Outcome> {
        let url = format!("http://{}", door.address);
        let common = [
            format!("--duration={}ms", self.duration.as_millis()),
            format!("--record-size={}", self.record_bytes),
        ];
        match door.api {
            Api::S2 => self.run_s2(&url, &common).await,
            Api::Nova => self.run_nova(&url, &common).await,
        }
    }

    async fn run_nova(&self, url: &str, common: &[String]) -> Result<Outcome> {
        let mut bench = nova()?;
        bench.args(["bench", "--endpoint", url, "--bucket", NAMESPACE, "--format=json"]);
        bench.args(common).args([format!("--class={}", self.class), "--parallel=1".into()]);
        bench.arg(format!("--window={WINDOW_MIB}MiB"));
        bench.args(self.mib_per_second.map(|rate| format!("--rate={rate}MiB")));
        let json = output(bench).await?;
        let number = |pointer| number_at(&json, pointer);
        Ok(Outcome {
            bytes: number("/records")? * number("/record_bytes")?,
            written: number("/write/mib_per_second")?.min(number("/follow/mib_per_second")?),
            read_again: number("/read/mib_per_second")?,
            ack_p50_ms: number("/write/latency_ms/p50")?,
            ack_p99_ms: number("/write/latency_ms/p99")?,
        })
    }

    async fn run_s2(&self, url: &str, common: &[String]) -> Result<Outcome> {
        let home = scratch_dir()?;
        let mut bench = s2(home.path());
        bench.envs([("S2_ACCOUNT_ENDPOINT", url), ("S2_BASIN_ENDPOINT", url)]);
        bench.env("S2_ACCESS_TOKEN", "unused").args(["bench", NAMESPACE]).args(common);
        let rate = self.mib_per_second.unwrap_or(UNPACED_MIB_PER_SECOND);
        bench.args([format!("--target-mibps={rate}"), format!("--storage-class={}", self.class)]);
        bench.arg("--catchup-delay=0s");
        let ended = tokio::process::Command::from(bench).kill_on_drop(true).output().await?;
        let text = String::from_utf8_lossy(&ended.stderr);
        ensure!(ended.status.success(), "s2 bench ended with {}:\n{text}", ended.status);
        parse_s2(&text).with_context(|| format!("cannot read what s2 bench printed:\n{text}"))
    }
}

fn parse_s2(text: &str) -> Option<Outcome> {
    let line = |start: &str| text.lines().find_map(|line| line.strip_prefix(start));
    let first_number = |text: &str| text.split_whitespace().next()?.parse::<f64>().ok();
    let rate = |phase| first_number(line(phase)?);
    // The acks' table is the first, or the one on the left.
    let ack = |percentile| {
        let time = line(percentile)?.split_whitespace().nth(1)?;
        humantime::parse_duration(time).ok().map(ms)
    };
    Some(Outcome {
        bytes: first_number(line("Write:")?.split_once('(')?.1)?,
        written: rate("Write:")?.min(rate("Read:")?),
        read_again: rate("Catchup:")?,
        ack_p50_ms: ack("p50")?,
        ack_p99_ms: ack("p99")?,
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_acks_are_read_from_the_left_table_in_any_unit() {
        let printed = "Write: 1.50 MiB/s, 1536 records/s (3145728 bytes, 3072 records in 2.00s)\n\
                       Read: 1.25 MiB/s, 1280 records/s (3145728 bytes, 3072 records in 2.40s)\n\
                       p50    :   73.25ms          p50    :   80.00ms\n\
                       p99    :     1.50s          p99    :     2.00s\n\
                       Catchup: 9.00 MiB/s, 9216 records/s (3145728 bytes, 3072 records in 0.33s)";
        let outcome = super::parse_s2(printed).unwrap();
        assert_eq!((outcome.bytes, outcome.written, outcome.read_again), (3145728.0, 1.25, 9.0));
        assert_eq!((outcome.ack_p50_ms, outcome.ack_p99_ms), (73.25, 1500.0));
    }
}
