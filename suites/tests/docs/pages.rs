//! Each page's `sh` blocks, from top to bottom, in a new home folder.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Result, ensure};
use nova_suites::tls::Authority;
use nova_suites::{ACCESS_KEY, Minio, SECRET_KEY, bin_dir};

use crate::install;
use crate::markdown::{Block, Page};
use crate::network::privately;
use crate::terminal::{PROGRAMS, Terminal, fits};
use crate::unrun::is_unrun;

/// What a page takes for granted.
const GIVEN: &[(&str, &str)] = &[
    ("docs/api.md", "novad --dev &"),
    ("docs/classes.md", "novad --dev --s3-express-buckets a=fast-a,b=fast-b &"),
    ("docs/cli.md", "export NOVA_TOKEN=the-root-token"),
    ("docs/cli.md", "NOVA_AUTH_TOKEN=$NOVA_TOKEN novad &"),
    ("docs/cli.md", "seq 3 > orders.txt"),
];
const BUCKETS: &[&str] = &[
    "bucket",
    "fast-a",
    "fast-b",
    "fast-c",
    "logs",
    "logs--use1-az4--x-s3",
    "logs--use1-az5--x-s3",
    "logs--use1-az6--x-s3",
];

#[tokio::test]
async fn every_page_does_what_it_says() -> Result<()> {
    let mut failures = Vec::new();
    for page in Page::all() {
        if install::PAGES.contains(&&*page.name) || page.commands().iter().all(|it| is_unrun(it)) {
            continue;
        }
        // The README's reader has installed nothing yet.
        let prepare = async |home: &Path| match &*page.name {
            "README.md" => Ok(()),
            _ => link_programs(home),
        };
        let outcome = privately(&page.name, prepare, async |home| read(&page, home).await).await;
        failures.extend(outcome.err().map(|error| format!("{error:#}")));
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n\n"));
    Ok(())
}

pub fn link_programs(home: &Path) -> Result<()> {
    fs::create_dir_all(home.join(PROGRAMS))?;
    for program in ["novad", "nova"] {
        symlink(bin_dir()?.join(program), home.join(PROGRAMS).join(program))?;
    }
    Ok(())
}

async fn read(page: &Page, home: &Path) -> Result<()> {
    let mut terminal = Terminal::open(home)?;
    terminal.blanks.push(("NOVA_AUTH_TOKEN=…", "NOVA_AUTH_TOKEN=the-root-token".into()));
    write_certificates(home)?;
    let on_s3 = page.commands().iter().any(|line| line.contains("s3://"));
    let _minio = if on_s3 { Some(start_minio(&mut terminal).await?) } else { None };
    for (_, line) in GIVEN.iter().filter(|(name, _)| *name == page.name) {
        terminal.run(line).await?;
    }
    follow(&mut terminal, &page.blocks).await
}

/// A `text` block that comes next after an `sh` block is all that it prints.
pub async fn follow(terminal: &mut Terminal, blocks: &[Block]) -> Result<()> {
    for (index, block) in blocks.iter().enumerate() {
        let lines: Vec<_> = block.commands().into_iter().filter(|line| !is_unrun(line)).collect();
        let mut printed = String::new();
        for line in &lines {
            printed += &terminal.run(line).await?;
        }
        let shown = blocks.get(index + 1).filter(|it| it.language == "text" && !lines.is_empty());
        if let Some(Block { text, .. }) = shown {
            let same = fits(text.trim_end(), printed.trim_end());
            ensure!(same, "{lines:?} printed\n{printed}\nwhere the page shows\n{text}");
        }
    }
    terminal.stop_stars().await
}

fn write_certificates(home: &Path) -> Result<()> {
    let authority = Authority::new()?;
    let star = authority.issue(&["nova.example.com", "stars.internal"])?;
    fs::write(home.join("star.pem"), star.certificate)?;
    fs::write(home.join("star.key"), star.key)?;
    Ok(fs::write(home.join("ca.pem"), authority.pem())?)
}

async fn start_minio(terminal: &mut Terminal) -> Result<Minio> {
    let minio = Minio::start(BUCKETS).await?;
    let variables = minio.s3.environment().into_iter();
    terminal.variables.extend(variables.map(|(name, value)| (name.into(), value)));
    terminal.blanks.extend([
        ("AWS_ACCESS_KEY_ID=…", format!("AWS_ACCESS_KEY_ID={ACCESS_KEY}")),
        ("AWS_SECRET_ACCESS_KEY=…", format!("AWS_SECRET_ACCESS_KEY={SECRET_KEY}")),
        ("http://127.0.0.1:9000", minio.s3.url()),
    ]);
    Ok(minio)
}
