//! The task that sends a producer's batches, and sends them again after a break (G6).

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::channel::mpsc;
use futures::future::OptionFuture;
use nova_model::{Ack, Acks, Api, Append, Error, ErrorKind, Producer as Stamp, Result};
use tokio::time::{Instant, sleep, sleep_until};

use super::queue::Sealed;
use super::ticket::runtime_stopped;
use super::{ProducerError, ProducerOptions, Shared};
use crate::StreamHandle;
use crate::endpoints::{Attempts, Effect, after_unclear_attempt, answer_within};

/// The longest that a record waits for others to join its batch while the window has room.
const SPACING_MAX: Duration = Duration::from_millis(20);

type Outbox = mpsc::UnboundedSender<Result<Append>>;

struct InFlight {
    sealed: Sealed,
    sent_at: Instant,
    /// Some copy of it was sent and never answered for.
    is_unclear: bool,
}

struct Sender {
    handle: StreamHandle,
    shared: Arc<Shared>,
    options: ProducerOptions,
    /// Sent and not acknowledged, oldest first.
    window: VecDeque<InFlight>,
    /// The conditions of the first batch in the window, from which the others' follow.
    front: Conditions,
    /// A batch that is not full is sent no sooner than this, unless the window is empty.
    next_cut: Instant,
    ack_latency: Duration,
}

#[derive(Clone)]
struct Conditions {
    stamp: Option<Stamp>,
    match_seq_num: Option<u64>,
}

impl Conditions {
    fn step_over(&mut self, sealed: &Sealed) {
        if let Some(stamp) = &mut self.stamp {
            stamp.seq += 1;
        }
        if let Some(seq_num) = &mut self.match_seq_num {
            *seq_num = seq_num.saturating_add(sealed.batch.count() as u64);
        }
    }
}

/// `tail` was read before anything was submitted.
pub(super) fn spawn(
    handle: StreamHandle,
    shared: Arc<Shared>,
    options: ProducerOptions,
    tail: u64,
) {
    let stamp = options.idempotent.then(|| first_stamp(&handle, tail));
    let mut sender = Sender {
        handle: handle.clone(),
        shared,
        window: VecDeque::new(),
        front: Conditions { stamp, match_seq_num: options.match_seq_num },
        next_cut: Instant::now(),
        ack_latency: SPACING_MAX,
        options,
    };
    tokio::spawn(async move {
        // Sessions are opened only for work, so an idle producer cannot fail.
        while sender.wait_for_work().await {
            if let Err(error) = sender.deliver(&mut handle.endpoints().resumptions()).await {
                return sender.fail(error);
            }
        }
    });
}

fn first_stamp(handle: &StreamHandle, tail: u64) -> Stamp {
    Stamp { id: handle.endpoints().new_producer_id(), seq: 0, since: Some(tail) }
}

impl Sender {
    /// False once the producer is gone and everything is stored.
    async fn wait_for_work(&self) -> bool {
        while self.is_idle() {
            if self.is_done() {
                return false;
            }
            self.shared.work.notified().await;
        }
        true
    }

    fn is_idle(&self) -> bool {
        self.window.is_empty() && self.shared.queue.lock().unsent_batches() == 0
    }

    fn is_done(&self) -> bool {
        let is_closed = self.shared.queue.lock().is_closed();
        is_closed && self.is_idle()
    }

    /// Runs one session after another, until one ends with nothing left to send.
    async fn deliver(&mut self, attempts: &mut Attempts<'_>) -> Result<()> {
        loop {
            let (outbox, acks) = self.open_session(attempts).await?;
            let Err(error) = self.pump(outbox, acks, attempts).await else { return Ok(()) };
            if self.is_idle() {
                return Ok(());
            }
            let can_resend = self.front.stamp.is_some() || self.front.match_seq_num.is_some();
            match error.kind {
                ErrorKind::OutcomeUnknown => {
                    self.doubt_window();
                    if !can_resend && !self.window.is_empty() {
                        return Err(error);
                    }
                    attempts.recover_from(error).await?;
                }
                // The stream forgot this producer, but every copy that it sent is answered for.
                ErrorKind::ProducerExpired if !self.window.iter().any(|batch| batch.is_unclear) => {
                    attempts.recover_from(Error::unavailable(error.message)).await?;
                    let attempt = |api| Api::producer_tail(api, self.handle.stream.clone());
                    let tail = attempts.run(Effect::None, attempt).await?.tail;
                    self.front.stamp = Some(first_stamp(&self.handle, tail));
                }
                _ => attempts.recover_from(error).await?,
            }
        }
    }

    /// No batch is offered until the session is open, so failing to open one leaves no doubt.
    async fn open_session(&self, attempts: &mut Attempts<'_>) -> Result<(Outbox, Acks)> {
        let mut outbox = None;
        let acks = attempts.run(Effect::None, |api| {
            let (sender, appends) = mpsc::unbounded();
            outbox = Some(sender);
            api.append_session(self.handle.stream.clone(), appends.boxed())
        });
        let acks = acks.await?;
        Ok((outbox.expect("an attempt was made"), acks))
    }

