//! Actors that append.

use std::time::Duration;

use chaos_matrix::Work;
use futures::{StreamExt, stream};
use nova_client::ProducerOptions;
use nova_model::{
    Ack, Api, Append, Batch, BatchBuilder, Effect, ErrorKind, FencingToken,
    PRODUCER_WINDOW_BATCHES, Producer, Result, StreamRef,
};
use nova_runtime_sim::sleep;
use sim::history::{Print, Upload};

use super::{Actor, wall_ms};

impl Actor<'_> {
    /// Each record has a serial number, in its body or, if that is empty, in a header.
    fn batch(&self, records_max: u64) -> Batch {
        let (dice, plan) = (&self.dice, &self.stage.plan);
        let stamped =
            if plan.has(Work::Stamps) { dice.pick(&[0.0, 0.7, 1.0, 1.0, 1.0]) } else { 0.0 };
        let mut builder = BatchBuilder::default();
        for _ in 0..dice.scale(1, records_max) {
            let serial = self.stage.serial().to_be_bytes();
            let mut body = serial.to_vec();
            body.resize(dice.scale(8, plan.record_bytes_max) as usize, serial[7]);
            // Round stamps repeat, which is where seeks go wrong.
            let stamp =
                dice.maybe(stamped, || (wall_ms() - 3000 + dice.within(0..4000)) / 250 * 250);
            let headers: [(&[u8], &[u8]); 2] = [(b"serial", &serial), (b"", b"")];
            let (headers, body) = match dice.within(0..10) {
                0 => (&headers[..1], &[][..]),
                1 => (&headers[..], &body[..]),
                _ => (&[][..], &body[..]),
            };
            builder.push(stamp, headers.iter().copied(), body).expect("a few small records fit");
        }
        builder.finish().expect("there is a record")
    }

    pub(super) fn plain_append(&self) -> Append {
        Append { fencing_token: self.token(), ..self.batch(6).into() }
    }

    fn append(&self) -> Append {
        let (dice, plan) = (&self.dice, &self.stage.plan);
        let mut append = self.plain_append();
        // Rare, so that sessions and resends have some, and most records are still read.
        if (plan.has(Work::Trims) || plan.has(Work::Fences)) && dice.chance(0.01) {
            let count = dice.within(1..=append.batch.count());
            append.effects.extend((0..count).filter_map(|_| self.draw_effect()));
        }
        append
    }

    fn draw_effect(&self) -> Option<Effect> {
        match self.dice.pick(&[Work::Trims, Work::Fences]) {
            work if !self.stage.plan.has(work) => None,
            Work::Trims => Some(self.draw_trim()),
            _ => Some(Effect::Fence(self.new_token())),
        }
    }

    pub(super) fn draw_trim(&self) -> Effect {
        let seq_num = if self.dice.chance(0.3) { u64::MAX } else { self.draw_seq_num() };
        Effect::Trim { seq_num, records: self.dice.within(1..=6) }
    }

    pub(super) fn new_token(&self) -> FencingToken {
        format!("t{}", self.stage.serial()).parse().expect("it is short")
    }

    /// As S2's command records do.
    pub(super) async fn append_with(&self, effect: Effect) {
        let match_seq_num = self.dice.maybe(0.2, || self.hint().tail);
        let append = Append { match_seq_num, effects: vec![effect.clone()], ..self.append() };
        let ack = self.ask(self.star().append(self.target(), append)).await;
        self.note_ack(&ack);
        let may_be_stored = ack.err().is_none_or(|error| error.kind == ErrorKind::OutcomeUnknown);
        if let (Effect::Fence(token), true) = (effect, may_be_stored) {
            self.hint().token = token;
        }
    }

    fn note_ack(&self, ack: &Result<Ack>) {
        ack.iter().for_each(|ack| self.note_end(ack.stream_id, ack.tail));
    }

    pub(super) async fn append_one(&self) {
        let match_seq_num = self.dice.maybe(0.3, || self.hint().tail);
        let append = Append { match_seq_num, ..self.append() };
        self.note_ack(&self.ask(self.star().append(self.target(), append)).await);
    }

    pub(super) async fn pipeline(&self) {
        let dice = &self.dice;
        let (mut tail, gap_ms_max) = (dice.maybe(0.2, || self.hint().tail), dice.scale(1, 300));
        let (token, mut appends) = (self.token(), Vec::new());
        for _ in 0..self.turn.size {
            let append =
                Append { match_seq_num: tail, fencing_token: token.clone(), ..self.append() };
            tail = tail.map(|tail| tail + append.batch.count() as u64);
            appends.push((dice.maybe(0.5, || dice.millis(1, gap_ms_max)), append));
        }
        let appends = stream::iter(appends).then(|(gap, append)| async move {
            if let Some(gap) = gap {
                sleep(gap).await;
            }
            Ok(append)
        });
        let opened = self.ask(self.star().append_session(self.target(), appends.boxed())).await;
        let Ok(mut acks) = opened else { return };
        while let Ok(Some(ack)) = self.ask(async { acks.next().await.transpose() }).await {
            self.note_ack(&Ok(ack));
        }
    }

    pub(super) async fn resend(&self) {
        let (dice, name) = (&self.dice, self.target().name);
        let Ok(tail) = self.ask(self.star().tail(name.clone().into())).await else { return };
        let stream = StreamRef { name, id: Some(tail.stream_id) };
        let id = format!("raw-{}", self.stage.serial()).parse().expect("it is short");
        let producer = Producer { id, seq: 0, since: Some(tail.tail) };
        let numbered = |seq| Append {
            producer: Some(Producer { seq: seq as u64, ..producer.clone() }),
            ..self.append()
        };
        let (mut stored, mut next) = (Vec::<Append>::new(), numbered(0));
        for _ in (0..self.turn.size).take_while(|_| !self.stage.is_over()) {
            let (is_next, append) = match dice.within(0..12) {
                // A resend succeeds whatever its conditions.
                0 | 1 if !stored.is_empty() => {
                    (false, Append { match_seq_num: dice.maybe(0.5, || 0), ..dice.pick(&stored) })
                }
                2 => (false, numbered(stored.len() + 1000)),
                _ => (true, next.clone()),
            };
            let ack = self.ask(self.star().append(stream.clone(), append)).await;
            self.note_ack(&ack);
            match ack.map_err(|error| error.kind) {
                Ok(_) if is_next => {
                    let after = numbered(stored.len() + 1);
                    stored.push(std::mem::replace(&mut next, after));
                }
                Ok(_) | Err(ErrorKind::ProducerGap) => {}
                Err(kind) if kind.may_succeed_later() => {
                    sleep(Duration::from_millis(200)).await;
                }
                Err(_) => return,
            }
        }
    }

    pub(super) async fn upload(&self) {
        let (dice, stream) = (&self.dice, self.target());
        let options = ProducerOptions {
            idempotent: dice.chance(0.85),
            fencing_token: self.token(),
            match_seq_num: dice.maybe(0.1, || self.hint().tail),
            window_bytes: dice.scale(1 << 10, 8 << 10) as usize,
            window_batches: dice.scale(1, PRODUCER_WINDOW_BATCHES as u64) as usize,
        };
        let handle = self.client().stream_at(stream.clone());
        let Ok(producer) = handle.producer(options).await else { return };
        let (mut records, mut tickets) = (Vec::new(), Vec::new());
        let gap_ms_max = dice.scale(5, 600);
        'submitting: for _ in (0..self.turn.size).take_while(|_| !self.stage.is_over()) {
            for (timestamp, headers, body) in self.batch(4).records() {
                let print = Print::of(timestamp, headers.clone(), body);
                let submitted = producer.submit_record(timestamp, headers, body).await;
                let Ok(ticket) = submitted else { break 'submitting };
                records.push(print);
                tickets.push(ticket);
            }
            sleep(dice.millis(1, gap_ms_max)).await;
        }
        let id = producer.stream_id();
        let unclear = producer.close().await.err().map_or(0, |failure| failure.unclear_records);
        let mut confirmed = Vec::new();
        for ticket in tickets {
            let Ok(seq_num) = ticket.await else { break };
            confirmed.push((id, seq_num));
        }
        let unclear = unclear as usize;
        self.stage.history.add_upload(Upload { stream: stream.name, records, confirmed, unclear });
    }
}
