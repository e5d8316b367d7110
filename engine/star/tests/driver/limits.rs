//! Budgets and throughput bounds.

use futures::future::join_all;
use futures::{StreamExt, stream};
use nova_model::{Api, Append, ConfigPatch, ErrorKind, Producer};

use crate::world::World;
use crate::{append_many, named, record_of, star_with, used};

#[tokio::test(start_paused = true)]
async fn streams_with_many_producers_are_evicted_sooner() {
    let (world, keys) = (World::new(), ["a", "b", "c", "d", "e", "f"]);
    let star = star_with(&world, &keys, |settings| settings.budgets.pool_bytes = 50_000).await;
    for (key, producer) in keys.iter().flat_map(|key| (0..100).map(move |producer| (key, producer)))
    {
        let producer =
            Some(Producer { id: producer.to_string().parse().unwrap(), seq: 0, since: None });
        star.append(named(key), Append { producer, ..record_of(1) }).await.unwrap();
    }
    assert!(used(&star, "loaded_streams") <= 3);
    assert_eq!(star.tail(named("a")).await.unwrap().tail, 100);
}

#[tokio::test(start_paused = true)]
async fn a_stream_at_its_throughput_bound_slows_no_other() {
    let world = World::new();
    let star = star_with(&world, &["fast"], |_| {}).await;
    let config = ConfigPatch { max_bytes_per_second: Some(1000), ..ConfigPatch::default() };
    star.create_stream(named("slow").name, config).await.unwrap();
    let timed = async |key| {
        let began = tokio::time::Instant::now();
        let appends = stream::repeat_with(|| Ok(record_of(1000))).take(31).boxed();
        let acks = star.append_session(named(key), appends).await.unwrap();
        assert_eq!(acks.filter(|ack| std::future::ready(ack.is_ok())).count().await, 31);
        (tokio::time::Instant::now() - began).as_secs_f64().round()
    };
    assert_eq!(futures::join!(timed("slow"), timed("fast")), (30.0, 0.0));
}

#[tokio::test(start_paused = true)]
async fn one_streams_line_at_its_bound_leaves_room_for_anothers() {
    let world = World::new();
    let star = star_with(&world, &[], |settings| settings.budgets.intake_bytes = 80_000).await;
    for key in ["crowded", "calm"] {
        let config = ConfigPatch { max_bytes_per_second: Some(1000), ..ConfigPatch::default() };
        star.create_stream(named(key).name, config).await.unwrap();
        append_many(&star, key, 1, 1000).await;
    }
    let crowd = join_all((0..20).map(|_| star.append(named("crowded"), record_of(1000))));
    let (crowd, calm) = futures::join!(crowd, star.append(named("calm"), record_of(2000)));
    assert!(
        crowd.into_iter().any(|ack| ack.is_err_and(|error| error.kind == ErrorKind::Overloaded))
    );
    assert_eq!(calm.unwrap().tail, 2);
}
