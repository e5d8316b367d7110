//! A network with nothing else on it, so that the docs' ports and addresses can stay as written.

use std::env;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nova_suites::process::{command, output};
use nova_suites::{BIN_DIR_VARIABLE, bin_dir};
use tokio::sync::Mutex;

use crate::terminal::toolchain_variables;

const CASE_VARIABLE: &str = "NOVA_DOCS_CASE";
const HOME_VARIABLE: &str = "NOVA_DOCS_HOME";
/// The address is the one that the docs advertise. The shell stays, to reap orphans.
const SET_UP: &str = r#"ip link set lo up && ip address add 10.0.1.7/32 dev lo && "$@"; exit"#;

/// Calls `prepare` here, where cargo can reach its registry. Then it starts the calling test again in
/// namespaces of its own, where only this case's `read` is called, and whose end kills all that it
/// started. Both get the same new home folder.
pub async fn privately(
    case: &str,
    prepare: impl AsyncFnOnce(&Path) -> Result<()>,
    read: impl AsyncFnOnce(&Path) -> Result<()>,
) -> Result<()> {
    if let Some(home) = env::var_os(HOME_VARIABLE) {
        if env::var(CASE_VARIABLE)? == case {
            read(home.as_ref()).await?;
            fs::write(Path::new(&home).join(".read"), "")?;
        }
        return Ok(());
    }

    // A `cargo run` that waited behind another case's build would look like a star that hangs.
    static TURN: Mutex<()> = Mutex::const_new(());
    let _turn = TURN.lock().await;
    let (programs, home) = (bin_dir()?, tempfile::tempdir()?);
    prepare(home.path()).await.with_context(|| format!("preparing for {case}"))?;

    let test = std::thread::current().name().context("a test's thread has its name")?.to_owned();
    let mut again = command("unshare");
    again.args(["--map-root-user", "--net", "--pid", "--kill-child", "bash", "-c", SET_UP, "bash"]);
    again.arg(env::current_exe()?).args(["--exact", &test, "--nocapture"]);
    again.envs(toolchain_variables()).env("CARGO_NET_OFFLINE", "true");
    again.env(BIN_DIR_VARIABLE, programs).env(CASE_VARIABLE, case).env(HOME_VARIABLE, home.path());
    output(again).await.with_context(|| format!("reading {case}"))?;
    ensure!(home.path().join(".read").exists(), "{test} never came to {case}");
    Ok(())
}
