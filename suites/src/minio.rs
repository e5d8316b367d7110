//! A MinIO server of our own.

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::http::Http;
use crate::process::command;
use crate::{ACCESS_KEY, Port, Process, S3, SECRET_KEY, scratch_dir};

pub struct Minio {
    pub s3: S3,
    pub process: Process,
    // After the process, so that it is dead before its files go.
    _data: TempDir,
    _port: Port,
}

impl Minio {
    /// Starts the `minio` on `PATH`, and makes these buckets.
    pub async fn start(buckets: &[&str]) -> Result<Self> {
        let (data, port) = (scratch_dir()?, Port::reserve()?);
        let mut minio = command("minio");
        minio.args(["server", "--quiet", "--address", &port.address().to_string()]);
        minio.arg("--certs-dir").arg(data.path().join("certs")).arg(data.path().join("drive"));
        minio.env("HOME", data.path()).envs([
            ("MINIO_ROOT_USER", ACCESS_KEY),
            ("MINIO_ROOT_PASSWORD", SECRET_KEY),
            ("MINIO_UPDATE", "off"),
            ("MINIO_BROWSER", "off"),
            // It keeps deleted objects for five minutes otherwise, which a long run has no room for.
            ("MINIO_API_DELETE_CLEANUP_INTERVAL", "30s"),
        ]);
        let mut process = Process::spawn("minio", minio)?;

        let (s3, http) = (S3::at(port.address()), Http::default());
        let health = format!("{}/minio/health/cluster", s3.url());
        process
            .wait_until("be healthy", || http.get(&health))
            .await
            .context("this needs `minio` on PATH (conda-forge has it as minio-server)")?;
        for bucket in buckets {
            s3.make_bucket(bucket).await?;
        }
        Ok(Self { s3, process, _data: data, _port: port })
    }
}
