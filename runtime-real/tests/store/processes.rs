//! A directory shared by processes, which race, freeze and die.
//!
//! Each test runs its own program again as the other processes. They share a log: an object to
//! which each adds a line by compare-and-set, so that a lost update is a missing line.

use std::io::{BufRead, BufReader, Lines};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use nova_star::ports::Put;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::contract::Bucket;
use crate::directory::{entries, open};

const FOLDER_VARIABLE: &str = "NOVA_TEST_SHARED_FOLDER";
const LOG: &str = "chains/0";
const STORED: &str = "stored ";

async fn try_to_add(bucket: &Bucket, line: &str) -> bool {
    let current = bucket.get(LOG, None).await;
    let lines = current.as_ref().map_or("", |object| str::from_utf8(&object.bytes).unwrap());
    let replaces = current.as_ref().map(|object| &object.version);
    bucket.put(LOG, &format!("{lines}{line}\n"), replaces).await != Put::Refused
}

/// In another process this adds lines until it is killed, or finds that nobody is listening.
async fn write_if_child() {
    let Some(folder) = std::env::var_os(FOLDER_VARIABLE) else { return };
    let bucket = Bucket(open(folder.as_ref()).standard());
    for number in 0.. {
        let line = format!("{}-{number}", std::process::id());
        if try_to_add(&bucket, &line).await {
            println!("{STORED}{line}");
        }
    }
}

struct Writer {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Writer {
    fn start(test: &str, folder: &Path) -> Self {
        let mut child = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "--no-capture", &format!("processes::{test}")])
            .env(FOLDER_VARIABLE, folder)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    /// The next line that it was told is stored.
    fn stored(&mut self) -> Option<String> {
        self.output.find_map(|line| Some(line.unwrap().split_once(STORED)?.1.to_owned()))
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    fn freeze(&self) {
        self.signal(Signal::STOP);
        let status = waitpid(Some(Pid::from_child(&self.child)), WaitOptions::UNTRACED).unwrap();
        assert!(status.is_some_and(|(_, status)| status.stopped()));
    }

    /// Gives the stored lines that have not been taken yet.
    fn kill(mut self) -> Vec<String> {
        assert_eq!(self.child.try_wait().unwrap(), None, "a writer failed");
        self.signal(Signal::KILL);
        std::iter::from_fn(|| self.stored()).collect()
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

async fn assert_each_is_logged_once(bucket: &Bucket, stored: &[String]) {
    let log = bucket.bytes(LOG).await.unwrap();
    for line in stored {
        let copies = str::from_utf8(&log).unwrap().lines().filter(|logged| logged == line).count();
        assert_eq!(copies, 1, "{line}");
    }
}

#[tokio::test]
async fn racers_lose_no_update_and_leave_nothing_when_killed() {
    write_if_child().await;
    let folder = tempfile::tempdir().unwrap();
    let start =
        || Writer::start("racers_lose_no_update_and_leave_nothing_when_killed", folder.path());
    let mut writers = [start(), start(), start(), start()];
    let mut stored = Vec::new();
    for writer in &mut writers {
        stored.extend((0..50).map(|_| writer.stored().expect("a writer failed")));
    }
    stored.extend(writers.into_iter().flat_map(Writer::kill));

    let bucket = Bucket(open(folder.path()).standard());
    assert_each_is_logged_once(&bucket, &stored).await;
    bucket.0.delete(&[LOG.to_owned()]).await.unwrap();
    assert_eq!(entries(&folder.path().join("_writes")), [""; 0]);
}

#[tokio::test]
async fn a_frozen_writer_holds_nobody_up_and_overwrites_nothing() {
    write_if_child().await;
    let folder = tempfile::tempdir().unwrap();
    let bucket = Bucket(open(folder.path()).standard());
    let mut writer =
        Writer::start("a_frozen_writer_holds_nobody_up_and_overwrites_nothing", folder.path());
    let mut stored = Vec::new();
    for round in 0..200 {
        stored.push(writer.stored().expect("the writer failed"));
        // Catches it at a different step of its write each time.
        std::thread::sleep(Duration::from_micros(round * 7));
        writer.freeze();
        let line = format!("successor-{round}");
        assert!(try_to_add(&bucket, &line).await, "nobody else was running");
        stored.push(line);
        writer.signal(Signal::CONT);
    }
    stored.extend(writer.kill());
    assert_each_is_logged_once(&bucket, &stored).await;
}
