//! Whether a held chain is serving, and whether another star could do better.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use nova_engine::time::Time;
use nova_model::{Error, Result};

use super::{Chain, DAMAGE_PAUSE, OpenEpoch};

/// A chain that comes no nearer to an open epoch for this long invites a takeover.
const AILING_AFTER: Duration = Duration::from_secs(5);
const AILING_AFTER_FAILED_EPOCHS: u32 = 2;

#[derive(Clone)]
pub(super) enum Phase {
    /// Sealing, or between two epochs, with no progress since this time.
    Changing(Time),
    Open(Arc<OpenEpoch>),
    /// The backlog cannot be read, so no stream's state is known. With when that was last seen.
    Damaged(Error, Time),
    Gone,
}

impl Chain {
    /// Waits until an epoch is open. Gives `None` if the chain is lost first.
    pub async fn open_epoch(&self) -> Result<Option<Arc<OpenEpoch>>> {
        let mut phases = self.phase.subscribe();
        let phase = phases.wait_for(|phase| !matches!(phase, Phase::Changing(_))).await;
        match &*phase.expect("the chain has the sender") {
            Phase::Open(epoch) => Ok(Some(epoch.clone())),
            Phase::Damaged(error, _) => Err(error.clone()),
            Phase::Changing(_) | Phase::Gone => Ok(None),
        }
    }

    pub fn current_epoch(&self) -> Option<Arc<OpenEpoch>> {
        match &*self.phase.borrow() {
            Phase::Open(epoch) => Some(epoch.clone()),
            _ => None,
        }
    }

    pub fn is_changing(&self) -> bool {
        matches!(*self.phase.borrow(), Phase::Changing(_))
    }

    pub fn is_damaged(&self) -> bool {
        matches!(*self.phase.borrow(), Phase::Damaged(..))
    }

    /// Whether the chain would be better off with a star that can reach its storage.
    pub fn is_ailing(&self) -> bool {
        let phase = self.phase.borrow().clone();
        match phase {
            Phase::Changing(since) => self.env.timer.now() - since >= AILING_AFTER,
            Phase::Open(epoch) => {
                epoch.is_in_doubt()
                    || self.failed_epochs.load(Ordering::SeqCst) >= AILING_AFTER_FAILED_EPOCHS
            }
            // The damage may have been mended, and this star be unable to see it.
            Phase::Damaged(_, seen) => self.env.timer.now() - seen >= DAMAGE_PAUSE + AILING_AFTER,
            Phase::Gone => false,
        }
    }

    /// Whether the last epoch missed its deadline, and this one has committed nothing yet.
    pub fn is_failing(&self) -> bool {
        self.failed_epochs.load(Ordering::SeqCst) > 0
    }
}
