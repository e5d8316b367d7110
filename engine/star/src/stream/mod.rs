//! A stream on its holder: sequencing, and the answers that come from its committed state.

mod bound;
mod feed;
mod load;
mod session;
mod table;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

pub use feed::{Fed, Feed, Poll, TailCache};
pub use load::{Intent, PATIENCE, Place};
use nova_engine::ids::Home;
use nova_engine::marks::Mark;
use nova_engine::planted::Bug;
use nova_engine::read_check::Ticket;
use nova_engine::stream::{Answer, Change, Command, Entry, Sequencer, StreamState, Verdict, View};
use nova_engine::time::Time;
use nova_model::{Error, Result, StreamId, StreamName};
use parking_lot::Mutex;
pub use table::StreamTable;
use tokio::sync::{Notify, oneshot};

use self::bound::Bound;
use crate::chain::{OpenEpoch, Pending};
use crate::env::Env;
use crate::fault::{Attempt, Fault};
use crate::task::{Joint, joint};

const CLOSE_PATIENCE: Duration = Duration::from_secs(20);

pub struct LoadedStream {
    pub name: StreamName,
    pub home: Home,
    pub epoch: Arc<OpenEpoch>,
    pub feed: Arc<Feed>,
    sequencer: Mutex<Sequencer>,
    committed: Notify,
    bound: Bound,
    /// The one attempt to finish the stream's close, which all its requests wait for.
    closing: Mutex<Option<Joint<Result<()>>>>,
    /// It was loaded in a bucket that is being deleted, so it takes nothing but its own delete.
    is_doomed: bool,
    /// Its part of the star's `producer_bytes`.
    producer_bytes: AtomicUsize,
}

/// A command that the sequencer has seen.
pub enum Submitted {
    Sequenced { committed: oneshot::Receiver<Attempt<()>>, answer: Answer, closes: bool },
    Judged { result: Result<Answer>, revision: u64, ticket: Ticket },
}

/// What comes of offering a command to the sequencer, under the epoch's lock.
enum Offered {
    Pooled(Submitted),
    /// Its ticket can be taken only once that lock is free.
    Judged {
        result: Result<Answer>,
        revision: u64,
    },
    StreamIsClosing,
}

impl Drop for LoadedStream {
    fn drop(&mut self) {
        self.count_producer_bytes(0);
    }
}

impl LoadedStream {
    fn new(
        name: StreamName,
        home: Home,
        epoch: Arc<OpenEpoch>,
        state: StreamState,
        is_doomed: bool,
    ) -> Self {
        let producer_bytes = state.producer_bytes();
        let stream = Self {
            feed: Arc::new(Feed::new(state.end.seq_num, state.trim_point)),
            sequencer: Mutex::new(Sequencer::new(home.id, state)),
            committed: Notify::new(),
            bound: Bound::default(),
            closing: Mutex::default(),
            producer_bytes: AtomicUsize::new(0),
            is_doomed,
            name,
            home,
            epoch,
        };
        stream.count_producer_bytes(producer_bytes);
        stream
    }

    /// The sequencer has each producer twice: committed and speculative.
    fn count_producer_bytes(&self, bytes: usize) {
        let counted = self.producer_bytes.swap(2 * bytes, Ordering::Relaxed);
        self.env().producer_bytes.fetch_add((2 * bytes).wrapping_sub(counted), Ordering::Relaxed);
    }

    pub fn env(&self) -> &Arc<Env> {
        &self.epoch.chain.env
    }

    /// The committed state. It is no answer without evidence (rule 11).
    pub fn view(&self) -> Attempt<View> {
        let sequencer = self.sequencer.lock();
        let state = sequencer.committed();
        // Requests wait until the document has carried the close out (rule 14).
        state.closed.is_none().then(|| state.view(self.home.id)).ok_or(Fault::Moved)
    }

    /// Fails if the request is for another stream of this name.
    pub async fn check_identity(&self, wanted: Option<StreamId>) -> Attempt<()> {
        let Some(wanted) = wanted.filter(|wanted| *wanted != self.home.id) else { return Ok(()) };
        Box::pin(self.epoch.confirm(self.epoch.take_ticket())).await?;
        self.view()?;
        let message = format!("{} is not stream {wanted}: that one has been deleted", self.name);
        Err(Error::not_found(message).into())
    }

    /// For a command on its own, which reached the star at `arrived`.
    pub async fn outcome_by_deadline(
        self: &Arc<Self>,
        submitted: Submitted,
        arrived: Time,
    ) -> Attempt<Answer> {
        let (env, chain) = (self.env(), &self.epoch.chain);
        if !chain.is_failing() || !matches!(submitted, Submitted::Sequenced { closes: false, .. }) {
            return self.outcome(submitted).await;
        }
        // The wait for the failed epoch to be replaced counts towards the deadline too.
        let deadline = env.class(chain.class).publish_deadline;
        let left = (arrived + deadline.mul_f64(0.975) - env.timer.now()).max(deadline / 4);
        let late = || {
            Err(Error::outcome_unknown(
                "object storage did not take it within the publish deadline",
            )
            .into())
        };
        env.timer.within(left, Box::pin(self.outcome(submitted))).await.unwrap_or_else(late)
    }

