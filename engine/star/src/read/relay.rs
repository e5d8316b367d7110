//! One upstream subscription for each stream, however many subscribers this star has for it.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use futures::StreamExt;
use nova_engine::stream::{Entry, View};
use nova_model::{Chunk, StreamId, StreamRef};
use parking_lot::Mutex;

use crate::env::Env;
use crate::fault::Fault;
use crate::peer::{Peer, Reply, Request};
use crate::stream::Feed;
use crate::task::Owned;

type Table = Mutex<BTreeMap<StreamId, Weak<Relay>>>;

#[derive(Default)]
pub struct Relays(Arc<Table>);

/// It runs for as long as a reader holds it.
pub struct Relay {
    pub feed: Arc<Feed>,
    /// Set before the feed is closed.
    pub ending: Arc<Mutex<Option<Fault>>>,
    peer: Arc<Peer>,
    entry: (Arc<Table>, StreamId),
    _upstream: Owned,
}

impl Drop for Relay {
    fn drop(&mut self) {
        let (table, stream) = &self.entry;
        let mut table = table.lock();
        if table.get(stream).is_some_and(|relay| relay.strong_count() == 0) {
            table.remove(stream);
        }
    }
}

impl Relays {
    pub fn join(
        &self,
        env: &Arc<Env>,
        peer: &Arc<Peer>,
        stream: &StreamRef,
        view: &View,
    ) -> Arc<Relay> {
        // Declared first, so that if it is the last handle it drops after the lock.
        let running;
        let mut table = self.0.lock();
        running = table.get(&view.id).and_then(Weak::upgrade);
        let is_usable =
            |relay: &&Arc<Relay>| Arc::ptr_eq(&relay.peer, peer) && relay.ending.lock().is_none();
        if let Some(relay) = running.as_ref().filter(is_usable) {
            return relay.clone();
        }
        let (feed, ending) =
            (Arc::new(Feed::new(view.end.seq_num, view.trim_point)), Arc::<Mutex<_>>::default());
        let request = Request::Follow { stream: stream.clone(), seq_num: view.end.seq_num };
        let upstream = Owned::spawn({
            let (env, peer, feed, ending) =
                (env.clone(), peer.clone(), feed.clone(), ending.clone());
            async move {
                let fault = follow(&env, &peer, request, &feed).await;
                *ending.lock() = Some(fault);
                feed.close();
            }
        });
        let entry = (self.0.clone(), view.id);
        let relay =
            Arc::new(Relay { feed, ending, peer: peer.clone(), entry, _upstream: upstream });
        table.insert(view.id, Arc::downgrade(&relay));
        relay
    }
}

async fn follow(env: &Env, peer: &Arc<Peer>, request: Request, feed: &Arc<Feed>) -> Fault {
    let mut replies = peer.replies(request, futures::stream::empty().boxed());
    loop {
        let (chunks, tail, trim_point) = match replies.next().await {
            Some(Ok(Reply::Fed { chunks, tail, trim_point })) => (chunks, tail, trim_point),
            Some(Ok(Reply::Failed(fault))) => return fault,
            _ => return Fault::Moved,
        };
        let weight = |chunk: &Chunk| chunk.encoded.len() + Entry::OVERHEAD_BYTES;
        let bytes = chunks.iter().map(weight).sum::<usize>() + Entry::OVERHEAD_BYTES;
        let fed = feed.push(chunks.into_iter(), tail, trim_point);
        env.tail_cache.hold(bytes, None, vec![fed]);
    }
}
