//! Takeovers, and links between stars.

use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use nova_model::Api;
use nova_star::ports::Frames;

use crate::world::World;
use crate::{SECOND, append_many, named, star_with};

#[tokio::test(start_paused = true)]
async fn a_slow_recovery_that_advances_is_not_taken_over() {
    let world = World::new();
    let first = star_with(&world, &["s"], |_| {}).await;
    let others = [world.start("b", |_| {}).await, world.start("c", |_| {}).await];
    append_many(&first, "s", 24, 1).await;
    world.cut_off("a");
    world.delay(|method, name| match nova_engine::names::slot_of(name) {
        Some((_, slot)) if method == "GET" && name.starts_with("slots/") => {
            SECOND / 2 * slot.0.min(24) as u32
        }
        _ => Duration::ZERO,
    });
    let tails = join_all(others.iter().map(async |star| {
        for _ in 0..3 {
            if let Ok(tail) = star.tail(named("s")).await {
                return tail.tail;
            }
        }
        panic!("the stars kept taking the chain from each other");
    }));
    assert_eq!(tails.await, [24, 24]);
    assert_eq!(others[0].fleet().await.unwrap().chains[0].epoch, 2);
}

#[tokio::test(start_paused = true)]
async fn an_idle_holder_that_was_deposed_takes_its_chain_back_from_a_dead_successor() {
    let world = World::new();
    let first = star_with(&world, &[], |settings| settings.audit_interval = 10 * SECOND).await;
    world.cut_off("a");
    world.start("b", |settings| settings.audit_interval = 1000 * SECOND).await;
    world.cut_off("b");
    world.wait(15 * SECOND).await;
    let chain = first.fleet().await.unwrap().chains.remove(0);
    assert_eq!((chain.holder.as_deref(), chain.epoch), (Some("a"), 3));
}

#[tokio::test(start_paused = true)]
async fn a_link_without_the_fleets_secret_is_turned_away() {
    let world = World::new();
    let star = star_with(&world, &[], |_| {}).await;
    // Version 1, a nonce, a proof of zeros, and a request for the star's status.
    let hello = [&[1, 0][..], &[0; 32], &[1]].concat();
    for frame in [hello, b"GET / HTTP/1.1".to_vec(), Vec::new()] {
        let frames: Frames = stream::iter([frame.into()]).boxed();
        let answers: Vec<_> = star.serve_peer(frames).collect().await;
        assert_eq!(answers, ["not the star that you are looking for"]);
    }
}