    /// Waits for room, at the throughput bound for up to `patience`, and sequences the command.
    pub async fn submit(
        self: &Arc<Self>,
        command: Command,
        patience: Duration,
    ) -> Attempt<Submitted> {
        let env = self.env();
        let arrived = env.timer.now();
        let wait_for_room = async {
            if let Command::Append(append) = &command {
                self.epoch.chain.check_intact(self.home.id)?;
                self.wait_at_bound(append.batch.metered_bytes(), patience).await?;
            }
            env.pool.take_or_shed(&env.timer, command.weight()).await
        };
        let room = tokio::select! {
            biased;
            room = wait_for_room => room?,
            () = self.epoch.ended.cancelled() => return Err(Fault::Moved),
        };
        let offered = self.epoch.pool(|| {
            let mut sequencer = self.sequencer.lock();
            if sequencer.closing_revision().is_some() {
                return (None, Offered::StreamIsClosing);
            }
            match sequencer.handle_command(env.timer.wall_ms(), command) {
                Verdict::Sequenced { entry, answer } => {
                    let closes = matches!(entry.change, Change::Close(_));
                    let (reply, committed) = oneshot::channel();
                    let pending = Pending { stream: self.clone(), entry, reply, room, arrived };
                    let submitted = Submitted::Sequenced { committed, answer, closes };
                    (Some(pending), Offered::Pooled(submitted))
                }
                Verdict::Judged { result, revision } => {
                    (None, Offered::Judged { result, revision })
                }
            }
        });
        match offered {
            Some(Offered::Pooled(submitted)) => Ok(submitted),
            Some(Offered::Judged { result, revision }) => {
                Ok(Submitted::Judged { result, revision, ticket: self.epoch.take_ticket() })
            }
            Some(Offered::StreamIsClosing) => Err(Fault::Moved),
            // The epoch takes no more. Trying again before it has ended would only come back here.
            None => {
                self.epoch.ended.cancelled().await;
                Err(Fault::Moved)
            }
        }
    }

    pub async fn outcome(self: &Arc<Self>, submitted: Submitted) -> Attempt<Answer> {
        match submitted {
            Submitted::Sequenced { committed, answer, closes } => {
                committed.await.map_err(|_| Error::outcome_unknown("the star is stopping"))??;
                if closes && !Bug::CloseAckedEarly.is_planted() {
                    let unknown =
                        |error| Error::outcome_unknown(format!("it may yet happen: {error}"));
                    Box::pin(self.finish_close()).await.map_err(unknown)?;
                }
                Ok(answer)
            }
            Submitted::Judged { result, revision, ticket } => {
                if !Bug::RejectionSkipsCommit.is_planted() {
                    self.wait_for_commit(revision).await?;
                }
                if !Bug::RejectionSkipsCheck.is_planted() {
                    Box::pin(self.epoch.confirm(ticket)).await?;
                }
                Ok(result?)
            }
        }
    }

    async fn wait_for_commit(&self, revision: u64) -> Attempt<()> {
        loop {
            let committed = self.committed.notified();
            if self.sequencer.lock().committed().revision >= revision {
                return Ok(());
            }
            Mark::AnswerWaited.hit();
            tokio::select! {
                biased;
                () = committed => {}
                () = self.epoch.ended.cancelled() => return Err(Fault::Moved),
            }
        }
    }

    /// Carries out the stream's committed close, in its document (rule 14).
    async fn finish_close(self: &Arc<Self>) -> Result<()> {
        let finished = {
            let mut closing = self.closing.lock();
            closing.take_if(|work| matches!(work.peek(), Some(Err(_))));
            let (chain, home) = (self.epoch.chain.clone(), self.home.clone());
            let work = async move { chain.promote(&home, || chain.pin()).await.map(drop) };
            closing.get_or_insert_with(|| joint(work)).clone()
        };
        let finished = self.env().timer.within(CLOSE_PATIENCE, finished).await;
        finished.ok_or_else(|| Error::unavailable("object storage is not answering"))?
    }

    /// Applies the stream's entries of a committed flight.
    pub fn handle_commit(&self, entries: &[Entry]) -> Fed {
        let mut sequencer = self.sequencer.lock();
        entries.iter().for_each(|entry| sequencer.handle_commit(entry));
        let state = sequencer.committed();
        let chunks = entries.iter().filter_map(Entry::chunk).cloned();
        // Under the sequencer's lock, so that no view is ahead of the feed.
        let fed = self.feed.push(chunks, state.end.seq_num, state.trim_point);
        if state.closed.is_some() {
            self.feed.close();
        }
        self.count_producer_bytes(state.producer_bytes());
        drop(sequencer);
        self.committed.notify_waiters();
        fed
    }
}
