//! A reader's place in a stream, and what is left of its limits. It checks every page (G3, G8).

use nova_model::{Chunk, Error, Page, Read, Result, Start, StreamId};

#[derive(Clone, Debug)]
pub(crate) struct Cursor {
    stream_id: StreamId,
    next_seq_num: u64,
    /// The request as it was made, with `limit` and `bytes` counted down.
    left: Read,
    has_delivered: bool,
    is_out_of_bytes: bool,
}

impl Cursor {
    pub fn at(stream_id: StreamId, next_seq_num: u64, read: Read) -> Self {
        Self { stream_id, next_seq_num, left: read, has_delivered: false, is_out_of_bytes: false }
    }

    /// Stands before `first`, the first page that `read` was answered with.
    pub fn before(first: &Page, read: Read) -> Self {
        Self::at(first.stream_id, start_of(first), read)
    }

    /// Checks that a page has no hole in it.
    pub fn check(page: &Page) -> Result<()> {
        let mut expected = start_of(page);
        for chunk in &page.chunks {
            expect_at(expected, chunk.start_seq_num())?;
            expected = chunk.end_seq_num();
        }
        expect_at(expected, page.next_seq_num)
    }

    pub fn next_seq_num(&self) -> u64 {
        self.next_seq_num
    }

    /// Where the limits that count records will stop the reader.
    pub fn end_seq_num(&self) -> u64 {
        let by_limit = self.left.limit.filter(|_| !self.is_seeking());
        let by_limit = by_limit.map_or(u64::MAX, |left| self.next_seq_num.saturating_add(left));
        by_limit.min(self.left.end_seq_num.unwrap_or(u64::MAX))
    }

    pub fn is_finished(&self) -> bool {
        self.is_out_of_bytes || self.next_seq_num >= self.end_seq_num()
    }

    /// True if a limit can be reached at a record that the reader never sees.
    pub fn may_end_unseen(&self) -> bool {
        let Read { until, bytes, end_seq_num, .. } = self.left;
        until.is_some() || bytes.is_some() || (self.is_seeking() && end_seq_num.is_some())
    }

    /// The request that goes on from here. It never clamps, so a trim cannot go unnoticed.
    pub fn resumption(&self) -> Read {
        let start =
            if self.is_seeking() { self.left.start } else { Start::SeqNum(self.next_seq_num) };
        Read { start, clamp: false, bytes: self.left.bytes.map(|left| left.max(1)), ..self.left }
    }

    /// Moves past `page`, and gives back as much of it as the limits allow, if that is anything.
    pub fn advance(&mut self, mut page: Page) -> Result<Option<Page>> {
        if page.stream_id != self.stream_id {
            let (sent, expected) = (page.stream_id, self.stream_id);
            return Err(Error::corrupt(format!(
                "the star sent stream {sent} for stream {expected}"
            )));
        }
        Self::check(&page)?;
        if self.is_seeking() {
            self.next_seq_num = self.next_seq_num.max(start_of(&page));
        }
        expect_at(self.next_seq_num, start_of(&page))?;

        // The star keeps to `bytes` too, but it always gives a resumed read its first record.
        if self.left.bytes.is_some() {
            page.chunks = page.chunks.into_iter().map_while(|chunk| self.afford(chunk)).collect();
        }
        let Some(last) = page.chunks.last() else { return Ok(None) };
        page.next_seq_num = last.end_seq_num();
        let count = page.next_seq_num - self.next_seq_num;
        self.left.limit = self.left.limit.map(|left| left.saturating_sub(count));
        (self.next_seq_num, self.has_delivered) = (page.next_seq_num, true);
        Ok(Some(page))
    }

    /// A timestamp that no record has reached yet does not stand for a sequence number: records
    /// with earlier stamps may still be appended.
    fn is_seeking(&self) -> bool {
        !self.has_delivered && matches!(self.left.start, Start::Timestamp(_))
    }

    fn afford(&mut self, mut chunk: Chunk) -> Option<Chunk> {
        let bytes_left = self.left.bytes.as_mut()?;
        chunk.split_while(|record| {
            let size = record.metered_size() as u64;
            let fits = !self.is_out_of_bytes && (size <= *bytes_left || !self.has_delivered);
            self.is_out_of_bytes |= size > *bytes_left;
            self.has_delivered = true;
            *bytes_left = bytes_left.saturating_sub(size);
            fits
        })
    }
}

fn start_of(page: &Page) -> u64 {
    page.chunks.first().map_or(page.next_seq_num, Chunk::start_seq_num)
}

pub(crate) fn expect_at(expected: u64, found: u64) -> Result<()> {
    if expected == found {
        return Ok(());
    }
    Err(Error::corrupt(format!("the star went on at record {found} where {expected} was due")))
}
