//! Stars die, leave and freeze under load, and the histories pass the simulator's checker.

use std::time::Duration;

use anyhow::Result;
use nova_client::Class;
use nova_suites::scenario::failover::{self, Fault};
use nova_suites::{Load, Mode, Shape, alone};
use tokio::time::sleep;

async fn survives_each_fault(class: Class) -> Result<()> {
    let _alone = alone().await;
    let failovers = failover::run(class, &[Fault::Kill, Fault::Terminate, Fault::Freeze]).await?;
    assert!(failovers.history.appends_unclear > 0, "no fault met an append: {failovers:?}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn standard_streams_survive_kill_terminate_and_freeze() -> Result<()> {
    survives_each_fault(Class::Standard).await
}

#[tokio::test(flavor = "multi_thread")]
async fn express_streams_survive_kill_terminate_and_freeze() -> Result<()> {
    survives_each_fault(Class::Express).await
}

/// Each start, seal and settle runs under a fault, and so does each epoch's last flight.
#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_lost_torn_or_doubled_when_the_store_errs_and_the_star_is_killed() -> Result<()>
{
    let _alone = alone().await;
    let mut testbed = Shape::stars(1).serving(Class::Express).start().await?;
    let classes = [Class::Standard, Class::Express].repeat(2);
    let mut load = Load::start(&testbed, &classes).await?;
    for mode in [Mode::LoseReply, Mode::Flaky].repeat(3) {
        testbed.proxy.set_mode(mode).await?;
        sleep(Duration::from_millis(rand::random_range(200..1200))).await;
        testbed.stars[0].restart().await?;
        load.advances().await?;
    }
    testbed.proxy.set_mode(Mode::Off).await?;
    testbed.stars[0].restart().await?;
    let history = load.finish(&testbed, 0).await?;
    assert!(history.appends_unclear > 0, "no kill met an append: {history:?}");
    Ok(())
}
