//! The reading that only a stream's holder can do.

use std::sync::Arc;

use nova_engine::ids::Home;
use nova_engine::position::Target;
use nova_engine::read_check::Ticket;
use nova_engine::stream::View;
use nova_model::{Chunk, StreamId};
use serde::{Deserialize, Serialize};

use super::history;
use crate::fault::{Attempt, Fault};
use crate::storage::Misses;
use crate::stream::{LoadedStream, Poll};

/// A stream's committed state. Every read takes it from the holder (rule 12).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Opened {
    pub home: Home,
    pub view: View,
    /// The first record kept that reaches the target asked for, or else the tail.
    pub sought: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Found {
    /// About a page, from the target on. Never empty.
    Records(Vec<Chunk>),
    Trimmed {
        trim_point: u64,
    },
}

impl LoadedStream {
    /// Runs `read` on the committed state while evidence for it is gathered, and gives its result,
    /// whatever that is, only with the evidence (rule 11).
    pub async fn confirmed<T, F: Future<Output = Attempt<T>>>(
        &self,
        wanted: Option<StreamId>,
        ticket: Option<Ticket>,
        target: Option<Target>,
        read: impl FnOnce(Opened) -> F,
    ) -> Attempt<T> {
        self.check_identity(wanted).await?;
        let ticket = ticket.unwrap_or_else(|| self.epoch.take_ticket());
        let view = self.view()?;
        let result = async {
            let sought = match target.filter(|target| target.is_before(&view.end)) {
                Some(target) if view.trim_point < view.end.seq_num => {
                    match self.find(target).await? {
                        Found::Records(chunks) => chunks[0].start_seq_num().max(view.trim_point),
                        // A trim that came after the view: the answer is in a newer one.
                        Found::Trimmed { trim_point } if trim_point > view.trim_point => {
                            return Err(Fault::Moved);
                        }
                        Found::Trimmed { .. } => view.trim_point,
                    }
                }
                _ => view.end.seq_num,
            };
            // So did one that dropped the segment in which the search would have ended.
            if target.is_some()
                && self.view()?.trim_point > view.trim_point.max(sought.saturating_sub(1))
            {
                return Err(Fault::Moved);
            }
            read(Opened { home: self.home.clone(), view, sought }).await
        };
        let result = async { Ok(result.await) };
        futures::try_join!(self.epoch.confirm(ticket), result)?.1
    }

    /// Finds a committed record, wherever it is now.
    pub async fn find(&self, target: Target) -> Attempt<Found> {
        if let Target::SeqNum(seq_num) = target {
            match self.feed.poll(seq_num) {
                Poll::Records { chunks, .. } if chunks.is_empty() => {}
                Poll::Records { chunks, .. } => return Ok(Found::Records(chunks)),
                Poll::Trimmed { trim_point } => return Ok(Found::Trimmed { trim_point }),
                Poll::AtTail { .. } | Poll::Closed => return Err(Fault::Moved),
            }
        }
        let (storage, chain, home) = (&self.env().storage, &self.epoch.chain, &self.home);
        let (mut cached, mut misses) = (history::cached(storage, home.id), Misses::default());
        loop {
            let backlog = chain.pin();
            let snapshot: Arc<_> = match cached.clone() {
                Some(snapshot) => snapshot,
                None => history::fresh(storage, home).await?.ok_or(Fault::Moved)?,
            };
            let found = if target.is_before(&snapshot.end) {
                snapshot.find(storage, home, target).await
            } else {
                snapshot.find_unsettled(storage, &backlog, home.id, target).await
            };
            match found {
                Ok(found) => return Ok(found),
                Err(_) if cached.take().is_some() => {}
                Err(miss) => chain.after_miss(&mut misses, miss).await.map_err(|error| {
                    if chain.is_gone() { Fault::Moved } else { Fault::Error(error) }
                })?,
            }
        }
    }
}
