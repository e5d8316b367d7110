//! One read or subscription: a cursor, and wherever its records come from at the moment.

use std::sync::Arc;

use nova_engine::cursor::{self, Cursor, PageFill};
use nova_engine::ids::Home;
use nova_engine::marks::Mark;
use nova_engine::position::Target;
use nova_engine::stream::View;
use nova_model::{BATCH_BYTES_MAX, Chunk, ErrorKind, Page, Pages, Read, Result, Start, StreamRef};

use super::read_ahead::ReadAhead;
use super::relay::Relay;
use super::{Found, Opened, history};
use crate::Core;
use crate::chain::Watcher;
use crate::fault::{Attempt, Fault};
use crate::peer::{Reply, Request};
use crate::stream::{Feed, Intent, Place, Poll};

/// The size of a subscriber's pages while the delivery budget is used up by others.
const SMALL_PAGE_BYTES: usize = 16 << 10;

/// A stream's state as its holder gave it, and the way back to that holder.
pub struct Source {
    pub core: Arc<Core>,
    /// With the stream's identity.
    pub stream: StreamRef,
    pub home: Home,
    pub view: View,
    pub sought: u64,
    place: Place,
}

struct Reader {
    source: Source,
    cursor: Cursor,
    /// The highest that the reader has been told of.
    tail: u64,
    ahead: ReadAhead,
    live: Option<Live>,
}

/// What keeps new records coming.
enum Live {
    Here(Arc<Feed>, Watcher),
    There(Arc<Relay>),
}

impl Core {
    /// Runs `read` on the stream's current state (rules 11 and 12). With `seek`, the source's
    /// `sought` is its first record that reaches that target.
    pub async fn with_source<T, F: Future<Output = Attempt<T>>>(
        self: &Arc<Self>,
        stream: &StreamRef,
        seek: Option<Target>,
        first_read: Option<Target>,
        read: impl Fn(Source) -> F,
    ) -> Result<T> {
        let attempt = async |place: Place| {
            let read = |Opened { home, view, sought }| {
                let stream = StreamRef { name: stream.name.clone(), id: Some(view.id) };
                read(Source {
                    core: self.clone(),
                    stream,
                    home,
                    view,
                    sought,
                    place: place.clone(),
                })
            };
            match &place {
                Place::Here(loaded, ticket) => {
                    loaded.confirmed(stream.id, *ticket, seek, read).await
                }
                Place::There(peer) => {
                    match peer.ask(Request::Open { stream: stream.clone(), seek }).await? {
                        Reply::Opened(opened) => read(opened).await,
                        _ => Err(Fault::Moved),
                    }
                }
            }
        };
        self.at_holder(&stream.name, Intent::Read(seek.or(first_read)), attempt).await
    }

    pub async fn view(self: &Arc<Self>, stream: &StreamRef) -> Result<View> {
        self.with_source(stream, None, None, |source| async move { Ok(source.view) }).await
    }

    async fn with_reader<T, F: Future<Output = Attempt<T>>>(
        self: &Arc<Self>,
        stream: &StreamRef,
        read: &Read,
        then: impl Fn(Reader) -> F,
    ) -> Result<T> {
        cursor::validate(read)?;
        let (seek, first_read) = match read.start {
            Start::First => (None, Some(Target::Offset(0))),
            Start::SeqNum(seq_num) => (None, Some(Target::SeqNum(seq_num))),
            Start::Timestamp(timestamp) => (Some(Target::Timestamp(timestamp)), None),
            Start::TailOffset(_) => (None, None),
        };
        let start = |source: Source| async {
            let (cursor, tail) =
                (Cursor::new(read, &source.view, source.sought)?, source.view.end.seq_num);
            then(Reader { source, cursor, tail, ahead: ReadAhead::EAGER, live: None }).await
        };
        self.with_source(stream, seek, first_read, start).await
    }

