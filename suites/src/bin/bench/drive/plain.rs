//! What a store does with no server in front of it: the limit beside a throughput figure.

use std::io::Write;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use nova_suites::S3;

use crate::report::MIB;

const BUCKET: &str = "plain";

/// Objects of one size, written and then read, several at a time.
pub struct Plain {
    pub bytes: usize,
    pub object_bytes: usize,
    pub at_once: usize,
}

/// In MiB/s.
pub struct Limits {
    pub put: f64,
    pub get: f64,
}

impl Plain {
    /// Objects as large as nova's largest.
    pub fn bulk(bytes: usize) -> Self {
        Self { bytes, object_bytes: 8 << 20, at_once: 8 }
    }

    pub async fn on_s3(&self, s3: &S3) -> Result<Limits> {
        s3.make_bucket(BUCKET).await?;
        let object = self.object();
        let put = self.rate(async |name| s3.put(BUCKET, &name, object.clone()).await).await?;
        let get = self.rate(async |name| self.check(&s3.get(BUCKET, &name).await?)).await?;
        s3.remove_bucket(BUCKET).await?;
        Ok(Limits { put, get })
    }

    /// Each file is synced.
    pub async fn on_directory(&self, parent: &Path) -> Result<Limits> {
        let (folder, object) = (tempfile::tempdir_in(parent)?, self.object());
        let write = async |name| {
            let (path, object) = (folder.path().join(name), object.clone());
            let write = move || {
                let mut file = std::fs::File::create(path)?;
                file.write_all(&object).and_then(|()| file.sync_all())
            };
            Ok(tokio::task::spawn_blocking(write).await??)
        };
        let read = async |name| self.check(&tokio::fs::read(folder.path().join(name)).await?);
        Ok(Limits { put: self.rate(write).await?, get: self.rate(read).await? })
    }

    fn object(&self) -> Bytes {
        let mut object = vec![0; self.object_bytes];
        rand::fill(&mut object[..]);
        object.into()
    }

    fn check(&self, object: &[u8]) -> Result<()> {
        ensure!(object.len() == self.object_bytes, "an object has {} bytes", object.len());
        Ok(())
    }

    async fn rate(&self, request: impl AsyncFn(String) -> Result<()>) -> Result<f64> {
        let (objects, began) = (self.bytes.div_ceil(self.object_bytes), Instant::now());
        let requests = stream::iter(0..objects).map(|number| request(number.to_string()));
        requests.buffer_unordered(self.at_once).try_collect::<()>().await?;
        Ok((objects * self.object_bytes) as f64 / MIB / began.elapsed().as_secs_f64())
    }
}
