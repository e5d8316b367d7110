//! Child processes that can be signalled and measured, and that never outlive their owner.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use tempfile::{NamedTempFile, TempDir};
use tokio::time::{Instant, sleep};

use crate::{PATIENCE, eventually};

const LOG_LINES_SHOWN: usize = 40;
const TMPFS: &str = "/dev/shm";
/// Containers often have a tmpfs of 64 MB, which is too small for a store.
const TMPFS_FREE_BYTES_MIN: u64 = 4 << 30;

static SHOW_LOGS: AtomicBool = AtomicBool::new(true);

/// By default each process prints the end of its log when it is dropped, and the test runner shows
/// that only for a test that failed.
pub fn show_logs(show: bool) {
    SHOW_LOGS.store(show, Ordering::Relaxed);
}

/// A directory that is deleted on drop, on tmpfs if the machine has a large one.
pub fn scratch_dir() -> Result<TempDir> {
    let roomy = rustix::fs::statvfs(TMPFS)
        .is_ok_and(|tmpfs| tmpfs.f_bavail * tmpfs.f_frsize >= TMPFS_FREE_BYTES_MIN);
    let parent = if roomy { TMPFS.into() } else { std::env::temp_dir() };
    Ok(TempDir::with_prefix_in("nova-suites-", parent)?)
}

/// Runs `program` with only `PATH` of our environment, so that no real credential reaches it. The
/// kernel kills it when the thread that spawned it ends, even if that runs no destructor.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL", "--"]).arg(program).stdin(Stdio::null());
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command
}

/// Runs a command to its end and gives its standard output. Any exit but 0 is an error.
pub async fn output(command: impl Into<tokio::process::Command>) -> Result<Vec<u8>> {
    let mut command = command.into();
    let output = command.kill_on_drop(true).output().await?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    let words: Vec<_> = command.as_std().get_args().collect();
    ensure!(output.status.success(), "{words:?} ended with {}:\n{stderr}", output.status);
    Ok(output.stdout)
}

/// Killed on drop.
pub struct Process {
    name: String,
    child: Child,
    log: NamedTempFile,
}

impl Process {
    /// Sends the command's standard output and error to a log.
    pub fn spawn(name: impl Into<String>, mut command: Command) -> Result<Self> {
        let (name, log) = (name.into(), NamedTempFile::with_prefix("nova-suites-")?);
        command.stdout(log.as_file().try_clone()?).stderr(log.as_file().try_clone()?);
        let child = command.spawn().with_context(|| format!("starting {name} through setpriv"))?;
        Ok(Self { name, child, log })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        read_text(self.log.path())
    }

    pub async fn wait_for_log(&self, text: &str) -> Result<()> {
        eventually(&format!("{} to log {text:?}", self.name), || async {
            self.log().contains(text).then_some(()).context("it has not")
        })
        .await
    }

    /// Repeats `probe` until it succeeds. Fails at once, with the log, if the process ends first.
    pub async fn wait_until<T, F>(&mut self, what: &str, probe: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let what = format!("{} to {what}", self.name);
        tokio::select! {
            outcome = eventually(&what, probe) => outcome,
            status = self.exited_within(PATIENCE * 2) => {
                bail!("waiting for {what}, but it ended with {}:\n{}", status?, self.log_end())
            }
        }
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        // Once a child has been waited for, its pid may be another process's.
        self.ensure_running()?;
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// `kill -9`. It is an error if the process had already ended.
    pub async fn kill(&mut self) -> Result<()> {
        self.signal(Signal::KILL)?;
        self.exited_within(PATIENCE).await.map(drop)
    }

    /// Sends SIGTERM and waits for the exit.
    pub async fn terminate(&mut self) -> Result<ExitStatus> {
        self.signal(Signal::TERM)?;
        self.exited_within(PATIENCE).await
    }

    pub async fn exited_within(&mut self, limit: Duration) -> Result<ExitStatus> {
        let deadline = Instant::now() + limit;
        loop {
            if let Some(status) = self.child.try_wait()? {
                return Ok(status);
            }
            ensure!(Instant::now() < deadline, "{} is still running after {limit:?}", self.name);
            sleep(Duration::from_millis(5)).await;
        }
    }

    /// User and system time so far, of all threads.
    pub fn cpu_time(&mut self) -> Result<Duration> {
        let stat = self.entry_in_proc()?.stat()?;
        Ok(Duration::from_secs(stat.utime + stat.stime) / procfs::ticks_per_second() as u32)
    }

    pub fn rss_bytes(&mut self) -> Result<u64> {
        Ok(self.entry_in_proc()?.status()?.vmrss.context("/proc gives no VmRSS")? * 1024)
    }

    /// The most memory that has been resident at once.
    pub fn peak_rss_bytes(&mut self) -> Result<u64> {
        Ok(self.entry_in_proc()?.status()?.vmhwm.context("/proc gives no VmHWM")? * 1024)
    }

    fn entry_in_proc(&mut self) -> Result<procfs::process::Process> {
        self.ensure_running()?;
        Ok(procfs::process::Process::new(self.pid() as i32)?)
    }

    pub fn ensure_running(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            Some(status) => bail!("{} has ended with {status}:\n{}", self.name, self.log_end()),
            None => Ok(()),
        }
    }

    fn log_end(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if SHOW_LOGS.load(Ordering::Relaxed) {
            eprintln!("---- log of {}, pid {}\n{}", self.name, self.pid(), self.log_end());
        }
    }
}

fn read_text(path: &Path) -> String {
    match std::fs::read(path) {
        Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        Err(error) => format!("cannot read {}: {error}", path.display()),
    }
}
