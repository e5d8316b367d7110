//! Syncs folders, so that a name survives a power cut.
//!
//! A name is durable once its folder is synced and that folder's own name is durable. A folder
//! that another writer has just made may not be, so its mere presence proves nothing.

use std::fs::{File, Metadata};
use std::io;
use std::num::NonZeroUsize;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use lru::LruCache;
use parking_lot::Mutex;

use super::if_present;

const FOLDERS_REMEMBERED: NonZeroUsize = NonZeroUsize::new(32).unwrap();

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Inode {
    device: u64,
    number: u64,
}

impl Inode {
    pub fn of(metadata: &Metadata) -> Self {
        Self { device: metadata.dev(), number: metadata.ino() }
    }
}

/// Folders whose own names are known to be durable. Each is kept open, so that a folder made after
/// its removal cannot reuse its inode and pass for it.
pub(super) struct DurableFolders(Mutex<LruCache<Inode, File>>);

impl DurableFolders {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::new(FOLDERS_REMEMBERED)))
    }

    /// Syncs `folder`, and as many of those above it as may not yet be durable. One that has been
    /// emptied and removed is passed over.
    pub fn sync(&self, root: &Path, folder: &Path) -> io::Result<()> {
        let mut lowest_unknown = None;
        for path in folder.ancestors() {
            let Some(handle) = if_present(File::open(path))? else { continue };
            handle.sync_all()?;
            let inode = Inode::of(&handle.metadata()?);
            if path == root || self.0.lock().get(&inode).is_some() {
                break;
            }
            lowest_unknown.get_or_insert((inode, handle));
        }
        if let Some((inode, handle)) = lowest_unknown {
            // Closing a removed folder frees it, which is slow, so the lock is let go first.
            let evicted = self.0.lock().push(inode, handle);
            drop(evicted);
        }
        Ok(())
    }
}

/// Makes a bucket's own folder durable, whoever made it and the folders above it.
pub(super) fn sync_ancestors(root: &Path) -> io::Result<()> {
    let root = root.canonicalize()?;
    let device = root.metadata()?.dev();
    for path in root.ancestors() {
        // A folder that this user cannot open, or that is on another disk, is not one that nova made.
        match File::open(path) {
            Ok(handle) if handle.metadata()?.dev() == device => handle.sync_all()?,
            Err(error) if error.kind() != io::ErrorKind::PermissionDenied => return Err(error),
            _ => break,
        }
    }
    Ok(())
}
