//! Buckets as directories of plain files, which processes on one machine may share.
//!
//! nova's own folders start with `_`, which no object name has: `_express` holds the Express
//! buckets, `_writes` the writes under way, and `_` the overflow of a crowded folder.

mod durable;
mod layout;
mod list;
mod root;
mod write;

use std::fs;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use bytes::Bytes;
use nova_star::ports::{ListPage, ListRequest, Object, Put, Store, StoreError, Stores, Version};
use tokio::sync::Semaphore;

use self::root::Root;
use super::{Access, buckets, name};

const EXPRESS_FOLDER: &str = "_express";
/// Blocking threads for each bucket, so that a hung disk stalls only its own. Reads have their
/// own, so that they do not queue behind syncs. A thread has at most three files open.
const READ_THREADS_MAX: usize = 16;
const WRITE_THREADS_MAX: usize = 32;

pub(super) fn open(path: &Path, access: Access) -> Result<Arc<dyn Stores>, StoreError> {
    let unusable = |error| {
        StoreError::Misconfigured(format!("cannot open the store {}: {error}", path.display()))
    };
    let path = std::path::absolute(path).map_err(unusable)?;
    let standard = DirectoryBucket::new(path.clone(), access, false);
    standard.folder.root().map_err(unusable)?;
    Ok(buckets::new(standard, move |bucket| {
        Ok(DirectoryBucket::new(
            express_path(&path, bucket)?,
            access,
            Path::new(bucket).is_absolute(),
        ))
    }))
}

fn express_path(store: &Path, bucket: &str) -> Result<PathBuf, StoreError> {
    let path = Path::new(bucket);
    if path == store {
        let problem = format!("{bucket} is the store itself, and cannot also be an Express bucket");
        return Err(StoreError::Misconfigured(problem));
    }
    if path.is_absolute() {
        return Ok(path.to_owned());
    }
    name::check_bucket(bucket).map_err(|problem| {
        StoreError::Misconfigured(format!("{problem}, or give an absolute path"))
    })?;
    Ok(store.join(EXPRESS_FOLDER).join(bucket))
}

struct DirectoryBucket {
    folder: Arc<Folder>,
    readers: Arc<Semaphore>,
    writers: Arc<Semaphore>,
}

/// Opened on first use, so that one zone's broken disk fails its own requests and no more.
struct Folder {
    path: PathBuf,
    access: Access,
    /// It is on a disk of its own, and a missing parent means that the disk is not mounted.
    needs_parent: bool,
    root: OnceLock<Root>,
}

impl Folder {
    fn root(&self) -> io::Result<&Root> {
        if let Some(root) = self.root.get() {
            return Ok(root);
        }
        if let Some(parent) = self.path.parent().filter(|_| self.needs_parent) {
            parent.metadata()?;
        }
        let root = Root::open(&self.path, self.access)?;
        Ok(self.root.get_or_init(|| root))
    }

    fn with_root<T>(&self, work: impl FnOnce(&Root) -> io::Result<T>) -> io::Result<T> {
        let root = self.root()?;
        root.check_in_place()?;
        let outcome = work(root);
        // Checked again, or a folder that went meanwhile would pass for an empty one.
        root.check_in_place().and(outcome)
    }
}

impl DirectoryBucket {
    fn new(path: PathBuf, access: Access, needs_parent: bool) -> Self {
        Self {
            folder: Arc::new(Folder { path, access, needs_parent, root: OnceLock::new() }),
            readers: Arc::new(Semaphore::new(READ_THREADS_MAX)),
            writers: Arc::new(Semaphore::new(WRITE_THREADS_MAX)),
        }
    }

    async fn run<T: Send + 'static>(
        &self,
        threads: &Arc<Semaphore>,
        (doing, what): (&str, &str),
        work: impl FnOnce(&Root) -> io::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let permit = threads.clone().acquire_owned().await.expect("the semaphore is never closed");
        let folder = self.folder.clone();
        // The thread keeps the permit, since it runs on when its caller gives up.
        let outcome = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            folder.with_root(work)
        });
        outcome.await.map_err(io::Error::other).flatten().map_err(|error| {
            let message = format!("{}: {doing} {what}: {error}", self.folder.path.display());
            match error.kind() {
                ErrorKind::NotFound
                | ErrorKind::PermissionDenied
                | ErrorKind::ReadOnlyFilesystem
                | ErrorKind::Unsupported => StoreError::Misconfigured(message),
                _ => StoreError::Failed(message),
            }
        })
    }
}

#[async_trait]
impl Store for DirectoryBucket {
    async fn get(
        &self,
        name: &str,
        range: Option<Range<u64>>,
    ) -> Result<Option<Object>, StoreError> {
        name::check(name)?;
        let owned = name.to_owned();
        self.run(&self.readers, ("reading", name), move |root| root.get(&owned, range)).await
    }

    async fn put(
        &self,
        name: &str,
        pieces: Vec<Bytes>,
        replaces: Option<&Version>,
    ) -> Result<Put, StoreError> {
        name::check(name)?;
        let (owned, replaces) = (name.to_owned(), replaces.cloned());
        let work = move |root: &Root| write::put(root, &owned, &pieces, replaces.as_ref());
        self.run(&self.writers, ("writing", name), work).await
    }

    async fn delete(&self, names: &[String]) -> Result<(), StoreError> {
        names.iter().try_for_each(|name| name::check(name))?;
        let names = names.to_vec();
        self.run(&self.writers, ("deleting", "objects"), move |root| root.delete(&names)).await
    }

    async fn list(&self, request: &ListRequest) -> Result<ListPage, StoreError> {
        let owned = request.clone();
        self.run(&self.readers, ("listing", &request.prefix), move |root| list::page(root, &owned))
            .await
    }
}

/// `None` if the path is not there. Any other failure proves nothing, and stays an error.
fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// A folder that has been emptied and removed has no entries.
fn for_each_entry(
    folder: &Path,
    mut visit: impl FnMut(&str, &fs::DirEntry) -> io::Result<()>,
) -> io::Result<()> {
    for entry in if_present(fs::read_dir(folder))?.into_iter().flatten() {
        let Some(entry) = if_present(entry)? else { break };
        if let Some(name) = entry.file_name().to_str() {
            visit(name, &entry)?;
        }
    }
    Ok(())
}
