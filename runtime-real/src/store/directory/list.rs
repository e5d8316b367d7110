//! Lists in byte order, reading only the folders that a page passes through.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use nova_star::ports::{ListPage, ListRequest, Listed};

use super::layout::{self, OVERFLOW};
use super::root::Root;
use super::{for_each_entry, if_present};
use crate::store::name;

/// No file system rounds a folder's time of change by more.
const CHANGE_TIME_GRAIN: Duration = Duration::from_secs(2);

/// Something still to be looked at. The order is that of the first name that it could give.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Pending {
    /// A file's name, or the start of every name in a folder or a shard.
    start: String,
    kind: Kind,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    File { folder: Rc<Path> },
    Folder(PathBuf),
    Overflow(PathBuf),
}

struct Walk<'a> {
    prefix: &'a str,
    after: &'a str,
    pending: BTreeSet<Pending>,
}

pub(super) fn page(root: &Root, request: &ListRequest) -> io::Result<ListPage> {
    let after = request.token.as_deref().or(request.after.as_deref()).unwrap_or_default();
    let mut walk = Walk { prefix: &request.prefix, after, pending: BTreeSet::new() };
    match request.prefix.rsplit_once('/') {
        None => walk.add(String::new(), Kind::Folder(root.path.clone())),
        Some((folder, _)) if name::is_name(folder) => {
            for path in layout::find(&root.path, folder)? {
                walk.add(format!("{folder}/"), Kind::Folder(path));
            }
        }
        Some(_) => {}
    }

    let mut objects: Vec<Listed> = Vec::new();
    while objects.len() <= request.limit
        && let Some(Pending { start, kind }) = walk.pending.pop_first()
    {
        match kind {
            Kind::Folder(path) => walk.open_folder(&start, &path)?,
            Kind::Overflow(path) => walk.open_overflow(&start, &path)?,
            // Deleted from one shard and made again in another, a name can turn up twice.
            Kind::File { .. } if objects.last().is_some_and(|last| last.name == start) => {}
            Kind::File { folder } => {
                let path = folder.join(&start[folder_of(&start).len()..]);
                if let Some(metadata) = if_present(path.metadata())? {
                    root.ensure_durable(&path, &metadata)?;
                    objects.push(Listed { name: start, size: metadata.len() });
                }
            }
        }
    }
    Ok(name::page_of(objects, request.limit))
}

impl Walk<'_> {
    fn add(&mut self, start: String, kind: Kind) {
        let holds = |name: &str| !matches!(kind, Kind::File { .. }) && name.starts_with(&start);
        let is_in_prefix = start.starts_with(self.prefix) || holds(self.prefix);
        let is_ahead = *start > *self.after || holds(self.after);
        if is_in_prefix && is_ahead {
            self.pending.insert(Pending { start, kind });
        }
    }

    fn open_folder(&mut self, start: &str, path: &Path) -> io::Result<()> {
        let began = SystemTime::now();
        self.read_folder(start, path)?;
        // POSIX lets a file system leave out a file that is replaced while its folder is being
        // read. To be missed twice it would have to be replaced during both readings.
        let changed = if_present(path.metadata().and_then(|metadata| metadata.modified()))?;
        if changed.is_some_and(|changed| changed + CHANGE_TIME_GRAIN >= began) {
            self.read_folder(start, path)?;
        }
        Ok(())
    }

    fn read_folder(&mut self, start: &str, path: &Path) -> io::Result<()> {
        let (above, folder) = (folder_of(start), Rc::from(path));
        for_each_entry(path, |segment, entry| {
            if segment == OVERFLOW {
                self.add(start.to_owned(), Kind::Overflow(entry.path()));
            } else if name::is_segment(segment) {
                match if_present(entry.file_type())? {
                    Some(kind) if kind.is_dir() => {
                        self.add([above, segment, "/"].concat(), Kind::Folder(entry.path()));
                    }
                    Some(_) => {
                        let folder = Rc::clone(&folder);
                        self.add([above, segment].concat(), Kind::File { folder });
                    }
                    None => {}
                }
            }
            Ok(())
        })
    }

    fn open_overflow(&mut self, start: &str, path: &Path) -> io::Result<()> {
        for_each_entry(path, |shard, entry| {
            if let Some(characters) = shard.strip_prefix(OVERFLOW) {
                self.add([start, characters].concat(), Kind::Folder(entry.path()));
            }
            Ok(())
        })
    }
}

/// Up to and with the last slash.
fn folder_of(name: &str) -> &str {
    name.trim_end_matches(|c| c != '/')
}
