//! Following a stream across breaks (G8).

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use async_stream::try_stream;
use futures::{FutureExt, Stream, StreamExt};
use nova_model::{Error, ErrorKind, Page, Pages, RETRY_AFTER, Read, Result, StreamId};
use tokio::time::Instant;

use crate::StreamHandle;
use crate::cursor::Cursor;
use crate::endpoints::{Attempts, Effect};

/// Pages of records in order, with none skipped or repeated. No page is empty.
///
/// It ends at a limit, or after an error: `trimmed` if a trim has overtaken the reader, `not_found`
/// if the stream was deleted. It is also a [`Stream`].
pub struct Subscription {
    stream_id: StreamId,
    start_seq_num: u64,
    start_tail: u64,
    pages: Pages,
}

impl Subscription {
    pub(crate) async fn open(handle: &StreamHandle, read: Read) -> Result<Self> {
        let (first, pages) = connect(handle, read, &mut handle.endpoints().attempts()).await?;
        let cursor = Cursor::before(&first, read);
        Ok(Self {
            stream_id: first.stream_id,
            start_seq_num: cursor.next_seq_num(),
            start_tail: first.tail,
            pages: follow(handle.pinned_to(first.stream_id), cursor, Some(pages), 0),
        })
    }

    pub fn stream_id(&self) -> StreamId {
        self.stream_id
    }

    /// What the start resolved to. After a timestamp that no record had reached, the first record
    /// can be a later one.
    pub fn start_seq_num(&self) -> u64 {
        self.start_seq_num
    }

    /// The tail when the subscription began.
    pub fn start_tail(&self) -> u64 {
        self.start_tail
    }

    /// Waits for the next page. Dropping the future loses nothing.
    pub async fn next_page(&mut self) -> Result<Option<Page>> {
        self.pages.next().await.transpose()
    }
}

impl Stream for Subscription {
    type Item = Result<Page>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.pages.poll_next_unpin(cx)
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").field("stream_id", &self.stream_id).finish_non_exhaustive()
    }
}

/// Yields the records from `cursor` on, beginning with the `open` pages if there are any, and
/// otherwise on the endpoint that is `skip` after the preferred one.
pub(crate) fn follow(
    handle: StreamHandle,
    mut cursor: Cursor,
    mut open: Option<Pages>,
    skip: usize,
) -> Pages {
    Box::pin(try_stream! {
        let attempts = &mut handle.endpoints().resumptions().skipping(skip);
        while !cursor.is_finished() {
            let mut pages = match open.take() {
                Some(pages) => pages,
                None => {
                    let (first, pages) = connect(&handle, cursor.resumption(), attempts).await?;
                    futures::stream::iter([Ok(first)]).chain(pages).boxed()
                }
            };
            let opened = Instant::now();
            let mut error = loop {
                match pages.next().await {
                    Some(Ok(page)) => {
                        if let Some(page) = cursor.advance(page)? {
                            attempts.note_progress();
                            yield page;
                        }
                        if cursor.is_finished() {
                            return;
                        }
                    }
                    Some(Err(error)) => break error,
                    None if cursor.may_end_unseen() => return,
                    None => break ended_early(),
                }
            };
            drop(pages);
            // A quiet stream shows its health by staying open.
            if opened.elapsed() >= RETRY_AFTER {
                attempts.note_progress();
            }
            if error.kind == ErrorKind::OutcomeUnknown {
                error.kind = ErrorKind::Unavailable;
            }
            attempts.recover_from(error).await?;
        }
    })
}

/// Subscribes, and waits for the empty page that says where the records start.
async fn connect(
    handle: &StreamHandle,
    read: Read,
    attempts: &mut Attempts<'_>,
) -> Result<(Page, Pages)> {
    let attempt = attempts.run(Effect::None, |api| {
        let subscribing = api.subscribe(handle.stream.clone(), read);
        async move {
            let mut pages = subscribing.await?;
            Ok((pages.next().await.ok_or_else(ended_early)??, pages))
        }
        .boxed()
    });
    attempt.await
}

fn ended_early() -> Error {
    Error::unavailable("the star ended the subscription early")
}
