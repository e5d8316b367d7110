//! What the auditor leaves in the store after a trim or a delete.

use std::time::Duration;

use anyhow::{Result, ensure};
use nova_client::{Class, StreamHandle, Trim};
use nova_suites::{Shape, streams};
use tokio::time::sleep;

use crate::report::{Report, Target};

const MB: f64 = 1e6;
const RECORD_BYTES: usize = 1000;
/// For the second pass to finish, if it began at the very end of the second interval.
const PASS_TIME: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 160)]
    megabytes: usize,
    /// For the cases with many small streams, whose data is in packs
    #[arg(long, default_value_t = 500)]
    streams: usize,
    #[arg(long, default_value = "3s")]
    audit_interval: humantime::Duration,
    #[arg(long, value_delimiter = ',', default_value = "standard,express")]
    classes: Vec<Class>,
}

#[derive(Clone, Copy, Debug)]
enum Removal {
    Trimmed,
    Deleted,
}

pub async fn run(options: Options, report: &mut Report) -> Result<()> {
    let Options { megabytes, audit_interval, .. } = options;
    report.title(format!(
        "reclaim: left of {megabytes} MB in all buckets after two audit passes {audit_interval} apart"
    ));
    for &class in &options.classes {
        for count in [1, options.streams] {
            for removal in [Removal::Trimmed, Removal::Deleted] {
                let left = bytes_left(&options, class, count, removal).await? as f64 / MB;
                let name = format!("{class}, {removal:?} from {count} streams").to_lowercase();
                report.figure(name, left, "MB", Target::AtMost(5.0));
            }
        }
    }
    Ok(())
}

async fn bytes_left(
    options: &Options,
    class: Class,
    count: usize,
    removal: Removal,
) -> Result<u64> {
    let shape = Shape::stars(1).serving(class).without_lag();
    let testbed = shape.flag("--audit-interval", options.audit_interval).start().await?;
    let client = testbed.client()?;
    streams::create(&client, 0..count, class).await?;
    let records = (options.megabytes * MB as usize / RECORD_BYTES / count) as u64;
    let fill = async |stream| streams::fill(&stream, 0..records, RECORD_BYTES).await;
    streams::for_each(&client, 0..count, fill).await?;
    let (written, stored) =
        (records * (count * RECORD_BYTES) as u64, testbed.stored_bytes().await?);
    // A listing that races a settle can miss a flight and the object that replaces it.
    ensure!(stored > written / 2, "the buckets show only {stored} of {written} bytes");

    let remove = async |stream: StreamHandle| match removal {
        Removal::Trimmed => {
            stream.trim(Trim { seq_num: records, fencing_token: None }).await.map(drop)
        }
        Removal::Deleted => stream.delete().await,
    };
    streams::for_each(&client, 0..count, remove).await?;
    sleep(*options.audit_interval * 2 + PASS_TIME).await;
    testbed.stored_bytes().await
}
