//! Creating and listing streams, and starting a star on a store that has them.

use anyhow::{Result, ensure};
use nova_client::{BucketOptions, Class, Client, List};
use nova_suites::testbed::{BUCKET, STANDARD_BUCKET};
use nova_suites::{Minio, NovadOptions, streams};

use crate::drive::plain::Plain;
use crate::report::{MIB, Report, timed};

/// About the size of a new stream's document.
const DOCUMENT_BYTES: usize = 256;
const PLAIN_PUTS: usize = 2000;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 2000)]
    streams: usize,
}

pub async fn run(Options { streams }: Options, report: &mut Report) -> Result<()> {
    let (minio, folder) = (Minio::start(&[STANDARD_BUCKET]).await?, tempfile::tempdir()?);
    let bytes = PLAIN_PUTS * DOCUMENT_BYTES;
    let plain = Plain { bytes, object_bytes: DOCUMENT_BYTES, at_once: 64 };
    let on_s3 = (NovadOptions::on_s3(&minio.s3, STANDARD_BUCKET), plain.on_s3(&minio.s3).await?);
    let on_disk = NovadOptions::on_directory(folder.path());
    let on_disk = (on_disk, plain.on_directory(&std::env::temp_dir()).await?);
    for (store, (options, limits)) in [("MinIO", on_s3), ("the temporary directory", on_disk)] {
        report.title(format!("catalog: {streams} streams, on {store}"));
        report.note("plain PUTs of a document", limits.put * MIB / DOCUMENT_BYTES as f64, "/s");
        measure(&options, streams, report).await?;
    }
    Ok(())
}

async fn measure(options: &NovadOptions, count: usize, report: &mut Report) -> Result<()> {
    let (mut star, start_ms) = timed(options.start()).await?;
    let client = Client::connect([star.url()])?;
    client.create_bucket(BUCKET, BucketOptions::default()).await?;
    let ((), create_ms) = timed(streams::create(&client, 0..count, Class::Standard)).await?;
    report.note("creates", count as f64 / create_ms * 1000.0, "/s");
    let (listed, list_ms) = timed(list_all(&client)).await?;
    ensure!(listed.into_iter().eq((0..count).map(streams::key)), "the listing is wrong");
    report.note("listed", count as f64 / list_ms * 1000.0, "/s");

    report.note("from its start until ready, on an empty store", start_ms, "ms");
    streams::touch(&client, 0..count).await?;
    star.terminate().await?;
    let restart = async {
        star.restart().await?;
        streams::touch(&Client::connect([star.url()])?, 0..1).await
    };
    report.note("from a restart until its first ack", timed(restart).await?.1, "ms");
    Ok(())
}

async fn list_all(client: &Client) -> Result<Vec<String>> {
    let mut keys: Vec<String> = Vec::new();
    loop {
        let list = List { after: keys.last().cloned().unwrap_or_default(), ..List::default() };
        let page = client.list_streams(BUCKET, list).await?;
        keys.extend(page.names.iter().map(ToString::to_string));
        if !page.has_more {
            return Ok(keys);
        }
    }
}
