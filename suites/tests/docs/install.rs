//! nova outside its checkout: installed from git, unpacked from an archive, and as a dependency.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use nova_suites::process::{command, output};

use crate::markdown::{Block, Page, checkout};
use crate::network::privately;
use crate::pages::{follow, link_programs};
use crate::terminal::{PROGRAMS, Terminal};
use crate::unrun::is_unrun;

const INSTALL: &str = "docs/install.md";
const SDK: &str = "docs/sdk.md";
/// The pages whose every command runs here.
pub const PAGES: [&str; 2] = [INSTALL, SDK];

#[tokio::test]
async fn programs_installed_from_git_run_the_readme() -> Result<()> {
    let [from_git, _, _] = install_blocks()?;
    let install = async |home: &Path| {
        let mut terminal = terminal_with_repository(home).await?;
        // Cargo would take the workspace's own build of nova's crates for that of its git checkout.
        // A wrapper at a new path makes it compile those crates, and no others.
        symlink("/usr/bin/env", home.join("env"))?;
        terminal.run("export RUSTC_WORKSPACE_WRAPPER=~/env CARGO_INCREMENTAL=0").await?;
        let log = terminal.run_block(&from_git).await?;
        let compiled = log.lines().filter_map(|line| line.trim_start().strip_prefix("Compiling "));
        let (own, others): (Vec<_>, Vec<_>) = compiled.partition(|it| it.starts_with("nova"));
        ensure!(own.iter().any(|it| it.starts_with("nova v")), "nova was not compiled:\n{log}");
        ensure!(others.is_empty(), "the workspace's dependencies were not reused: {others:#?}");
        Ok(())
    };
    privately("git", install, run_readme).await
}

#[tokio::test]
async fn programs_from_a_release_archive_run_the_readme() -> Result<()> {
    let [_, pack, unpack] = install_blocks()?;
    let install = async |home: &Path| {
        let mut terminal = Terminal::open(home)?;
        terminal.run_block(&pack).await?;
        terminal.run("mv target/dist/*.tar.gz* .").await?;
        terminal.run_block(&unpack).await?;
        for Page { name, .. } in Page::all() {
            let packed = format!("nova-{}-*/{name}", env!("CARGO_PKG_VERSION"));
            terminal.run(&format!(r#"cmp {packed} "$CHECKOUT/{name}""#)).await?;
        }
        Ok(())
    };
    privately("archive", install, run_readme).await
}

#[tokio::test]
async fn a_new_crate_runs_the_first_example_of_the_sdk() -> Result<()> {
    let page = Page::read(SDK);
    let [create, dependencies, example, rest @ ..] = &page.blocks[..] else {
        bail!("{SDK} no longer starts with a new crate");
    };
    let build = async |home: &Path| {
        link_programs(home)?;
        let mut terminal = terminal_with_repository(home).await?;
        terminal.run_block(create).await?;
        let folder = home.join("orders");
        let manifest = fs::read_to_string(folder.join("Cargo.toml"))?;
        let manifest = manifest.replace("[dependencies]\n", &terminal.fill_in(&dependencies.text));
        fs::write(folder.join("src/main.rs"), &example.text)?;

        // With the workspace's versions and profile, only crates whose features differ are compiled.
        let workspace = fs::read_to_string(checkout().join("Cargo.toml"))?;
        let profiles = &workspace[workspace.find("[profile.").context("no profile")?..];
        fs::write(folder.join("Cargo.toml"), manifest + profiles)?;
        fs::copy(checkout().join("Cargo.lock"), folder.join("Cargo.lock"))?;
        terminal.run("cargo build").await.map(drop)
    };
    let run = async |home: &Path| {
        let mut terminal = Terminal::open(home)?;
        terminal.run("cd orders").await?;
        follow(&mut terminal, rest).await
    };
    privately("sdk", build, run).await
}

fn install_blocks() -> Result<[Block; 3]> {
    let blocks = Page::read(INSTALL).blocks.try_into();
    blocks.ok().with_context(|| format!("{INSTALL} has other blocks than these tests run"))
}

/// With the installed programs in place of cargo.
async fn run_readme(home: &Path) -> Result<()> {
    for program in ["novad", "nova"] {
        ensure!(home.join(PROGRAMS).join(program).is_file(), "{program} was not installed");
    }
    let mut terminal = Terminal::open(home)?;
    for line in Page::read("README.md").commands() {
        let line = line.replace("cargo run --release --bin novad", "novad");
        if !line.starts_with("cargo ") && !is_unrun(&line) {
            terminal.run(&line).await?;
        }
    }
    terminal.stop_stars().await
}

/// The repository has the checkout's files as they are now, committed or not. The same files make
/// the same commit at the same URL, so that cargo keeps only one copy of them.
async fn terminal_with_repository(home: &Path) -> Result<Terminal> {
    let repository = Path::new(env!("CARGO_TARGET_TMPDIR")).join("nova-snapshot");
    if repository.exists() {
        fs::remove_dir_all(&repository)?;
    }
    fs::create_dir_all(&repository)?;
    let mut git = command("bash");
    git.args(["-c", "git init --quiet && git add --all && git commit --quiet --message Snapshot"]);
    git.current_dir(checkout()).env("GIT_WORK_TREE", checkout());
    git.env("GIT_DIR", repository.join(".git"));
    for role in ["AUTHOR", "COMMITTER"] {
        for (field, value) in [("NAME", "nova"), ("EMAIL", "nova@localhost"), ("DATE", "@0 +0000")]
        {
            git.env(format!("GIT_{role}_{field}"), value);
        }
    }
    output(git).await?;

    let mut terminal = Terminal::open(home)?;
    terminal.blanks.push(("/path/to/nova", repository.display().to_string()));
    Ok(terminal)
}
