//! The buckets of one back end, each opened once.

use std::collections::HashMap;
use std::sync::Arc;

use nova_star::ports::{Store, StoreError, Stores};
use parking_lot::Mutex;

struct Buckets<F> {
    standard: Arc<dyn Store>,
    /// A bucket has state that its users must share: connections, a session, or its very contents.
    express: Mutex<HashMap<String, Arc<dyn Store>>>,
    open_express: F,
}

pub(super) fn new<S: Store>(
    standard: S,
    open_express: impl Fn(&str) -> Result<S, StoreError> + Send + Sync + 'static,
) -> Arc<dyn Stores> {
    Arc::new(Buckets { standard: Arc::new(standard), express: Mutex::default(), open_express })
}

impl<S, F> Stores for Buckets<F>
where
    S: Store,
    F: Fn(&str) -> Result<S, StoreError> + Send + Sync + 'static,
{
    fn standard(&self) -> Arc<dyn Store> {
        self.standard.clone()
    }

    fn express(&self, bucket: &str) -> Result<Arc<dyn Store>, StoreError> {
        let mut express = self.express.lock();
        if let Some(store) = express.get(bucket) {
            return Ok(store.clone());
        }
        let store: Arc<dyn Store> = Arc::new((self.open_express)(bucket)?);
        express.insert(bucket.to_owned(), store.clone());
        Ok(store)
    }
}
