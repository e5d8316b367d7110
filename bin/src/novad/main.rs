//! `novad`: one star, from its start to its hand-off.

mod flag_values;
mod flags;
mod logging;

use std::ffi::c_long;
use std::io;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use nova_model::{Api, BucketPatch};
use nova_runtime_real::server::{Options, Origins, Server};
use nova_runtime_real::{GrpcPeers, SystemClock, SystemEntropy, Tls, store};
use nova_star::Star;
use nova_star::ports::Runtime;
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use self::flags::Flags;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// By default mimalloc keeps freed memory for seconds, so a burst of large batches leaves the
/// process far above what its budgets add up to.
const PURGE_DELAY_MS: c_long = 25;
/// Room for a fleet's clients to reconnect at once. The kernel may allow less.
const ACCEPT_BACKLOG: u32 = 8192;
/// Open files that clients leave for the store, for peers and for connections being shed.
const FILES_RESERVED: u64 = 2048;

fn main() -> ExitCode {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, PURGE_DELAY_MS);
    let flags = Flags::from_command_line();
    flags.logging.start();

    let outcome = tokio::runtime::Runtime::new().context("starting tokio").and_then(|runtime| {
        let outcome = runtime.block_on(run(&flags));
        // Everything acknowledged is stored, so a write that hangs must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            flags.logging.report_failure(&error);
            ExitCode::FAILURE
        }
    }
}

async fn run(flags: &Flags) -> Result<()> {
    let mut signals = Signals::new().context("listening for signals")?;
    let listener = listen(flags.listen, "--listen")?;
    let s2_listener = flags.s2_listen.map(|address| listen(address, "--s2-listen")).transpose()?;
    let tls = flags.tls().map(Tls::load).transpose()?;
    if tls.is_none() && flags.is_exposed() {
        warn!("without --tls-cert, tokens and records cross the network in the clear");
    }
    let address = listener.local_addr()?;
    let settings = flags.settings(address);
    let options = Options {
        advertise: settings.address.clone(),
        connections_max: connections_max(flags.max_connections)?,
        sse_connections_max: flags.max_sse_connections,
        stream_window_bytes: flags.http2_window_kib << 10,
        tls: tls.clone(),
        cors_origins: Origins(flags.cors_origins.clone()),
    };
    let runtime = Runtime {
        stores: store::open(flags.store()).context("cannot open the store")?,
        peers: Arc::new(GrpcPeers::new(tls, options.stream_window_bytes)),
        clock: Arc::new(SystemClock::default()),
        entropy: Arc::new(SystemEntropy),
    };
    let star = Star::new(settings, runtime)?;
    if flags.dev {
        // Memory has no peers and no outages, so this can come first, and no request misses `demo`.
        star.start().await?;
        star.create_bucket("demo".parse()?, BucketPatch::default()).await?;
    }

    let server = Server::new(star.clone(), &options).await;
    let (stop, mut serving) = (CancellationToken::new(), JoinSet::new());
    serving.spawn(server.clone().serve(listener, stop.clone().cancelled_owned()));
    info!("listening on {address}");
    if let Some(listener) = s2_listener {
        info!("serving S2's API on {}", listener.local_addr()?);
        let (service, stop) = (nova_s2::service(server.edge()), stop.clone().cancelled_owned());
        serving.spawn(server.clone().serve_beside(service, listener, stop));
    }
    let start = async { if flags.dev { Ok(()) } else { star.start().await } };
    tokio::select! {
        biased;
        started = start => {
            started?;
            server.set_ready(true).await;
            info!("ready");
            signals.next().await;
        }
        () = signals.next() => {}
    }

    info!("shutting down");
    server.set_ready(false).await;
    // A second signal cuts the delay short.
    let _ = tokio::time::timeout(flags.drain_delay, signals.next()).await;
    star.shut_down().await;
    stop.cancel();
    serving.join_all().await;
    Ok(())
}

fn listen(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    bind(address)
        .with_context(|| format!("cannot listen on {address} (choose another address with {flag})"))
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(ACCEPT_BACKLOG)
}

/// Raises the open-file limit as far as it goes, and keeps the cap on connections below it.
fn connections_max(wanted: usize) -> Result<usize> {
    let files = rlimit::increase_nofile_limit(u64::MAX).context("raising the open-file limit")?;
    let possible = usize::try_from(files - FILES_RESERVED.min(files / 2)).unwrap_or(usize::MAX);
    if possible < wanted {
        info!("the open-file limit of {files} lowers --max-connections to {possible}");
    }
    Ok(wanted.min(possible))
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    fn new() -> io::Result<Self> {
        let (terminate, interrupt) = (SignalKind::terminate(), SignalKind::interrupt());
        Ok(Self { terminate: signal(terminate)?, interrupt: signal(interrupt)? })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
