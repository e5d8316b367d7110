//! `nova inspect`

use std::sync::Arc;

use anyhow::{Context, bail};
use indicatif::HumanBytes;
use nova_runtime_real::SystemClock;
use nova_runtime_real::store::{StoreSpec, open_existing};
use nova_star::inspect::{Report, inspect};

use crate::output::{Output, PROGRESS_INTERVAL, Text, progress};

/// Check a store without a star: list its chains and streams, and name any damage
///
/// It reads every object and verifies every checksum and range, and it writes nothing. Stop the
/// stars first, or an object that they replace meanwhile looks missing. It fails if there is damage.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  nova inspect --store ./nova-data
  nova inspect --store s3://logs/nova --format json")]
pub struct Args {
    /// A directory, or s3://bucket/prefix, gs://... or az://...
    #[arg(long, env = "NOVA_STORE", default_value = "./nova-data")]
    store: StoreSpec,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<()> {
        let failed = || format!("cannot inspect {}", self.store);
        let stores = open_existing(&self.store).with_context(failed)?;
        let spinner = progress("{spinner} verifying, {elapsed}", None);
        spinner.enable_steady_tick(PROGRESS_INTERVAL);
        let report =
            inspect(stores, Arc::new(SystemClock::default())).await.with_context(failed)?;
        drop(spinner);

        // Damage decides the exit status even if nobody reads the report to its end.
        let printed = self.output.show_as(&report, describe(&report));
        if let Some(first) = report.damage.first() {
            let count = report.damage.len();
            bail!(
                "the store is damaged (faults: {count}), first at {:?}: {}",
                first.object,
                first.problem
            );
        }
        printed
    }
}

fn describe(report: &Report) -> Text {
    let mut text = Text::default();
    text.table("CHAIN CLASS EPOCH HOLDER FLIGHTS PACKS");
    for chain in &report.chains {
        let holder = chain.holder.as_deref().unwrap_or("-");
        text.row(&[&chain.id, &chain.class, &chain.epoch, &holder, &chain.flights, &chain.packs]);
    }
    text.table("BUCKET KEY STREAM_ID CLASS CHAIN TRIM_POINT TAIL SEGMENTS SEGMENT_BYTES");
    for stream in &report.streams {
        text.row(&[
            &stream.name.bucket,
            &stream.name.key,
            &stream.stream_id,
            &stream.class,
            &stream.chain,
            &stream.trim_point,
            &stream.tail,
            &stream.segments,
            &stream.segment_bytes,
        ]);
    }
    if !report.damage.is_empty() {
        text.table("DAMAGED PROBLEM");
        report.damage.iter().for_each(|damage| text.row(&[&damage.object, &damage.problem]));
    }

    let garbage = HumanBytes(report.garbage.iter().map(|object| object.bytes).sum());
    let dead = HumanBytes(report.chains.iter().map(|chain| chain.dead_pack_bytes).sum());
    let objects = report.garbage.len();
    text.end_table();
    text.row(&[&"garbage", &format!("{garbage} in {objects} objects, and {dead} inside packs")]);
    text.row(&[&"damage", &report.damage.len()]);
    text
}
