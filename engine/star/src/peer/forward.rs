//! Sends writes to the holder. One that may have been sequenced is never sent again (rule 8).

use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use nova_engine::marks::Mark;
use nova_engine::planted::Bug;
use nova_engine::stream::{Answer, Command};
use nova_model::{Acks, Appends, Error, Result, StreamRef};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::client::Broken;
use super::{Peer, Reply, Request, sized};
use crate::budget::Admission;
use crate::fault::{Attempt, Fault};
use crate::ports::Frames;

/// A session that the holder has accepted, and that has carried no append yet.
pub struct Accepted {
    peer: Arc<Peer>,
    start: oneshot::Sender<Frames>,
    replies: BoxStream<'static, Result<Reply, Broken>>,
}

/// Shared between a session's two directions, which the runtime drives apart.
#[derive(Default)]
struct Progress {
    unacknowledged: usize,
    /// Set once nothing more may be sent, with how the acks are to end.
    end: Option<Result<()>>,
}

impl Peer {
    fn lost_contact(&self) -> String {
        format!("lost contact with the stream's leader at {}", self.holder.address)
    }

    pub async fn execute(
        self: &Arc<Self>,
        stream: &StreamRef,
        command: &Command,
    ) -> Attempt<Answer> {
        let request = Request::Execute { stream: stream.clone() };
        match self.replies(request, stream::iter(sized(command)).boxed()).next().await {
            Some(Ok(Reply::Answer(answer))) => Ok(answer),
            Some(Ok(Reply::Failed(fault))) => Err(fault),
            Some(Err(Broken::Unsent)) => {
                Mark::ForwardUnsent.hit();
                Err(Fault::Moved)
            }
            _ if Bug::ForwarderResends.is_planted() => Err(Fault::Moved),
            _ => {
                Mark::ForwardUnknown.hit();
                Err(Error::outcome_unknown(self.lost_contact()).into())
            }
        }
    }

    pub async fn open_session(self: &Arc<Self>, stream: &StreamRef) -> Attempt<Accepted> {
        let (start, started) = oneshot::channel::<Frames>();
        let frames = stream::once(started)
            .flat_map(|frames| frames.unwrap_or_else(|_| stream::empty().boxed()));
        let mut replies = self.replies(Request::Session { stream: stream.clone() }, frames.boxed());
        match replies.next().await {
            Some(Ok(Reply::Accepted)) => Ok(Accepted { peer: self.clone(), start, replies }),
            Some(Ok(Reply::Failed(fault))) => Err(fault),
            _ => Err(Fault::Moved),
        }
    }
}

impl Accepted {
    /// Stops taking appends when `closing` is cancelled. `place` is the session's under the cap.
    pub fn run(self, mut appends: Appends, closing: CancellationToken, place: Admission) -> Acks {
        let Self { peer, start, mut replies } = self;
        let (progress, done) = (Arc::new(Mutex::new(Progress::default())), closing.child_token());
        let (sent, stop) = (progress.clone(), done.clone());
        let frames = async_stream::stream! {
            let end = loop {
                let append = match stop.run_until_cancelled(appends.next()).await {
                    Some(Some(Ok(append))) => append,
                    Some(Some(Err(error))) => break Err(error),
                    Some(None) => break Ok(()),
                    None => break Err(crate::shutting_down()),
                };
                if !sent.lock().count_one_more() {
                    return;
                }
                let frames = sized(&append);
                drop(append);
                for frame in frames {
                    yield frame;
                }
            };
            sent.lock().end.get_or_insert(end);
        };
        drop(start.send(frames.boxed()));
        let held = (place, done.drop_guard());
        Box::pin(async_stream::try_stream! {
            let _held = held;
            let end = loop {
                match replies.next().await {
                    Some(Ok(Reply::Ack(ack))) => {
                        progress.lock().count_one_less();
                        yield ack;
                    }
                    Some(Ok(Reply::Failed(fault))) => break Err(fault.into_error()),
                    _ => break progress.lock().finish(&peer),
                }
            };
            end?;
        })
    }
}

impl Progress {
    fn count_one_more(&mut self) -> bool {
        self.unacknowledged += 1;
        self.end.is_none()
    }

    fn count_one_less(&mut self) {
        self.unacknowledged = self.unacknowledged.saturating_sub(1);
    }

    /// The holder's replies have ended without a reason.
    fn finish(&mut self, peer: &Peer) -> Result<()> {
        let end = self.end.get_or_insert_with(|| Err(Error::unavailable(peer.lost_contact())));
        if self.unacknowledged > 0 {
            Mark::ForwardedSessionBroke.hit();
            Err(Error::outcome_unknown(peer.lost_contact()))
        } else {
            end.clone()
        }
    }
}
