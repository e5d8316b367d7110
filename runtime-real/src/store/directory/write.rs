//! Conditional writes that no frozen or dead process can hold up.
//!
//! A lock would let a stopped star keep its successor from fencing it. So a writer takes a claim,
//! which any other writer may revoke:
//!
//! 1. Write a draft in `_writes`, and sync it.
//! 2. Claim the name: give the draft a second name there, and remove every rival claim.
//! 3. Check the condition.
//! 4. Rename the claim onto the object. If the claim is gone this fails, and it is back to 2.
//! 5. Sync the object's folder, and only then remove the draft.
//!
//! Of two writers, the one that claims later finds the other's claim unless it is already the
//! object. So either it stops the other's step 4, or it sees that write in its own step 3.
//!
//! A delete takes no claim, and a replacement that it races may outlive it. nova never deletes a
//! name that others may be replacing (rule 2).

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, ErrorKind, IoSlice, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use nova_star::ports::{Put, Version};
use tempfile::{NamedTempFile, TempPath};

use super::root::{Root, version_of};
use super::{for_each_entry, if_present, layout};

pub(super) const WRITES_FOLDER: &str = "_writes";
const CLAIM_EXTENSION: &str = "claim";
const ATTEMPTS_MAX: u32 = 32;
const BACKOFF_MICROS_MAX: u64 = 20_000;

pub(super) fn put(
    root: &Root,
    name: &str,
    pieces: &[Bytes],
    replaces: Option<&Version>,
) -> io::Result<Put> {
    root.check_writable()?;
    let draft = Draft::write(root, name, pieces)?;
    for attempt in 0..ATTEMPTS_MAX {
        let claim = draft.claim()?;
        let outcome = destination(root, name, replaces)
            .and_then(|path| path.map(|path| claim.publish(path)).transpose());
        match outcome {
            Ok(Some(path)) => {
                draft.finish(root, &path)?;
                return Ok(Put::Stored(version_of(pieces)));
            }
            Ok(None) => return Ok(Put::Refused),
            // A rival revoked the claim, or a delete removed the empty folder.
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let micros = fastrand::u64(..(50 << attempt).min(BACKOFF_MICROS_MAX));
                std::thread::sleep(Duration::from_micros(micros));
            }
            Err(error) => return Err(error),
        }
    }
    Err(io::Error::other(format!("other writers got in the way {ATTEMPTS_MAX} times")))
}

/// Where the write goes, if its condition holds.
fn destination(root: &Root, name: &str, replaces: Option<&Version>) -> io::Result<Option<PathBuf>> {
    match (layout::find(&root.path, name)?.pop(), replaces) {
        (None, None) => layout::place(&root.path, name).map(Some),
        (Some(path), Some(expected)) if expected.e_tag.is_some() => {
            let current = root.read(&path, None)?;
            Ok(current.is_some_and(|object| object.version == *expected).then_some(path))
        }
        _ => Ok(None),
    }
}

/// Its writer keeps it locked, only so that [`sweep`] can tell when the writer is dead.
struct Draft {
    file: NamedTempFile,
    folder: PathBuf,
    /// A hash of the object's name, with which all its drafts and claims start.
    tag: String,
}

/// Withdrawn when dropped.
struct Claim(TempPath);

impl Draft {
    fn write(root: &Root, name: &str, pieces: &[Bytes]) -> io::Result<Self> {
        let folder = root.path.join(WRITES_FOLDER);
        let tag = format!("{:.16}-", blake3::hash(name.as_bytes()).to_hex());
        let mut file = create_locked(&folder, &tag)?;
        write_pieces(file.as_file_mut(), pieces)?;
        file.as_file().sync_data()?;
        Ok(Self { file, folder, tag })
    }

    fn claim(&self) -> io::Result<Claim> {
        let path = self.file.path().with_extension(CLAIM_EXTENSION);
        fs::hard_link(self.file.path(), &path)?;
        let claim = Claim(TempPath::try_from_path(path)?);
        for_each_entry(&self.folder, |name, entry| {
            if name.starts_with(&self.tag) && is_claim(name) && entry.path() != *claim.0 {
                if_present(fs::remove_file(entry.path()))?;
            }
            Ok(())
        })?;
        Ok(claim)
    }

    /// If the sync fails the draft stays, so that readers go on doubting the object.
    fn finish(mut self, root: &Root, path: &Path) -> io::Result<()> {
        root.sync_entry(path).inspect_err(|_| self.file.disable_cleanup(true))
    }
}

impl Claim {
    fn publish(self, path: PathBuf) -> io::Result<PathBuf> {
        self.0.persist(&path)?;
        Ok(path)
    }
}

fn is_claim(name: &str) -> bool {
    name.ends_with(&format!(".{CLAIM_EXTENSION}"))
}

