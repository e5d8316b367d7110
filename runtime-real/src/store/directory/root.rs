//! One bucket's folder, with its reads and deletes. Everything here blocks.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use nova_star::ports::{Object, Version};

use super::durable::{self, DurableFolders, Inode};
use super::{if_present, layout, write};
use crate::store::Access;

/// Larger objects are never replaced, so they are not worth hashing.
const VERSIONED_BYTES_MAX: usize = 8 << 20;

pub(super) struct Root {
    pub path: PathBuf,
    access: Access,
    inode: Inode,
    /// While this is open, no other folder can have the same inode.
    _pin: File,
    durable: DurableFolders,
}

impl Root {
    pub fn open(path: &Path, access: Access) -> io::Result<Self> {
        if access == Access::ReadWrite {
            // A store holds every record and the peer secret, so a new one is private.
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(path.join(write::WRITES_FOLDER))?;
            durable::sync_ancestors(path)?;
            write::sweep(path)?;
        }
        let pin = File::open(path)?;
        let metadata = pin.metadata()?;
        if !metadata.is_dir() {
            return Err(ErrorKind::NotADirectory.into());
        }
        let (inode, durable) = (Inode::of(&metadata), DurableFolders::new());
        Ok(Self { path: path.to_owned(), access, inode, _pin: pin, durable })
    }

    /// A folder that was made anew under the same name has none of the objects, so it is as
    /// missing as one that is gone.
    pub fn check_in_place(&self) -> io::Result<()> {
        match if_present(fs::metadata(&self.path))? {
            Some(metadata) if Inode::of(&metadata) == self.inode => Ok(()),
            _ => {
                Err(io::Error::new(ErrorKind::NotFound, "the bucket's folder is gone or replaced"))
            }
        }
    }

    pub fn check_writable(&self) -> io::Result<()> {
        match self.access {
            Access::ReadWrite => Ok(()),
            Access::ReadOnly => {
                Err(io::Error::new(ErrorKind::PermissionDenied, "the store is open for reading"))
            }
        }
    }

    /// Makes it durable that `path` is there, or that it is gone.
    pub fn sync_entry(&self, path: &Path) -> io::Result<()> {
        self.durable.sync(&self.path, path.parent().unwrap_or(path))
    }

    /// A file keeps its draft's name too until its writer has synced its folder. A reader that
    /// finds one so does the sync itself, rather than wait for a writer that may be frozen or dead.
    pub fn ensure_durable(&self, path: &Path, metadata: &Metadata) -> io::Result<()> {
        if metadata.nlink() > 1 { self.sync_entry(path) } else { Ok(()) }
    }

    pub fn get(&self, name: &str, range: Option<Range<u64>>) -> io::Result<Option<Object>> {
        for path in layout::find(&self.path, name)? {
            if let Some(object) = self.read(&path, range.clone())? {
                return Ok(Some(object));
            }
        }
        Ok(None)
    }

    pub fn read(&self, path: &Path, range: Option<Range<u64>>) -> io::Result<Option<Object>> {
        let Some(mut file) = if_present(File::open(path))? else { return Ok(None) };
        let metadata = file.metadata()?;
        self.ensure_durable(path, &metadata)?;
        let end = range.as_ref().map_or(u64::MAX, |range| range.end).min(metadata.len());
        let start = range.as_ref().map_or(0, |range| range.start).min(end);
        let mut bytes = Vec::new();
        bytes.try_reserve_exact((end - start) as usize)?;
        file.seek(SeekFrom::Start(start))?;
        file.take(end - start).read_to_end(&mut bytes)?;
        let version = if range.is_none() { version_of(&[&bytes]) } else { Version::default() };
        Ok(Some(Object { bytes: bytes.into(), version }))
    }

    pub fn delete(&self, names: &[String]) -> io::Result<()> {
        self.check_writable()?;
        let mut folders = BTreeSet::new();
        for name in names {
            for mut path in layout::find(&self.path, name)? {
                if_present(fs::remove_file(&path))?;
                path.pop();
                folders.insert(path);
            }
        }
        let mut survivors = BTreeSet::new();
        for folder in &folders {
            // Only an empty folder can be removed, and a writer that loses its folder makes it again.
            let stays = |folder: &&Path| {
                *folder == self.path || if_present(fs::remove_dir(folder)).is_err()
            };
            survivors.extend(folder.ancestors().find(stays));
        }
        survivors.into_iter().try_for_each(|folder| self.durable.sync(&self.path, folder))?;
        // A dead writer's draft may have been the other name of a file that was just deleted.
        write::sweep(&self.path)
    }
}

/// A hash of the bytes. Inodes and times will not do: both repeat.
pub(super) fn version_of(pieces: &[impl AsRef<[u8]>]) -> Version {
    if pieces.iter().map(|piece| piece.as_ref().len()).sum::<usize>() > VERSIONED_BYTES_MAX {
        return Version::default();
    }
    let mut hasher = blake3::Hasher::new();
    for piece in pieces {
        hasher.update(piece.as_ref());
    }
    Version { e_tag: Some(hasher.finalize().to_string()), generation: None }
}
