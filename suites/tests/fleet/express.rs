//! Express through the loss of zones, and streams that change class.

use std::time::Duration;

use anyhow::Result;
use nova_client::Class;
use nova_suites::scenario::zones::ExpressStream;
use nova_suites::testbed::ZONES;
use nova_suites::{Load, Mode, Shape, alone, eventually, streams};
use tokio::time::sleep;

#[tokio::test(flavor = "multi_thread")]
async fn appends_go_on_while_any_one_zone_hangs() -> Result<()> {
    let _alone = alone().await;
    let mut stream = ExpressStream::start().await?;
    for zone in ZONES {
        stream.testbed.proxy.set_mode(Mode::Off).await?;
        stream.testbed.proxy.set_bucket_mode(zone, Mode::Hang).await?;
        for _ in 0..30 {
            stream.time_ack().await?;
        }
    }
    // The last zone still hangs, so the restart and the seal have to do without it.
    stream.verify().await
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_acknowledged_while_two_zones_are_gone() -> Result<()> {
    let _alone = alone().await;
    let mut stream = ExpressStream::start().await?;
    for mode in [Mode::Down, Mode::Hang] {
        stream.time_failures(mode, 2).await?;
    }
    stream.verify().await
}

/// One zone misses some flights, so the zone that is then lost has one of only two copies of them.
#[tokio::test(flavor = "multi_thread")]
async fn losing_a_star_and_a_zone_together_loses_nothing() -> Result<()> {
    let _alone = alone().await;
    let mut testbed = Shape::stars(3).serving(Class::Express).start().await?;
    testbed.balanced(Class::Express).await?;
    let mut load = Load::start(&testbed, &[Class::Express; 9]).await?;
    let chains = testbed.balanced(Class::Express).await?;
    let busiest = chains.iter().max_by_key(|chain| chain.backlog_flights).expect("a chain");
    let victim = testbed.holder_of(busiest)?;
    let (lost_zone, lagging_zone) = (ZONES[victim], ZONES[(victim + 1) % 3]);

    testbed.proxy.set_bucket_mode(lagging_zone, Mode::Down).await?;
    load.advances().await?;
    load.advances().await?;
    testbed.stars[victim].kill().await?;
    testbed.proxy.set_bucket_mode(lost_zone, Mode::Down).await?;
    testbed.proxy.set_bucket_mode(lagging_zone, Mode::Off).await?;
    load.advances().await?;

    // Without their caches, the survivors can answer only from what is left in the store.
    for survivor in (0..3).filter(|star| *star != victim) {
        testbed.stars[survivor].restart().await?;
    }
    load.finish(&testbed, (victim + 1) % 3).await.map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_changes_class_six_times_under_load_and_stays_whole() -> Result<()> {
    let _alone = alone().await;
    let mut testbed = Shape::stars(3).serving(Class::Express).start().await?;
    let mut load = Load::start(&testbed, &[Class::Standard, Class::Express]).await?;
    for (turn, class) in [Class::Express, Class::Standard].repeat(3).into_iter().enumerate() {
        let stream = load.client(&testbed, turn)?.stream_at(load.streams[0].clone());
        let change = async || Ok(stream.update(streams::of_class(class)).await?);
        eventually("the class to change", change).await?;
        load.advances().await?;
        assert_eq!(stream.info().await?.config.class, class);
        sleep(Duration::from_millis(500)).await;
    }
    for star in &mut testbed.stars {
        star.respawn().await?;
    }
    load.finish(&testbed, 0).await.map(drop)
}
