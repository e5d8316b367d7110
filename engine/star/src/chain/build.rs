//! Running builds of packs and repairs, and the floor that waits for them (rule 15).

use nova_engine::ids::BuildId;
use nova_engine::marks::Mark;
use nova_model::Result;

use super::Chain;

/// Keeps the floor at or below its generation, so that what it builds can be linked.
pub(super) struct Build<'a> {
    pub chain: &'a Chain,
    pub generation: u64,
}

impl Build<'_> {
    pub fn next_id(&self) -> BuildId {
        BuildId { generation: self.generation, nonce: self.chain.env.nonce() }
    }
}

impl Drop for Build<'_> {
    fn drop(&mut self) {
        let mut builds = self.chain.builds.lock();
        if let Some(index) = builds.iter().position(|generation| *generation == self.generation) {
            builds.swap_remove(index);
        }
    }
}

impl Chain {
    pub(super) async fn begin_build(&self) -> Build<'_> {
        let doc = self.doc.lock().await;
        self.builds.lock().push(doc.generation());
        Build { chain: self, generation: doc.generation() }
    }

    /// Raises the floor to the oldest running build, if that takes it above `generation` (rule 15).
    pub async fn raise_floor_above(&self, generation: u64) -> Result<()> {
        let oldest_build = || self.builds.lock().iter().copied().min();
        if oldest_build().is_none_or(|oldest| oldest > generation) {
            self.update(|doc, next| doc.floor = oldest_build().unwrap_or(next), 0).await?;
            Mark::ChainFloorRaised.hit();
        } else {
            Mark::FloorHeldByBuild.hit();
        }
        Ok(())
    }
}