    pub async fn read(self: &Arc<Self>, stream: &StreamRef, read: &Read) -> Result<Page> {
        let first_page = |mut reader: Reader| async move {
            let (storage, id) = (&self.env.storage, reader.source.view.id);
            reader.ahead = ReadAhead::resume(storage, id, reader.cursor.next_seq_num());
            let mut fill = PageFill::new(BATCH_BYTES_MAX);
            // A limit says where this page ends, but not where the reader will stop.
            let horizon = read.end_seq_num.unwrap_or(u64::MAX);
            match reader.fill(&mut fill, horizon).await {
                // A trim came after the view, so the answer is in a newer one.
                Err(Fault::Error(error)) if matches!(error.kind, ErrorKind::Trimmed { .. }) => {
                    Mark::ReadOvertakenByTrim.hit();
                    Err(Fault::Moved)
                }
                result => result,
            }?;
            reader.ahead.suspend(storage, id, reader.cursor.next_seq_num());
            Ok((reader.page(fill.chunks), reader))
        };
        let (page, mut reader) = self.with_reader(stream, read, first_page).await?;
        if !page.chunks.is_empty() || read.wait.is_zero() {
            return Ok(page);
        }
        let _place = self.env.subscriptions.take_place("--max-subscriptions")?;
        let later = self.env.timer.within(read.wait, reader.next_page(|| BATCH_BYTES_MAX)).await;
        Ok(later.transpose()?.flatten().unwrap_or(page))
    }

    pub async fn subscribe(self: &Arc<Self>, stream: &StreamRef, read: &Read) -> Result<Pages> {
        let place = self.env.subscriptions.take_place("--max-subscriptions")?;
        let mut reader = self.with_reader(stream, read, |reader| async move { Ok(reader) }).await?;
        let env = self.env.clone();
        Ok(Box::pin(async_stream::try_stream! {
            let _place = place;
            yield reader.page(Vec::new());
            loop {
                // Held until the subscriber asks for the next page, which a stalled one does not.
                let mut room = None;
                let page_bytes = || {
                    room = env.deliveries.try_take(BATCH_BYTES_MAX);
                    if room.is_some() { BATCH_BYTES_MAX } else { SMALL_PAGE_BYTES }
                };
                let Some(page) = reader.next_page(page_bytes).await? else { break };
                room.iter_mut().for_each(|room| room.shrink(page.encoded_bytes()));
                yield page;
            }
        }))
    }
}

impl Source {
    /// Finds a record that the source's view or feed has shown to be committed.
    pub async fn find(&self, target: Target) -> Attempt<Found> {
        let peer = match &self.place {
            Place::Here(loaded, _) => return loaded.find(target).await,
            Place::There(peer) => peer,
        };
        // Settled history comes straight from storage. The holder has the rest, and judges a miss.
        let storage = &self.core.env.storage;
        if let Some(snapshot) = history::cached(storage, self.home.id)
            && target.is_before(&snapshot.end)
            && let Ok(found) = snapshot.find(storage, &self.home, target).await
        {
            return Ok(found);
        }
        for unless_settled in [true, false] {
            match peer
                .ask(Request::Find { stream: self.stream.clone(), target, unless_settled })
                .await?
            {
                Reply::Found(found) => return Ok(found),
                Reply::Settled => {}
                _ => break,
            }
            let snapshot = history::fresh(storage, &self.home).await?.ok_or(Fault::Moved)?;
            if target.is_before(&snapshot.end)
                && let Ok(found) = snapshot.find(storage, &self.home, target).await
            {
                return Ok(found);
            }
        }
        Err(Fault::Moved)
    }
}

impl Reader {
    fn page(&self, chunks: Vec<Chunk>) -> Page {
        let (stream_id, next_seq_num) = (self.source.view.id, self.cursor.next_seq_num());
        let end = &self.source.view.end;
        let last = chunks.last().filter(|last| last.end_seq_num() == self.tail);
        let tail_timestamp = match last {
            Some(last) => Some(last.header.last_timestamp),
            None => (end.seq_num == self.tail).then_some(end.timestamp),
        };
        let page = Page { stream_id, chunks, next_seq_num, tail: self.tail, tail_timestamp };
        self.source.core.env.metrics.count_page(page)
    }

    fn feed(&self) -> Option<&Arc<Feed>> {
        match (&self.source.place, &self.live) {
            (Place::Here(loaded, _), _) => Some(&loaded.feed),
            (_, Some(Live::There(relay))) => Some(&relay.feed),
            _ => None,
        }
    }

