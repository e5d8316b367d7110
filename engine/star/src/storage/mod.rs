//! Object storage as the rest of the star sees it: with retries, checks and a cache.

mod bucket;
mod cache;
mod documents;
mod objects;
mod probe;
mod zones;

use std::sync::Arc;

pub use bucket::{Bucket, NAMES_PER_REQUEST};
pub use cache::{Lru, ReadCache};
pub use documents::{Stored, Written};
use nova_engine::format::FormatError;
use nova_engine::marks::Mark;
use nova_engine::planted::Bug;
use nova_model::Error;
pub use objects::{OpenObject, cached_overhead, slice_of};
pub use zones::Zone;

use crate::Settings;
use crate::metrics::Metrics;
use crate::ports::{StoreError, Stores};
use crate::timer::Timer;

pub struct Storage {
    pub standard: Bucket,
    pub cache: ReadCache,
    zones: zones::Zones,
}

impl Storage {
    pub fn new(
        stores: Arc<dyn Stores>,
        timer: Timer,
        metrics: Arc<Metrics>,
        settings: &Settings,
    ) -> Self {
        Self {
            standard: Bucket::new(stores.standard(), timer, metrics, settings.standard.hedge),
            cache: ReadCache::new(settings.budgets.read_cache_bytes),
            zones: zones::Zones::new(stores, settings),
        }
    }
}

/// Why a read of linked objects failed.
#[derive(Clone, Debug)]
pub enum Miss {
    /// An object is gone or something is not where the links said. Reload the links and try again
    /// (rule 13). If the same comes up twice it is real, and this is the error to report.
    Stale(Error),
    Failed(Error),
}

impl Miss {
    pub fn gone(name: &str) -> Self {
        Self::Stale(Error::corrupt(format!("object {name} is linked, but missing")))
    }

    pub fn damaged(bucket: &Bucket, name: &str, error: &FormatError) -> Self {
        Self::Failed(bucket.damaged(name, error))
    }

    pub fn into_error(self) -> Error {
        let (Self::Stale(error) | Self::Failed(error)) = self;
        error
    }
}

impl<E: Into<Error>> From<E> for Miss {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// Counts the misses of one read, to tell stale links from lost data.
#[derive(Default)]
pub struct Misses(Option<Error>);

impl Misses {
    /// `Ok` means: reload the links, then try again.
    pub fn note(&mut self, miss: Miss, bucket: &Bucket) -> Result<(), Error> {
        match miss {
            Miss::Stale(error) if Bug::MissIsCorrupt.is_planted() => Err(error),
            Miss::Stale(error) if self.0.as_ref() != Some(&error) => {
                Mark::LinksWereStale.hit();
                self.0 = Some(error);
                Ok(())
            }
            Miss::Stale(error) => Err(bucket.report_corruption(error)),
            Miss::Failed(error) => Err(error),
        }
    }
}

impl Bucket {
    /// Reports the damage, and gives its error.
    pub fn damaged(&self, name: &str, error: &FormatError) -> Error {
        self.report_corruption(error.in_object(name))
    }

    pub fn report_corruption(&self, error: Error) -> Error {
        tracing::error!("{error}");
        self.metrics().count_corruption();
        error
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::unavailable(format!("object storage is failing: {error}"))
    }
}
