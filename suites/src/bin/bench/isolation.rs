//! s2-lite listens on every address and asks for no token, so it gets a network with only loopback.

use std::process::ExitCode;

use anyhow::Result;
use nova_suites::process::{command, output};
use nova_suites::{BIN_DIR_VARIABLE, bin_dir};

/// Runs this program again inside such a network, with `flag` added.
pub async fn run_again(flag: &str) -> Result<ExitCode> {
    let mut unshare = command("unshare");
    if !rustix::process::geteuid().is_root() {
        unshare.arg("--map-root-user");
    }
    unshare.arg("--net").arg(std::env::current_exe()?).args(std::env::args_os().skip(1)).arg(flag);
    let own = std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"NOVA_"));
    unshare.envs(own).env(BIN_DIR_VARIABLE, bin_dir()?);
    let status = tokio::process::Command::from(unshare).status().await?;
    Ok(u8::from(!status.success()).into())
}

pub async fn bring_loopback_up() -> Result<()> {
    let mut ip = command("ip");
    ip.args(["link", "set", "lo", "up"]);
    output(ip).await.map(drop)
}
