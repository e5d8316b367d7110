//! Express on each kind of store, and the loss and replacement of a bucket.

use anyhow::{Result, ensure};
use nova_client::{Class, ErrorKind};
use nova_suites::testbed::{STANDARD_BUCKET, ZONES};
use nova_suites::{Novad, NovadOptions, eventually, scratch_dir};

use crate::backend::{Backend, settling, with_zones};
use crate::log::{self, Log};

const REPLACEMENTS: [&str; 2] = ["zone-c-2", "zone-a-2"];

crate::on_each_backend!(
    flights_go_to_every_zone_and_settle_into_the_standard_bucket,
    a_lost_bucket_is_replaced_by_restarting_each_star_with_a_new_one,
    a_bucket_made_again_under_its_old_name_is_never_used,
);

async fn written(star: &Novad) -> Result<Log> {
    log::create_bucket(star).await?;
    let mut log = Log::create(star, "express", Class::Express).await?;
    log.append(star, 5).await?;
    Ok(log)
}

/// Waits until the bucket has that many flights with the last record in them.
async fn wait_for_copies(backend: &Backend, bucket: &str, log: &Log, copies: usize) -> Result<()> {
    let (objects, label) = (backend.bucket(bucket)?, log.label(log.tail - 1));
    eventually(&format!("{copies} copies in {bucket}"), || async {
        let holding = objects.holding("slots/", label.as_bytes()).await?;
        ensure!(holding.len() == copies, "{holding:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn express_works_in_memory() -> Result<()> {
    let options = with_zones(NovadOptions::default().variable("NOVA_DEV", "true"), ZONES);
    let star = settling(options).start().await?;
    let mut log = written(&star).await?;
    log::settled(&star).await?;
    log.append(&star, 1).await?;
    log.check(&star).await
}

#[tokio::test]
async fn one_folder_under_two_names_is_not_two_zones() -> Result<()> {
    let disk = scratch_dir()?;
    let zones = format!("a={0}/zone,b={0}/./zone", disk.path().display());
    let options = NovadOptions::on_directory(&disk.path().join("store"));
    let star = options.flag("--s3-express-buckets", zones).spawn()?;
    star.wait_for_log("one copy would count as two").await.map(drop)
}

async fn flights_go_to_every_zone_and_settle_into_the_standard_bucket(
    backend: Backend,
) -> Result<()> {
    let mut star = backend.express_star(ZONES).start().await?;
    let log = written(&star).await?;
    for zone in ZONES {
        wait_for_copies(&backend, zone, &log, 1).await?;
    }
    wait_for_copies(&backend, STANDARD_BUCKET, &log, 0).await?;

    star.options = settling(backend.express_star(ZONES));
    star.restart().await?;
    log.check(&star).await?;
    for zone in ZONES {
        wait_for_copies(&backend, zone, &log, 0).await?;
    }
    star.restart().await?;
    log.check(&star).await?;
    star.terminate().await?;
    backend.check_sound().await.map(drop)
}

/// The procedure in docs/stores.md, twice over, so that the second time leans on the first.
async fn a_lost_bucket_is_replaced_by_restarting_each_star_with_a_new_one(
    backend: Backend,
) -> Result<()> {
    let mut buckets = ZONES;
    let options = backend.express_star(buckets);
    let mut stars = [options.start().await?, options.start().await?];
    let mut log = written(&stars[0]).await?;

    for (zone, replacement) in [2, 0].into_iter().zip(REPLACEMENTS) {
        backend.lose_bucket(buckets[zone]).await?;
        log.append(&stars[0], 2).await?;

        backend.make_bucket(replacement).await?;
        buckets[zone] = replacement;
        for star in &mut stars {
            ensure!(star.terminate().await?.success());
            star.options = backend.express_star(buckets);
            star.restart().await?;
            log.check(star).await?;
        }
        log.append(&stars[1], 2).await?;
        for bucket in buckets {
            wait_for_copies(&backend, bucket, &log, 1).await?;
        }
    }

    for star in &mut stars {
        star.kill().await?;
    }
    stars[0].restart().await?;
    log.check(&stars[0]).await
}

/// It lacks the poison and the fence markers that stop a deposed holder (rule 10).
async fn a_bucket_made_again_under_its_old_name_is_never_used(backend: Backend) -> Result<()> {
    let mut star = backend.express_star(ZONES).start().await?;
    let mut log = written(&star).await?;
    star.kill().await?;
    backend.lose_bucket(ZONES[2]).await?;
    backend.make_bucket(ZONES[2]).await?;

    star.restart().await?;
    log.check(&star).await?;
    log.append(&star, 2).await?;
    star.wait_for_log(&format!("{} is not the bucket that had this name", ZONES[2])).await?;

    // With one real bucket left, the impostor must not make up the quorum.
    star.options = star.options.clone().variable("NOVA_PUBLISH_DEADLINE", "1s");
    star.restart().await?;
    log.check(&star).await?;
    backend.lose_bucket(ZONES[1]).await?;
    let error = log.try_append(&star, 0..1).await.expect_err("one copy was acknowledged");
    let kind = error.downcast::<nova_client::Error>()?.kind;
    ensure!(matches!(kind, ErrorKind::OutcomeUnknown | ErrorKind::Unavailable), "{kind:?}");
    assert_eq!(backend.bucket(ZONES[2])?.names("").await?, [""; 0]);
    Ok(())
}
