//! Batches and chunks keep every record exactly, and refuse what is over a limit.

use bytes::Bytes;
use nova_model::{BATCH_BYTES_MAX, BATCH_RECORDS_MAX, Batch, BatchBuilder, Chunk, ErrorKind};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

type Plain = (Option<u64>, Vec<(Vec<u8>, Vec<u8>)>, Vec<u8>);

fn records() -> impl Strategy<Value = Vec<Plain>> {
    let bytes = || vec(any::<u8>(), 0..200);
    vec((any::<Option<u64>>(), vec((bytes(), bytes()), 0..3), bytes()), 1..12)
}

fn batch_of(records: &[Plain]) -> Batch {
    let mut builder = BatchBuilder::default();
    for (timestamp, headers, body) in records {
        builder.push(*timestamp, headers.iter().map(|(name, value)| (name, value)), body).unwrap();
    }
    builder.finish().unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), cases: 128, failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_batch_gives_back_what_went_in(records in records()) {
        let batch = batch_of(&records);
        let owned = |(name, value): (&[u8], &[u8])| (name.to_vec(), value.to_vec());
        let back: Vec<Plain> =
            batch.records().map(|(stamp, headers, body)| (stamp, headers.map(owned).collect(), body.to_vec())).collect();
        prop_assert_eq!(back, records);
        prop_assert_eq!(Batch::try_from(batch.encoded().clone()), Ok(batch));
    }

    #[test]
    fn splitting_a_chunk_changes_no_record(records in records(), at in 0u64..14) {
        let whole = Chunk::of_stamped(7, &batch_of(&records));
        let mut rest = whole.clone();
        let first = rest.split_while(|record| record.seq_num < 7 + at);
        let parts: Vec<_> = first.iter().chain([&rest]).flat_map(Chunk::records).collect();
        prop_assert_eq!(parts, whole.records().collect::<Vec<_>>());
        prop_assert_eq!((rest.end_seq_num(), rest.end_offset()), (whole.end_seq_num(), whole.end_offset()));
    }

    #[test]
    fn arbitrary_bytes_are_refused_or_are_a_whole_batch(bytes in vec(0u8..4, 0..40)) {
        if let Ok(batch) = Batch::try_from(Bytes::from(bytes)) {
            prop_assert_eq!(batch.records().count(), batch.count());
        }
    }
}

#[test]
fn the_size_limit_counts_two_bytes_for_each_header() {
    let with_body = |length| {
        BatchBuilder::default()
            .push(None, [("ab", "c")].into_iter(), &vec![0; length])
            .map_err(|e| e.kind)
    };
    assert_eq!(with_body(BATCH_BYTES_MAX - 5), Ok(()));
    assert_eq!(with_body(BATCH_BYTES_MAX - 4), Err(ErrorKind::TooLarge));
}

#[test]
fn a_batch_has_from_one_to_a_thousand_records() {
    let of_count =
        |count| Batch::of_bodies(vec![""; count]).map(|batch| batch.count()).map_err(|e| e.kind);
    assert_eq!(of_count(0), Err(ErrorKind::Invalid));
    assert_eq!(of_count(BATCH_RECORDS_MAX), Ok(BATCH_RECORDS_MAX));
    assert_eq!(of_count(BATCH_RECORDS_MAX + 1), Err(ErrorKind::TooLarge));
}
