//! Answers other stars.

use std::sync::Arc;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, stream};
use nova_engine::marks::Mark;
use nova_engine::position::Target;
use nova_engine::stream::Command;
use nova_model::{Error, Result, StreamRef};
use serde::de::DeserializeOwned;

use super::{Hello, PROTOCOL_VERSION, Reply, Request, Side, decode, encode, proof};
use crate::Core;
use crate::budget::{Admission, WAIT_MAX};
use crate::env::Env;
use crate::fault::{Attempt, Fault};
use crate::ports::Frames;
use crate::read::history;
use crate::stream::{Intent, LoadedStream, Poll};

type Replies = BoxStream<'static, Attempt<Reply>>;

/// Reads a sized message once there is room for it. `None` if the link has ended.
async fn take_sized<T: DeserializeOwned>(
    env: &Env,
    frames: &mut Frames,
) -> Option<Result<(T, Admission)>> {
    let size = frames.next().await?;
    let take = async {
        let unreadable = || Error::unavailable("a forwarded request did not arrive whole");
        let room =
            env.peer_intake.take_or_shed(&env.timer, decode(&size).ok_or_else(unreadable)?).await?;
        let frame = env.timer.within(WAIT_MAX, frames.next()).await.flatten();
        Ok((frame.and_then(|frame| decode(&frame)).ok_or_else(unreadable)?, room))
    };
    Some(take.await)
}

impl Core {
    pub fn serve_link(self: Arc<Self>, mut frames: Frames) -> Frames {
        Box::pin(async_stream::stream! {
            let Some(hello) = self.env.timer.within(WAIT_MAX, frames.next()).await.flatten() else { return };
            let Some((welcome, request)) = self.authenticate(&hello) else {
                yield Bytes::from_static(b"not the star that you are looking for");
                return;
            };
            yield welcome;
            let replies = self.answer(request, frames).await;
            let mut replies = replies.unwrap_or_else(|fault| stream::iter([Err(fault)]).boxed());
            while let Some(reply) = replies.next().await {
                yield encode(&reply.unwrap_or_else(Reply::Failed));
            }
        })
    }

    fn authenticate(&self, hello: &[u8]) -> Option<(Bytes, Request)> {
        let (hello, secret): (Hello, _) = (decode(hello)?, self.peers.secret.get()?);
        let proof_by = |side| proof(secret, side, self.env.me.star, hello.nonce);
        // Comparing a `Hash` takes constant time.
        let is_peer = hello.version == PROTOCOL_VERSION && proof_by(Side::Caller) == hello.proof;
        is_peer
            .then(|| (Bytes::copy_from_slice(proof_by(Side::Answerer).as_bytes()), hello.request))
    }

    async fn held(
        self: &Arc<Self>,
        stream: &StreamRef,
        intent: Intent,
    ) -> Attempt<Arc<LoadedStream>> {
        let (loaded, _) = self.locate_here(&stream.name, intent).await?;
        loaded.check_identity(stream.id).await?;
        Ok(loaded)
    }

