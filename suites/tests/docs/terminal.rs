//! Types commands as a reader does: each once the one before has ended or has shown that it is up.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use nova_suites::process::command;
use nova_suites::{BIN_DIR_VARIABLE, PATIENCE, Process, Signal, bin_dir, eventually};
use rustix::process::{Pid, kill_process_group, test_kill_process_group};
use wildmatch::WildMatchPattern;

use crate::markdown::{Block, checkout};

/// Where programs are installed, inside the home folder.
pub const PROGRAMS: &str = ".local/bin";
/// Enough for a build on a busy machine.
const COMMAND_TIME_MAX: Duration = Duration::from_secs(900);

/// Commands that start stars, and what they show once those are up.
const STARS: &[(&str, &str)] = &[
    ("novad …--log-format json…", r#"…"message":"ready"…"#),
    ("novad…", "…: ready\n…"),
    ("cargo run …--bin novad…", "…: ready\n…"),
    ("just run…", "…: ready\n…"),
    ("just fleet…", "…: ready\n…: ready\n…: ready\n…"),
];
/// Commands that follow a stream, and what a reader waits for before Ctrl-C.
const FOLLOWERS: &[(&str, &str)] = &[
    ("curl …text/event-stream…/trades/eu/orders", r#"…data: {"seq_num":0,…"body":"buy"}…"#),
    ("nova read …--follow…", "buy\n1\n2\n…\n1000000\n"),
];

/// In a pattern, `…` stands for any text.
pub fn fits(pattern: &str, text: &str) -> bool {
    WildMatchPattern::<'…', '\0'>::new(pattern).matches(text)
}

/// The program and its arguments, without any variables that are set in front.
pub fn words(line: &str) -> Result<Vec<String>> {
    Ok(shell_words::split(line)?.into_iter().skip_while(|word| word.contains('=')).collect())
}

/// The value of the first pattern that the command fits.
pub fn look_up<T: Copy>(table: &[(&str, T)], line: &str) -> Result<Option<T>> {
    let line = words(line)?.join(" ");
    Ok(table.iter().find(|(pattern, _)| fits(pattern, &line)).map(|(_, value)| *value))
}

/// What cargo needs of our environment to reach its registry and to find its builds fresh.
pub fn toolchain_variables() -> BTreeMap<String, String> {
    let any = |patterns: &[&str], name: &str| patterns.iter().any(|pattern| fits(pattern, name));
    let mut variables: BTreeMap<_, _> = env::vars()
        .filter(|(name, _)| any(&["PATH", "CARGO…", "RUST…", "SSL_CERT_…", "CC", "CFLAGS"], name))
        .filter(|(name, _)| !any(&["CARGO_PKG_…", "CARGO_MANIFEST_…", "CARGO_BIN_…"], name))
        .collect();
    if let Some(home) = env::home_dir() {
        variables.entry("CARGO_HOME".into()).or_insert(format!("{}/.cargo", home.display()));
    }
    variables
}

pub struct Terminal {
    /// Carried from each command to the next, with `PWD`.
    pub variables: BTreeMap<String, String>,
    /// What the docs leave to the reader, and what this one types in its place.
    pub blanks: Vec<(&'static str, String)>,
    home: PathBuf,
    background: Vec<Process>,
    /// It runs on "in another terminal" until the next star is started.
    foreground: Option<Process>,
}

impl Terminal {
    pub fn open(home: &Path) -> Result<Self> {
        // Otherwise curl takes an error from the star for a success.
        fs::write(home.join(".curlrc"), "fail-with-body\nsilent\nshow-error\n")?;
        let folders = [home.join(PROGRAMS), checkout().join("suites/tests/docs/bin")];
        let path = env::var("PATH")?;
        let paths = [
            ("PATH", env::join_paths(folders.into_iter().chain(env::split_paths(&path)))?.into()),
            ("HOME", home.into()),
            ("PWD", home.into()),
            ("CHECKOUT", checkout().into()),
            ("JUST_JUSTFILE", checkout().join("justfile")),
            (BIN_DIR_VARIABLE, bin_dir()?.into()),
            ("CARGO", env!("CARGO").into()),
            ("CARGO_INSTALL_ROOT", home.join(".local")),
            // Compiled crates are shared with the workspace, whose own programs stay as they are.
            ("CARGO_BUILD_BUILD_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("")),
            ("CARGO_TARGET_DIR", home.join("target")),
        ];
        let mut variables = toolchain_variables();
        variables.extend(paths.map(|(name, path)| (name.into(), path.display().to_string())));
        variables.insert("CARGO_TERM_COLOR".into(), "never".into());
        variables.insert("AWS_EC2_METADATA_DISABLED".into(), "true".into());
        let (blanks, background) = (Vec::new(), Vec::new());
        Ok(Self { variables, blanks, home: home.into(), background, foreground: None })
    }

    pub fn fill_in(&self, text: &str) -> String {
        self.blanks.iter().fold(text.into(), |text, (blank, value)| text.replace(blank, value))
    }

    /// Gives what the block's commands print, without the logs of stars.
    pub async fn run_block(&mut self, block: &Block) -> Result<String> {
        let mut printed = String::new();
        for line in block.commands() {
            printed += &self.run(&line).await?;
        }
        Ok(printed)
    }

    pub async fn run(&mut self, line: &str) -> Result<String> {
        let line = &self.fill_in(line);
        if let Some(ready) = look_up(STARS, line)? {
            self.start_star(line, ready).await?;
            return Ok(String::new());
        }
        if let Some(shown) = look_up(FOLLOWERS, line)? {
            return stop(self.start(line, shown).await?).await;
        }
        if line.starts_with("nova inspect") {
            self.stop_stars().await?;
        }

        let mut shell = self.spawn(line, &format!("trap 'env -0 >~/.variables' EXIT; {line}"))?;
        let limit = if line.starts_with("cargo ") { COMMAND_TIME_MAX } else { PATIENCE * 2 };
        let status = shell.exited_within(limit).await?;
        ensure!(status.success(), "`{line}` ended with {status}:\n{}", shell.log());
        let variables = fs::read_to_string(self.home.join(".variables"))?;
        let variables = variables.split('\0').filter_map(|variable| variable.split_once('='));
        self.variables = variables.map(|(name, value)| (name.into(), value.into())).collect();
        Ok(shell.log())
    }

    async fn start_star(&mut self, line: &str, ready: &str) -> Result<()> {
        if let Some(line) = line.strip_suffix('&') {
            if let Some(star) = self.foreground.take() {
                stop(star).await?;
            }
            let star = self.start(line, ready).await?;
            self.background.push(star);
        } else {
            self.stop_stars().await?;
            self.foreground = Some(self.start(line, ready).await?);
        }
        Ok(())
    }

    /// It is an error if one has ended by itself.
    pub async fn stop_stars(&mut self) -> Result<()> {
        for star in self.background.drain(..).chain(self.foreground.take()) {
            stop(star).await?;
        }
        Ok(())
    }

    async fn start(&self, line: &str, shown: &str) -> Result<Process> {
        let mut shell = self.spawn(line, line)?;
        eventually(&format!("`{line}` to show {shown:?}"), || {
            let settled = fits(shown, &shell.log()) || !shell.is_running();
            async move { settled.then_some(()).context("it has not") }
        })
        .await?;
        shell.ensure_running()?;
        Ok(shell)
    }

    fn spawn(&self, line: &str, script: &str) -> Result<Process> {
        let mut bash = command("bash");
        bash.args(["-o", "allexport", "-o", "errexit", "-o", "pipefail", "-c", script]);
        bash.envs(&self.variables).current_dir(&self.variables["PWD"]).process_group(0);
        Process::spawn(format!("`{line}`"), bash)
    }
}

/// Ends a command with all that it has started, and gives what it printed.
async fn stop(mut shell: Process) -> Result<String> {
    shell.ensure_running()?;
    let group = Pid::from_raw(shell.pid().try_into()?).context("a child's pid is not 0")?;
    kill_process_group(group, Signal::TERM)?;
    shell.exited_within(PATIENCE).await?;
    eventually("a command's children to end", || async {
        test_kill_process_group(group).err().context("some are left")
    })
    .await?;
    Ok(shell.log())
}
