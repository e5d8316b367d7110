//! The command line rides through failovers.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use nova_client::Class;
use nova_suites::testbed::BUCKET;
use nova_suites::{Novad, PATIENCE, Shape, alone, nova, process, streams};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

const KILLS: usize = 6;
const LINES_PER_WRITE: usize = 200;

/// The file goes in through a pipe, so that the upload lasts as long as the kills do.
#[tokio::test(flavor = "multi_thread")]
async fn a_file_uploaded_while_stars_are_killed_reads_back_identical() -> Result<()> {
    let _alone = alone().await;
    let mut testbed = Shape::stars(3).start().await?;
    streams::create(&testbed.client()?, 0..1, Class::Standard).await?;
    let endpoints = testbed.stars.iter().map(Novad::url).collect::<Vec<_>>().join(",");
    let command = |verb| {
        let mut command = Command::from(nova()?);
        command.env("NOVA_ENDPOINT", &endpoints).kill_on_drop(true);
        command.args([verb, "--bucket", BUCKET, "--key", &streams::key(0)]);
        anyhow::Ok(command)
    };
    let mut upload = command("append")?.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let mut pipe = upload.stdin.take().context("no pipe")?;

    let done = watch::Sender::new(false);
    let feed = async {
        let (mut file, mut lines) = (Vec::new(), 0);
        while !*done.borrow() {
            let line = |number| format!("{number} {}\n", "-".repeat(number % 200));
            let text: String = (lines..lines + LINES_PER_WRITE).map(line).collect();
            if pipe.write_all(text.as_bytes()).await.is_err() {
                break;
            }
            file.extend(text.bytes());
            lines += LINES_PER_WRITE;
            sleep(Duration::from_millis(20)).await;
        }
        drop(pipe);
        Ok(file)
    };
    let kill = async {
        for turn in 0..KILLS {
            sleep(Duration::from_secs(2)).await;
            // Every other victim is the holder. The rest may be the star that forwards to it.
            let chains = testbed.balanced(Class::Standard).await?;
            let used = chains.iter().max_by_key(|chain| chain.backlog_bytes + chain.pack_bytes);
            let holder = testbed.holder_of(used.context("no chain")?)?;
            testbed.stars[if turn % 2 == 0 { holder } else { turn / 2 }].restart().await?;
        }
        done.send_replace(true);
        anyhow::Ok(())
    };
    let (file, ()) = tokio::try_join!(feed, kill)?;

    let upload = timeout(PATIENCE, upload.wait_with_output()).await??;
    assert!(upload.status.success(), "{}", String::from_utf8_lossy(&upload.stderr));
    let read = process::output(command("read")?).await?;
    assert!(read == file, "{} bytes went in, and {} came out", file.len(), read.len());
    Ok(())
}
