//! What was submitted and is not yet sent, and the budget for all that is unacknowledged.

use std::collections::VecDeque;
use std::mem;

use nova_model::{
    Ack, BATCH_BYTES_MAX, Batch, BatchBuilder, Error, ErrorKind, Result, metered_size,
};

use super::ticket::{BatchTicket, RecordTicket, Reply};
use super::{Acknowledged, ProducerError};

/// What a batch costs in memory apart from its records, so that tiny ones fill the window too.
const BATCH_OVERHEAD_BYTES: usize = 256;

/// A batch that no record can join any more.
pub(super) struct Sealed {
    pub batch: Batch,
    pub reply: Reply,
}

struct Open {
    builder: BatchBuilder,
    reply: Reply,
    ticket: BatchTicket,
}

#[derive(Default)]
pub(super) struct Queue {
    sealed: VecDeque<Sealed>,
    open: Option<Open>,
    last_sealed: Option<BatchTicket>,
    /// The next batch will be about as large as the last.
    capacity_hint: usize,
    /// Of sealed batches, sent or not.
    unacknowledged_bytes: usize,
    window_bytes: usize,
    acknowledged: Acknowledged,
    failure: Option<ProducerError>,
    is_closed: bool,
}

impl Queue {
    pub fn new(window_bytes: usize) -> Self {
        Self { window_bytes, ..Self::default() }
    }

    pub fn has_room(&self) -> bool {
        let open_bytes = self.open.as_ref().map_or(0, |open| open.builder.metered_bytes());
        self.unacknowledged_bytes + open_bytes < self.window_bytes.max(1)
    }

    pub fn unsent_batches(&self) -> usize {
        self.sealed.len() + usize::from(self.open.is_some())
    }

    pub fn acknowledged(&self) -> Acknowledged {
        self.acknowledged
    }

    pub fn failure(&self) -> Option<&ProducerError> {
        self.failure.as_ref()
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub fn push_record<N: AsRef<[u8]>, V: AsRef<[u8]>>(
        &mut self,
        timestamp: Option<u64>,
        headers: impl Iterator<Item = (N, V)> + Clone,
        body: &[u8],
    ) -> Result<RecordTicket> {
        let size = metered_size(headers.clone(), body);
        if size > BATCH_BYTES_MAX {
            let message = format!(
                "a record holds at most {BATCH_BYTES_MAX} bytes of body and headers, and this has \
                 {size}"
            );
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        if self.open.as_ref().is_some_and(|open| !open.builder.has_room_for(size)) {
            self.seal();
        }
        let open = self.open.get_or_insert_with(|| {
            let (reply, ticket) = BatchTicket::new();
            Open { builder: BatchBuilder::with_capacity(self.capacity_hint), reply, ticket }
        });
        let index = open.builder.count();
        open.builder.push(timestamp, headers, body)?;
        Ok(open.ticket.for_record(index))
    }

    pub fn push_batch(&mut self, batch: Batch) -> BatchTicket {
        self.seal();
        let (reply, ticket) = BatchTicket::new();
        self.push_sealed(Sealed { batch, reply }, ticket.clone());
        ticket
    }

    /// Gives the ticket of the last batch, if there has been one.
    pub fn seal_all(&mut self) -> Option<BatchTicket> {
        self.seal();
        self.last_sealed.clone()
    }

    pub fn close(&mut self) {
        self.seal();
        self.is_closed = true;
    }

    pub fn pop_sealed(&mut self) -> Option<Sealed> {
        self.sealed.pop_front()
    }

    pub fn acknowledge(&mut self, batch: &Batch, ack: &Ack) {
        self.unacknowledged_bytes -= weight(batch);
        self.acknowledged.records += batch.count() as u64;
        self.acknowledged.bytes += batch.metered_bytes() as u64;
        self.acknowledged.end_seq_num = Some(ack.end_seq_num);
    }

    /// Refuses whatever comes later, and gives up what was never sent.
    pub fn fail(&mut self, failure: ProducerError) -> VecDeque<Sealed> {
        self.seal();
        self.failure = Some(failure);
        mem::take(&mut self.sealed)
    }

    pub fn seal(&mut self) {
        let Some(Open { builder, reply, ticket }) = self.open.take() else { return };
        let batch = builder.finish().expect("a batch is opened for a record that fits");
        let length = batch.encoded().len();
        self.capacity_hint = length + length / 16;
        self.push_sealed(Sealed { batch, reply }, ticket);
    }

    fn push_sealed(&mut self, sealed: Sealed, ticket: BatchTicket) {
        self.unacknowledged_bytes += weight(&sealed.batch);
        self.sealed.push_back(sealed);
        self.last_sealed = Some(ticket);
    }
}

fn weight(batch: &Batch) -> usize {
    batch.encoded().len() + BATCH_OVERHEAD_BYTES
}
