//! The trace: every operation, fault, store request and log line, with its simulated time.
//!
//! All of it is always digested, so `--trace` only shows what a run does anyway.

use std::fmt;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, BufWriter, Stdout, Write as _};
use std::sync::Arc;
use std::time::Duration;

use madsim::time::TimeHandle;
use parking_lot::Mutex;
use sim::History;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber, span};

use super::timeline::Entry;

/// A run has tens of thousands. One with this many is in a loop.
const EVENTS_MAX: u64 = 3_000_000;

#[derive(Clone)]
pub struct Trace(Arc<Mutex<Log>>, History);

#[derive(Default)]
struct Log {
    raw: Raw,
    digest: DefaultHasher,
    events: u64,
    elapsed: Duration,
    output: Option<BufWriter<Stdout>>,
    entries: Option<Vec<Entry>>,
}

/// An event's values, for the digest. Numbers and strings need no formatting for that.
#[derive(Default)]
struct Raw(Vec<u8>);

impl Visit for Raw {
    fn record_u64(&mut self, _: &Field, value: u64) {
        self.0.extend_from_slice(&value.to_le_bytes());
    }

    fn record_str(&mut self, _: &Field, value: &str) {
        self.0.extend_from_slice(value.as_bytes());
    }

    fn record_debug(&mut self, _: &Field, value: &dyn fmt::Debug) {
        let _ = write!(self.0, "{value:?}");
    }
}

fn line(entry: &Entry) -> String {
    let Entry { at, process, target, level, .. } = entry;
    let (seconds, process) = (at.as_secs_f64(), process.as_deref().unwrap_or("-"));
    let level = if *level < Level::DEBUG { format!(" {level}") } else { String::new() };
    format!("{seconds:11.6} {process} {target}{level}: {}", entry.to_string().trim_start())
}

impl Trace {
    pub fn new(print: bool, history: History) -> Self {
        let output = print.then(|| BufWriter::new(io::stdout()));
        Self(Arc::new(Mutex::new(Log { output, ..Log::default() })), history)
    }

    pub fn keep_entries(&self) {
        self.0.lock().entries = Some(Vec::new());
    }

    pub fn take_entries(&self) -> Vec<Entry> {
        self.0.lock().entries.take().unwrap_or_default()
    }

    /// Stops printing. Gives the digest, the number of events and the time of the last.
    pub fn finish(&self) -> (u64, u64, Duration) {
        let mut log = self.0.lock();
        log.output = None;
        (log.digest.finish(), log.events, log.elapsed)
    }
}

impl Subscriber for Trace {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event()
            && *metadata.level() <= Level::DEBUG
            && !metadata.target().starts_with("madsim")
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::DEBUG)
    }

    fn event(&self, event: &Event<'_>) {
        self.1.overhear(event);
        let mut guard = self.0.lock();
        let log = &mut *guard;
        // Each poll of any task takes a random few nanoseconds, so the time stands for the schedule.
        log.elapsed = TimeHandle::current().elapsed();
        log.raw.0.clear();
        log.raw.0.extend_from_slice(&(log.elapsed.as_nanos() as u64).to_le_bytes());
        event.record(&mut log.raw);
        log.digest.write(&log.raw.0);
        log.events += 1;
        log.entries.iter_mut().for_each(|entries| entries.push(Entry::of(event, log.elapsed)));
        if let Some(output) = &mut log.output
            && writeln!(output, "{}", line(&Entry::of(event, log.elapsed))).is_err()
        {
            // The reader of the pipe has seen enough.
            std::process::exit(1);
        }
        let events = log.events;
        drop(guard);
        assert!(events < EVENTS_MAX, "the run has made {events} events: something is in a loop");
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        unreachable!("no span is enabled")
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
