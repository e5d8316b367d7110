//! A small S3 client that shares no code with nova's, to set a store up and look inside it.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use hyper::Method;
use rusty_s3::actions::ListObjectsV2;
use rusty_s3::{Bucket, Credentials, S3Action, UrlStyle};

use crate::http::Http;

pub const ACCESS_KEY: &str = "novatest";
pub const SECRET_KEY: &str = "novatest-secret";
pub const REGION: &str = "us-east-1";
const URL_LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredObject {
    pub name: String,
    pub size: u64,
}

/// A loopback endpoint, MinIO's or a proxy's, with the dummy credentials.
#[derive(Clone)]
pub struct S3 {
    address: SocketAddr,
    credentials: Credentials,
    http: Http,
}

impl S3 {
    pub(crate) fn at(address: SocketAddr) -> Self {
        let credentials = Credentials::new(ACCESS_KEY, SECRET_KEY);
        Self { address, credentials, http: Http::default() }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// What a child needs to use this endpoint. With keys set, it asks no metadata service for any.
    pub fn environment(&self) -> Vec<(&'static str, String)> {
        vec![
            ("AWS_ACCESS_KEY_ID", ACCESS_KEY.into()),
            ("AWS_SECRET_ACCESS_KEY", SECRET_KEY.into()),
            ("AWS_REGION", REGION.into()),
            ("AWS_ENDPOINT", self.url()),
            ("AWS_ALLOW_HTTP", "true".into()),
        ]
    }

    pub async fn make_bucket(&self, bucket: &str) -> Result<()> {
        let url = self.bucket(bucket)?.create_bucket(&self.credentials).sign(URL_LIFETIME);
        self.http.call(Method::PUT, url.as_str(), "").await.map(drop)
    }

    /// Deletes the bucket and all that is in it.
    pub async fn remove_bucket(&self, bucket: &str) -> Result<()> {
        for object in self.list(bucket, "").await? {
            self.delete(bucket, &object.name).await?;
        }
        let url = self.bucket(bucket)?.delete_bucket(&self.credentials).sign(URL_LIFETIME);
        self.http.call(Method::DELETE, url.as_str(), "").await.map(drop)
    }

    pub async fn get(&self, bucket: &str, name: &str) -> Result<Bytes> {
        let url = self.bucket(bucket)?.get_object(Some(&self.credentials), name).sign(URL_LIFETIME);
        self.http.get(url.as_str()).await
    }

    /// Writes without a condition.
    pub async fn put(&self, bucket: &str, name: &str, bytes: impl Into<Bytes>) -> Result<()> {
        self.http.call(Method::PUT, &self.put_url(bucket, name)?, bytes).await.map(drop)
    }

    /// A signed URL that takes a PUT with any headers.
    pub fn put_url(&self, bucket: &str, name: &str) -> Result<String> {
        Ok(self.bucket(bucket)?.put_object(Some(&self.credentials), name).sign(URL_LIFETIME).into())
    }

    pub async fn delete(&self, bucket: &str, name: &str) -> Result<()> {
        let bucket = self.bucket(bucket)?;
        let url = bucket.delete_object(Some(&self.credentials), name).sign(URL_LIFETIME);
        self.http.call(Method::DELETE, url.as_str(), "").await.map(drop)
    }

    /// Every object whose name starts with `prefix`, in byte order.
    pub async fn list(&self, bucket: &str, prefix: &str) -> Result<Vec<StoredObject>> {
        let bucket = self.bucket(bucket)?;
        let mut request = bucket.list_objects_v2(Some(&self.credentials));
        request.with_prefix(prefix);
        let mut objects = Vec::new();
        loop {
            let xml = self.http.get(request.sign(URL_LIFETIME).as_str()).await?;
            let page = ListObjectsV2::parse_response(str::from_utf8(&xml)?)?;
            objects.extend(
                page.contents
                    .into_iter()
                    .map(|listed| StoredObject { name: listed.key, size: listed.size }),
            );
            match page.next_continuation_token {
                Some(token) => request.with_continuation_token(token),
                None => return Ok(objects),
            }
        }
    }

    pub async fn bytes_in(&self, bucket: &str) -> Result<u64> {
        Ok(self.list(bucket, "").await?.iter().map(|object| object.size).sum())
    }

    fn bucket(&self, name: &str) -> Result<Bucket> {
        Ok(Bucket::new(self.url().parse()?, UrlStyle::Path, name.to_owned(), REGION)?)
    }
}
