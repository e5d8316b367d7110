use bytes::Bytes;
use nova_engine::format::envelope::{self, Kind};
use nova_engine::format::{
    Built, FormatError, Label, Root, Run, Shape, decode_block, decode_object, decode_page, rows_of,
};
use nova_engine::ids::{BucketId, ChainId, Home};
use nova_engine::settle::regroup;
use nova_model::{Batch, StreamConfig, StreamId};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::{append, commit, seeded, sequencer};

const LABEL: Label = Label::Pack(ChainId(3));
const SHAPE: Shape = Shape { block_bytes: 100, page_rows: 3 };

/// A run for each stream, with a batch of each size.
fn runs(sizes: &[Vec<usize>]) -> Vec<Run> {
    let run = |(index, sizes): (usize, &Vec<usize>)| {
        let mut sequencer = sequencer(StreamConfig::default());
        let batch = |size: &usize| append(Batch::of_bodies([vec![index as u8; *size]]).unwrap());
        let home = Home {
            id: StreamId::from(index as u128),
            bucket: BucketId(1),
            key: "k".parse().unwrap(),
        };
        Run {
            home,
            entries: sizes.iter().map(|size| commit(&mut sequencer, 1, batch(size))).collect(),
        }
    };
    sizes.iter().enumerate().map(run).collect()
}

fn stored(runs: &[Run]) -> Bytes {
    Built::of_runs(LABEL, SHAPE, runs).pieces.concat().into()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_object_reads_back_whole_and_by_range(
        sizes in vec(vec(prop_oneof![9 => 0usize..80, 1 => Just(40_000)], 1..6), 1..6),
    ) {
        let runs = runs(&sizes);
        let bytes = stored(&runs);
        prop_assert_eq!(&regroup(decode_object(&LABEL, &bytes).unwrap().1), &runs);

        let root = Root::decode(&bytes).unwrap();
        let range = |range: std::ops::Range<u64>| bytes.slice(range.start as usize..range.end as usize);
        for run in runs {
            let pages = root.pages_of(run.home.id).iter();
            let rows: Vec<_> = pages.flat_map(|page| decode_page(&root, page, &range(page.extent.range())).unwrap()).collect();
            let blocks = rows_of(&rows, run.home.id).iter().map(|row| decode_block(row, &range(row.block.range())).unwrap());
            prop_assert_eq!(regroup(blocks), [run]);
        }
    }
}

#[test]
fn every_flipped_bit_and_every_cut_is_caught() {
    let bytes = stored(&runs(&[vec![3, 90], vec![0], vec![20, 20], vec![1]]));
    let is_damaged =
        |bytes: Bytes| matches!(decode_object(&LABEL, &bytes), Err(FormatError::Damaged(_)));
    for bit in 0..bytes.len() * 8 {
        let mut flipped = bytes.to_vec();
        flipped[bit / 8] ^= 1 << (bit % 8);
        assert!(is_damaged(flipped.into()), "bit {bit}");
    }
    assert!((0..bytes.len()).all(|length| is_damaged(bytes.slice(..length))));
    assert!(
        decode_object(&Label::Pack(ChainId(4)), &bytes).is_err(),
        "it was written for another chain"
    );
}

#[test]
fn a_large_batch_is_shared_and_not_copied() {
    let runs = runs(&[vec![100_000]]);
    let records = &runs[0].entries[0].chunk().unwrap().encoded;
    assert!(
        Built::of_runs(LABEL, SHAPE, &runs)
            .pieces
            .iter()
            .any(|piece| piece.as_ptr() == records.as_ptr())
    );
}

#[test]
fn an_unknown_version_is_refused_as_such() {
    let mut bytes = envelope::wrap(Kind::Document, b"{}").to_vec();
    bytes[8] = 2;
    let checksum = crc_fast::crc32_iscsi(&bytes[8..]);
    bytes[4..8].copy_from_slice(&checksum.to_le_bytes());
    assert_eq!(envelope::unwrap(Kind::Document, &bytes), Err(FormatError::UnknownVersion(2)));
}
