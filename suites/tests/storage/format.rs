//! The fixture with one object changed: to a format from the future, or to a damaged one.

use anyhow::{Context, Result, ensure};
use nova_engine::format::envelope::Kind;
use nova_suites::PATIENCE;
use nova_suites::testbed::{STANDARD_BUCKET, ZONES};

use crate::backend::{Backend, settling};
use crate::fixture::{check_every_record, copy_of_fixture};
use crate::log::corrupt_message;

const REFUSAL: &str = "format version 99";

/// Gives the last object of its kind a sound header with another version, and gives its name.
async fn from_the_future(prefix: &str, kind: Kind) -> Result<(Backend, String)> {
    let backend = copy_of_fixture().await?;
    let objects = backend.bucket(STANDARD_BUCKET)?;
    let name = objects.of_kind(prefix, kind).await?.pop().context("the fixture has none")?;
    let change = |bytes: &mut Vec<u8>| {
        bytes[8..10].copy_from_slice(&99_u16.to_le_bytes());
        let end = 16 + u32::from_le_bytes(bytes[12..16].try_into().unwrap()) as usize;
        let checksum = crc_fast::crc32_iscsi(&bytes[8..end]);
        bytes[4..8].copy_from_slice(&checksum.to_le_bytes());
    };
    objects.edit(&name, change).await?;
    let inspection = backend.inspect().await?;
    ensure!(!inspection.passed && inspection.stderr.contains(REFUSAL), "{}", inspection.stderr);
    Ok((backend, name))
}

#[tokio::test]
async fn a_star_refuses_to_start_on_a_newer_store() -> Result<()> {
    let (backend, _) = from_the_future("fleet", Kind::Document).await?;
    let before = backend.bucket(STANDARD_BUCKET)?.names("").await?;
    let mut star = backend.express_star(ZONES).spawn()?;
    assert_eq!(star.exited_within(PATIENCE).await?.code(), Some(1));
    ensure!(star.log().contains(REFUSAL));
    assert_eq!(backend.bucket(STANDARD_BUCKET)?.names("").await?, before);
    Ok(())
}

#[tokio::test]
async fn a_newer_object_is_refused_by_name_and_left_alone() -> Result<()> {
    for (prefix, kind) in [
        ("chains/", Kind::Document),
        ("streams/", Kind::Document),
        ("slots/", Kind::Runs),
        ("segments/", Kind::IndexPage),
    ] {
        let (backend, name) = from_the_future(prefix, kind).await?;
        let options = settling(backend.express_star(ZONES)).flag("--audit-interval", "50ms");
        let mut star = options.start().await?;
        let error = check_every_record(&star).await.err().context("it was read")?;
        let message = corrupt_message(error)?;
        ensure!(message.contains(&name) && message.contains(REFUSAL), "{name}: {message}");
        star.terminate().await?;
        ensure!(backend.inspect().await?.problem(STANDARD_BUCKET, &name)?.contains(REFUSAL));
    }
    Ok(())
}

#[tokio::test]
async fn inspect_names_any_object_that_is_damaged_anywhere() -> Result<()> {
    type Harm = fn(&mut Vec<u8>);
    let harms: [(&str, Harm); 4] = [
        ("a bit of its version", |bytes| bytes[8] ^= 2),
        ("its last bit", |bytes| *bytes.last_mut().unwrap() ^= 0x80),
        ("its last byte cut", |bytes| bytes.truncate(bytes.len() - 1)),
        ("all but a header cut", |bytes| bytes.truncate(16.min(bytes.len() - 1))),
    ];
    let backend = copy_of_fixture().await?;
    let garbage = backend.check_sound().await?["garbage"].to_string();
    let mut missed = Vec::new();
    for bucket in [STANDARD_BUCKET, ZONES[1]] {
        let objects = backend.bucket(bucket)?;
        for name in objects.names("").await?.iter().filter(|name| !garbage.contains(*name)) {
            for (harm, apply) in harms {
                let mut sound = Vec::new();
                let damage = |bytes: &mut Vec<u8>| {
                    sound.clone_from(bytes);
                    apply(bytes);
                };
                objects.edit(name, damage).await?;
                if let Err(error) = backend.inspect().await?.problem(bucket, name) {
                    missed.push(format!("{harm}: {error}"));
                }
                objects.edit(name, |bytes| *bytes = sound).await?;
            }
        }
    }
    ensure!(missed.is_empty(), "{}", missed.join("\n"));
    Ok(())
}
