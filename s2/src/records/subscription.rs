//! A read that goes on: a subscription with S2's heartbeats, waits and silent skips over a trim.

use std::pin::Pin;
use std::time::Duration;

use futures::StreamExt;
use nova_model::{Api, Error, ErrorKind, NewStream, Page, Pages, Start, StreamName, StreamRef};
use s2_api::v1::error::ErrorCode;
use tokio::time::{Instant, Sleep, sleep};

use super::creating::creating_on_read;
use super::extent::{Extent, fit_batch};
use crate::caller::Caller;
use crate::failure::{Failure, Result};

/// S2 promises one at least every 15 s.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);

pub struct Subscription {
    pub caller: Caller,
    name: StreamName,
    extent: Extent,
    pages: Pages,
    /// What did not fit the last batch.
    rest: Option<Page>,
    /// The latest page, without its records. At the tail, it is a heartbeat.
    position: Page,
    has_sent: bool,
    /// The reader has been told that it is at the tail, since it was opened or moved.
    is_following: bool,
    records_at: Instant,
    sent_at: Instant,
    /// It may ring early, so that a page costs no change to a timer.
    alarm: Pin<Box<Sleep>>,
}

async fn first_page(pages: &mut Pages) -> nova_model::Result<Page> {
    pages.next().await.unwrap_or_else(|| Err(Error::unavailable("the read ended before it began")))
}

impl Subscription {
    pub async fn open(
        caller: Caller,
        name: StreamName,
        new: &NewStream,
        extent: Extent,
    ) -> Result<Self> {
        let subscribe = |stream| caller.access.subscribe(stream, extent.read());
        let mut pages = creating_on_read(&caller, &name, new, subscribe).await?;
        let (position, now) = (first_page(&mut pages).await?, Instant::now());
        let is_clamped = extent.check_start(&position)?;
        let mut subscription = Self {
            alarm: Box::pin(sleep(HEARTBEAT_INTERVAL.min(extent.wait))),
            caller,
            name,
            extent,
            pages,
            rest: None,
            position,
            has_sent: false,
            is_following: false,
            records_at: now,
            sent_at: now,
        };
        // nova would pass over records until one reached the timestamp.
        if is_clamped && matches!(extent.start, Start::Timestamp(_)) {
            subscription.move_to(subscription.position.tail).await?;
        }
        Ok(subscription)
    }

    pub fn check_written(&self) -> Result<()> {
        if self.extent.is_bounded() { self.extent.check_written(&self.position) } else { Ok(()) }
    }

    pub fn position(&self) -> Page {
        self.position.clone()
    }

    async fn move_to(&mut self, seq_num: u64) -> Result<()> {
        // Its place under the cap on subscriptions goes to the new one.
        self.pages = futures::stream::empty().boxed();
        self.extent.start = Start::SeqNum(seq_num);
        let stream = StreamRef { name: self.name.clone(), id: Some(self.position.stream_id) };
        self.pages = self.caller.access.subscribe(stream, self.extent.read()).await?;
        (self.position, self.is_following) = (first_page(&mut self.pages).await?, false);
        Ok(())
    }

    /// Records, or a heartbeat, which has none. `None` once a limit or the wait has run out.
    pub async fn next(&mut self) -> Result<Option<Page>> {
        while !self.extent.is_spent() {
            if let Some(rest) = self.rest.take() {
                return Ok(self.deliver(rest));
            }
            let is_at_tail = self.position.next_seq_num >= self.position.tail;
            if is_at_tail && self.extent.wait.is_zero() {
                return Ok((!self.has_sent).then(|| self.heartbeat()));
            }
            if is_at_tail && !self.is_following {
                return Ok(Some(self.heartbeat()));
            }
            let next = tokio::select! {
                biased;
                next = self.pages.next() => next,
                () = &mut self.alarm, if is_at_tail => {
                    let waited = self.records_at.elapsed();
                    let Some(wait_left) = self.extent.wait.checked_sub(waited) else { break };
                    let Some(beat_in) = HEARTBEAT_INTERVAL.checked_sub(self.sent_at.elapsed()) else {
                        return Ok(Some(self.heartbeat()));
                    };
                    self.alarm.as_mut().reset(Instant::now() + wait_left.min(beat_in));
                    continue;
                }
            };
            match next {
                Some(Ok(page)) => return Ok(self.deliver(page)),
                Some(Err(Error { kind: ErrorKind::Trimmed { trim_point }, .. })) => {
                    self.move_to(trim_point).await?;
                }
                Some(Err(error)) if error.kind.is_transient() && !self.caller.edge.is_ready() => {
                    return Err(Failure::new(ErrorCode::ServerDraining, error));
                }
                Some(Err(error)) => return Err(error.into()),
                None => break,
            }
        }
        Ok(None)
    }

    fn heartbeat(&mut self) -> Page {
        (self.has_sent, self.is_following, self.sent_at) = (true, true, Instant::now());
        self.position()
    }

    fn deliver(&mut self, mut page: Page) -> Option<Page> {
        self.rest = fit_batch(&mut page);
        self.extent.take(&mut page);
        self.position = Page { chunks: Vec::new(), ..page };
        let now = Instant::now();
        (self.has_sent, self.records_at, self.sent_at) = (true, now, now);
        (!page.chunks.is_empty()).then_some(page)
    }
}