    async fn answer(self: &Arc<Self>, request: Request, mut frames: Frames) -> Attempt<Replies> {
        let reply = match request {
            Request::Ping { joined } => self.pong(joined),
            Request::Status => {
                Reply::Status(self.status(), self.fleet.held().map(|c| c.status()).collect())
            }
            Request::Spare { chain, heir } => {
                self.give_spare(chain, heir).await?;
                Reply::Accepted
            }
            Request::Adopt { chain } => {
                let adopted = self.env.timer.within(WAIT_MAX, self.ensure_holder(chain)).await;
                adopted.ok_or(Fault::Moved)??.map_or(Ok(Reply::Accepted), |_| Err(Fault::Moved))?
            }
            Request::RaiseFloor { chain, home, generation } => {
                let chain = self.fleet.held_chain(chain).ok_or(Fault::Moved)?;
                chain.raise_stream_floor(&home, generation).await?;
                Reply::Accepted
            }
            Request::Execute { stream } => {
                let arrived = self.env.timer.now();
                let taken = take_sized::<Command>(&self.env, &mut frames).await;
                let (command, room) = taken.ok_or(Fault::Moved)??;
                let loaded = self.held(&stream, Intent::of(&stream, &command)).await?;
                let command = self.with_destination(&loaded, command).await?;
                let submitted = loaded.submit(command, WAIT_MAX).await?;
                drop(room);
                Reply::Answer(loaded.outcome_by_deadline(submitted, arrived).await?)
            }
            Request::Session { stream } => return self.serve_session(&stream, frames).await,
            Request::Open { stream, seek } => {
                let (loaded, ticket) = self.locate_here(&stream.name, Intent::Read(seek)).await?;
                let opened =
                    loaded.confirmed(stream.id, ticket, seek, |opened| async { Ok(opened) });
                Reply::Opened(opened.await?)
            }
            Request::Find { stream, target, unless_settled } => {
                let loaded = self.held(&stream, Intent::Write).await?;
                if unless_settled && is_only_in_segments(&loaded, target) {
                    Reply::Settled
                } else {
                    Reply::Found(loaded.find(target).await?)
                }
            }
            Request::Follow { stream, seq_num } => {
                return Ok(follow(self.held(&stream, Intent::Write).await?, seq_num));
            }
        };
        Ok(stream::iter([Ok(reply)]).boxed())
    }

    async fn serve_session(
        self: &Arc<Self>,
        stream: &StreamRef,
        frames: Frames,
    ) -> Attempt<Replies> {
        let place = self.env.sessions.take_place("--max-producer-sessions")?;
        let loaded = self.held(stream, Intent::Write).await?;
        let appends = stream::unfold((self.env.clone(), frames), |(env, mut frames)| async {
            let taken = take_sized(&env, &mut frames).await?;
            Some((taken.map(|(append, room)| (append, Some(room))), (env, frames)))
        });
        let acks = loaded.session(appends.boxed(), place).map(|ack| Ok(Reply::Ack(ack?)));
        Ok(async { Ok(Reply::Accepted) }.into_stream().chain(acks).boxed())
    }
}

fn is_only_in_segments(loaded: &LoadedStream, target: Target) -> bool {
    let is_cached = |seq_num| matches!(loaded.feed.poll(seq_num), Poll::Records { chunks, .. } if !chunks.is_empty());
    let snapshot = history::cached(&loaded.env().storage, loaded.home.id);
    snapshot.is_none_or(|snapshot| target.is_before(&snapshot.end))
        && !matches!(target, Target::SeqNum(seq_num) if is_cached(seq_num))
}

/// Sends the feed on. A peer that falls behind it skips to the tail, and fills the gap itself.
fn follow(loaded: Arc<LoadedStream>, mut seq_num: u64) -> Replies {
    Box::pin(async_stream::try_stream! {
        let (watcher, mut sent_trim_point) = (loaded.epoch.watch(), None);
        loop {
            let changed = loaded.feed.changed();
            let (chunks, tail, trim_point) = match loaded.feed.poll(seq_num) {
                Poll::Records { chunks, tail, trim_point } => (chunks, tail, trim_point),
                Poll::Trimmed { trim_point } => (Vec::new(), trim_point, trim_point),
                Poll::AtTail { trim_point } if sent_trim_point != Some(trim_point) => (Vec::new(), seq_num, trim_point),
                Poll::Closed => Err(Fault::Moved)?,
                Poll::AtTail { .. } => {
                    watcher.trust.run_until_cancelled(changed).await.ok_or_else(|| loaded.epoch.distrust())?;
                    continue;
                }
            };
            Mark::RelayFellBehind.hit_if(chunks.is_empty() && tail > seq_num);
            seq_num = chunks.last().map_or(tail, |last| last.end_seq_num());
            sent_trim_point = Some(trim_point);
            yield Reply::Fed { chunks, tail: seq_num, trim_point };
        }
    })
}
