//! Paging through the names of buckets or streams.

use std::fmt::Display;
use std::num::NonZeroU64;

use nova_client::{LIST_LIMIT_MAX, List, Listing, Result};
use serde_json::json;

use crate::output::{Format, Output, Text, print};

#[derive(clap::Args)]
pub struct ListArgs {
    /// Only names that start with this
    #[arg(long, allow_hyphen_values = true)]
    prefix: Option<String>,
    /// Only names that sort after this one
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    after: Option<String>,
    /// At most this many [default: all]
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroU64>,
    #[command(flatten)]
    output: Output,
}

impl ListArgs {
    /// Prints a name per line, or `{plural: [{field: name}], "has_more"}`.
    pub async fn print<T: Display>(
        self,
        (plural, field): (&str, &str),
        fetch: impl AsyncFn(List) -> Result<Listing<T>>,
    ) -> anyhow::Result<()> {
        let (prefix, after) = (self.prefix.unwrap_or_default(), self.after.unwrap_or_default());
        let mut list = List { prefix, after, limit: None };
        let mut left = self.limit.map_or(u64::MAX, NonZeroU64::get);
        let mut entries = Vec::new();
        let has_more = loop {
            list.limit = Some(left.min(LIST_LIMIT_MAX));
            let page = fetch(list.clone()).await?;
            let names = page.names.iter().map(T::to_string);
            match self.output.format {
                Format::Text => {
                    print(names.map(|name| name + "\n").collect::<String>().as_bytes())?
                }
                Format::Json => entries.extend(names.map(|name| json!({ field: name }))),
            }
            left = left.saturating_sub(page.names.len() as u64);
            match page.names.last() {
                Some(last) if page.has_more && left > 0 => list.after = last.to_string(),
                _ => break page.has_more,
            }
        };
        self.output.show_as(&json!({ plural: entries, "has_more": has_more }), Text::default())
    }
}
