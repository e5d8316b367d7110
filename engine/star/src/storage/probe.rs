//! The start-up check that a bucket honours conditional writes.

use std::time::Duration;

use nova_engine::format::envelope::{self, Kind};
use nova_engine::names;
use nova_engine::time::retry_delay;

use super::Bucket;
use crate::ports::{Put, StoreError, Version};

const ATTEMPT_MAX: Duration = Duration::from_secs(10);
const ATTEMPTS_PER_STEP: u32 = 4;
/// An auditor can delete the probe of a star that is paused, so one bad result is not proof.
const VERDICTS_NEEDED: usize = 3;

impl Bucket {
    /// The header that the bucket ignores, if there is one. An error decides nothing.
    pub async fn ignored_condition(
        &self,
        nonce: impl Fn() -> u64,
    ) -> Result<Option<&'static str>, StoreError> {
        let mut verdict = None;
        for _ in 0..VERDICTS_NEEDED {
            let name = names::probe(nonce());
            let result = self.probe(&name).await;
            // The auditor deletes a probe that is left behind.
            drop(self.timer().within(Duration::from_secs(1), self.delete(&[name])).await);
            verdict = result?;
            if verdict.is_none() {
                break;
            }
        }
        Ok(verdict)
    }

    async fn probe(&self, name: &str) -> Result<Option<&'static str>, StoreError> {
        let first = self.probe_stored(name, 0, None).await?;
        if let Put::Stored(_) = self.probe_put(name, 1, None).await? {
            return Ok(Some("If-None-Match"));
        }
        self.probe_stored(name, 2, Some(&first)).await?;
        let stale = self.probe_put(name, 3, Some(&first)).await?;
        Ok(matches!(stale, Put::Stored(_)).then_some("If-Match"))
    }

    /// A write whose condition holds. A refusal can follow a lost reply, so it is read back.
    async fn probe_stored(
        &self,
        name: &str,
        step: u8,
        replaces: Option<&Version>,
    ) -> Result<Version, StoreError> {
        if let Put::Stored(version) = self.probe_put(name, step, replaces).await? {
            return Ok(version);
        }
        let found = self.get(name, 0).await?;
        let own = found.filter(|object| envelope::decode(Kind::Probe, &object.bytes) == Ok(step));
        let refused = || StoreError::Failed("it refused a write whose condition held".to_owned());
        own.map(|object| object.version).ok_or_else(refused)
    }

    async fn probe_put(
        &self,
        name: &str,
        step: u8,
        replaces: Option<&Version>,
    ) -> Result<Put, StoreError> {
        let mut attempts = 0;
        loop {
            attempts += 1;
            let put = self.try_put(name, vec![envelope::encode(Kind::Probe, &step)], replaces);
            let silence = || Err(StoreError::Failed(format!("no answer within {ATTEMPT_MAX:?}")));
            match self.timer().within(ATTEMPT_MAX, put).await.unwrap_or_else(silence) {
                Err(StoreError::Failed(_)) if attempts < ATTEMPTS_PER_STEP => {}
                result => return result,
            }
            self.timer().sleep(retry_delay(attempts)).await;
        }
    }
}
