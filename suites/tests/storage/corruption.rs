//! Damaged objects give a good copy or `corrupt`, and `nova inspect` names them.

use anyhow::{Context, Result, bail, ensure};
use nova_client::Class;
use nova_suites::testbed::{STANDARD_BUCKET, ZONES};
use nova_suites::{Novad, eventually};

use crate::backend::{Backend, position, settling};
use crate::log::{self, Log, corrupt_message};

const BATCHES: usize = 3;

#[derive(Clone, Copy, Debug)]
enum Harm {
    FlipABit,
    CutShort,
}

/// Declares a module of tests for one kind of harm.
macro_rules! tests_of {
    ($module:ident, $harm:expr, $($test:ident),+) => {
        mod $module {
            use super::*;

            crate::on_each_backend!($($test),+);
            $(async fn $test(backend: Backend) -> Result<()> {
                super::$test(backend, $harm).await
            })+
        }
    };
    ($($test:ident),+ $(,)?) => {
        tests_of!(flipped_bit, Harm::FlipABit, $($test),+);
        tests_of!(cut_short, Harm::CutShort, $($test),+);
    };
}

tests_of!(
    in_one_express_copy_is_read_from_another,
    in_a_middle_flight_is_corrupt,
    in_the_last_flight_does_not_shorten_the_stream,
    in_a_segment_is_corrupt,
    in_a_pack_is_corrupt,
    in_a_stream_document_is_corrupt,
);

impl Harm {
    /// Strikes where `text` is in the object, so that a reader needs what was damaged.
    async fn strike(self, backend: &Backend, bucket: &str, name: &str, text: &str) -> Result<()> {
        let objects = backend.bucket(bucket)?;
        let change = |bytes: &mut Vec<u8>| {
            let at = position(bytes, text.as_bytes()).expect("the text is in the object");
            match self {
                Self::FlipABit => bytes[at + text.len() - 1] ^= 1,
                Self::CutShort => bytes.truncate(at),
            }
        };
        objects.edit(name, change).await
    }

    /// Damages the one object under `prefix` that has `text`, and checks that `inspect` names it.
    async fn apply(self, backend: &Backend, bucket: &str, prefix: &str, text: &str) -> Result<()> {
        let holding = backend.bucket(bucket)?.holding(prefix, text.as_bytes()).await?;
        let [name] = &holding[..] else { bail!("{text} is in {holding:?} under {prefix}") };
        self.strike(backend, bucket, name, text).await?;
        backend.inspect().await?.problem(bucket, name).map(drop)
    }
}

async fn in_one_express_copy_is_read_from_another(backend: Backend, harm: Harm) -> Result<()> {
    let mut star = backend.express_star(ZONES).start().await?;
    log::create_bucket(&star).await?;
    let mut log = Log::create(&star, "log", Class::Express).await?;
    log.append(&star, BATCHES).await?;
    for zone in ZONES {
        let objects = backend.bucket(zone)?;
        eventually("the slowest copies", || async {
            ensure!(objects.holding("slots/", b"<log ").await?.len() == BATCHES);
            Ok(())
        })
        .await?;
    }
    star.kill().await?;
    backend.check_sound().await?;

    // Every zone has one bad flight, so a reader meets one whichever zone it prefers.
    for (batch, zone) in (0..).zip(ZONES) {
        harm.apply(&backend, zone, "slots/", &log.label(batch * 3 + 1)).await?;
    }
    star.options = settling(backend.express_star(ZONES));
    star.restart().await?;
    log.check(&star).await?;
    log.append(&star, 1).await?;
    log::settled(&star).await?;
    star.restart().await?;
    log.check(&star).await
}

async fn in_a_middle_flight_is_corrupt(backend: Backend, harm: Harm) -> Result<()> {
    let (star, log) = killed_after_writing(&backend, StoredAs::Flights).await?;
    harm.apply(&backend, STANDARD_BUCKET, "slots/", &log.label(4)).await?;
    check_corrupt(star, log).await
}

async fn in_the_last_flight_does_not_shorten_the_stream(
    backend: Backend,
    harm: Harm,
) -> Result<()> {
    let (star, log) = killed_after_writing(&backend, StoredAs::Flights).await?;
    harm.apply(&backend, STANDARD_BUCKET, "slots/", &log.label(log.tail - 1)).await?;
    check_corrupt(star, log).await
}

async fn in_a_segment_is_corrupt(backend: Backend, harm: Harm) -> Result<()> {
    let (star, log) = killed_after_writing(&backend, StoredAs::Segment).await?;
    harm.apply(&backend, STANDARD_BUCKET, "segments/", &log.label(4)).await?;
    check_corrupt(star, log).await
}

async fn in_a_pack_is_corrupt(backend: Backend, harm: Harm) -> Result<()> {
    let (star, log) = killed_after_writing(&backend, StoredAs::Pack).await?;
    harm.apply(&backend, STANDARD_BUCKET, "packs/", &log.label(4)).await?;
    check_corrupt(star, log).await
}

async fn in_a_stream_document_is_corrupt(backend: Backend, harm: Harm) -> Result<()> {
    let (star, log) = killed_after_writing(&backend, StoredAs::Segment).await?;
    // The flip turns the tail into 8, which is as well-formed as the truth.
    let tail = format!("\"end\":{{\"seq_num\":{}", log.tail);
    harm.apply(&backend, STANDARD_BUCKET, "streams/", &tail).await?;
    check_corrupt(star, log).await
}

#[derive(Clone, Copy, PartialEq)]
enum StoredAs {
    Flights,
    Pack,
    Segment,
}

async fn killed_after_writing(backend: &Backend, stored: StoredAs) -> Result<(Novad, Log)> {
    let mut star = backend.star().start().await?;
    log::create_bucket(&star).await?;
    let record_bytes = if stored == StoredAs::Segment { 200_000 } else { 200 };
    let mut log = Log::create(&star, "log", Class::Standard).await?.with_record_bytes(record_bytes);
    log.append(&star, BATCHES).await?;
    if stored != StoredAs::Flights {
        // A successor settles all that it inherits in one go.
        star.restart().await?;
        log.check(&star).await?;
        log::settled(&star).await?;
    }
    star.kill().await?;
    backend.check_sound().await?;
    Ok((star, log))
}

/// Twice, since what the first star does about the damage must not hide it from the second.
async fn check_corrupt(mut star: Novad, mut log: Log) -> Result<()> {
    for _ in 0..2 {
        star.restart().await?;
        corrupt_message(log.check(&star).await.err().context("damaged records were read")?)?;
        // An append may succeed, but only with the next numbers.
        log.append(&star, 1).await.or_else(|error| corrupt_message(error).map(drop))?;
    }
    Ok(())
}
