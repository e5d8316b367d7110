//! `nova tail`, `trim`, `fence` and `plan`

use nova_client::{Client, Fence, FencingToken, PlanRequest, Trim};
use nova_runtime_real::json;

use crate::output::{Output, Text};
use crate::target::StreamArgs;

/// Show a stream's next sequence number, trim point and last timestamp
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  nova tail --bucket trades --key eu/orders --format json")]
pub struct TailArgs {
    #[command(flatten)]
    stream: StreamArgs,
    #[command(flatten)]
    output: Output,
}

impl TailArgs {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        self.output.show(&self.stream.handle(client).tail().await?)
    }
}

/// Drop the records below a sequence number, for good
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  nova trim --bucket trades --key eu/orders --seq-num 1000")]
pub struct TrimArgs {
    #[command(flatten)]
    stream: StreamArgs,
    /// The first record to keep. Past the tail, it means the tail
    #[arg(long, value_name = "N")]
    seq_num: u64,
    /// Fail unless this is the stream's fencing token
    #[arg(long, value_name = "TOKEN")]
    fencing_token: Option<FencingToken>,
    #[command(flatten)]
    output: Output,
}

impl TrimArgs {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let Self { stream, seq_num, fencing_token, output } = self;
        output.show(&stream.handle(client).trim(Trim { seq_num, fencing_token }).await?)
    }
}

/// Set a stream's fencing token, which stops writers that carry another
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  nova fence --bucket trades --key eu/orders --fencing-token writer-1
  nova fence --bucket trades --key eu/orders --fencing-token writer-2 --expected-token writer-1")]
pub struct FenceArgs {
    #[command(flatten)]
    stream: StreamArgs,
    /// The new token, up to 36 bytes. A new stream has the empty one
    #[arg(long, value_name = "TOKEN")]
    fencing_token: FencingToken,
    /// Fail unless this is the token now
    #[arg(long, value_name = "TOKEN")]
    expected_token: Option<FencingToken>,
    /// Fail unless this is the tail
    #[arg(long, value_name = "N")]
    match_seq_num: Option<u64>,
    #[command(flatten)]
    output: Output,
}

impl FenceArgs {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let Self { stream, fencing_token, expected_token, match_seq_num, output } = self;
        let fence = Fence { fencing_token, expected_token, match_seq_num };
        output.show(&stream.handle(client).fence(fence).await?)
    }
}

/// Split a stream into ranges of similar size, for parallel readers
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  nova plan --bucket trades --key eu/orders --parts 4

Read a part with `nova read --seq-num START --end-seq-num END`.")]
pub struct PlanArgs {
    #[command(flatten)]
    stream: StreamArgs,
    /// How many parts, up to 1024. A short range gets fewer
    #[arg(long, value_name = "N", default_value_t = 8)]
    parts: u64,
    /// Where the range starts [default: the first record kept]
    #[arg(long, value_name = "N")]
    seq_num: Option<u64>,
    /// Where it ends, exclusive [default: the tail]
    #[arg(long, value_name = "N")]
    end_seq_num: Option<u64>,
    #[command(flatten)]
    output: Output,
}

impl PlanArgs {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let Self { stream, parts, seq_num, end_seq_num, output } = self;
        let plan = stream.handle(client).plan(PlanRequest { parts, seq_num, end_seq_num }).await?;
        let mut text = Text::default();
        plan.parts.iter().for_each(|part| text.row(&[&part.start, &part.end]));
        output.show_as(&json::plan(&plan), text)
    }
}
