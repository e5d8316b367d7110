use std::time::Duration;

use nova_engine::flusher::{CutPolicy, Flusher};
use nova_engine::throttle::Throttle;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::{at_ms, seeded};

const INTERVAL_MS: u64 = 200;

fn flusher<T>() -> Flusher<T> {
    let interval = Duration::from_millis(INTERVAL_MS);
    Flusher::new(CutPolicy { interval, bytes_worthwhile: 500, bytes_max: 8000 })
}

#[test]
fn a_quiet_chain_cuts_at_once_and_so_does_a_worthwhile_flight() {
    let mut flusher = flusher();
    flusher.handle_entry(at_ms(0), 1, "quiet");
    assert_eq!(flusher.poll_cut(at_ms(0), 0), Some(vec!["quiet"]));

    flusher.handle_entry(at_ms(1), 1, "small");
    assert_eq!(flusher.poll_cut(at_ms(1), 1), None);
    flusher.handle_entry(at_ms(2), 500, "large");
    assert_eq!(flusher.poll_cut(at_ms(2), 1), Some(vec!["small", "large"]));
}

#[test]
fn a_flight_is_cut_at_its_size_limit() {
    let mut flusher = flusher();
    (0..5).for_each(|index| _ = flusher.handle_entry(at_ms(0), 3000, index));
    assert_eq!(flusher.poll_cut(at_ms(0), 100), Some(vec![0, 1]));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn small_flights_average_one_an_interval_and_none_waits_longer(gaps in vec(0u64..300, 1..100)) {
        let arrivals: Vec<u64> = gaps.iter().scan(0, |now, gap| { *now += gap; Some(*now) }).collect();
        let (end, mut flusher) = (arrivals[arrivals.len() - 1] + INTERVAL_MS, flusher());
        let (mut waiting, mut flights, mut sent) = (arrivals.iter().copied().peekable(), 0, Vec::new());
        for now in 0..=end {
            while let Some(arrival) = waiting.next_if_eq(&now) {
                flusher.handle_entry(at_ms(now), 1, arrival);
            }
            if let Some(flight) = flusher.poll_cut(at_ms(now), 0) {
                prop_assert!(now - flight[0] <= INTERVAL_MS);
                flights += 1;
                sent.extend(flight);
            }
        }
        prop_assert_eq!(sent, arrivals);
        prop_assert!(flights <= 1 + end / INTERVAL_MS);
    }
}

#[test]
fn the_throughput_bound_holds_over_time_and_follows_a_change() {
    let mut throttle = Throttle::default();
    let taken = (0..10_000).filter(|ms| throttle.take(at_ms(*ms), 100, 1000).is_ok()).count();
    assert!((100..=102).contains(&taken), "{taken} batches of 100 bytes in 10 s at 1,000 a second");

    assert!(throttle.take(at_ms(10_000), 1 << 20, 1 << 30).is_ok());
    assert!(throttle.take(at_ms(10_000), 1, 1000).unwrap_err() > Duration::from_secs(1000));
}
