//! The parallel reader.

use std::time::Duration;

use nova_client::*;
use tokio::time::{Instant, sleep};

use crate::fake::{Fake, Fault, UNAVAILABLE, drain, fleet};

const RECORDS: u64 = 20_000;
/// Room for about 8,000 of the fake's records.
const BUFFER_BYTES: usize = 100_000;

fn long_stream() -> (Fake, StreamHandle) {
    let (fake, stream) = fleet(3);
    fake.fill(RECORDS);
    fake.world().page_records = 100;
    fake.world().latency = Duration::from_millis(50);
    (fake, stream)
}

async fn open(stream: &StreamHandle, read: Read, parallelism: usize) -> ParallelReader {
    let options = ParallelOptions { parallelism, buffer_bytes: BUFFER_BYTES };
    stream.read_parallel(read, options).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn it_gives_what_a_subscription_would_through_failures() {
    let all = Read::default();
    for (read, expected) in [
        (all, 0..RECORDS),
        (Read { start: Start::TailOffset(50), ..all }, RECORDS - 50..RECORDS),
        (Read { start: Start::SeqNum(RECORDS), ..all }, RECORDS..RECORDS),
        (Read { start: Start::Timestamp(15), limit: Some(9000), ..all }, 2..9002),
        (Read { limit: Some(u64::MAX), end_seq_num: Some(7777), ..all }, 0..7777),
        (Read { until: Some(50_000), ..all }, 0..5000),
        (Read { bytes: Some(20_003), ..all }, 0..5000),
    ] {
        let (fake, stream) = long_stream();
        fake.world().dead_stars = vec![1];
        fake.script("page", [Fault::None, UNAVAILABLE].repeat(20));
        let reader = open(&stream, read, 8).await;
        fake.fill(10);
        assert!(drain(reader).await.unwrap().into_iter().eq(expected), "{read:?}");
    }
}

/// The clock is simulated, so this counts round trips in sequence.
#[tokio::test(start_paused = true)]
async fn it_overlaps_the_waits_of_a_slow_store_on_every_star() {
    let (fake, stream) = long_stream();
    let mut took = Vec::new();
    for parallelism in [1, 8] {
        let began = Instant::now();
        drain(open(&stream, Read::default(), parallelism).await).await.unwrap();
        took.push(began.elapsed());
    }
    assert!(took[1] * 4 < took[0], "{took:?}");
    assert!(!fake.stars_asked("plan").is_empty());
    assert!((0..3).all(|star| fake.stars_asked("subscribe").contains(&star)));
}

#[tokio::test(start_paused = true)]
async fn it_reads_ahead_only_as_far_as_its_buffer_and_stops_when_dropped() {
    for parallelism in [1, 8] {
        let (fake, stream) = long_stream();
        let mut reader = open(&stream, Read::default(), parallelism).await;
        reader.next_page().await.unwrap();
        let page = reader.next_page().await.unwrap().unwrap();
        sleep(Duration::from_secs(60)).await;
        let (served, record_bytes) =
            (fake.world().served_records, page.encoded_bytes() / page.count());
        let in_hand = 100 * (2 + parallelism);
        assert!(served as usize <= BUFFER_BYTES / record_bytes + in_hand, "{served} records");
        drop(reader);
        sleep(Duration::from_secs(60)).await;
        assert_eq!(fake.world().served_records, served);
    }
}

#[tokio::test(start_paused = true)]
async fn a_trim_that_overtakes_it_is_an_error() {
    let (fake, stream) = long_stream();
    let reader = open(&stream, Read { clamp: true, ..Read::default() }, 8).await;
    fake.world().trim_point = 5000;
    assert_eq!(drain(reader).await.unwrap_err().kind, ErrorKind::Trimmed { trim_point: 5000 });
}