    /// Adds records below the known tail to the page, until it is full.
    async fn fill(&mut self, page: &mut PageFill, horizon: u64) -> Attempt<()> {
        while !page.is_full()
            && !self.cursor.is_finished()
            && self.cursor.next_seq_num() < self.tail
        {
            let seq_num = self.cursor.next_seq_num();
            let found = match self.feed().map(|feed| feed.poll(seq_num)) {
                Some(Poll::Records { chunks, .. }) if !chunks.is_empty() => Found::Records(chunks),
                Some(Poll::Trimmed { trim_point }) => Found::Trimmed { trim_point },
                _ => {
                    let Source { core, home, .. } = &self.source;
                    let _waiting = core.read_aheads.wait();
                    // Boxed, like `reopen`, so that a subscriber at the tail does not carry it.
                    let found = Box::pin(self.source.find(Target::SeqNum(seq_num))).await?;
                    if let Found::Records(chunks) = &found {
                        self.ahead.advance(
                            &core.env.storage,
                            &core.read_aheads,
                            home,
                            chunks,
                            horizon,
                        );
                    }
                    found
                }
            };
            let mut chunks = match found {
                Found::Records(chunks) => chunks,
                Found::Trimmed { trim_point } => {
                    return Err(cursor::trimmed(seq_num, trim_point).into());
                }
            };
            // A tail is always the end of a batch, so no chunk straddles it.
            chunks.retain(|chunk| chunk.start_seq_num() < self.tail);
            let filled = if chunks.is_empty() { Ok(()) } else { self.cursor.fill(page, chunks) };
            let standard = &self.source.core.env.storage.standard;
            filled.map_err(|gap| standard.report_corruption(gap.in_stream(self.source.home.id)))?;
        }
        Ok(())
    }

    /// Waits for records, through changes of holder. Gives `None` at one of the read's limits.
    async fn next_page(&mut self, mut page_bytes: impl FnMut() -> usize) -> Result<Option<Page>> {
        while !self.cursor.is_finished() {
            let (mut chunks, mut result) = (Vec::new(), self.wait_for_records().await);
            if result.is_ok() {
                let mut page = PageFill::new(page_bytes());
                result = self.fill(&mut page, self.cursor.horizon()).await;
                chunks = page.chunks;
            }
            // The cursor has passed them, so they go out first. Any failure will come up again.
            if !chunks.is_empty() {
                return Ok(Some(self.page(chunks)));
            }
            match result {
                Ok(()) => {}
                Err(Fault::Error(error)) => return Err(error),
                Err(Fault::Moved) => Box::pin(self.reopen()).await?,
            }
        }
        Ok(None)
    }

    async fn wait_for_records(&mut self) -> Attempt<()> {
        let Source { core, stream, view, place, .. } = &self.source;
        let live = self.live.get_or_insert_with(|| match place {
            Place::Here(loaded, _) => Live::Here(loaded.feed.clone(), loaded.epoch.watch()),
            Place::There(peer) => Live::There(core.relays.join(&core.env, peer, stream, view)),
        });
        let (feed, stop) = match live {
            Live::Here(feed, watcher) => (&*feed, &watcher.trust),
            Live::There(relay) => (&relay.feed, &core.env.closing),
        };
        let seq_num = self.cursor.next_seq_num();
        while !core.env.closing.is_cancelled() {
            let changed = feed.changed();
            match feed.poll(seq_num) {
                Poll::Trimmed { trim_point } => {
                    return Err(cursor::trimmed(seq_num, trim_point).into());
                }
                Poll::Records { tail, .. } => self.tail = self.tail.max(tail),
                Poll::AtTail { .. } => {}
                Poll::Closed => break,
            }
            if seq_num < self.tail {
                return Ok(());
            }
            tokio::select! {
                biased;
                () = changed => {}
                () = stop.cancelled() => break,
            }
        }
        Err(match (place, &*live) {
            (Place::Here(loaded, _), Live::Here(_, watcher)) if watcher.trust.is_cancelled() => {
                loaded.epoch.distrust()
            }
            (_, Live::There(relay)) => relay.ending.lock().clone().unwrap_or(Fault::Moved),
            _ => Fault::Moved,
        })
    }

    async fn reopen(&mut self) -> Result<()> {
        Mark::ReaderReopened.hit();
        self.live = None;
        let core = self.source.core.clone();
        // A holder that keeps turning the reader away must not make it spin.
        core.env.timer.sleep(std::time::Duration::from_millis(10)).await;
        let stream = &self.source.stream;
        self.source =
            core.with_source(stream, None, None, |source| async move { Ok(source) }).await?;
        self.tail = self.tail.max(self.source.view.end.seq_num);
        cursor::place(&self.source.view, self.cursor.next_seq_num(), false).map(drop)
    }
}
