//! An append as it is decoded: S2's rules for records, and the effects of its command records.

use nova_model::{
    Append, BATCH_BYTES_MAX, BatchBuilder, Effect, Error, ErrorKind, FencingToken, Result,
};
use nova_runtime_real::ENCODED_BATCH_BYTES_MAX;

use super::RECORD_OVERHEAD_BYTES;

pub struct Draft {
    batch: BatchBuilder,
    effects: Vec<Effect>,
    pub match_seq_num: Option<u64>,
    pub fencing_token: Option<FencingToken>,
}

impl Draft {
    pub fn for_message(bytes: usize) -> Self {
        let batch = BatchBuilder::with_capacity(bytes.min(ENCODED_BATCH_BYTES_MAX));
        Self { batch, effects: Vec::new(), match_seq_num: None, fencing_token: None }
    }

    pub fn push<'a>(
        &mut self,
        timestamp: Option<u64>,
        headers: impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone,
        body: &[u8],
    ) -> Result<()> {
        self.batch.push(timestamp, headers.clone(), body)?;
        let count = self.batch.count();
        let metered = self.batch.metered_bytes() + count * RECORD_OVERHEAD_BYTES;
        if metered > BATCH_BYTES_MAX {
            let message = format!(
                "a batch has at most {BATCH_BYTES_MAX} metered bytes, and record {} takes it to {metered}",
                count - 1
            );
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        let Some((_, command)) = headers.clone().find(|(name, _)| name.is_empty()) else {
            return Ok(());
        };
        let effect = match headers.count() {
            1 => effect_of(command, body, count as u32),
            _ => {
                Err("a header without a name makes it a command, which has no other header".into())
            }
        };
        self.effects
            .push(effect.map_err(|why| Error::invalid(format!("record {}: {why}", count - 1)))?);
        Ok(())
    }

    pub fn finish(self) -> Result<Append> {
        let Self { batch, effects, match_seq_num, fencing_token } = self;
        Ok(Append { batch: batch.finish()?, match_seq_num, fencing_token, producer: None, effects })
    }
}

/// A trim reaches no further than its own record, which is the last of `records`.
fn effect_of(command: &[u8], body: &[u8], records: u32) -> Result<Effect, String> {
    match command {
        b"fence" => {
            let token = str::from_utf8(body).map_err(|_| "a fencing token is UTF-8")?;
            token.parse().map(Effect::Fence).map_err(|error| error.message)
        }
        b"trim" => {
            let seq_num = body.try_into().map_err(|_| "the body of a trim has 8 bytes")?;
            Ok(Effect::Trim { seq_num: u64::from_be_bytes(seq_num), records })
        }
        _ => Err("a header without a name holds a command, which is fence or trim".into()),
    }
}