    /// Keeps the window full until the session fails or the producer is done.
    async fn pump(
        &mut self,
        outbox: Outbox,
        mut acks: Acks,
        attempts: &mut Attempts<'_>,
    ) -> Result<()> {
        let mut next = self.front.clone();
        let mut send = |batch: &mut InFlight, options: &ProducerOptions| {
            batch.sent_at = Instant::now();
            // If the session has ended, its acks say why.
            let _ = outbox.unbounded_send(Ok(Append {
                batch: batch.sealed.batch.clone(),
                match_seq_num: next.match_seq_num,
                fencing_token: options.fencing_token.clone(),
                producer: next.stamp.clone(),
                effects: Vec::new(),
            }));
            next.step_over(&batch.sealed);
        };
        self.window.iter_mut().for_each(|batch| send(batch, &self.options));

        let (shared, handle) = (self.shared.clone(), self.handle.clone());
        let mut lost = pin!(star_lost(&handle, attempts.connection()));
        loop {
            if self.window.is_empty() {
                lost.set(star_lost(&handle, attempts.connection()));
            }
            while let Some(sealed) = self.take_due() {
                let mut batch = InFlight { sealed, sent_at: Instant::now(), is_unclear: false };
                send(&mut batch, &self.options);
                self.window.push_back(batch);
            }
            if self.is_done() {
                return Ok(());
            }
            let is_spacing = self.has_room() && shared.queue.lock().unsent_batches() > 0;
            let cut = OptionFuture::from(is_spacing.then(|| sleep_until(self.next_cut)));
            tokio::select! {
                biased;
                ack = acks.next() => {
                    let ended = || Error::outcome_unknown("the star ended the session early");
                    self.acknowledge(ack.ok_or_else(ended)??)?;
                    attempts.note_progress();
                    lost.set(star_lost(&handle, attempts.connection()));
                }
                () = shared.work.notified(), if self.has_room() => {}
                Some(()) = cut => {}
                error = &mut lost, if !self.window.is_empty() => return Err(error),
            }
        }
    }

    /// Any batch that was sent may have been stored.
    fn doubt_window(&mut self) {
        self.window.iter_mut().for_each(|batch| batch.is_unclear = true);
    }

    fn has_room(&self) -> bool {
        self.window.len() < self.options.window_batches
    }

    /// Batches that are not full are spaced so that half a window of them spans an ack's latency.
    /// Sent as they come, they would use up the window and leave later records to wait for an ack.
    fn take_due(&mut self) -> Option<Sealed> {
        if !self.has_room() {
            return None;
        }
        let now = Instant::now();
        let mut queue = self.shared.queue.lock();
        let sealed = queue.pop_sealed().or_else(|| {
            if self.window.is_empty() || now >= self.next_cut {
                queue.seal();
            }
            queue.pop_sealed()
        })?;
        let spacing = self.ack_latency * 2 / self.options.window_batches as u32;
        self.next_cut = now + spacing.min(SPACING_MAX);
        Some(sealed)
    }

    fn acknowledge(&mut self, ack: Ack) -> Result<()> {
        let count = ack.end_seq_num.checked_sub(ack.start_seq_num);
        let fits = |batch: &mut InFlight| count == Some(batch.sealed.batch.count() as u64);
        let Some(InFlight { sealed, sent_at, .. }) = self.window.pop_front_if(fits) else {
            self.doubt_window();
            let Ack { start_seq_num: start, end_seq_num: end, .. } = ack;
            return Err(Error::corrupt(format!(
                "the ack for {start}..{end} fits no batch that is due"
            )));
        };
        self.front.step_over(&sealed);
        self.ack_latency = sent_at.elapsed();
        self.shared.queue.lock().acknowledge(&sealed.batch, &ack);
        self.shared.news.notify_waiters();
        let _ = sealed.reply.send(Ok(ack));
        Ok(())
    }

    /// Tells each waiting batch what is known of it.
    fn fail(&mut self, cause: Error) {
        let unclear = after_unclear_attempt(cause.clone());
        let not_stored = match cause.kind {
            ErrorKind::OutcomeUnknown | ErrorKind::ProducerExpired => {
                Error::unavailable(format!("not stored, because the producer stopped: {cause}"))
            }
            _ => cause.clone(),
        };
        let doubtful = self.window.iter().filter(|batch| batch.is_unclear);
        let unclear_records = doubtful.map(|batch| batch.sealed.batch.count() as u64).sum();
        let error = if unclear_records > 0 { unclear.clone() } else { not_stored.clone() };

        let mut queue = self.shared.queue.lock();
        let acknowledged = queue.acknowledged();
        let unsent =
            queue.fail(ProducerError { error, cause: cause.kind, acknowledged, unclear_records });
        drop(queue);
        self.shared.news.notify_waiters();

        let sent = self.window.drain(..).map(|batch| (batch.sealed, batch.is_unclear));
        for (sealed, is_unclear) in sent.chain(unsent.into_iter().map(|sealed| (sealed, false))) {
            let _ = sealed.reply.send(Err(if is_unclear { &unclear } else { &not_stored }.clone()));
        }
    }
}

impl Drop for Sender {
    /// A caller on another runtime must not wait for a task that is gone.
    fn drop(&mut self) {
        let has_failed = self.shared.queue.lock().failure().is_some();
        if !has_failed && !self.is_done() {
            self.doubt_window();
            self.fail(runtime_stopped());
        }
    }
}

/// A star may keep a producer waiting for any length of time, at a budget or a throughput bound.
/// So a silent session is given up only if its star does not answer anything else either.
async fn star_lost(handle: &StreamHandle, star: &dyn Api) -> Error {
    let limit = handle.endpoints().options.attempt_timeout;
    loop {
        sleep(limit).await;
        if let Err(error) = answer_within(limit, star.producer_tail(handle.stream.clone())).await {
            return Error::outcome_unknown(format!("no ack came within {limit:?}: {error}"));
        }
    }
}
