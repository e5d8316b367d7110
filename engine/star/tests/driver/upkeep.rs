//! Settling and auditing: what they cost, and how they meet damage.

use std::time::Duration;

use futures::future::join_all;
use nova_model::{Api, ConfigPatch, ErrorKind, Trim};

use crate::world::World;
use crate::{SECOND, append_many, named, record_of, settles_each_second, star_with};

#[tokio::test(start_paused = true)]
async fn a_damaged_segment_at_the_trim_point_does_not_stop_the_stream() {
    let world = World::new();
    let star = star_with(&world, &["s"], settles_each_second).await;
    append_many(&star, "s", 4, 100).await;
    world.wait(2 * SECOND).await;
    let segment = world.names("segments/").remove(0);
    world.objects().insert(segment, "damaged".into());

    star.trim(named("s"), Trim { seq_num: 3, fencing_token: None }).await.unwrap();
    for _ in 0..3 {
        append_many(&star, "s", 1, 100).await;
        world.wait(2 * SECOND).await;
    }
    assert_eq!((world.names("segments/").len(), world.names("packs/").len()), (4, 0));
}

#[tokio::test(start_paused = true)]
async fn a_stream_whose_document_is_damaged_takes_no_appends_until_it_is_restored() {
    let world = World::new();
    let star = star_with(&world, &["s"], settles_each_second).await;
    append_many(&star, "s", 1, 100).await;
    let document = world.names("streams/").remove(0);
    let whole = world.objects().insert(document.clone(), "damaged".into()).unwrap();
    world.wait(2 * SECOND).await;

    assert_eq!(star.append(named("s"), record_of(1)).await.unwrap_err().kind, ErrorKind::Corrupt);
    assert_eq!(
        (world.names("slots/").len(), world.names("packs/").len()),
        (0, 1),
        "its record is kept"
    );

    world.objects().insert(document, whole);
    world.wait(61 * SECOND).await;
    assert_eq!(star.append(named("s"), record_of(1)).await.unwrap().tail, 2);
}

#[tokio::test(start_paused = true)]
async fn settle_fetches_an_evicted_flight_once_however_many_streams_it_has() {
    let (world, keys) = (World::new(), ["a", "b", "c", "d", "e", "f"]);
    let star = star_with(&world, &keys, |settings| {
        settles_each_second(settings);
        (settings.budgets.tail_cache_bytes, settings.budgets.read_cache_bytes) = (1, 1);
    })
    .await;
    join_all(keys.map(|key| star.append(named(key), record_of(100)))).await;
    let flights = world.names("slots/").len();
    world.take_count("");
    world.wait(3 * SECOND).await;
    assert_eq!(
        (world.take_count("GET slots/"), world.names("segments/").len()),
        (flights, keys.len())
    );
}

#[tokio::test(start_paused = true)]
async fn rule_15_an_orphan_that_a_late_write_brings_back_is_deleted_again() {
    let world = World::new();
    let star = star_with(&world, &["s"], |settings| {
        settles_each_second(settings);
        settings.audit_interval = 10 * SECOND;
    })
    .await;
    append_many(&star, "s", 1, 100).await;
    world.wait(2 * SECOND).await;
    let linked = world.names("segments/").remove(0);
    let (orphan, bytes) =
        (format!("{}{:016x}", &linked[..linked.len() - 16], 0), world.objects()[&linked].clone());
    for _ in 0..2 {
        world.objects().insert(orphan.clone(), bytes.clone());
        world.wait(10 * SECOND).await;
        assert_eq!(world.names("segments/"), [&*linked]);
    }
    world.wait(10 * SECOND).await;
    world.take_count("");
    world.wait(30 * SECOND).await;
    assert_eq!(world.take_count("GET streams/"), 0, "an unchanged stream's document is not read");

    // Between two passes it is dropped, deleted and written again, so the listing looks the same.
    world.delay(
        |method, name| {
            if (method, name) == ("LIST", "segments/") { 30 * SECOND } else { Duration::ZERO }
        },
    );
    world.wait(10 * SECOND).await;
    star.delete_stream(named("s")).await.unwrap();
    world.wait(40 * SECOND).await;
    world.delay(|_, _| Duration::ZERO);
    world.objects().insert(linked, bytes);
    world.wait(300 * SECOND).await;
    assert_eq!(world.names("segments/"), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn rule_15_a_listing_that_fails_does_not_send_the_sweep_back_to_the_start() {
    let world = World::new();
    let star = star_with(&world, &["s"], settles_each_second).await;
    append_many(&star, "s", 1, 100).await;
    world.wait(2 * SECOND).await;
    let linked = world.names("segments/").remove(0);
    let (orphan, bytes) =
        (format!("{}{:016x}", &linked[..linked.len() - 16], 0), world.objects()[&linked].clone());
    let first_page = (0..1000).map(|number| (format!("segments/-{number}"), "other".into()));
    world.objects().extend(first_page.chain([(orphan.clone(), bytes)]));

    let mut listings = 0;
    world.delay(move |method, name| {
        let is_sweep = (method, name) == ("LIST", "segments/");
        listings += u32::from(is_sweep);
        if is_sweep && listings % 2 == 0 { 3600 * SECOND } else { Duration::ZERO }
    });
    world.wait(600 * SECOND).await;
    assert!(!world.objects().contains_key(&orphan));
}

#[tokio::test(start_paused = true)]
async fn a_retained_stream_costs_no_puts_once_it_is_empty_and_expires_again_after_an_append() {
    let world = World::new();
    let star = star_with(&world, &[], |settings| settings.audit_interval = SECOND).await;
    let config = ConfigPatch { retention_seconds: Some(Some(5)), ..ConfigPatch::default() };
    star.create_stream(named("s").name, config).await.unwrap();
    for round in 1..=2 {
        append_many(&star, "s", 1, 1).await;
        world.wait(4 * SECOND).await;
        assert_eq!(star.tail(named("s")).await.unwrap().trim_point, round - 1);
        world.wait(10 * SECOND).await;
        assert_eq!(star.tail(named("s")).await.unwrap().trim_point, round);
        world.take_count("");
        world.wait(60 * SECOND).await;
        assert_eq!(world.take_count("PUT"), 0);
    }
}
