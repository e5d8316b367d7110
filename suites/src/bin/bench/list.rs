//! Requests per page of a listing.

use anyhow::{Result, ensure};
use nova_client::{Class, List};
use nova_suites::testbed::BUCKET;
use nova_suites::{Shape, Testbed, streams};

use crate::report::{Report, Target};

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 1000)]
    few: usize,
    #[arg(long, default_value_t = 10_000)]
    many: usize,
    /// Streams to delete, all next to each other
    #[arg(long, default_value_t = 2000)]
    tombstones: usize,
    /// Streams in a page
    #[arg(long, default_value_t = 100)]
    limit: usize,
}

pub async fn run(options: Options, report: &mut Report) -> Result<()> {
    let Options { few, many, tombstones, limit } = options;
    ensure!(limit * 2 < few && few + tombstones + limit < many, "the sizes are too close together");
    report.title(format!("list: requests for a page of {limit} from the middle, on MinIO"));
    let testbed = Shape::stars(1).without_lag().flag("--audit-interval", "24h").start().await?;
    let client = testbed.client()?;

    streams::create(&client, 0..few, Class::Standard).await?;
    let with_few = requests(&testbed, few / 2, few / 2 + 1, limit).await?;
    report.note(format!("{few} streams"), with_few, "requests");
    streams::create(&client, few..many, Class::Standard).await?;
    let with_many = requests(&testbed, many / 2, many / 2 + 1, limit).await?;
    report.figure(format!("{many} streams"), with_many, "requests", Target::AtMost(with_few));

    streams::for_each(&client, few..few + tombstones, async |stream| stream.delete().await).await?;
    let across = requests(&testbed, few - 1, few + tombstones, limit).await?;
    report.note(format!("after {tombstones} tombstones in a row"), across, "requests");
    Ok(())
}

/// Lists the page after one numbered stream, which must be full and start with `first`.
async fn requests(testbed: &Testbed, after: usize, first: usize, limit: usize) -> Result<f64> {
    let list = List { after: streams::key(after), limit: Some(limit as u64), ..List::default() };
    // What the creates and deletes left to do in the background is not the listing's.
    testbed.quiet().await?;
    testbed.proxy.reset_counters().await?;
    let page = testbed.client()?.list_streams(BUCKET, list).await?;
    let listed = page.names.iter().map(ToString::to_string);
    ensure!(listed.eq((first..first + limit).map(streams::key)), "a wrong page: {page:?}");
    Ok(testbed.proxy.counters().await?.requests() as f64)
}
