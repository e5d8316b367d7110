//! An event of the trace, as text.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use tracing::field::{Field, Visit};
use tracing::{Event, Level};

pub struct Entry {
    pub at: Duration,
    /// As `star-1.2`, if a star made it.
    pub process: Option<Arc<str>>,
    pub target: &'static str,
    pub level: Level,
    pub message: String,
    fields: Vec<(&'static str, String)>,
}

impl Entry {
    pub fn of(event: &Event<'_>, at: Duration) -> Self {
        let mut entry = Self {
            at,
            process: nova_runtime_sim::process_name(),
            target: event.metadata().target(),
            level: *event.metadata().level(),
            message: String::new(),
            fields: Vec::new(),
        };
        event.record(&mut entry);
        entry
    }

    /// Empty if it has no such field.
    pub fn text(&self, field: &str) -> &str {
        self.fields.iter().find(|(name, _)| *name == field).map_or("", |(_, value)| value)
    }

    pub fn number<T: FromStr>(&self, field: &str) -> Option<T> {
        self.text(field).parse().ok()
    }

    pub fn star(&self) -> Option<&str> {
        self.process.as_deref()?.split('.').next()
    }
}

impl Visit for Entry {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        match field.name() {
            "message" => self.message = format!("{value:?}"),
            name => self.fields.push((name, format!("{value:?}"))),
        }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.fields.iter().try_for_each(|(name, value)| write!(f, " {name}={value}"))
    }
}
