//! Checks each stream's document against its segments.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use nova_engine::document::StreamDoc;
use nova_engine::format::{FormatError, Label, Run, decode_object};
use nova_engine::ids::{ChainId, Home};
use nova_engine::index::{self, IndexEntry, IndexPage};
use nova_engine::names;
use nova_engine::position::Span;
use nova_engine::stream::{Close, Entry, Gap};
use nova_model::Result;

use super::{Inspection, READS_AT_ONCE, Report, StreamReport};
use crate::storage::Bucket;

pub struct Stream {
    home: Home,
    /// Its state is brought up to date as the chain is read.
    doc: StreamDoc,
    /// Of the document, as stored.
    settled_trim_point: u64,
    segments: u64,
    segment_bytes: u64,
    has_hole: bool,
}

impl Inspection {
    pub(super) async fn read_streams(&mut self) -> Result<()> {
        for bucket in self.live_buckets().await? {
            for (name, doc) in self.documents::<StreamDoc>(&names::streams_of(bucket.id)).await? {
                let home = Home { id: doc.id, bucket: bucket.id, key: doc.name.key.clone() };
                if home.document() != name {
                    self.damage(&name, "was written under another name");
                }
                let settled_trim_point = doc.state.trim_point;
                let stream = Stream {
                    home,
                    doc,
                    settled_trim_point,
                    segments: 0,
                    segment_bytes: 0,
                    has_hole: false,
                };
                self.streams.insert(stream.home.id, stream);
            }
        }
        Ok(())
    }

    pub(super) async fn check_segments(&mut self) -> Result<()> {
        let standard = self.storage.standard.clone();
        let listed = standard.list_all(names::SEGMENTS).await?;
        let mut unlinked: BTreeMap<_, _> =
            listed.into_iter().map(|object| (object.name, object.size)).collect();
        let (mut level, mut holes) = (Vec::new(), Vec::new());
        for Stream { home, doc, .. } in self.streams.values() {
            holes.extend(check_coverage(doc).err().map(|gap| (home.document(), gap)));
            level.extend(doc.index.iter().map(|entry| (home.clone(), *entry)));
        }
        holes
            .into_iter()
            .for_each(|(name, gap)| self.damage(&name, format!("has a hole in its index: {gap}")));
        while !level.is_empty() {
            let checks = stream::iter(std::mem::take(&mut level))
                .map(|(home, entry)| check_linked(standard.clone(), home, entry));
            let mut checks = checks.buffered(READS_AT_ONCE);
            while let Some((home, entry, result)) = checks.try_next().await? {
                let name = names::segment(home.id, entry.object.build);
                unlinked.remove(&name);
                match result {
                    Ok(children) => {
                        level.extend(children.into_iter().map(|child| (home.clone(), child)))
                    }
                    Err(problem) => {
                        self.damage(&name, problem);
                        self.has_unreadable_document |= entry.depth > 0;
                    }
                }
                if let Some(stream) = self.streams.get_mut(&home.id).filter(|_| entry.depth == 0) {
                    stream.segments += 1;
                    stream.segment_bytes += entry.object.size;
                }
            }
        }
        if !self.has_unreadable_document {
            unlinked.into_iter().for_each(|(name, bytes)| self.garbage(name, bytes));
        }
        Ok(())
    }

    /// Applies a run of the named object to its stream. Gives whether it holds dead records.
    pub(super) fn apply_run(&mut self, object: &str, chain: ChainId, run: &Run) -> bool {
        let Some(stream) = self.streams.get_mut(&run.home.id) else {
            return !self.has_unreadable_document;
        };
        let trim_point = stream.settled_trim_point;
        let is_dead = run
            .entries
            .iter()
            .filter_map(Entry::chunk)
            .any(|chunk| chunk.end_seq_num() <= trim_point);
        if stream.doc.chain == chain
            && !stream.has_hole
            && let Err(gap) = stream.doc.state.catch_up(&run.entries)
        {
            stream.has_hole = true;
            let problem =
                format!("does not follow on from what {} had before it: {gap}", stream.doc.name);
            self.damage(object, problem);
        }
        is_dead
    }

    /// After a damaged object of a chain, each of its streams would seem to have a hole.
    pub(super) fn stop_following(&mut self, chain: ChainId) {
        self.streams
            .values_mut()
            .filter(|s| s.doc.chain == chain)
            .for_each(|stream| stream.has_hole = true);
    }

    pub(super) fn finish(mut self) -> Report {
        let live = self
            .streams
            .into_values()
            .filter(|stream| stream.doc.state.closed != Some(Close::Delete));
        self.report.streams.extend(live.map(|Stream { doc, segments, segment_bytes, .. }| {
            StreamReport {
                name: doc.name,
                stream_id: doc.id,
                class: doc.state.config.class,
                chain: doc.chain.0,
                tail: doc.state.end.seq_num,
                trim_point: doc.state.trim_point,
                segments,
                segment_bytes,
            }
        }));
        self.report.streams.sort_by(|a, b| a.name.cmp(&b.name));
        self.report
    }
}

/// The index must hold every record from the trim point to the snapshot's tail.
fn check_coverage(doc: &StreamDoc) -> Result<(), Gap> {
    let (trim_point, tail) = (doc.state.trim_point, doc.state.end.seq_num);
    let (start, end) =
        index::span_of(&doc.index).map_or((tail, tail), |s| (s.start_seq_num, s.end.seq_num));
    Gap::check("record", trim_point, start.max(trim_point))?;
    index::check_contiguous(&doc.index)?;
    Gap::check("record", end, tail)
}

/// Verifies a segment or an index page. Gives what a page lists, or the problem.
async fn check_linked(
    standard: Bucket,
    home: Home,
    entry: IndexEntry,
) -> Result<(Home, IndexEntry, Result<Vec<IndexEntry>, String>)> {
    let name = names::segment(home.id, entry.object.build);
    let result = match standard.get(&name, entry.object.size).await? {
        None => return Ok((home, entry, Err(super::MISSING.to_owned()))),
        Some(page) if entry.depth > 0 => {
            IndexPage::decode(&page.bytes).and_then(|p| p.verify(&entry)).map(|p| p.entries)
        }
        Some(segment) => {
            decode_object(&Label::Segment(home.clone()), &segment.bytes).and_then(|(rows, runs)| {
                let spans: Vec<Span> = rows.iter().filter_map(|row| row.span).collect();
                let mut chunks = runs.iter().flat_map(|run| &run.entries).filter_map(Entry::chunk);
                let fits = spans.array_windows().all(|[a, b]| a.end.seq_num == b.start_seq_num)
                    && Span::covering(spans) == Some(entry.span)
                    && chunks.all(|chunk| chunk.records().count() == chunk.header.count as usize);
                fits.then(Vec::new)
                    .ok_or(FormatError::Damaged("it does not hold the records that its index says"))
            })
        }
    };
    Ok((home, entry, result.map_err(|error| error.to_string())))
}
