//! Resuming a subscription (G8).

use std::time::Duration;

use nova_client::ErrorKind::*;
use nova_client::*;
use tokio::time::{sleep, timeout};

use crate::fake::{Fault, STREAM_ID, UNAVAILABLE, UNKNOWN, drain, fleet, seq_nums};

#[tokio::test(start_paused = true)]
async fn it_goes_on_with_the_next_record_of_the_same_stream() {
    let (fake, stream) = fleet(2);
    fake.fill(20);
    fake.script("page", [UNAVAILABLE, Fault::None, UNKNOWN, Fault::None, Fault::End]);
    let read =
        Read { start: Start::TailOffset(10), clamp: true, limit: Some(7), ..Read::default() };
    let subscription = stream.subscribe(read).await.unwrap();
    assert_eq!((subscription.start_seq_num(), subscription.start_tail()), (10, 20));
    fake.fill(5);
    assert_eq!(drain(subscription).await, Ok((10..17).collect()));

    let resumed = fake.world().subscriptions.split_off(1);
    assert!(resumed.iter().all(|(stream, read)| stream.id == Some(STREAM_ID) && !read.clamp));
    let asked: Vec<_> = resumed.iter().map(|(_, read)| (read.start, read.limit.unwrap())).collect();
    assert_eq!(asked, [(Start::SeqNum(10), 7), (Start::SeqNum(12), 5), (Start::SeqNum(14), 3)]);
}

#[tokio::test(start_paused = true)]
async fn limits_hold_across_a_break() {
    let all = Read::default();
    for (read, count) in [
        (Read { bytes: Some(1), ..all }, 1),
        (Read { bytes: Some(8), ..all }, 2),
        (Read { bytes: Some(11), ..all }, 2),
        (Read { bytes: Some(20), ..all }, 5),
        (Read { until: Some(50), ..all }, 5),
        (Read { end_seq_num: Some(2), ..all }, 2),
        (Read { end_seq_num: Some(0), ..all }, 0),
    ] {
        let (fake, stream) = fleet(2);
        fake.fill(10);
        fake.script("page", [Fault::None, UNAVAILABLE]);
        let delivered = drain(stream.subscribe(read).await.unwrap()).await;
        assert_eq!(delivered, Ok((0..count).collect()), "{read:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_timestamp_start_is_kept_until_a_record_has_come() {
    let (fake, stream) = fleet(2);
    fake.fill(2);
    fake.script("page", [UNAVAILABLE, Fault::None, UNAVAILABLE]);
    let read = Read { start: Start::Timestamp(55), limit: Some(3), ..Read::default() };
    let subscription = stream.subscribe(read).await.unwrap();
    fake.fill(10);
    assert_eq!(drain(subscription).await, Ok(vec![6, 7, 8]));
    let starts: Vec<_> = fake.world().subscriptions.iter().map(|(_, read)| read.start).collect();
    assert_eq!(starts, [Start::Timestamp(55), Start::Timestamp(55), Start::SeqNum(8)]);
}

#[tokio::test(start_paused = true)]
async fn a_reader_is_told_of_a_trim_or_a_new_stream_that_came_during_a_break() {
    for (trim_point, stream_id, expected) in
        [(5, STREAM_ID, Trimmed { trim_point: 5 }), (0, 8.into(), NotFound)]
    {
        let (fake, stream) = fleet(2);
        fake.fill(10);
        let mut subscription =
            stream.subscribe(Read { clamp: true, ..Read::default() }).await.unwrap();
        assert_eq!(seq_nums(&subscription.next_page().await.unwrap().unwrap()), [0, 1]);
        fake.script("page", [UNAVAILABLE]);
        fake.world().trim_point = trim_point;
        fake.world().stream_id = Some(stream_id);
        assert_eq!(subscription.next_page().await.unwrap_err().kind, expected);
        assert_eq!(subscription.next_page().await, Ok(None));
    }
}

#[tokio::test(start_paused = true)]
async fn a_hole_is_corruption() {
    let (fake, stream) = fleet(2);
    fake.fill(10);
    fake.script("page", [Fault::None, Fault::Skip]);
    assert_eq!(
        drain(stream.subscribe(Read::default()).await.unwrap()).await.unwrap_err().kind,
        Corrupt
    );
}

#[tokio::test(start_paused = true)]
async fn breaks_far_apart_never_add_up_and_a_dropped_wait_loses_nothing() {
    let (fake, stream) = fleet(1);
    let mut subscription = stream.subscribe(Read::default()).await.unwrap();
    for _ in 0..5 {
        fake.script("page", [UNAVAILABLE]);
        assert!(timeout(Duration::from_secs(50), subscription.next_page()).await.is_err());
    }
    fake.fill(1);
    assert_eq!(seq_nums(&subscription.next_page().await.unwrap().unwrap()), [0]);
}

#[tokio::test(start_paused = true)]
async fn a_star_that_accepts_and_then_always_fails_is_given_up() {
    let (fake, stream) = fleet(1);
    fake.script("page", [UNAVAILABLE; 1000]);
    let subscription = stream.subscribe(Read::default()).await.unwrap();
    sleep(RETRY_AFTER).await;
    assert_eq!(drain(subscription).await.unwrap_err().kind, Unavailable);
}