fn create_locked(folder: &Path, tag: &str) -> io::Result<NamedTempFile> {
    for _ in 0..ATTEMPTS_MAX {
        let draft = tempfile::Builder::new()
            .prefix(tag)
            .rand_bytes(16)
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder)?;
        // A sweep can take it for a dead writer's before it is locked.
        if try_lock(draft.as_file())? && draft.as_file().metadata()?.nlink() > 0 {
            return Ok(draft);
        }
    }
    Err(io::Error::other(format!("{ATTEMPTS_MAX} drafts were removed as soon as they were made")))
}

fn write_pieces(file: &mut File, pieces: &[Bytes]) -> io::Result<()> {
    let mut slices: Vec<_> =
        pieces.iter().filter(|piece| !piece.is_empty()).map(|piece| IoSlice::new(piece)).collect();
    let mut rest = &mut slices[..];
    while !rest.is_empty() {
        match file.write_vectored(rest) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(written) => IoSlice::advance_slices(&mut rest, written),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn try_lock(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Removes what dead writers left. A draft that became an object takes no room and tells readers
/// to sync, so it stays until that object is gone.
pub(super) fn sweep(root: &Path) -> io::Result<()> {
    let folder = root.join(WRITES_FOLDER);
    // Claims go first, since each is a second name of its draft.
    for claims in [true, false] {
        for_each_entry(&folder, |name, entry| {
            if is_claim(name) == claims
                && let Some(file) = if_present(File::open(entry.path()))?
                && try_lock(&file)?
                && (claims || file.metadata()?.nlink() == 1)
            {
                if_present(fs::remove_file(entry.path()))?;
            }
            Ok(())
        })?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Access;

    const NAME: &str = "chains/0";

    struct Bucket {
        root: Root,
        _folder: tempfile::TempDir,
    }

    impl Bucket {
        fn new() -> Self {
            let folder = tempfile::tempdir().unwrap();
            Self { root: Root::open(folder.path(), Access::ReadWrite).unwrap(), _folder: folder }
        }

        fn put(&self, text: &'static str, replaces: Option<&Version>) -> Version {
            match put(&self.root, NAME, &[text.into()], replaces).unwrap() {
                Put::Stored(version) => version,
                Put::Refused => panic!("{text} was refused"),
            }
        }

        /// A writer that has found its condition true, and has only the rename left.
        fn about_to_publish(&self, replaces: Option<&Version>) -> (Draft, Claim, PathBuf) {
            let draft = Draft::write(&self.root, NAME, &["paused".into()]).unwrap();
            let claim = draft.claim().unwrap();
            (draft, claim, destination(&self.root, NAME, replaces).unwrap().unwrap())
        }

        fn contents(&self) -> Bytes {
            self.root.get(NAME, None).unwrap().unwrap().bytes
        }

        fn leftovers(&self) -> usize {
            sweep(&self.root.path).unwrap();
            fs::read_dir(self.root.path.join(WRITES_FOLDER)).unwrap().count()
        }
    }

    /// As a kill does: the lock goes and the file stays.
    fn abandon(draft: Draft) {
        draft.file.keep().unwrap().0.unlock().unwrap();
    }

    #[test]
    fn a_writer_frozen_after_its_check_is_overtaken_and_cannot_publish() {
        let bucket = Bucket::new();
        let mut current = None;
        for rival in ["created", "replaced"] {
            let (_draft, claim, path) = bucket.about_to_publish(current.as_ref());
            current = Some(bucket.put(rival, current.as_ref()));
            assert_eq!(claim.publish(path).unwrap_err().kind(), ErrorKind::NotFound);
            assert_eq!(bucket.contents(), rival);
        }
    }

    #[test]
    fn a_sweep_spares_a_live_writer_and_clears_a_dead_one() {
        let bucket = Bucket::new();
        let (draft, claim, _) = bucket.about_to_publish(None);
        assert_eq!(bucket.leftovers(), 2);
        claim.0.keep().unwrap();
        abandon(draft);
        assert_eq!(bucket.leftovers(), 0);
        assert!(bucket.root.get(NAME, None).unwrap().is_none());
    }

    #[test]
    fn an_object_whose_writer_died_before_the_sync_stays_marked_until_it_is_deleted() {
        let bucket = Bucket::new();
        let (draft, claim, path) = bucket.about_to_publish(None);
        let path = claim.publish(path).unwrap();
        abandon(draft);
        assert_eq!(bucket.leftovers(), 1);
        assert_eq!(path.metadata().unwrap().nlink(), 2, "readers sync only if they see two names");
        assert_eq!(bucket.contents(), "paused");
        bucket.root.delete(&[NAME.to_owned()]).unwrap();
        assert_eq!(bucket.leftovers(), 0);
    }
}
