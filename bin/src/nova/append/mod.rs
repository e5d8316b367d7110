//! `nova append`

mod lines;

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use anyhow::{Context, anyhow};
use indicatif::HumanCount;
use nova_client::{
    Acknowledged, BATCH_BYTES_MAX, Client, Error, ErrorKind, FencingToken, Producer, ProducerError,
    ProducerOptions,
};
use nova_runtime_real::json::RecordDecoder;
use serde_json::json;
use tokio::sync::oneshot;

use self::lines::Lines;
use crate::output::{Format, Output, PROGRESS_INTERVAL, Text, progress};
use crate::target::StreamArgs;

const INPUT_BUFFER_BYTES: usize = 256 << 10;
/// Room for the largest record with every byte written as a six-byte escape.
const JSON_LINE_BYTES_MAX: usize = 8 * BATCH_BYTES_MAX;

/// Append a record for each line of a file or of standard input
///
/// Each line is stored once and in order, through the loss of any star. A line holds any bytes, up
/// to 1 MiB. Its LF or CRLF, and a UTF-8 byte order mark at the start of the input, are not stored.
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  nova append --bucket trades --key eu/orders orders.txt
  tail -F app.log | nova append --bucket logs --key app
  echo '{"body": "hi", "headers": [["lang", "en"]]}' | nova append -b logs -k app --format json"#)]
pub struct Args {
    #[command(flatten)]
    stream: StreamArgs,
    /// The input [default: standard input]
    file: Option<PathBuf>,
    /// What a line is: a record's body, or a JSON object as `nova read --format json` prints it
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Store carriage returns and byte order marks too
    #[arg(long)]
    raw: bool,
    /// Fail unless this is the stream's fencing token
    #[arg(long, value_name = "TOKEN")]
    fencing_token: Option<FencingToken>,
    /// Fail unless the first record gets this sequence number, and the others follow it directly
    #[arg(long, value_name = "N")]
    match_seq_num: Option<u64>,
}

impl Args {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let Self { stream, file, format, raw, fencing_token, match_seq_num } = self;
        let input = open(file.as_deref().filter(|path| *path != "-"))?;
        let options = ProducerOptions { fencing_token, match_seq_num, ..Default::default() };
        let producer = Arc::new(stream.handle(client).producer(options).await?);

        // Reading blocks, and a failure must be reported even while the input is silent.
        let (done, fed) = oneshot::channel();
        let feeder = producer.clone();
        thread::spawn(move || {
            let input = BufReader::with_capacity(INPUT_BUFFER_BYTES, input);
            let _ = done.send(futures::executor::block_on(feed(input, format, raw, &feeder)));
        });
        let finished = async {
            let fed = fed.await.context("the reader of the input has stopped")?;
            let stored = producer.flush().await.map_err(explain)?;
            fed.map(|()| stored).map_err(|error| error.context(what_is_stored(stored, 0)))
        };
        let stored = tokio::select! {
            stored = finished => stored?,
            failure = producer.failure() => return Err(explain(failure)),
            interruption = show_progress(&producer) => return Err(interruption),
        };

        let Acknowledged { records, bytes, end_seq_num } = stored;
        let mut text = Text::default();
        let last = end_seq_num.map(|end| format!(", the last at sequence number {}", end - 1));
        text.row(&[&format!("stored {}{}", amount(stored), last.unwrap_or_default())]);
        let summary = json!({ "records": records, "bytes": bytes, "end_seq_num": end_seq_num });
        Output { format }.show_as(&summary, text)
    }
}

fn open(path: Option<&Path>) -> anyhow::Result<Box<dyn io::Read + Send>> {
    Ok(match path {
        Some(path) => Box::new(File::open(path).with_context(|| format!("cannot open {path:?}"))?),
        None => Box::new(io::stdin()),
    })
}

async fn feed(
    input: impl BufRead,
    format: Format,
    is_raw: bool,
    producer: &Producer,
) -> anyhow::Result<()> {
    let bytes_max = if format == Format::Json { JSON_LINE_BYTES_MAX } else { BATCH_BYTES_MAX };
    let mut lines = Lines::new(input, is_raw, bytes_max);
    let mut decoder = RecordDecoder::default();
    let submit_all = async {
        while let Some(line) = lines.next()? {
            match format {
                Format::Text => drop(producer.submit(line).await?),
                Format::Json if line.trim_ascii().is_empty() => {}
                Format::Json => {
                    let (timestamp, headers, body) = decoder.decode(line).map_err(with_hint)?;
                    drop(producer.submit_record(timestamp, headers, body).await?);
                }
            }
        }
        anyhow::Ok(())
    };
    submit_all.await.with_context(|| format!("line {}", lines.number()))
}

fn with_hint(error: Error) -> Error {
    match error.kind {
        ErrorKind::Invalid => Error::invalid(format!("not one JSON record: {error}")),
        _ => error,
    }
}

/// Returns when the user interrupts.
async fn show_progress(producer: &Producer) -> anyhow::Error {
    let bar = progress("{spinner} stored {msg} records, {bytes} at {bytes_per_sec}", None);
    let draw = async {
        loop {
            tokio::time::sleep(PROGRESS_INTERVAL).await;
            let stored = producer.acknowledged();
            bar.set_position(stored.bytes);
            bar.set_message(HumanCount(stored.records).to_string());
        }
    };
    tokio::select! {
        never = draw => never,
        Ok(()) = tokio::signal::ctrl_c() => {
            anyhow!("interrupted after storing at least {}", amount(producer.acknowledged()))
        }
    }
}

fn explain(failure: ProducerError) -> anyhow::Error {
    anyhow!(failure.error).context(what_is_stored(failure.acknowledged, failure.unclear_records))
}

fn what_is_stored(stored: Acknowledged, unclear_records: u64) -> String {
    match unclear_records {
        0 => format!("stopped after storing {}", amount(stored)),
        more => format!("stopped after storing {} and perhaps up to {more} more", amount(stored)),
    }
}

fn amount(Acknowledged { records, bytes, .. }: Acknowledged) -> String {
    let plural = |count| if count == 1 { "" } else { "s" };
    format!("{records} record{} ({bytes} byte{})", plural(records), plural(bytes))
}
