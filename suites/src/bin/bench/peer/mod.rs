//! nova beside s2-lite, taking turns on one MinIO.

mod catch_up;
mod server;
mod table;
mod works;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueEnum;
use nova_suites::process::output;
use nova_suites::testbed::{STANDARD_BUCKET, ZONES};
use nova_suites::{Lag, Minio, Proxy, scratch_dir};

use self::server::Contender;
use self::table::Table;
use self::works::{Kind, Store, Work};
use crate::drive::bench_command::s2;
use crate::plot;
use crate::report::{Report, Target};

#[derive(clap::Args)]
pub struct Options {
    /// Runs of each server, taking turns
    #[arg(long, default_value_t = 3)]
    runs: usize,
    /// [default: all]
    #[arg(long, value_delimiter = ',')]
    works: Vec<Kind>,
    /// [default: all]
    #[arg(long, value_delimiter = ',')]
    servers: Vec<Contender>,
    /// Draw the ratios in this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    sizes: Sizes,
}

#[derive(clap::Args)]
pub struct Sizes {
    /// Of the loads on one stream. MinIO's directory needs room for twice what is written
    #[arg(long, default_value = "10s")]
    duration: humantime::Duration,
    /// Of the loads with thousands of connections
    #[arg(long, default_value = "4s")]
    crowd_duration: humantime::Duration,
    #[arg(long, value_delimiter = ',', default_value = "128,1024,65536")]
    record_bytes: Vec<usize>,
    #[arg(long, default_value_t = 1024)]
    lagged_record_bytes: usize,
    #[arg(long, default_value_t = 2000)]
    connections: usize,
    #[arg(long, default_value_t = 1000)]
    streams: usize,
    #[arg(long, default_value_t = 500)]
    catch_up_mib: usize,
    #[arg(long, default_value_t = 4000)]
    subscribers: usize,
    #[arg(long, value_delimiter = ',', default_value = "20,200")]
    events_per_second: Vec<u32>,
}

fn or_all<T: ValueEnum>(chosen: Vec<T>) -> Vec<T> {
    if chosen.is_empty() { T::value_variants().to_vec() } else { chosen }
}

pub async fn run(options: Options, report: &mut Report) -> Result<()> {
    let Options { runs, works, servers, plot, sizes } = options;
    let mut version = s2(scratch_dir()?.path());
    version.arg("--version");
    let version = output(version).await.context("install s2: cargo install --locked s2-cli")?;
    let version = String::from_utf8_lossy(&version);
    let version = version.split(" (").next().unwrap_or_default().trim();
    report.title(format!("peer: beside {version}, medians of {runs}"));

    let (mut table, mut contenders) = (Table::default(), or_all(servers));
    for work in or_all(works).into_iter().flat_map(|kind| Work::all_of(kind, &sizes)) {
        for _ in 0..runs {
            if let Err(error) = take_turns(work, &contenders, &mut table).await {
                report.fail(&error.context(work.name()));
            }
            contenders.rotate_left(1);
        }
    }
    table.print(report);
    plot.map_or(Ok(()), |path| plot::advantages(&path, &advantages(&table)))
}

/// One run of each server, on a new MinIO.
async fn take_turns(work: Work<'_>, contenders: &[Contender], table: &mut Table) -> Result<()> {
    let minio = Minio::start(&[]).await?;
    let proxy = match work.is_lagged() {
        true => Some(Proxy::start(&minio, Lag::modelled(&ZONES)).await?),
        false => None,
    };
    let direct = &minio.s3;
    let store = Store { s3: proxy.as_ref().map_or(direct, |proxy| &proxy.s3), direct };
    let buckets = [&[STANDARD_BUCKET], &ZONES[..]].concat();
    for &contender in contenders {
        for bucket in &buckets {
            direct.make_bucket(bucket).await?;
        }
        table.add(&work.name(), contender, work.run(contender, &store).await?);
        for bucket in &buckets {
            direct.remove_bucket(bucket).await?;
        }
    }
    for (figure, limit) in work.limits(&store).await? {
        table.add_limit(&work.name(), figure, limit);
    }
    Ok(())
}

/// Each figure that has a target, as how many times better nova is through S2's API.
fn advantages(table: &Table) -> Vec<plot::Advantage> {
    let advantages = table.rows.iter().filter_map(|row| {
        let ratio = row.ratio_of(Contender::NovaS2)?;
        let (times, target) = match row.target {
            Target::None => return None,
            Target::AtLeast(target) => (ratio, target),
            Target::AtMost(target) => (ratio.recip(), target.recip()),
        };
        Some(plot::Advantage { label: format!("{}: {}", row.work, row.name), times, target })
    });
    advantages.collect()
}
