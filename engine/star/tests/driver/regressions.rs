//! Faults that sweeps have found, told as stories that no later change to a seed can shift.

use std::time::Duration;

use nova_model::{Api, BucketPatch, Class, ConfigPatch, ErrorKind, Read, Start, StreamRef, Trim};
use nova_star::ports::Clock;
use nova_star::{Settings, Star, ZoneBucket};

use crate::world::World;
use crate::{SECOND, append_many, named, settles_each_second, star_with};

fn with_zones(settings: &mut Settings) {
    let bucket = |zone: &str| ZoneBucket { zone: zone.into(), bucket: zone.into() };
    settings.express_buckets = ["x", "y", "z"].map(bucket).into();
}

async fn create_express(star: &Star) {
    let express = ConfigPatch { class: Some(Class::Express), ..ConfigPatch::default() };
    star.create_stream(named("s").name, express).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_read_of_a_flight_that_is_gone_does_not_wait_for_a_zone_that_is_down() {
    let world = World::new();
    let star = star_with(&world, &[], |settings| {
        with_zones(settings);
        settings.budgets.tail_cache_bytes = 1;
    })
    .await;
    create_express(&star).await;
    append_many(&star, "s", 2, 100).await;
    world.delay(|_, name| if name.starts_with("z/") { 3600 * SECOND } else { Duration::ZERO });
    world.objects().retain(|name, _| !name.contains("slots/"));

    let began = world.now();
    // Nobody has settled it, so the star is right to call it lost.
    assert_eq!(star.read(named("s"), Read::default()).await.unwrap_err().kind, ErrorKind::Corrupt);
    assert!(world.now() - began < 5 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn an_idle_holder_that_cannot_reach_storage_is_taken_over() {
    let world = World::new();
    let _holder = star_with(&world, &["s"], |_| {}).await;
    let other = world.start("b", |_| {}).await;
    world.cut_from_store("a");
    // The first request is what shows the holder that storage is gone.
    drop(other.tail(named("s")).await);
    assert_eq!(other.tail(named("s")).await.unwrap().tail, 0);
}

#[tokio::test(start_paused = true)]
async fn a_star_that_loses_storage_while_it_claims_a_chain_is_taken_over() {
    let world = World::new();
    let _first = star_with(&world, &["s"], |_| {}).await;
    let _claimant = world.start("b", |settings| settings.audit_interval = SECOND).await;
    let other = world.start("c", |_| {}).await;
    world.cut_off("a");
    let (mut first_write, storage) = (true, world.clone());
    world.delay(move |method, name| {
        // The fence lands, and its writer never hears of it.
        if (method, name) == ("PUT", "chains/00000000") && std::mem::take(&mut first_write) {
            storage.cut_from_store("b");
        }
        Duration::ZERO
    });
    world.wait(2 * SECOND).await;
    drop(other.tail(named("s")).await);
    assert_eq!(other.tail(named("s")).await.unwrap().tail, 0);
}

#[tokio::test(start_paused = true)]
async fn express_appends_go_on_through_any_star_while_the_standard_bucket_is_down_for_all() {
    let settings = |settings: &mut Settings| {
        with_zones(settings);
        settings.audit_interval = SECOND;
    };
    let world = World::new();
    create_express(&star_with(&world, &[], settings).await).await;
    let other = world.start("b", settings).await;
    append_many(&other, "s", 1, 1).await;
    world.cut_from_store("a");
    world.cut_from_store("b");
    for _ in 0..100 {
        append_many(&other, "s", 1, 1).await;
        world.wait(SECOND / 5).await;
    }
    assert_eq!(other.tail(named("s")).await.unwrap().tail, 101);
}

#[tokio::test(start_paused = true)]
async fn a_trim_that_damage_kept_in_a_pack_is_carried_out_by_the_next_holder() {
    let settings = |settings: &mut Settings| {
        settles_each_second(settings);
        settings.audit_interval = 10 * SECOND;
    };
    let world = World::new();
    let first = star_with(&world, &["s"], settings).await;
    append_many(&first, "s", 3, 1).await;
    world.wait(2 * SECOND).await;
    let document = world.names("streams/").remove(0);
    let whole = world.objects().insert(document.clone(), "damaged".into()).unwrap();
    first.trim(named("s"), Trim { seq_num: 3, fencing_token: None }).await.unwrap();
    world.wait(2 * SECOND).await;
    first.shut_down().await;
    assert_eq!((world.names("segments/").len(), world.names("packs/").len()), (1, 1));

    world.objects().insert(document, whole);
    let _next = world.start("b", settings).await;
    world.wait(25 * SECOND).await;
    assert_eq!((world.names("segments/").len(), world.names("packs/").len()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_holder_does_not_turn_peers_away_for_a_stream_in_a_deleted_bucket() {
    // Streams go to the stars in turn, so one of these has each on the star that shows it.
    for (before_old, before_new) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        recreate_beside_a_missed_stream(before_old, before_new).await;
    }
}

async fn recreate_beside_a_missed_stream(before_old: usize, before_new: usize) {
    let world = World::new();
    let first = star_with(&world, &[], |_| {}).await;
    let second = world.start("b", |_| {}).await;
    let create_after = async |others| {
        for key in &["t"][..others] {
            first.create_stream(named(key).name, ConfigPatch::default()).await.unwrap();
        }
        first.create_stream(named("s").name, ConfigPatch::default()).await.unwrap().stream_id
    };
    create_after(before_old).await;
    second.tail(named("s")).await.unwrap();
    let document = world.names("streams/").remove(0);
    let live = world.objects()[&document].clone();
    first.delete_bucket("b".parse().unwrap(), true).await.unwrap();
    // As a create leaves it that the bucket's delete has missed.
    world.objects().insert(document, live);

    first.create_bucket("b".parse().unwrap(), BucketPatch::default()).await.unwrap();
    let new = create_after(before_new).await;
    assert_eq!(first.tail(named("s")).await.unwrap().stream_id, new);
}

#[tokio::test(start_paused = true)]
async fn damage_is_not_remembered_once_the_object_is_restored() {
    let world = World::new();
    let writer = star_with(&world, &["s"], settles_each_second).await;
    append_many(&writer, "s", 1, 100).await;
    world.wait(2 * SECOND).await;
    writer.shut_down().await;
    let segment = world.names("segments/").remove(0);
    let whole = world.objects()[&segment].clone();
    let mut damaged = whole.to_vec();
    *damaged.last_mut().unwrap() ^= 1;
    world.objects().insert(segment.clone(), damaged.into());

    let reader = world.start("b", |_| {}).await;
    let read = || reader.read(named("s"), Read::default());
    assert_eq!(read().await.unwrap_err().kind, ErrorKind::Corrupt);
    world.objects().insert(segment, whole);
    assert_eq!(read().await.unwrap().next_seq_num, 1);
}

#[tokio::test(start_paused = true)]
async fn a_holder_that_met_damage_and_then_lost_storage_is_taken_over() {
    let world = World::new();
    let writer = star_with(&world, &["s"], |_| {}).await;
    append_many(&writer, "s", 1, 1).await;
    world.cut_off("a");
    world.cut_from_store("a");
    let flight = world.names("slots/").remove(0);
    let whole = world.objects().insert(flight.clone(), "a damaged flight".into()).unwrap();
    let holder = world.start("b", |_| {}).await;
    assert_eq!(holder.tail(named("s")).await.unwrap_err().kind, ErrorKind::Corrupt);
    let other = world.start("c", |_| {}).await;

    world.cut_from_store("b");
    world.objects().insert(flight, whole);
    world.wait(40 * SECOND).await;
    // A star pings only the peers that it is using.
    drop(other.tail(named("s")).await);
    world.wait(SECOND).await;
    assert_eq!(other.tail(named("s")).await.unwrap().tail, 1);
}

#[tokio::test(start_paused = true)]
async fn a_bucket_delete_that_was_undone_does_not_take_the_credit_for_a_later_one() {
    let world = World::new();
    let slow = star_with(&world, &[], |_| {}).await;
    let other = world.start("b", |_| {}).await;
    // The delete's mark waits for a create, and its next read for all that follows.
    let (mut mark, mut has_marked) = (true, false);
    world.delay(move |method, name| match method {
        "PUT" if name.starts_with("buckets/") && std::mem::take(&mut mark) => {
            has_marked = true;
            SECOND / 2
        }
        "LIST" if name.starts_with("streams/") && std::mem::take(&mut has_marked) => 5 * SECOND,
        _ => Duration::ZERO,
    });
    let bucket = || "b".parse().unwrap();
    let create_and_delete = async {
        world.wait(SECOND / 10).await;
        other.create_stream(named("s").name, ConfigPatch::default()).await.unwrap();
        world.wait(SECOND).await;
        other.delete_bucket(bucket(), true).await.unwrap();
    };
    let (undone, ()) = futures::join!(slow.delete_bucket(bucket(), false), create_and_delete);
    assert_eq!(undone.unwrap_err().kind, ErrorKind::OutcomeUnknown);
}

#[tokio::test(start_paused = true)]
async fn a_slow_seek_on_a_deposed_holder_does_not_skip_what_its_successor_trims() {
    let world = World::new();
    let first = star_with(&world, &["s"], settles_each_second).await;
    let second = world.start("b", |settings| {
        settles_each_second(settings);
        settings.audit_interval = SECOND;
    });
    let second = second.await;
    append_many(&first, "s", 3, 1).await;
    world.wait(2 * SECOND).await;
    let mut is_first = true;
    world.delay(move |method, name| {
        let is_slow = method == "GET" && name.starts_with("segments/");
        if is_slow && std::mem::take(&mut is_first) { 8 * SECOND } else { Duration::ZERO }
    });
    let take_over_and_trim = async {
        world.wait(SECOND / 10).await;
        world.cut_off("a");
        append_many(&second, "s", 1, 1).await;
        second.trim(named("s"), Trim { seq_num: 3, fencing_token: None }).await.unwrap();
    };
    let seek = first.read(named("s"), Read { start: Start::Timestamp(0), ..Read::default() });
    let (page, ()) = futures::join!(seek, take_over_and_trim);
    assert_eq!(page.unwrap().records().map(|record| record.seq_num).collect::<Vec<_>>(), [3]);
}

#[tokio::test(start_paused = true)]
async fn a_star_starts_though_the_holder_of_every_spare_chain_hands_none_over() {
    let world = World::new();
    let mut stars = Vec::new();
    for address in ["a", "b", "c", "d"] {
        stars.push(world.start(address, |settings| settings.audit_interval = SECOND).await);
    }
    for star in &stars[1..] {
        star.shut_down().await;
    }
    world.wait(3 * SECOND).await;
    let is_held = |name: &str| name.starts_with("chains/") && name < "chains/00000004";
    world.delay(move |method, name| match method {
        "PUT" if is_held(name) => 3600 * SECOND,
        _ => Duration::ZERO,
    });
    tokio::select! {
        biased;
        _ = world.start("e", |_| {}) => {}
        () = world.wait(20 * SECOND) => panic!("the star is still starting"),
    }
}

#[tokio::test(start_paused = true)]
async fn an_audit_takes_a_chain_over_though_it_last_knew_an_earlier_holder() {
    let world = World::new();
    let first = star_with(&world, &["s"], |_| {}).await;
    let auditor = world.start("b", |settings| settings.audit_interval = 10 * SECOND).await;
    let successor = world.start("c", |_| {}).await;
    first.shut_down().await;
    successor.tail(named("s")).await.unwrap();
    world.cut_off("c");
    world.wait(11 * SECOND).await;
    let chains = auditor.fleet().await.unwrap().chains;
    assert!(chains.iter().all(|chain| chain.serving), "{chains:?}");
}

#[tokio::test(start_paused = true)]
async fn reading_ahead_in_small_batches_does_not_push_the_reader_out_of_the_cache() {
    const BLOCKS: usize = 900;
    let world = World::new();
    let star = star_with(&world, &["s"], |settings| {
        settles_each_second(settings);
        (settings.budgets.tail_cache_bytes, settings.budgets.read_cache_bytes) = (1, 32 << 10);
        (settings.layout.block_bytes, settings.layout.directory_page_rows) = (1, 4);
    })
    .await;
    append_many(&star, "s", BLOCKS, 20).await;
    world.wait(2 * SECOND).await;
    world.take_count("");
    assert_eq!(star.read(named("s"), Read::default()).await.unwrap().count(), BLOCKS);
    let reads = world.take_count("GET segments/");
    assert!(reads < BLOCKS / 2, "{reads} reads for {BLOCKS} blocks");
}

/// Deletes the bucket while a create of `s` lands too late for its listing, and then `delete` comes.
async fn delete_in_a_dying_bucket(world: &World, delete: StreamRef) -> (Star, ErrorKind) {
    let star = star_with(world, &["s"], |_| {}).await;
    let document = world.names("streams/").remove(0);
    let late_create = world.objects().remove(&document).unwrap();
    world.delay(|method, _| if method == "LIST" { SECOND } else { Duration::ZERO });
    let meanwhile = async {
        world.wait(SECOND / 2).await;
        world.objects().insert(document, late_create);
        star.delete_stream(delete).await
    };
    let (bucket, stream) =
        futures::join!(star.delete_bucket(named("s").name.bucket, true), meanwhile);
    bucket.unwrap();
    (star, stream.unwrap_err().kind)
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_its_buckets_delete_missed_cannot_be_deleted_by_name() {
    assert_eq!(delete_in_a_dying_bucket(&World::new(), named("s")).await.1, ErrorKind::NotFound);
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_its_buckets_delete_missed_answers_for_no_later_one() {
    let (world, pinned) = (World::new(), |id| StreamRef { id: Some(id), ..named("s") });
    let (star, _) = delete_in_a_dying_bucket(&world, pinned(1.into())).await;
    star.create_bucket(named("s").name.bucket, BucketPatch::default()).await.unwrap();
    let later = star.create_stream(named("s").name, ConfigPatch::default()).await.unwrap();
    star.delete_stream(pinned(later.stream_id)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_route_to_a_chain_that_nobody_serves_does_not_hide_a_later_stream() {
    let world = World::new();
    let (star, express) =
        (star_with(&world, &[], |_| {}).await, world.start("e", with_zones).await);
    for key in ["s", "other"] {
        let config = ConfigPatch { class: Some(Class::Express), ..ConfigPatch::default() };
        express.create_stream(named(key).name, config).await.unwrap();
        star.tail(named(key)).await.unwrap();
    }
    express.delete_stream(named("s")).await.unwrap();
    express.shut_down().await;
    assert_eq!(star.tail(named("other")).await.unwrap_err().kind, ErrorKind::Unavailable);

    star.create_stream(named("s").name, ConfigPatch::default()).await.unwrap();
    star.tail(named("s")).await.unwrap();
}
