//! The first thing that a user tries.

use std::io::Write;

use anyhow::{Result, ensure};
use nova_client::Class;
use nova_suites::process::output;
use nova_suites::testbed::BUCKET;

use crate::backend::Backend;
use crate::log::{self, Log};

const FILE_BYTES: usize = 100_000_000;

crate::on_each_backend!(a_text_file_of_100_mb_survives_kill_9);

async fn a_text_file_of_100_mb_survives_kill_9(backend: Backend) -> Result<()> {
    let (path, text) = (backend.scratch.path().join("upload.txt"), text()?);
    std::fs::write(&path, &text)?;
    let mut star = backend.star().start().await?;
    log::create_bucket(&star).await?;
    Log::create(&star, "eu/orders", Class::Standard).await?;

    let target = ["--bucket", BUCKET, "--key", "eu/orders"];
    let mut append = star.nova()?;
    append.arg("append").args(target).arg(path);
    output(append).await?;
    star.restart().await?;

    let mut read = star.nova()?;
    read.arg("read").args(target);
    let read = output(read).await?;
    ensure!(read == text, "{} bytes came back, and they differ from the file", read.len());
    star.terminate().await?;
    backend.check_sound().await.map(drop)
}

/// Numbered lines of every length up to 600 bytes, and some empty ones.
fn text() -> Result<Vec<u8>> {
    let (filler, mut text) = ("naïve 日本 ".repeat(43), Vec::with_capacity(FILE_BYTES + 1000));
    for number in 0_usize.. {
        match number % 1000 {
            _ if text.len() >= FILE_BYTES => break,
            0 => writeln!(text)?,
            _ => {
                writeln!(text, "{number} {}", &filler[..filler.floor_char_boundary(number % 599)])?
            }
        }
    }
    Ok(text)
}
