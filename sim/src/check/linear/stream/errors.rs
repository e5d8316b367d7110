//! Which errors a stream may answer with.

use nova_model::{ErrorKind, Fence, FencingToken, Start, TimestampMode};

use super::{ANY_PRODUCER, Stream};
use crate::check::linear::registers::{Field, of_token};
use crate::check::linear::scene::Scene;
use crate::check::linear::{Refusal, need};
use crate::check::producers::may_refuse;
use crate::history::{Request, SentBatch};

impl Stream {
    pub(super) fn refuse(&mut self, scene: &Scene, kind: ErrorKind) -> Result<(), Refusal> {
        use ErrorKind::{FencingTokenMismatch, PastTail, SeqNumMismatch, Trimmed};
        if let SeqNumMismatch { tail } | FencingTokenMismatch { tail } | PastTail { tail } = kind {
            self.observe_tail(scene, tail)?;
        }
        let request = &scene.step.operation.request;
        let (start, clamp) = match request {
            Request::Read(read) | Request::Subscribe(read) => (read.start, read.clamp),
            Request::Plan(plan) => (plan.seq_num.map_or(Start::First, Start::SeqNum), false),
            _ => Default::default(),
        };
        match (request, kind) {
            (Request::Append(batch), _) => self.refuse_append(scene, batch, kind),
            (Request::Trim(trim), FencingTokenMismatch { .. }) => {
                self.fenced_out(&trim.fencing_token)
            }
            (
                Request::Fence(Fence { expected_token: token @ Some(_), .. }),
                FencingTokenMismatch { .. },
            ) => self.fenced_out(token),
            (Request::Fence(fence), SeqNumMismatch { tail }) => {
                need(fence.match_seq_num.is_some_and(|it| it != tail), "it matches")
            }
            (_, PastTail { tail }) => {
                need(matches!(start, Start::SeqNum(it) if it > tail && !clamp), "it is not past")
            }
            (
                Request::Read(_) | Request::Subscribe(_) | Request::Plan(_),
                Trimmed { trim_point },
            ) => {
                // Any other start may be resolved first, and overtaken while the read runs.
                need(
                    !matches!(start, Start::SeqNum(it) if it >= trim_point && !clamp),
                    "it is kept",
                )?;
                self.observe_overtaking(scene, trim_point)
            }
            _ => Err("nothing calls for this error"),
        }
    }

    fn fenced_out(&mut self, token: &Option<FencingToken>) -> Result<(), Refusal> {
        let needed = token.as_ref().map_or(ANY_PRODUCER, of_token);
        self.settings.observe_other_than(needed, "it is not fenced out")
    }

    fn refuse_append(
        &mut self,
        scene: &Scene,
        batch: &SentBatch,
        kind: ErrorKind,
    ) -> Result<(), Refusal> {
        if let (Some(producer), Some(ledger)) = (&batch.producer, self.ledger(scene)) {
            let remembered = scene.part.assumptions.producers_remembered;
            // Unseen appends may lie beyond the tail that the model has reached.
            let unseen = !scene.part.unseen.is_empty() && self.is_gap(scene, self.tail + 1);
            let deleted_or_trimmed = unseen && kind == ErrorKind::ProducerExpired;
            let fair =
                deleted_or_trimmed || may_refuse(ledger, self.tail, producer, kind, remembered);
            need(fair, "the producer's earlier batches do not call for this error")?;
        }
        match kind {
            ErrorKind::FencingTokenMismatch { .. } => self.fenced_out(&batch.fencing_token),
            ErrorKind::SeqNumMismatch { tail } => {
                need(batch.match_seq_num.is_some_and(|it| it != tail), "it matches")
            }
            ErrorKind::ProducerGap | ErrorKind::ProducerExpired if batch.producer.is_some() => {
                Ok(())
            }
            ErrorKind::Invalid if batch.records.iter().any(|it| it.timestamp.is_none()) => {
                let required = (Field::TimestampMode, TimestampMode::ClientRequire as u64);
                self.settings.observe(required, "it needs no timestamps")
            }
            _ => Err("nothing calls for this error"),
        }
    }
}
