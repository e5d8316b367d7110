//! The `novad` and `nova` programs of this workspace.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, ensure};

use crate::http::Http;
use crate::process::command;
use crate::{Port, Process, S3};

/// Where to find `novad` and `nova` instead of building them.
pub const BIN_DIR_VARIABLE: &str = "NOVA_BIN_DIR";

/// The folder that has `novad` and `nova`. The first call brings them up to date.
pub fn bin_dir() -> Result<&'static Path> {
    static BIN_DIR: LazyLock<Result<PathBuf>> = LazyLock::new(|| {
        std::env::var_os(BIN_DIR_VARIABLE).map_or_else(build_programs, |dir| Ok(dir.into()))
    });
    BIN_DIR.as_deref().map_err(|error| anyhow!("{error:#}"))
}

fn program(name: &str) -> Result<Command> {
    let mut command = command(bin_dir()?.join(name));
    // Even a program that is given no store must have nowhere but loopback to turn to.
    command.envs(S3::at((Ipv4Addr::LOCALHOST, 1).into()).environment());
    Ok(command)
}

/// Cargo does not build another package's programs for a test, and a stale one would mislead.
fn build_programs() -> Result<PathBuf> {
    let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR"));
    cargo.args(["build", "--package=nova", "--bins", "--message-format=json-render-diagnostics"]);
    // Some build scripts watch the variables that cargo set for this process, and would rerun.
    for (name, _) in std::env::vars_os() {
        let name = name.to_string_lossy();
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&*name);
        }
    }
    let built = cargo.args(["--profile", profile]).output().context("running cargo")?;
    ensure!(built.status.success(), "building nova:\n{}", String::from_utf8_lossy(&built.stderr));
    serde_json::Deserializer::from_slice(&built.stdout)
        .into_iter::<serde_json::Value>()
        .find_map(|message| Some(Path::new(message.ok()?["executable"].as_str()?).parent()?.into()))
        .context("cargo named no program")
}

/// The `nova` command line, with no arguments yet.
pub fn nova() -> Result<Command> {
    program("nova")
}

/// How to start a star. Stars started from one of these form a fleet.
#[derive(Clone, Debug, Default)]
pub struct NovadOptions {
    args: Vec<String>,
    environment: Vec<(&'static str, String)>,
}

impl NovadOptions {
    /// The store is `s3://{bucket_and_prefix}` at MinIO's or a proxy's endpoint.
    pub fn on_s3(s3: &S3, bucket_and_prefix: &str) -> Self {
        Self { environment: s3.environment(), ..Self::default() }
            .flag("--store", format!("s3://{bucket_and_prefix}"))
    }

    pub fn on_directory(path: &Path) -> Self {
        Self::default().flag("--store", path.display())
    }

    pub fn flag(mut self, name: &str, value: impl ToString) -> Self {
        self.args.extend([name.into(), value.to_string()]);
        self
    }

    /// The same store, reached at another endpoint.
    pub fn through(mut self, s3: &S3) -> Self {
        self.environment.extend(s3.environment());
        self
    }

    pub fn variable(mut self, name: &'static str, value: impl ToString) -> Self {
        self.environment.push((name, value.to_string()));
        self
    }

    /// Starts a star and waits until it is ready.
    pub async fn start(&self) -> Result<Novad> {
        let mut novad = self.spawn()?;
        novad.ready().await?;
        Ok(novad)
    }

    /// Starts a star that may never be ready.
    pub fn spawn(&self) -> Result<Novad> {
        let port = Port::reserve()?;
        Ok(Novad { process: self.spawn_at(port.address())?, options: self.clone(), port })
    }

    fn spawn_at(&self, address: SocketAddr) -> Result<Process> {
        let mut novad = program("novad")?;
        novad.args(["--listen", &address.to_string()]).args(&self.args);
        novad.envs(self.environment.iter().cloned());
        Process::spawn(format!("novad at {address}"), novad)
    }
}

/// A star that keeps its port across restarts. It derefs to its current [`Process`].
pub struct Novad {
    process: Process,
    /// What the next restart will use.
    pub options: NovadOptions,
    port: Port,
}

impl Novad {
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address())
    }

    /// The `nova` command line, pointed at this star.
    pub fn nova(&self) -> Result<Command> {
        let mut nova = nova()?;
        nova.env("NOVA_ENDPOINT", self.url());
        Ok(nova)
    }

    /// Waits until the port is open, which it is before the star is ready.
    pub async fn listening(&mut self) -> Result<()> {
        self.answers("/healthz").await
    }

    pub async fn ready(&mut self) -> Result<()> {
        self.answers("/readyz").await
    }

    async fn answers(&mut self, path: &str) -> Result<()> {
        let (http, url) = (Http::default(), self.url() + path);
        self.process.wait_until(&format!("answer {path}"), || http.get(&url)).await.map(drop)
    }

    /// Starts again on the same port, after `kill -9` if it is running, and waits until it is ready.
    pub async fn restart(&mut self) -> Result<()> {
        self.respawn().await?;
        self.ready().await
    }

    /// As [`Novad::restart`], without waiting.
    pub async fn respawn(&mut self) -> Result<()> {
        if self.process.is_running() {
            self.process.kill().await?;
        }
        self.process = self.options.spawn_at(self.address())?;
        Ok(())
    }
}

impl Deref for Novad {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Novad {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
