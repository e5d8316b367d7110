//! Going on with an SSE read after a break, knowing only its URL and the last event's id.

use std::fmt;

use futures::{StreamExt, TryStreamExt};
use nova_model::{Api, Error, Page, Pages, Read, Result, Start, StreamId, StreamRef};

/// `stream_id:seq_num` after a record. An event without a record may set one of the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct EventId {
    pub stream_id: StreamId,
    /// The next record wanted, or none if the read has finished.
    pub next_seq_num: Option<u64>,
}

impl EventId {
    pub fn parse(text: &[u8]) -> Result<Self> {
        let parse = || {
            let (stream_id, position) = str::from_utf8(text).ok()?.split_once(':')?;
            let next_seq_num = match position {
                "start" => Some(0),
                "end" => None,
                last => Some(last.parse::<u64>().ok()?.checked_add(1)?),
            };
            Some(Self { stream_id: stream_id.parse().ok()?, next_seq_num })
        };
        parse().ok_or_else(|| {
            let text = text.escape_ascii();
            Error::invalid(format!("Last-Event-ID \"{text}\" is not an event's stream_id:seq_num"))
        })
    }
}

impl fmt::Display for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.next_seq_num {
            Some(0) => write!(f, "{}:start", self.stream_id),
            Some(next) => write!(f, "{}:{}", self.stream_id, next - 1),
            None => write!(f, "{}:end", self.stream_id),
        }
    }
}

pub(super) struct Subscription {
    /// The empty page that gives the identity, the start and the tail.
    pub opening: Page,
    pub pages: Pages,
}

pub(super) async fn open(star: &impl Api, stream: StreamRef, read: Read) -> Result<Subscription> {
    let mut pages = star.subscribe(stream, read).await?;
    let opening = pages.try_next().await?;
    let opening = opening.ok_or_else(|| Error::unavailable("the subscription did not open"))?;
    Ok(Subscription { opening, pages })
}

/// The rest of `read`, from the record after `last`. `None` if the read has finished.
pub(super) async fn reopen(
    star: &impl Api,
    stream: StreamRef,
    read: Read,
    last: EventId,
) -> Result<Option<Subscription>> {
    if stream.id.is_some_and(|id| id != last.stream_id) {
        return Err(Error::not_found("Last-Event-ID is not from the stream that stream_id names"));
    }
    let stream = StreamRef { id: Some(last.stream_id), ..stream };
    let Some(next) = last.next_seq_num else { return Ok(None) };
    let Some(rest) = remainder(star, &stream, read, next).await? else { return Ok(None) };
    let Subscription { opening, mut pages } = open(star, stream, rest).await?;
    if opening.next_seq_num == opening.tail || (rest.until.is_none() && rest.bytes.is_none()) {
        return Ok(Some(Subscription { opening, pages }));
    }
    // The next record exists, and only its timestamp or size can tell whether the read goes on.
    let Some(page) = pages.try_next().await? else { return Ok(None) };
    let first_bytes = page.records().next().map_or(0, |first| first.metered_size() as u64);
    let has_had_its_first = rest.bytes != read.bytes;
    if has_had_its_first && rest.bytes.is_some_and(|bytes| first_bytes > bytes) {
        return Ok(None);
    }
    Ok(Some(Subscription {
        opening,
        pages: futures::stream::iter([Ok(page)]).chain(pages).boxed(),
    }))
}

/// A read from `next`, within what the records before it have left of the limits. It is never
/// clamped: a reader that a trim has overtaken is told.
async fn remainder(
    star: &impl Api,
    stream: &StreamRef,
    read: Read,
    next: u64,
) -> Result<Option<Read>> {
    let mut rest = Read { start: Start::SeqNum(next), clamp: false, ..read };
    let is_counted = read.limit.is_some() || read.bytes.is_some();
    let origin = if is_counted { origin(star, stream, read, next).await? } else { next };
    if origin < next {
        rest.limit = read.limit.map(|limit| limit.saturating_sub(next - origin));
        if rest.limit == Some(0) {
            return Ok(None);
        }
        if let Some(bytes) = read.bytes {
            let spent = metered_bytes(star, stream, origin, next).await?;
            if spent >= bytes {
                return Ok(None);
            }
            rest.bytes = Some(bytes - spent);
        }
    }
    Ok(Some(rest).filter(|rest| rest.end_seq_num.is_none_or(|end| next < end)))
}

/// Where the read began. If a trim or an append has since moved what its start means, this is later
/// than the truth, so a resumed read may pass its limit and never stops short of it.
async fn origin(star: &impl Api, stream: &StreamRef, read: Read, next: u64) -> Result<u64> {
    match read.start {
        Start::SeqNum(seq_num) if !read.clamp => Ok(seq_num),
        start => {
            let probe = Read { start, clamp: true, limit: Some(1), ..Read::default() };
            let page = star.read(stream.clone(), probe).await?;
            Ok(next.min(page.next_seq_num - page.count() as u64))
        }
    }
}

/// Of the records in a range that are still kept.
async fn metered_bytes(star: &impl Api, stream: &StreamRef, start: u64, end: u64) -> Result<u64> {
    let (start, end_seq_num) = (Start::SeqNum(start), Some(end));
    let read = Read { start, end_seq_num, clamp: true, ..Read::default() };
    let Subscription { opening, pages } = open(star, stream.clone(), read).await?;
    if opening.tail < end {
        // The id is past the tail, as the read from it will say.
        return Ok(0);
    }
    let size = |page: Page| page.records().map(|record| record.metered_size() as u64).sum::<u64>();
    pages.map_ok(size).try_fold(0, |total, bytes| async move { Ok(total + bytes) }).await
}
