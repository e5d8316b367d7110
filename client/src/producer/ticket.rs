//! How a caller learns what became of a record or a batch.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::Shared;
use nova_model::{Ack, Error, Result};

pub(super) type Reply = oneshot::Sender<Result<Ack>>;

/// Resolves to the batch's ack. After any error but `outcome_unknown`, the batch is not stored.
#[derive(Clone, Debug)]
pub struct BatchTicket(Shared<oneshot::Receiver<Result<Ack>>>);

/// Resolves to the record's sequence number. The records of a batch share one allocation.
#[derive(Clone, Debug)]
pub struct RecordTicket {
    batch: BatchTicket,
    index: u64,
}

impl BatchTicket {
    pub(super) fn new() -> (Reply, Self) {
        let (reply, answer) = oneshot::channel();
        (reply, Self(answer.shared()))
    }

    pub(super) fn for_record(&self, index: usize) -> RecordTicket {
        RecordTicket { batch: self.clone(), index: index as u64 }
    }
}

impl Future for BatchTicket {
    type Output = Result<Ack>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_unpin(cx).map(|answer| answer.unwrap_or_else(|_| Err(runtime_stopped())))
    }
}

impl Future for RecordTicket {
    type Output = Result<u64>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.batch.poll_unpin(cx).map_ok(|ack| ack.start_seq_num + self.index)
    }
}

pub(super) fn runtime_stopped() -> Error {
    Error::outcome_unknown("the runtime that ran the producer has stopped")
}
