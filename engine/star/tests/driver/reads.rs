//! Reads of settled records.

use std::time::Duration;

use nova_model::{Api, PlanRequest, Read, Start, Trim};

use crate::world::World;
use crate::{SECOND, append_many, named, settles_each_second, star_with};

#[tokio::test(start_paused = true)]
async fn a_plan_that_a_trim_overtakes_is_still_contiguous() {
    let world = World::new();
    let star = star_with(&world, &["s"], |settings| {
        settles_each_second(settings);
        (settings.layout.object_bytes_max, settings.budgets.read_cache_bytes) = (100, 1);
        (settings.budgets.tail_cache_bytes, settings.audit_interval) = (1, SECOND);
    })
    .await;
    append_many(&star, "s", 16, 100).await;
    world.wait(3 * SECOND).await;
    // The plan reads the document for its start, and then once for each bound. The second is slow.
    let mut reads = 0;
    world.delay(move |method, name| {
        reads += usize::from(method == "GET" && name.starts_with("streams/"));
        if reads == 2 && name.starts_with("streams/") { 4 * SECOND } else { Duration::ZERO }
    });
    let plan = star.plan(named("s"), PlanRequest { parts: 4, seq_num: None, end_seq_num: None });
    let trim = async {
        world.wait(SECOND).await;
        star.trim(named("s"), Trim { seq_num: 14, fencing_token: None }).await.unwrap();
    };
    assert_eq!(futures::join!(plan, trim).0.unwrap().parts, [14..15, 15..16]);
}

#[tokio::test(start_paused = true)]
async fn a_cold_read_takes_at_most_five_round_trips() {
    let world = World::new();
    let first = star_with(&world, &["other", "s"], |settings| {
        (settings.standard.age_cap, settings.layout.segment_bytes_min) = (SECOND, 500_000);
    })
    .await;
    for bytes in [600_000, 50_000] {
        append_many(&first, "other", 1, 50_000).await;
        append_many(&first, "s", 1, bytes).await;
        world.wait(2 * SECOND).await;
    }
    first.shut_down().await;
    for seq_num in [0, 1] {
        let star = world.start("a", |_| {}).await;
        world.delay(|_, _| SECOND);
        let began = tokio::time::Instant::now();
        let page =
            star.read(named("s"), Read { start: Start::SeqNum(seq_num), ..Read::default() }).await;
        assert_eq!(page.unwrap().next_seq_num, 2);
        assert!((tokio::time::Instant::now() - began).as_secs() <= 5);
        world.delay(|_, _| Duration::ZERO);
        star.shut_down().await;
    }
}
