//! The storage back ends: a directory, memory, and the clouds.

mod buckets;
mod cloud;
mod directory;
mod memory;
mod name;
mod spec;

use std::sync::Arc;

use nova_star::ports::{StoreError, Stores};

pub use spec::{CloudSpec, StoreSpec, StoreSpecError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Access {
    ReadWrite,
    /// Nothing is created or cleaned up, and writes are refused.
    ReadOnly,
}

/// Opens a store for a star. A directory is created if need be, and a cloud store is configured
/// from the environment without making a request.
pub fn open(spec: &StoreSpec) -> Result<Arc<dyn Stores>, StoreError> {
    open_with_variables(spec, environment())
}

/// As [`open`], with these `AWS_…`, `GOOGLE_…` or `AZURE_…` variables in place of the environment.
pub fn open_with_variables(
    spec: &StoreSpec,
    variables: impl IntoIterator<Item = (String, String)>,
) -> Result<Arc<dyn Stores>, StoreError> {
    match spec {
        StoreSpec::Memory => Ok(memory::open()),
        StoreSpec::Directory(path) => directory::open(path, Access::ReadWrite),
        StoreSpec::Cloud(spec) => cloud::open(spec, variables),
    }
}

/// Opens a store only to read it. Nothing is created, and a missing directory is an error.
pub fn open_existing(spec: &StoreSpec) -> Result<Arc<dyn Stores>, StoreError> {
    match spec {
        StoreSpec::Memory => Err(StoreError::Misconfigured(
            "a store in memory exists only inside its star".to_owned(),
        )),
        StoreSpec::Directory(path) => directory::open(path, Access::ReadOnly),
        StoreSpec::Cloud(_) => open(spec),
    }
}

fn environment() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
}
