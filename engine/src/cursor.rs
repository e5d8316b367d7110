//! A reader's place in a stream: where a read or a subscription starts, goes on and ends (G8).

use nova_model::{
    BATCH_BYTES_MAX, BATCH_RECORDS_MAX, Chunk, Error, ErrorKind, READ_WAIT_MAX, Read, Record,
    Result, Start,
};

use crate::stream::{Gap, View};

pub fn validate(read: &Read) -> Result<()> {
    if read.limit == Some(0) {
        return Err(Error::invalid("limit must be at least 1"));
    }
    if read.wait > READ_WAIT_MAX {
        return Err(Error::invalid(format!("wait is at most {} seconds", READ_WAIT_MAX.as_secs())));
    }
    Ok(())
}

pub fn trimmed(seq_num: u64, trim_point: u64) -> Error {
    let message = format!("record {seq_num} is trimmed: the first record kept is {trim_point}");
    Error::new(ErrorKind::Trimmed { trim_point }, message)
}

/// Checks that `seq_num` is from the trim point to the tail, or moves it there.
pub fn place(view: &View, seq_num: u64, clamp: bool) -> Result<u64> {
    let (trim_point, tail) = (view.trim_point, view.end.seq_num);
    match seq_num {
        _ if clamp => Ok(seq_num.clamp(trim_point, tail)),
        _ if seq_num < trim_point => Err(trimmed(seq_num, trim_point)),
        _ if seq_num > tail => {
            let message = format!("record {seq_num} is past the tail, which is {tail}");
            Err(Error::new(ErrorKind::PastTail { tail }, message))
        }
        _ => Ok(seq_num),
    }
}

#[derive(Clone, Debug)]
pub struct Cursor {
    next_seq_num: u64,
    /// Records stamped lower are passed over, which matters when the start is in the future.
    timestamp_min: u64,
    until: Option<u64>,
    end_seq_num: u64,
    records_left: u64,
    bytes_left: u64,
    has_delivered: bool,
    met_limit: bool,
}

impl Cursor {
    /// For a timestamp start, `sought` is the first record kept that reaches it, or the tail.
    pub fn new(read: &Read, view: &View, sought: u64) -> Result<Self> {
        let (start, timestamp_min) = match read.start {
            Start::First => (view.trim_point, 0),
            Start::SeqNum(seq_num) => (seq_num, 0),
            Start::TailOffset(offset) => (view.end.seq_num.saturating_sub(offset), 0),
            Start::Timestamp(timestamp) => (sought, timestamp),
        };
        let next_seq_num = place(view, start, read.clamp)?;
        let nothing_earlier_can_come = next_seq_num == view.end.seq_num
            && read.until.is_some_and(|until| until <= view.end.timestamp.max(timestamp_min));
        Ok(Self {
            next_seq_num,
            timestamp_min,
            until: read.until,
            end_seq_num: read.end_seq_num.unwrap_or(u64::MAX),
            records_left: read.limit.unwrap_or(u64::MAX),
            bytes_left: read.bytes.unwrap_or(u64::MAX),
            has_delivered: false,
            met_limit: nothing_earlier_can_come,
        })
    }

    pub fn next_seq_num(&self) -> u64 {
        self.next_seq_num
    }

    /// No record from this one on will be taken.
    pub fn horizon(&self) -> u64 {
        self.end_seq_num.min(self.next_seq_num.saturating_add(self.records_left))
    }

    pub fn is_finished(&self) -> bool {
        self.met_limit || self.horizon() <= self.next_seq_num
    }

    /// Moves records from `chunks`, which must start at the cursor, into `page` until it is full.
    pub fn fill(&mut self, page: &mut PageFill, chunks: Vec<Chunk>) -> Result<(), Gap> {
        for mut chunk in chunks {
            Gap::check("record", self.next_seq_num, chunk.start_seq_num())?;
            let end = chunk.end_seq_num();
            if !self.has_delivered {
                chunk.split_while(|record| record.timestamp < self.timestamp_min);
                self.next_seq_num = chunk.start_seq_num();
            }
            let taken = chunk.split_while(|record| self.take(page, record));
            page.chunks.extend(taken);
            if page.is_full || self.is_finished() {
                break;
            }
            Gap::check("record", self.next_seq_num, end)?;
        }
        Ok(())
    }

    fn take(&mut self, page: &mut PageFill, record: &Record<'_>) -> bool {
        let size = record.metered_size();
        self.met_limit |= self.until.is_some_and(|until| record.timestamp >= until)
            || (self.has_delivered && size as u64 > self.bytes_left);
        if self.is_finished() || !page.take(size) {
            return false;
        }
        self.next_seq_num += 1;
        self.records_left -= 1;
        self.bytes_left = self.bytes_left.saturating_sub(size as u64);
        self.met_limit = self.bytes_left == 0;
        self.has_delivered = true;
        true
    }
}

/// A page being filled: at most a batch's worth, and at least one record.
#[derive(Debug)]
pub struct PageFill {
    pub chunks: Vec<Chunk>,
    records: usize,
    bytes_left: usize,
    is_full: bool,
}

impl PageFill {
    pub fn new(bytes_max: usize) -> Self {
        let bytes_left = bytes_max.min(BATCH_BYTES_MAX);
        Self { chunks: Vec::new(), records: 0, bytes_left, is_full: false }
    }

    pub fn is_full(&self) -> bool {
        self.is_full
    }

    fn take(&mut self, size: usize) -> bool {
        self.is_full |= self.records > 0 && size > self.bytes_left;
        if self.is_full {
            return false;
        }
        self.records += 1;
        self.bytes_left = self.bytes_left.saturating_sub(size);
        self.is_full = self.records == BATCH_RECORDS_MAX;
        true
    }
}
