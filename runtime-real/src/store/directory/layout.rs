//! Where an object's file is.
//!
//! A name is a path, until a folder is crowded. File systems list in no order, so a page of a
//! listing must read whole folders, and folders must stay small. A crowded one therefore sends
//! new entries on to a shard for their first two characters: `abcdef` goes to `_/_ab/abcdef`, and
//! when that is crowded too, to `_/_ab/_/_cd/abcdef`. Nothing ever moves, so a reader that looks
//! in each shard along the way cannot miss a file.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::if_present;

/// The folder of shards. It is also the first character of each shard, so that none is `..`.
pub(super) const OVERFLOW: &str = "_";
const SHARD_CHARS: usize = 2;
/// More than a chain's backlog of flights, so that slots stay in one folder.
const FOLDER_ENTRIES: usize = 2048;
/// Counting a folder means reading it, so only one new entry in this many does.
const COUNT_ONE_IN: u8 = 32;

/// Every path that has this name. An object has at most one. A folder has several if writers in
/// different processes made it at once, just as its parent became crowded.
pub(super) fn find(root: &Path, name: &str) -> io::Result<Vec<PathBuf>> {
    let mut found = vec![root.to_owned()];
    for segment in name.split('/') {
        for folder in std::mem::take(&mut found) {
            find_in(folder, segment, &mut found)?;
        }
    }
    Ok(found)
}

fn find_in(mut folder: PathBuf, segment: &str, found: &mut Vec<PathBuf>) -> io::Result<()> {
    let mut shards = shards(segment);
    loop {
        let path = folder.join(segment);
        if path.try_exists()? {
            found.push(path);
        }
        match shards.next().map(|shard| folder.join(shard)) {
            Some(shard) if shard.try_exists()? => folder = shard,
            _ => return Ok(()),
        }
    }
}

/// Chooses the path of an object that does not exist, and makes its folders. They can be removed
/// again at any moment while they are empty, and then this or the use of the path is `NotFound`.
pub(super) fn place(root: &Path, name: &str) -> io::Result<PathBuf> {
    let mut segments = name.split('/');
    let file = segments.next_back().unwrap_or(name);
    let mut folder = root.to_owned();
    for segment in segments {
        let mut existing = Vec::new();
        find_in(folder.clone(), segment, &mut existing)?;
        folder = match existing.pop() {
            Some(existing) => existing,
            None => make_folder(with_room(folder, segment)?.join(segment))?,
        };
    }
    Ok(with_room(folder, file)?.join(file))
}

fn with_room(mut folder: PathBuf, segment: &str) -> io::Result<PathBuf> {
    for shard in shards(segment) {
        let shard = folder.join(shard);
        if !shard.try_exists()? {
            let overflow = folder.join(OVERFLOW);
            if !overflow.try_exists()? && !is_found_crowded(&folder)? {
                break;
            }
            make_folder(overflow)?;
            return make_folder(shard);
        }
        folder = shard;
    }
    Ok(folder)
}

fn is_found_crowded(folder: &Path) -> io::Result<bool> {
    if fastrand::u8(..COUNT_ONE_IN) != 0 {
        return Ok(false);
    }
    let entries = if_present(fs::read_dir(folder))?;
    Ok(entries.is_some_and(|entries| entries.take(FOLDER_ENTRIES).count() == FOLDER_ENTRIES))
}

/// The steps down through the shards that may hold `segment`.
fn shards(segment: &str) -> impl Iterator<Item = String> {
    (0..segment.len() / SHARD_CHARS).map(move |depth| {
        format!("{OVERFLOW}/{OVERFLOW}{}", &segment[depth * SHARD_CHARS..][..SHARD_CHARS])
    })
}

/// Never makes the folders above, which would bring a bucket that is gone back to life, empty.
fn make_folder(path: PathBuf) -> io::Result<PathBuf> {
    match fs::create_dir(&path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => Ok(path),
    }
}
