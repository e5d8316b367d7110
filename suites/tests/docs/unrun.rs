//! The commands that this suite cannot run, and those that a sentence or a table only mentions.
//! Each is checked as far as it can be without running it.

use std::ffi::OsStr;
use std::fs;

use anyhow::{Context, Result, bail, ensure};
use nova_suites::bin_dir;
use nova_suites::process::{command, output};
use serde_json::Value;

use crate::markdown::{Page, checkout};
use crate::terminal::{look_up, toolchain_variables, words};

/// Every other command of an `sh` block is run.
const UNRUN: &[(&str, &str)] = &[
    ("cargo sim …", "the simulation gate runs it"),
    ("cargo test…", "CI runs these tests in other steps"),
    (".ci/run…", "it is CI itself"),
    ("cargo run …--bin bench…", "a benchmark takes a release build and the whole machine"),
    ("just bench…", "a benchmark takes a release build and the whole machine"),
    ("cargo install …s2-cli…", "it takes minutes, and CI's s2 step installs that version"),
    ("docker build …", "it needs a Docker engine"),
];
const PROGRAMS: &[&str] = &["novad", "nova", "cargo", "just", ".ci/run"];

pub fn is_unrun(line: &str) -> bool {
    matches!(look_up(UNRUN, line), Ok(Some(_)))
}

fn is_command(text: &str) -> bool {
    words(text).is_ok_and(|words| words.first().is_some_and(|first| PROGRAMS.contains(&&**first)))
}

#[tokio::test]
async fn commands_that_are_not_run_name_only_what_exists() -> Result<()> {
    for page in Page::all() {
        let unrun = page.commands().into_iter().filter(|line| is_unrun(line));
        for line in unrun.chain(page.spans.into_iter().filter(|span| is_command(span))) {
            check(&line).await.with_context(|| format!("{}: `{line}`", page.name))?;
        }
    }
    let dockerfile = fs::read_to_string(checkout().join("deploy/Dockerfile"))?;
    let commands = |line| ["#   ", "RUN "].iter().find_map(|mark| str::strip_prefix(line, mark));
    for line in dockerfile.lines().filter_map(commands).filter(|it| is_unrun(it) || is_command(it))
    {
        check(line).await.with_context(|| format!("deploy/Dockerfile: `{line}`"))?;
    }
    Ok(())
}

#[tokio::test]
async fn a_command_that_names_something_else_fails_its_check() {
    for line in [
        "nova read --folow",
        "novad --stor x",
        "just relase",
        "just bench nothing",
        ".ci/run lint nothing",
        "cargo sim-tests",
        "cargo test --nothing",
        "cargo test -p nothing",
        "cargo test -p nova-suites --features minio,nothing",
        "cargo test -p nova-suites --test gate",
        "cargo install --locked s2-cli --version 0.1.0",
        "docker build --file Dockerfile .",
    ] {
        assert!(check(line).await.is_err(), "{line}");
    }
}

#[test]
fn no_command_hides_in_a_block_that_is_not_marked_sh() {
    for Page { name, blocks, .. } in Page::all() {
        for block in blocks.iter().filter(|block| !["sh", "text"].contains(&&*block.language)) {
            let is_shell = ["bash", "shell", "console"].contains(&&*block.language)
                || block.text.lines().any(|line| is_command(line) || line.starts_with("curl "));
            assert!(!is_shell, "{name}: mark this as `sh`, or as `text`:\n{}", block.text);
        }
    }
}

async fn check(line: &str) -> Result<()> {
    let words = words(line)?;
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let file = |name| fs::read_to_string(checkout().join(name));
    match words[..] {
        [program @ ("novad" | "nova"), ref arguments @ ..] => {
            parses(bin_dir()?.join(program), arguments).await?;
        }
        ["just", ref arguments @ ..] => {
            run("just", &[&["--dry-run"], arguments].concat()).await?;
            if let ["bench", arguments @ ..] = arguments {
                bench_parses(arguments).await?;
            }
        }
        [".ci/run", ref steps @ ..] => {
            let script = file(".ci/run")?;
            for step in steps {
                ensure!(script.contains(&format!("  {step}) ")), "there is no step {step}");
            }
        }
        // To ask these for help would build the simulator. The gate checks the flags.
        ["cargo", alias @ ("sim" | "sim-test"), ..] => {
            ensure!(
                file(".cargo/config.toml")?.contains(&format!("\n{alias} = ")),
                "no such alias"
            );
        }
        ["cargo", "install", .., "s2-cli", "--version", version] => {
            ensure!(
                file(".ci/s2-clients")?.contains(&format!("CLI={version}\n")),
                "CI has another"
            );
        }
        ["cargo", ref arguments @ ..] => {
            let mut halves = arguments.splitn(2, |word| *word == "--");
            let for_cargo = halves.next().unwrap_or_default();
            parses(env!("CARGO"), for_cargo).await?;
            is_in_workspace(for_cargo).await?;
            if for_cargo.contains(&"bench") {
                bench_parses(halves.next().unwrap_or_default()).await?;
            }
        }
        ["docker", "build", "--file", name, ..] => drop(file(name)?),
        _ => bail!("nothing checks this command"),
    }
    Ok(())
}

/// A program reports a bad argument that comes before `--help`.
async fn parses(program: impl AsRef<OsStr>, arguments: &[&str]) -> Result<()> {
    run(program, &[arguments, &["--help"]].concat()).await.map(drop)
}

async fn bench_parses(arguments: &[&str]) -> Result<()> {
    let mut before_blank = arguments.split(|word| word.starts_with(['<', '…']));
    parses(env!("CARGO_BIN_EXE_bench"), before_blank.next().unwrap_or_default()).await
}

/// The package, features and targets that a cargo command names.
async fn is_in_workspace(arguments: &[&str]) -> Result<()> {
    let values = |flags: &'static [&str]| {
        let pairs = arguments.windows(2).filter(move |pair| flags.contains(&pair[0]));
        pairs.flat_map(|pair| pair[1].split(','))
    };
    let metadata = run(env!("CARGO"), &["metadata", "--no-deps", "--format-version=1"]).await?;
    let metadata: Value = serde_json::from_slice(&metadata)?;
    let mut packages: Vec<_> = metadata["packages"].as_array().into_iter().flatten().collect();
    if let Some(name) = values(&["-p", "--package"]).next() {
        packages.retain(|package| package["name"] == name);
        ensure!(!packages.is_empty(), "there is no package {name}");
    }
    for name in values(&["--features"]) {
        let exists = packages.iter().any(|package| package["features"].get(name).is_some());
        ensure!(exists, "there is no feature {name}");
    }
    for name in values(&["--test", "--bin"]) {
        let mut targets = packages.iter().filter_map(|it| it["targets"].as_array()).flatten();
        ensure!(targets.any(|target| target["name"] == name), "there is no target {name}");
    }
    Ok(())
}

async fn run(program: impl AsRef<OsStr>, arguments: &[&str]) -> Result<Vec<u8>> {
    let mut program = command(program);
    program.args(arguments).envs(toolchain_variables()).current_dir(checkout());
    output(program).await
}
