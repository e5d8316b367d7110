//! Subscribers at a stream's tail all get the same page, one after another. Each thread remembers
//! the last one that it encoded.

use std::cell::RefCell;
use std::ops::Range;

use bytes::Bytes;
use nova_model::{Page, StreamId};

/// No budget counts what is remembered.
const REMEMBERED_BYTES_MAX: usize = 256 << 10;

#[derive(PartialEq, Eq)]
struct Key {
    form: &'static str,
    stream_id: StreamId,
    /// A stream's records never change, so their numbers stand for them.
    seq_nums: Option<Range<u64>>,
    tail: (u64, Option<u64>),
}

thread_local! {
    static LAST: RefCell<Option<(Key, Bytes)>> = const { RefCell::new(None) };
}

/// What `encode` gives. That must depend on nothing but the page's records, its tail and `form`.
pub fn encode_shared(page: &Page, form: &'static str, encode: impl FnOnce() -> Vec<u8>) -> Bytes {
    let ends = page.chunks.first().zip(page.chunks.last());
    let seq_nums = ends.map(|(first, last)| first.start_seq_num()..last.end_seq_num());
    let tail = (page.tail, page.tail_timestamp);
    let key = Key { form, stream_id: page.stream_id, seq_nums, tail };
    LAST.with_borrow_mut(|last| match last {
        Some((known, encoded)) if *known == key => encoded.clone(),
        _ => {
            let encoded = Bytes::from(encode());
            *last = (encoded.len() <= REMEMBERED_BYTES_MAX).then(|| (key, encoded.clone()));
            encoded
        }
    })
}

#[cfg(test)]
mod tests {
    use nova_model::{Batch, Chunk};

    use super::*;

    fn page(stream: char, start: u64, records: usize, tail: u64) -> Page {
        let batch = Batch::of_bodies(vec!["body"; records]).unwrap();
        Page {
            stream_id: stream.to_string().repeat(32).parse().unwrap(),
            chunks: vec![Chunk::of_stamped(start, &batch)],
            next_seq_num: start + records as u64,
            tail,
            tail_timestamp: None,
        }
    }

    #[test]
    fn only_the_same_page_in_the_same_form_is_shared() {
        let first = page('1', 5, 2, 9);
        let after_first = |page: &Page, form| {
            encode_shared(&first, "text", || b"first".into());
            encode_shared(page, form, || b"own".into())
        };
        assert_eq!(after_first(&first, "text"), "first");
        assert_eq!(after_first(&first, "base64"), "own");
        for other in
            [page('2', 5, 2, 9), page('1', 6, 1, 9), page('1', 5, 1, 9), page('1', 5, 2, 10)]
        {
            assert_eq!(after_first(&other, "text"), "own", "{other:?}");
        }
    }
}
