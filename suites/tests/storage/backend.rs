//! A store that a test can start stars on, look into and damage.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use nova_engine::format::envelope::{self, Kind};
use nova_runtime_real::store;
use nova_star::ports::{ListRequest, Put, Store};
use nova_suites::testbed::{STANDARD_BUCKET, ZONES};
use nova_suites::{Minio, NovadOptions, nova, scratch_dir};
use serde_json::Value;
use tempfile::TempDir;

pub struct Backend {
    pub minio: Option<Minio>,
    /// Has the store in it, unless that is on MinIO, and room for a test's own files.
    pub scratch: TempDir,
}

/// What `nova inspect` said.
pub struct Inspection {
    pub passed: bool,
    pub report: Value,
    pub stderr: String,
}

impl Inspection {
    /// What is wrong with the object, if the inspection failed and named it.
    pub fn problem(&self, bucket: &str, name: &str) -> Result<&str> {
        let names_it = |object: &str| {
            object.contains(name) && (bucket == STANDARD_BUCKET || object.contains(bucket))
        };
        let mut damage = self.report["damage"].as_array().into_iter().flatten();
        let fault = damage.find(|fault| fault["object"].as_str().is_some_and(names_it));
        let problem = fault.and_then(|fault| fault["problem"].as_str()).filter(|_| !self.passed);
        problem.with_context(|| {
            format!(
                "inspect does not name {name} in {bucket}: {} {}",
                self.report["damage"], self.stderr
            )
        })
    }
}

impl Backend {
    pub async fn directory() -> Result<Self> {
        Ok(Self { minio: None, scratch: scratch_dir()? })
    }

    #[cfg(feature = "minio")]
    pub async fn minio() -> Result<Self> {
        let minio = Minio::start(&[&[STANDARD_BUCKET], &ZONES[..]].concat()).await?;
        Ok(Self { minio: Some(minio), scratch: scratch_dir()? })
    }

    pub fn folder(&self) -> PathBuf {
        self.scratch.path().join("store")
    }

    fn spec(&self) -> String {
        match self.minio {
            Some(_) => format!("s3://{STANDARD_BUCKET}/nova"),
            None => self.folder().display().to_string(),
        }
    }

    fn environment(&self) -> Vec<(&'static str, String)> {
        self.minio.iter().flat_map(|minio| minio.s3.environment()).collect()
    }

    /// A star that serves only Standard, and does not make a test wait for its flights.
    pub fn star(&self) -> NovadOptions {
        let options = NovadOptions::default().flag("--store", self.spec());
        let variables = self.environment().into_iter();
        let options =
            variables.fold(options, |options, (name, value)| options.variable(name, value));
        options.flag("--s3-flush-interval", "1ms")
    }

    /// A star in the first of three zones, which have these buckets.
    pub fn express_star(&self, buckets: [&str; 3]) -> NovadOptions {
        with_zones(self.star(), buckets)
    }

    pub fn bucket(&self, name: &str) -> Result<Objects> {
        let variables = self.environment().into_iter().map(|(name, value)| (name.into(), value));
        let stores = store::open_with_variables(&self.spec().parse()?, variables)?;
        Ok(Objects(if name == STANDARD_BUCKET {
            stores.standard()
        } else {
            stores.express(name)?
        }))
    }

    pub async fn make_bucket(&self, name: &str) -> Result<()> {
        match &self.minio {
            Some(minio) => minio.s3.make_bucket(name).await,
            None => Ok(std::fs::create_dir_all(self.folder().join("_express").join(name))?),
        }
    }

    pub async fn lose_bucket(&self, name: &str) -> Result<()> {
        match &self.minio {
            // A copy that is still on its way can refill the bucket.
            Some(minio) => nova_suites::eventually(name, || minio.s3.remove_bucket(name)).await,
            None => {
                let lost = tempfile::tempdir_in(self.scratch.path())?.keep();
                Ok(std::fs::rename(self.folder().join("_express").join(name), lost)?)
            }
        }
    }

    pub async fn inspect(&self) -> Result<Inspection> {
        let mut command = tokio::process::Command::from(nova()?);
        command.args(["inspect", "--format", "json", "--store", &self.spec()]);
        let output = command.envs(self.environment()).output().await?;
        Ok(Inspection {
            passed: output.status.success(),
            report: serde_json::from_slice(&output.stdout).unwrap_or_default(),
            stderr: String::from_utf8(output.stderr)?,
        })
    }

    /// Gives the report. No star may be running.
    pub async fn check_sound(&self) -> Result<Value> {
        let Inspection { passed, report, stderr } = self.inspect().await?;
        ensure!(passed && report["damage"] == Value::Array(vec![]), "{stderr}\n{report:#}");
        Ok(report)
    }
}

/// The deadline is long so that a loaded machine does not miss it.
pub fn with_zones(options: NovadOptions, buckets: [&str; 3]) -> NovadOptions {
    let pairs: Vec<_> =
        ZONES.iter().zip(buckets).map(|(zone, name)| format!("{zone}={name}")).collect();
    options
        .flag("--s3-express-buckets", pairs.join(","))
        .flag("--zone", ZONES[0])
        .variable("NOVA_PUBLISH_DEADLINE", "20s")
}

/// Makes a star settle each flight almost at once.
pub fn settling(options: NovadOptions) -> NovadOptions {
    options.flag("--denorm-age-cap", "100ms").flag("--express-denorm-age-cap", "100ms")
}

pub struct Objects(pub Arc<dyn Store>);

impl Objects {
    pub async fn names(&self, prefix: &str) -> Result<Vec<String>> {
        let request = ListRequest { prefix: prefix.into(), limit: 1000, ..ListRequest::default() };
        let page = self.0.list(&request).await?;
        ensure!(page.next.is_none(), "{prefix} has more than a page");
        Ok(page.objects.into_iter().map(|object| object.name).collect())
    }

    /// The objects under `prefix` that have `text` in them.
    pub async fn holding(&self, prefix: &str, text: &[u8]) -> Result<Vec<String>> {
        self.matching(prefix, |bytes| position(bytes, text).is_some()).await
    }

    pub async fn of_kind(&self, prefix: &str, kind: Kind) -> Result<Vec<String>> {
        self.matching(prefix, |bytes| envelope::unwrap(kind, bytes).is_ok()).await
    }

    async fn matching(&self, prefix: &str, matches: impl Fn(&[u8]) -> bool) -> Result<Vec<String>> {
        let mut matching = Vec::new();
        for name in self.names(prefix).await? {
            if self.0.get(&name, None).await?.is_some_and(|object| matches(&object.bytes)) {
                matching.push(name);
            }
        }
        Ok(matching)
    }

    pub async fn edit(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        let object = self.0.get(name, None).await?.with_context(|| format!("{name} is missing"))?;
        let mut bytes = Vec::from(object.bytes);
        change(&mut bytes);
        let put = self.0.put(name, vec![Bytes::from(bytes)], Some(&object.version)).await?;
        ensure!(put != Put::Refused, "{name} changed meanwhile");
        Ok(())
    }
}

pub fn position(bytes: &[u8], text: &[u8]) -> Option<usize> {
    bytes.windows(text.len()).position(|window| window == text)
}
