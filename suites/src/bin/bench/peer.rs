//! nova beside s2-lite on one MinIO, each driven by its own `bench` command.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nova_suites::http::Http;
use nova_suites::process::{command, output};
use nova_suites::{BIN_DIR_VARIABLE, Minio, NovadOptions, Port, Process, bin_dir, scratch_dir};

use crate::report::{GIB, MIB, Report, Target, median};

const RECORD_BYTES: &str = "1024";
/// Far above what either reaches, so that `s2 bench` does not pace its writer.
const UNPACED_MIB_PER_SECOND: &str = "100000";
/// `nova bench` reads again at once.
const CATCH_UP_DELAY: &str = "0s";
/// `s2 bench` keeps 5 MiB unacknowledged, and reads again with one session.
const LIKE_S2_BENCH: [&str; 4] = ["--window", "5MiB", "--parallel", "1"];
const S3_BUCKET: &str = "peer";
/// nova's bucket, and s2-lite's basin.
const NAMESPACE: &str = "benchmark";

#[derive(clap::Args)]
pub struct Options {
    /// Runs of each, taking turns
    #[arg(long, default_value_t = 3)]
    runs: usize,
    /// How long each run writes. MinIO's directory needs room for twice what is written
    #[arg(long, default_value_t = 8)]
    seconds: u64,
    /// This process is already in a network namespace of its own
    #[arg(long, hide = true)]
    isolated: bool,
}

/// What a `bench` command reports.
struct Throughput {
    bytes: f64,
    /// In MiB/s: written, followed meanwhile, and read again.
    rates: [f64; 3],
}

struct Run {
    rates: [f64; 3],
    cpu_seconds_per_gib: f64,
    minio_cpu_seconds_per_gib: f64,
    peak_mib: f64,
}

pub async fn run(options: Options, report: &mut Report) -> Result<()> {
    if !options.isolated {
        return run_isolated(&options).await;
    }
    let mut loopback = command("ip");
    loopback.args(["link", "set", "lo", "up"]);
    output(loopback).await?;
    let mut s2 = command("s2");
    s2.arg("--version");
    let version = output(s2).await.context("install s2: cargo install --locked s2-cli")?;
    let version = String::from_utf8_lossy(&version);
    let version = version.split(" (").next().unwrap_or_default().trim();
    report.title(format!("peer: 1 KiB records on one stream, on MinIO alone, beside {version}"));

    let (mut minio, duration) = (Minio::start(&[]).await?, format!("{}s", options.seconds));
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for turn in 0..options.runs * 2 {
        minio.s3.make_bucket(S3_BUCKET).await?;
        let (name, runs, run) = match turn % 2 {
            0 => ("s2-lite", &mut theirs, run_s2_lite(&mut minio, &duration).await?),
            _ => ("nova", &mut ours, run_nova(&mut minio, &duration).await?),
        };
        report.note(format!("run {} of {name}, written", turn / 2 + 1), run.rates[0], "MiB/s");
        runs.push(run);
        minio.s3.remove_bucket(S3_BUCKET).await?;
    }

    let mut compare = |what: &str, unit, target, of: &dyn Fn(&Run) -> f64| {
        let (nova, s2_lite) = (median(ours.iter().map(of)), median(theirs.iter().map(of)));
        report.note(format!("{what}, median: nova"), nova, unit);
        report.note(format!("{what}, median: s2-lite"), s2_lite, unit);
        report.figure(format!("{what}: nova against s2-lite"), nova / s2_lite, "x", target);
    };
    let twice = Target::AtLeast(2.0);
    compare("written", "MiB/s", twice, &|run| run.rates[0]);
    compare("followed", "MiB/s", twice, &|run| run.rates[1]);
    // On its own this phase compares unlike work: each server reads back as much as it wrote.
    compare("read again", "MiB/s", Target::None, &|run| run.rates[2]);
    let end_to_end = |run: &Run| 1.0 / (1.0 / run.rates[0].min(run.rates[1]) + 1.0 / run.rates[2]);
    compare("written, followed and read again", "MiB/s", twice, &end_to_end);
    compare("server CPU", "s/GiB", Target::AtMost(0.5), &|run| run.cpu_seconds_per_gib);
    compare("MinIO's CPU", "s/GiB", Target::None, &|run| run.minio_cpu_seconds_per_gib);
    compare("peak memory", "MiB", Target::None, &|run| run.peak_mib);
    Ok(())
}

/// s2-lite listens on every address and asks for no token, so it gets a network with only loopback.
async fn run_isolated(options: &Options) -> Result<()> {
    let mut unshare = command("unshare");
    if !rustix::process::geteuid().is_root() {
        unshare.arg("--map-root-user");
    }
    unshare.arg("--net").arg(std::env::current_exe()?).env(BIN_DIR_VARIABLE, bin_dir()?);
    unshare.args(["peer", "--isolated", "--runs", &options.runs.to_string()]);
    unshare.args(["--seconds", &options.seconds.to_string()]);
    unshare.args(std::env::args().find(|arg| arg == "--logs"));
    let status = tokio::process::Command::from(unshare).status().await?;
    ensure!(status.success(), "the comparison missed a target or did not finish");
    Ok(())
}

