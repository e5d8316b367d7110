//! A stream's segment index: a list in its document, whose older parts fold into a tree of pages.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::format::envelope::{self, Kind};
use crate::format::{FormatError, ObjectRef};
use crate::ids::Home;
use crate::position::{Span, Target};
use crate::stream::Gap;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct IndexEntry {
    pub object: ObjectRef,
    /// 0 for a segment. Otherwise a page, whose entries are one less deep.
    pub depth: u8,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IndexPage {
    pub home: Home,
    pub entries: Vec<IndexEntry>,
}

impl IndexPage {
    pub fn encode(&self) -> Bytes {
        envelope::encode(Kind::IndexPage, self)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, FormatError> {
        envelope::decode(Kind::IndexPage, bytes)
    }

    /// Checks that the page is the one that `parent` stands for.
    pub fn verify(self, parent: &IndexEntry) -> Result<Self, FormatError> {
        let fits = span_of(&self.entries) == Some(parent.span)
            && self.entries.iter().all(|entry| entry.depth.checked_add(1) == Some(parent.depth))
            && check_contiguous(&self.entries).is_ok();
        fits.then_some(self).ok_or(FormatError::Damaged("it is not what its index says"))
    }
}

pub fn span_of(entries: &[IndexEntry]) -> Option<Span> {
    Span::covering(entries.iter().map(|entry| entry.span))
}

pub fn check_contiguous(entries: &[IndexEntry]) -> Result<(), Gap> {
    entries
        .array_windows()
        .try_for_each(|[a, b]| Gap::check("record", a.span.end.seq_num, b.span.start_seq_num))
}

/// The entry that holds the target, and those after it.
pub fn from_target(entries: &[IndexEntry], target: Target) -> &[IndexEntry] {
    &entries[entries.partition_point(|entry| !target.is_before(&entry.span.end))..]
}

/// Entries to fold into a page. As many again stay, so recent records are found without a page.
pub fn foldable(entries: &[IndexEntry], page_entries: usize) -> Option<Range<usize>> {
    let mut start = 0;
    for level in entries.chunk_by(|a, b| a.depth == b.depth) {
        if level.len() >= 2 * page_entries {
            return Some(start..start + page_entries);
        }
        start += level.len();
    }
    None
}
