//! Measures real stars, and prints each figure beside its target.

mod catalog;
mod cold_read;
mod cost;
mod drive;
mod express;
mod failover;
mod interfaces;
mod isolation;
mod list;
mod million;
mod outage;
mod peer;
mod plot;
mod puts;
mod reclaim;
mod report;
mod seek;
mod soak;
mod subscriptions;
mod takeover;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use nova_suites::proxy::COMMAND_VARIABLE;
use nova_suites::{bin_dir, process};

use crate::report::Report;

/// Runs nova's benchmarks. They need `minio` on PATH, and `peer` also `s2`, `unshare` and `ip`.
///
/// Exits with 1 if a target is missed or a benchmark fails.
#[derive(Parser)]
#[command(name = "bench")]
struct Cli {
    #[command(subcommand)]
    benchmark: Benchmark,
    /// Print the end of each server's log when it stops
    #[arg(long, global = true)]
    logs: bool,
    /// This process is already in a network of its own
    #[arg(long, global = true, hide = true)]
    isolated: bool,
}

#[derive(Subcommand)]
enum Benchmark {
    /// Throughput, latency, CPU and memory beside s2-lite
    Peer(peer::Options),
    /// A large text through the SDK, the command line, a forwarding star, HTTP and SSE
    Interfaces(interfaces::Options),
    /// Delay, CPU and memory with thousands of subscriptions
    Subscriptions(subscriptions::Options),
    /// Creating and listing streams, and starting a star
    Catalog(catalog::Options),
    /// Memory over half an hour, with readers that keep reconnecting
    Soak(soak::Options),
    /// The PUT rate of many small streams
    Puts(puts::Options),
    /// How long appends pause when a star is killed, stopped or frozen
    Failover(failover::Options),
    /// Express ack latency with three zones, two and one
    Express(express::Options),
    /// Memory through a storage outage, and the recovery
    Outage(outage::Options),
    /// Dollars a month in requests, for quiet and saturated chains
    Cost(cost::Options),
    /// Memory and PUT rate with a million streams
    Million(million::Options),
    /// A takeover with few and with many active streams, and the first read of a cold stream
    Takeover(takeover::Options),
    /// Requests per page of a listing
    List(list::Options),
    /// A seek and an append in a short and in a long stream
    Seek(seek::Options),
    /// What is left in the store after a trim or a delete
    Reclaim(reclaim::Options),
    /// Each of the above, at its default size
    All,
}

impl Benchmark {
    async fn run(self, report: &mut Report) -> Result<()> {
        match self {
            Self::Peer(options) => peer::run(options, report).await,
            Self::Interfaces(options) => interfaces::run(options, report).await,
            Self::Subscriptions(options) => subscriptions::run(options, report).await,
            Self::Catalog(options) => catalog::run(options, report).await,
            Self::Soak(options) => soak::run(options, report).await,
            Self::Puts(options) => puts::run(options, report).await,
            Self::Failover(options) => failover::run(options, report).await,
            Self::Express(options) => express::run(options, report).await,
            Self::Outage(options) => outage::run(options, report).await,
            Self::Cost(options) => cost::run(options, report).await,
            Self::Million(options) => million::run(options, report).await,
            Self::Takeover(options) => takeover::run(options, report).await,
            Self::List(options) => list::run(options, report).await,
            Self::Seek(options) => seek::run(options, report).await,
            Self::Reclaim(options) => reclaim::run(options, report).await,
            Self::All => {
                for name in Cli::command().get_subcommands().map(clap::Command::get_name) {
                    match Cli::parse_from(["bench", name]).benchmark {
                        Self::All => {}
                        benchmark => benchmark.run_and_report(report).await,
                    }
                }
                Ok(())
            }
        }
    }

    async fn run_and_report(self, report: &mut Report) {
        if let Err(error) = Box::pin(self.run(report)).await {
            report.fail(&error);
        }
    }
}

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let cli = Cli::parse();
    if cli.isolated {
        isolation::bring_loopback_up().await?;
    } else if matches!(cli.benchmark, Benchmark::Peer(_) | Benchmark::All) {
        return isolation::run_again("--isolated").await;
    }
    // For thousands of sockets, here and in s2-lite.
    rlimit::increase_nofile_limit(u64::MAX)?;
    process::show_logs(cli.logs);
    if cfg!(debug_assertions) {
        eprintln!("This is a debug build, so its times mean nothing: add --release.");
    }
    if let Some(program) = std::env::var_os(COMMAND_VARIABLE) {
        eprintln!("The proxy is {}.", program.display());
    }
    // Building takes the whole machine, so it must not happen inside a measurement.
    bin_dir()?;
    let mut report = Report::default();
    cli.benchmark.run_and_report(&mut report).await;
    Ok(report.exit_code())
}
