//! Which star holds what.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use nova_client::Class;
use nova_suites::{Shape, Testbed, alone, eventually, streams};

const STREAMS: usize = 45;

/// How many of the streams each star holds. An append adds a flight to its stream's chain alone.
async fn shares(testbed: &Testbed) -> Result<Vec<usize>> {
    let (client, mut shares) = (testbed.client()?, vec![0; testbed.stars.len()]);
    let mut before = testbed.balanced(Class::Standard).await?;
    for number in 0..STREAMS {
        streams::touch(&client, number..number + 1).await?;
        let after = testbed.balanced(Class::Standard).await?;
        let flights: BTreeMap<_, _> = before.iter().map(|c| (c.id, c.backlog_flights)).collect();
        let grown =
            after.iter().find(|chain| Some(&chain.backlog_flights) > flights.get(&chain.id));
        shares[testbed.holder_of(grown.context("no chain took the append")?)?] += 1;
        before = after;
    }
    Ok(shares)
}

#[tokio::test(flavor = "multi_thread")]
async fn new_streams_spread_over_the_stars_and_a_joining_star_takes_its_share() -> Result<()> {
    let _alone = alone().await;
    let shape = Shape::stars(3).without_lag().flag("--s3-flush-interval", "5ms");
    let mut testbed = shape.flag("--audit-interval", "1s").start().await?;
    testbed.balanced(Class::Standard).await?;
    // Creating through each star in turn would spread the streams even if no star tried to.
    let client = testbed.client_of(2)?;
    streams::create(&client, 0..STREAMS, Class::Standard).await?;
    let spread = shares(&testbed).await?;
    assert!(spread.iter().all(|share| *share > 0), "{spread:?}");

    testbed.stars.pop().context("a third star")?.kill().await?;
    // An append that is forwarded on a connection to the dead star has an unknown outcome.
    let append = async |stream| streams::append_until_stored(&stream, streams::small_batch()).await;
    streams::for_each(&testbed.client()?, 0..STREAMS, append).await?;
    testbed.add_star().await?;
    let chains = testbed.balanced(Class::Standard).await?;
    assert_eq!(chains.len(), 3, "the newcomer should take the spare chain: {chains:?}");
    // A takeover settles the flights that it inherits, which would hide a new one.
    eventually("the newcomer to settle", async || {
        let chains = testbed.balanced(Class::Standard).await?;
        let taken =
            chains.iter().find(|chain| testbed.holder_of(chain).is_ok_and(|star| star == 2));
        ensure!(taken.is_some_and(|chain| chain.backlog_flights == 0), "{chains:?}");
        Ok(())
    })
    .await?;
    let rejoined = shares(&testbed).await?;
    assert!(rejoined.iter().all(|share| *share > 0), "{rejoined:?}");
    Ok(())
}