/// The server's CPU time runs from before the first write until after the last read.
async fn measure(
    minio: &mut Minio,
    server: &mut Process,
    bench: impl Future<Output = Result<Throughput>>,
) -> Result<Run> {
    let (server_before, minio_before) = (server.cpu_time()?, minio.process.cpu_time()?);
    let Throughput { bytes, rates } = bench.await?;
    let per_gib = |cpu: Duration| cpu.as_secs_f64() / (bytes / GIB);
    Ok(Run {
        rates,
        cpu_seconds_per_gib: per_gib(server.cpu_time()? - server_before),
        minio_cpu_seconds_per_gib: per_gib(minio.process.cpu_time()? - minio_before),
        peak_mib: server.peak_rss_bytes()? as f64 / MIB,
    })
}

async fn run_nova(minio: &mut Minio, duration: &str) -> Result<Run> {
    let mut star = NovadOptions::on_s3(&minio.s3, S3_BUCKET).start().await?;
    Http::default().post(&format!("{}/v1/buckets/{NAMESPACE}", star.url()), "").await?;
    let mut bench = star.nova()?;
    bench.args(["bench", "--bucket", NAMESPACE, "--format", "json", "--duration", duration]);
    bench.args(["--record-size", RECORD_BYTES]).args(LIKE_S2_BENCH);
    measure(minio, &mut star, async { parse_nova(&output(bench).await?) }).await
}

fn parse_nova(json: &[u8]) -> Result<Throughput> {
    let report: serde_json::Value = serde_json::from_slice(json)?;
    let number = |path: &str| {
        let number = report.pointer(path).and_then(serde_json::Value::as_f64);
        number.with_context(|| format!("nova bench gave no {path} in {report}"))
    };
    let rate = |phase| number(&format!("/{phase}/mib_per_second"));
    let rates = [rate("write")?, rate("follow")?, rate("read")?];
    Ok(Throughput { bytes: number("/records")? * number("/record_bytes")?, rates })
}

/// With keys and a region in its environment it has no reason to look for a metadata service, and
/// the AWS SDK inside it is told not to.
fn s2(minio: &Minio, home: &Path, port: &Port) -> Command {
    let (mut s2, url) = (command("s2"), format!("http://{}", port.address()));
    s2.envs(minio.s3.environment()).env("HOME", home).envs([
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("S2_NO_UPDATE_CHECK", "1"),
        ("NO_COLOR", "1"),
        ("S2_ACCESS_TOKEN", "unused"),
        ("S2_ACCOUNT_ENDPOINT", &url),
        ("S2_BASIN_ENDPOINT", &url),
    ]);
    s2
}

async fn run_s2_lite(minio: &mut Minio, duration: &str) -> Result<Run> {
    let (home, port) = (scratch_dir()?, Port::reserve()?);
    let [mut lite, mut create, mut bench] = [(); 3].map(|()| s2(minio, home.path(), &port));
    lite.args(["lite", "--bucket", S3_BUCKET, "--port", &port.address().port().to_string()]);
    let mut server = Process::spawn("s2-lite", lite)?;
    let (http, health) = (Http::default(), format!("http://{}/health", port.address()));
    server.wait_until("be healthy", || http.get(&health)).await?;
    create.args(["create-basin", NAMESPACE]);
    output(create).await?;

    bench.args(["bench", NAMESPACE, "--duration", duration, "--record-size", RECORD_BYTES]);
    bench.args(["--target-mibps", UNPACED_MIB_PER_SECOND, "--catchup-delay", CATCH_UP_DELAY]);
    let throughput = async {
        let ended = tokio::process::Command::from(bench).kill_on_drop(true).output().await?;
        let text = String::from_utf8_lossy(&ended.stderr);
        ensure!(ended.status.success(), "s2 bench ended with {}:\n{text}", ended.status);
        parse_s2(&text).with_context(|| format!("cannot read what s2 bench printed:\n{text}"))
    };
    measure(minio, &mut server, throughput).await
}

/// Each phase has a line like `Write: 1.50 MiB/s, 1536 records/s (3145728 bytes, …`.
fn parse_s2(text: &str) -> Option<Throughput> {
    let line = |phase: &str| text.lines().find_map(|line| line.strip_prefix(phase));
    let first_number = |text: &str| text.split_whitespace().next()?.parse().ok();
    let rate = |phase| first_number(line(phase)?);
    Some(Throughput {
        bytes: first_number(line("Write:")?.split_once('(')?.1)?,
        rates: [rate("Write:")?, rate("Read:")?, rate("Catchup:")?],
    })
}
