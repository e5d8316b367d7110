//! The same lines, written to one stream and read back through each of nova's interfaces.

mod lines;
mod ways;

use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::ValueEnum;
use nova_suites::http::Http;
use nova_suites::testbed::STANDARD_BUCKET;
use nova_suites::{Minio, NovadOptions};

use self::lines::Lines;
use crate::drive::plain::Plain;
use crate::drive::{Api, Door};
use crate::report::{GIB, MIB, Report, Target, median, timed};

/// More adds only time.
const PLAIN_BYTES_MAX: usize = 1 << 30;

#[derive(clap::Args)]
pub struct Options {
    /// The temporary directory needs room for twice this
    #[arg(long, default_value = "1GB")]
    bytes: ByteSize,
    #[arg(long, default_value_t = 200)]
    line_bytes: usize,
    #[arg(long, default_value_t = 3)]
    runs: usize,
    #[arg(long, value_delimiter = ',', default_value = "sdk,cli,forwarded,http,sse,directory")]
    ways: Vec<Way>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Way {
    /// A producer and a subscription, over gRPC
    Sdk,
    /// `nova append` of a file, and `nova read` into a pipe
    Cli,
    /// The SDK, through a star that does not hold the stream
    Forwarded,
    /// Batches and pages of JSON
    Http,
    /// Written by the SDK, and read as events
    Sse,
    /// The SDK, with the store in the temporary directory
    Directory,
}

pub async fn run(options: Options, report: &mut Report) -> Result<()> {
    let Options { bytes, line_bytes, runs, ways } = options;
    ensure!(line_bytes > 0, "--line-bytes is at least 1");
    report.title(format!("interfaces: {bytes} in lines of {line_bytes} bytes, medians of {runs}"));
    let lines = Lines::new(bytes.0 as usize, line_bytes);
    let mut figures = vec![Vec::new(); ways.len()];
    for _ in 0..runs {
        for (way, figures) in ways.iter().zip(&mut figures) {
            figures.push(measure(*way, &lines).await?);
        }
    }
    let figure = |way: Way, phase: usize| {
        let index = ways.iter().position(|other| *other == way)?;
        Some(median(figures[index].iter().map(|figures| figures[phase])))
    };

    let plain = Plain::bulk(lines.bytes().min(PLAIN_BYTES_MAX));
    let on_minio = plain.on_s3(&Minio::start(&[]).await?.s3).await?;
    let on_disk = plain.on_directory(&std::env::temp_dir()).await?;
    let limits = [("written", on_minio.put, on_disk.put), ("read", on_minio.get, on_disk.get)];
    for (phase, (verb, on_minio, on_disk)) in limits.into_iter().enumerate() {
        report.note(format!("MinIO alone, {verb}"), on_minio, "MiB/s");
        report.note(format!("the directory alone, {verb}"), on_disk, "MiB/s");
        for &way in &ways {
            report.note(
                format!("{way:?}, {verb}"),
                figure(way, phase).unwrap_or(f64::NAN),
                "MiB/s",
            );
        }
        for (way, slowest) in [(Way::Cli, 1.5), (Way::Forwarded, 1.3)] {
            if let Some((own, sdk)) = figure(way, phase).zip(figure(Way::Sdk, phase)) {
                let name = format!("{way:?}, {verb}: time against the SDK's");
                report.figure(name, sdk / own, "x", Target::AtMost(slowest));
            }
        }
    }
    for &way in &ways {
        report.note(
            format!("{way:?}: the stars' CPU"),
            figure(way, 2).unwrap_or(f64::NAN),
            "s/GiB",
        );
    }
    Ok(())
}

/// MiB/s written, MiB/s read and the stars' CPU seconds for each GiB, on a new store.
async fn measure(way: Way, lines: &Lines) -> Result<[f64; 3]> {
    let (minio, folder) = (Minio::start(&[STANDARD_BUCKET]).await?, tempfile::tempdir()?);
    let options = match way {
        Way::Directory => NovadOptions::on_directory(folder.path()),
        _ => NovadOptions::on_s3(&minio.s3, STANDARD_BUCKET),
    };
    let (holder, http) = (options.start().await?, Http::default());
    let door = Door { api: Api::Nova, address: holder.address() };
    door.create_namespace(&http).await?;
    door.create_stream(&http, 0).await?;
    // A star that comes later makes a chain of its own, and leaves the stream where it is.
    let other = if way == Way::Forwarded { Some(options.start().await?) } else { None };
    let star = other.as_ref().unwrap_or(&holder);

    let file = folder.path().join("lines");
    if way == Way::Cli {
        lines.save(&file)?;
    }
    let write = async {
        match way {
            Way::Cli => ways::cli_append(star, &file).await,
            Way::Http => ways::http_append(door, lines).await,
            _ => ways::sdk_append(star, lines).await,
        }
    };
    let read = async {
        match way {
            Way::Cli => ways::cli_read(star, lines).await,
            Way::Http => ways::http_read(door, lines).await,
            Way::Sse => ways::sse_read(door, lines).await,
            _ => ways::sdk_read(star, lines).await,
        }
    };
    let times_ms = [timed(write).await?.1, timed(read).await?.1];
    let [written, read] = times_ms.map(|ms| lines.bytes() as f64 / MIB / ms * 1000.0);
    let cpu = [holder].into_iter().chain(other).map(|mut star| star.cpu_time());
    let cpu = cpu.sum::<Result<Duration>>()?;
    Ok([written, read, cpu.as_secs_f64() / (lines.bytes() as f64 / GIB)])
}
