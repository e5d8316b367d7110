//! Deletes of streams and buckets, and what races with them.

use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use nova_model::{Api, ConfigPatch, ErrorKind, Read, StreamId, StreamRef};

use crate::world::World;
use crate::{SECOND, named, record_of, star_with};

#[tokio::test(start_paused = true)]
async fn the_subscribers_of_a_deleted_stream_share_the_work_of_finding_out() {
    let world = World::new();
    let star = star_with(&world, &["s"], |_| {}).await;
    let subscribed = join_all((0..1000).map(|_| star.subscribe(named("s"), Read::default()))).await;
    let ends = subscribed
        .into_iter()
        .map(async |pages| pages.unwrap().skip(1).next().await.unwrap().unwrap_err().kind);
    world.take_count("");
    let (ends, deleted) = futures::join!(join_all(ends), star.delete_stream(named("s")));
    assert_eq!((ends, deleted), (vec![ErrorKind::NotFound; 1000], Ok(())));
    assert!(world.take_count("GET streams/") < 10);
}

#[tokio::test(start_paused = true)]
async fn rule_02_a_stream_that_a_bucket_delete_missed_takes_no_append() {
    let world = World::new();
    let star = star_with(&world, &[], |_| {}).await;
    world.delay(|method, name| match (method, name.starts_with("streams/")) {
        ("PUT", true) => SECOND / 2,
        ("LIST", true) => 3 * SECOND,
        _ => Duration::ZERO,
    });
    let create = star.create_stream(named("s").name, ConfigPatch::default());
    let delete = async {
        world.wait(SECOND / 4).await;
        star.delete_bucket("b".parse().unwrap(), true).await
    };
    // A delete may load a stream in such a bucket. This one then leaves it loaded.
    let stray_delete = async {
        world.wait(SECOND).await;
        star.delete_stream(StreamRef { id: Some(StreamId::from(1)), ..named("s") }).await
    };
    let (created, deleted, _) = futures::join!(create, delete, stray_delete);
    assert_eq!((created.unwrap_err().kind, deleted), (ErrorKind::NotFound, Ok(())));
    assert_eq!(star.append(named("s"), record_of(1)).await.unwrap_err().kind, ErrorKind::NotFound);
}

#[tokio::test(start_paused = true)]
async fn rule_02_a_create_never_speaks_of_a_stream_in_a_bucket_that_is_being_deleted() {
    for (list_delay, first_outcome) in
        [(SECOND, ErrorKind::NotFound), (Duration::ZERO, ErrorKind::OutcomeUnknown)]
    {
        let world = World::new();
        let star = star_with(&world, &[], |_| {}).await;
        // Both write after the mark, and the second meets the first. The delete may list the first.
        let mut writes = [list_delay / 2 + SECOND * 17 / 100, SECOND].into_iter();
        world.delay(move |method, name| match (method, name.starts_with("streams/")) {
            ("PUT", true) => writes.next().unwrap_or(3 * SECOND),
            ("LIST", true) => 3 * list_delay,
            _ => Duration::ZERO,
        });
        let create =
            async || star.create_stream(named("s").name, ConfigPatch::default()).await.map(drop);
        let delete = async {
            world.wait(SECOND * 22 / 100).await;
            star.delete_bucket("b".parse().unwrap(), true).await.unwrap();
        };
        let (first, second, ()) = futures::join!(create(), create(), delete);
        let kinds = [first, second].map(|result| result.unwrap_err().kind);
        assert_eq!(kinds, [first_outcome, ErrorKind::NotFound]);
    }
}
