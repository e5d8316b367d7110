//! A holder is frozen and deposed, and wakes with requests waiting (G1, G4).

use std::time::Duration;

use anyhow::{Result, ensure};
use nova_client::{Api, Batch, Class, Read, StreamRef};
use nova_suites::testbed::{STANDARD_BUCKET, ZONES};
use nova_suites::{Lag, Mode, PATIENCE, Proxy, Shape, Signal, Testbed, alone, eventually, streams};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

const SLEEPER: usize = 0;
const SUCCESSOR: usize = 1;
/// For requests to reach a frozen star's socket. One that is later only makes the test easier.
const DELIVERY: Duration = Duration::from_millis(300);

/// Two stars and one stream, which the sleeper holds and has put one record in. The sleeper reaches
/// the store through the proxy given.
async fn start(class: Class) -> Result<(Testbed, Proxy, StreamRef)> {
    let mut testbed = Shape::stars(1).serving(class).flag("--audit-interval", "1s").start().await?;
    let proxy = Proxy::start(&testbed.minio, Lag::None).await?;
    testbed.reroute(SLEEPER, &proxy.s3).await?;
    let client = testbed.client()?;
    streams::create(&client, 0..1, class).await?;
    streams::touch(&client, 0..1).await?;
    testbed.add_star().await?;
    let stream = streams::numbered(&client, 0).name().clone().into();
    Ok((testbed, proxy, stream))
}

/// Appends through the successor, which has to take the chain over first. Gives the tail.
async fn take_over(testbed: &Testbed) -> Result<u64> {
    let stream = streams::numbered(&testbed.client_of(SUCCESSOR)?, 0);
    let append = async || Ok(stream.append(streams::small_batch()).await?.tail);
    eventually("the takeover", append).await
}

async fn gives_no_stale_answer(class: Class) -> Result<()> {
    let _alone = alone().await;
    let (mut testbed, _proxy, stream) = start(class).await?;
    let sleeper = testbed.connection(SLEEPER)?;
    assert_eq!(sleeper.tail(stream.clone()).await?.tail, 1);
    sleeper.read(stream.clone(), Read::default()).await?;

    testbed.stars[SLEEPER].signal(Signal::STOP)?;
    let tail = take_over(&testbed).await?;
    let stale_match =
        nova_client::Append { match_seq_num: Some(1), ..streams::small_batch().into() };
    let wake = async {
        sleep(DELIVERY).await;
        testbed.stars[SLEEPER].signal(Signal::CONT)
    };
    let (checked, read, appended, woke) = tokio::join!(
        sleeper.tail(stream.clone()),
        sleeper.read(stream.clone(), Read::default()),
        sleeper.append(stream.clone(), stale_match),
        wake
    );
    woke?;
    assert!(appended.is_err(), "the sleeper took an append at its old tail: {appended:?}");
    for answer in [checked.map(|checked| checked.tail), read.map(|page| page.tail)] {
        match answer {
            Ok(seen) => assert!(seen >= tail, "the sleeper showed {seen} after an ack of {tail}"),
            Err(error) => assert!(error.kind.is_transient(), "{error:?}"),
        }
    }
    let forwarded = async || Ok(sleeper.tail(stream.clone()).await?.tail);
    assert!(eventually("the sleeper to serve again", forwarded).await? >= tail);
    Ok(())
}

/// The sleeper's PUTs hang until its epoch is sealed, settled and deleted, and then they land.
async fn acknowledges_only_what_the_stream_holds(class: Class) -> Result<()> {
    const FLIGHTS: usize = 4;
    let _alone = alone().await;
    let (mut testbed, proxy, stream) = start(class).await?;
    let bucket = if class == Class::Express { ZONES[0] } else { STANDARD_BUCKET };
    let s3 = testbed.minio.s3.clone();
    let old_flights = eventually("the first flight", async || {
        let flights = s3.list(bucket, "nova/slots/").await?;
        ensure!(!flights.is_empty());
        Ok(flights)
    });
    let old_flight = old_flights.await?.into_iter().max_by_key(|slot| slot.size).expect("a flight");

    let sleeper = testbed.connection(SLEEPER)?;
    sleeper.append(stream.clone(), streams::small_batch().into()).await?;
    let mut appends = JoinSet::new();
    let mut send = |number: usize| {
        let (sleeper, stream, body) = (sleeper.clone(), stream.clone(), format!("late {number}"));
        let append = Batch::of_bodies([&body]).expect("a valid batch").into();
        appends.spawn(async move { (sleeper.append(stream, append).await, body) });
    };
    proxy.set_mode(Mode::Hang).await?;
    for number in 0..FLIGHTS {
        send(number);
        sleep(DELIVERY).await;
    }
    testbed.stars[SLEEPER].signal(Signal::STOP)?;
    (FLIGHTS..FLIGHTS * 2).for_each(send);

    take_over(&testbed).await?;
    eventually("the old epoch to be reclaimed", async || {
        ensure!(!s3.list(bucket, "nova/slots/").await?.contains(&old_flight));
        Ok(())
    })
    .await?;
    proxy.set_mode(Mode::Off).await?;
    sleep(DELIVERY).await;
    testbed.stars[SLEEPER].signal(Signal::CONT)?;
    let answers = timeout(PATIENCE, appends.join_all()).await?;

    testbed.stars[SLEEPER].kill().await?;
    testbed.stars[SUCCESSOR].restart().await?;
    let handle = streams::numbered(&testbed.client_of(SUCCESSOR)?, 0);
    let log = eventually("the final read", || streams::bodies(&handle)).await?;
    assert!(answers.iter().any(|(answer, _)| answer.is_err()), "no append was caught in flight");
    for (answer, body) in answers {
        let places: Vec<_> = (0..).zip(&log).filter(|(_, got)| **got == body.as_bytes()).collect();
        match (answer, &places[..]) {
            (Ok(ack), [(seq_num, _)]) => assert_eq!(ack.start_seq_num, *seq_num, "{body}"),
            (Err(_), []) => {}
            (Err(error), [_]) if error.kind == nova_client::ErrorKind::OutcomeUnknown => {}
            (answer, _) => panic!("{body:?} got {answer:?}, and is stored {} times", places.len()),
        }
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_woken_standard_holder_gives_no_stale_answer() -> Result<()> {
    gives_no_stale_answer(Class::Standard).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_woken_express_holder_gives_no_stale_answer() -> Result<()> {
    gives_no_stale_answer(Class::Express).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_late_standard_writer_acknowledges_only_what_the_stream_holds() -> Result<()> {
    acknowledges_only_what_the_stream_holds(Class::Standard).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_late_express_writer_acknowledges_only_what_the_stream_holds() -> Result<()> {
    acknowledges_only_what_the_stream_holds(Class::Express).await
}
