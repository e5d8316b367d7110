//! Running `nova`.

use std::process::Stdio;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::harness::{Novad, soon};

/// `nova`, pointed at some stars. In a command, words are split at spaces, and `@` stands for the
/// stream `demo/s`.
pub struct Nova {
    variables: Vec<(&'static str, String)>,
}

pub struct Running(pub Child);

#[derive(Debug)]
pub struct Ended {
    pub status: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

/// A star in memory with the empty stream `demo/s`.
pub async fn dev() -> (Novad, Nova) {
    let star = Novad::dev(&[]).await;
    let nova = Nova::at(&[&star]);
    (star, nova)
}

/// Stars that share a directory, with the empty stream `demo/s`.
pub async fn fleet<const STARS: usize>(store: &tempfile::TempDir) -> [Novad; STARS] {
    let mut stars = Vec::new();
    for _ in 0..STARS {
        stars.push(Novad::on_directory(store.path(), &[]).await);
    }
    Nova::at(&[&stars[0]]).text("bucket create demo").await;
    stars[0].create("s").await;
    stars.try_into().ok().unwrap()
}

impl Nova {
    pub fn at(stars: &[&Novad]) -> Self {
        let urls: Vec<_> = stars.iter().map(|star| format!("http://{}", star.address)).collect();
        Self { variables: vec![("NOVA_ENDPOINT", urls.join(","))] }
    }

    pub fn with(&self, variable: &'static str, value: &str) -> Self {
        Self { variables: [&self.variables[..], &[(variable, value.into())]].concat() }
    }

    pub fn spawn(&self, words: &str) -> Running {
        let mut command = Command::from(nova_suites::process::command(env!("CARGO_BIN_EXE_nova")));
        command.args(words.replace('@', "--bucket demo --key s").split(' '));
        command.envs(self.variables.clone()).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Running(command.spawn().unwrap())
    }

    pub async fn pipe(&self, input: impl AsRef<[u8]>, words: &str) -> Ended {
        let mut running = self.spawn(words);
        let mut stdin = running.0.stdin.take().unwrap();
        // A command that refuses its input does not read all of it.
        let write = async move { drop(stdin.write_all(input.as_ref()).await) };
        tokio::join!(write, running.end()).1
    }

    pub async fn run(&self, words: &str) -> Ended {
        self.pipe("", words).await
    }

    pub async fn text(&self, words: &str) -> String {
        self.run(words).await.text()
    }

    pub async fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{words} --format json")).await).unwrap()
    }
}

impl Running {
    pub async fn write(&mut self, input: impl AsRef<[u8]>) {
        soon(self.0.stdin.as_mut().unwrap().write_all(input.as_ref())).await.unwrap();
    }

    pub fn lines(&mut self) -> Lines<BufReader<ChildStdout>> {
        BufReader::new(self.0.stdout.take().unwrap()).lines()
    }

    /// Closes its input, unless that was taken, and waits for the exit.
    pub async fn end(self) -> Ended {
        let output = soon(self.0.wait_with_output()).await.unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        Ended { status: output.status.code(), stdout: output.stdout, stderr }
    }
}

impl Ended {
    /// Of a success, which says nothing on a standard error that is not a terminal.
    #[track_caller]
    pub fn bytes(self) -> Vec<u8> {
        assert_eq!((self.status, &*self.stderr), (Some(0), ""));
        self.stdout
    }

    #[track_caller]
    pub fn text(self) -> String {
        String::from_utf8(self.bytes()).unwrap()
    }

    #[track_caller]
    pub fn fails_with(&self, causes: &[&str]) {
        assert!(matches!(self.status, Some(1 | 2)), "{:?}: {}", self.status, self.stderr);
        for cause in causes {
            assert!(self.stderr.contains(cause), "{:?} lacks {cause:?}", self.stderr);
        }
    }
}

pub fn numbered_lines(numbers: std::ops::Range<u64>) -> String {
    numbers.map(|number| format!("line {number}\n")).collect()
}
