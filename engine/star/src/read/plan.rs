//! Splits a range of a stream into parts of similar size.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use nova_engine::cursor;
use nova_engine::position::Target;
use nova_model::{ChunkHeader, Error, PLAN_PARTS_MAX, Plan, PlanRequest, Result, StreamRef};

use super::Found;
use super::reader::Source;
use crate::Core;
use crate::fault::{Attempt, Fault};

const SEEKS_AT_ONCE: usize = 32;

impl Core {
    pub async fn plan(self: &Arc<Self>, stream: &StreamRef, request: PlanRequest) -> Result<Plan> {
        if !(1..=PLAN_PARTS_MAX).contains(&request.parts) {
            return Err(Error::invalid(format!("parts must be from 1 to {PLAN_PARTS_MAX}")));
        }
        if let Some((start, end)) = request.seq_num.zip(request.end_seq_num).filter(|(s, e)| s > e)
        {
            return Err(Error::invalid(format!("seq_num {start} is above end_seq_num {end}")));
        }
        self.with_source(stream, None, None, |source| async move { source.plan(request).await })
            .await
    }
}

impl Source {
    async fn plan(&self, request: PlanRequest) -> Attempt<Plan> {
        let (view, tail) = (&self.view, self.view.end.seq_num);
        let start = cursor::place(view, request.seq_num.unwrap_or(view.trim_point), false)?;
        let end = request.end_seq_num.unwrap_or(tail).clamp(start, tail);
        let mut bounds = vec![start];
        let parts = request.parts.min(end - start);
        if parts > 1 {
            let (from, to) = futures::try_join!(self.offset_of(start), self.offset_of(end))?;
            let offset = move |part| {
                from + (u128::from(to - from) * u128::from(part) / u128::from(parts)) as u64
            };
            let seeks =
                stream::iter(1..parts).map(|part| self.header_at(Target::Offset(offset(part))));
            let headers: Vec<_> = seeks.buffered(SEEKS_AT_ONCE).boxed().try_collect().await?;
            bounds.extend(headers.iter().map(|header| header.start_seq_num.clamp(start, end)));
        }
        bounds.push(end);
        bounds.dedup();
        Ok(Plan {
            stream_id: view.id,
            parts: bounds.array_windows().map(|[a, b]| *a..*b).collect(),
        })
    }

    async fn offset_of(&self, seq_num: u64) -> Attempt<u64> {
        if seq_num == self.view.end.seq_num {
            return Ok(self.view.end.offset);
        }
        Ok(self.header_at(Target::SeqNum(seq_num)).await?.start_offset)
    }

    async fn header_at(&self, target: Target) -> Attempt<ChunkHeader> {
        let header = match self.find(target).await? {
            Found::Records(chunks) => chunks.first().map(|chunk| chunk.header),
            Found::Trimmed { .. } => None,
        };
        let overshoots = |found: &ChunkHeader| matches!(target, Target::Offset(offset) if found.start_offset > offset);
        // Either way a trim came after the view, so the answer is in a newer one.
        header.filter(|found| !overshoots(found)).ok_or(Fault::Moved)
    }
}
