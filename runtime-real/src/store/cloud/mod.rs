//! S3, Google Cloud Storage and Azure Blob Storage. Each call is one request, made once.

mod config;
mod failure;

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use nova_star::ports::{
    ListPage, ListRequest, Listed, Object, Put, Store, StoreError, Stores, Version,
};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{Error, GetOptions, ObjectStore, PutMode, UpdateVersion};

use self::config::Variables;
use self::failure::Failure;
use super::{CloudSpec, buckets, name};

/// Past the end of any object. Servers parse offsets as signed numbers.
const OFFSET_MAX: u64 = 1 << 62;

trait Client: ObjectStore + PaginatedListStore {}

impl<T: ObjectStore + PaginatedListStore> Client for T {}

pub(super) fn open(
    spec: &CloudSpec,
    variables: impl IntoIterator<Item = (String, String)>,
) -> Result<Arc<dyn Stores>, StoreError> {
    let (spec, variables) = (spec.clone(), Variables::new(spec.provider, variables));
    let standard = CloudBucket::new(config::standard(&spec, &variables), spec.clone())?;
    Ok(buckets::new(standard, move |bucket| {
        let client = config::express(&spec, bucket, &variables);
        CloudBucket::new(client, CloudSpec { bucket: bucket.to_owned(), ..spec.clone() })
    }))
}

struct CloudBucket {
    client: Box<dyn Client>,
    spec: CloudSpec,
}

impl CloudBucket {
    fn new(client: Result<Box<dyn Client>, String>, spec: CloudSpec) -> Result<Self, StoreError> {
        match client {
            Ok(client) => Ok(Self { client, spec }),
            Err(problem) => Err(StoreError::Misconfigured(format!("{spec}: {problem}"))),
        }
    }

    fn key(&self, name: &str) -> String {
        [&self.spec.prefix, name].concat()
    }

    fn path(&self, name: &str) -> Result<Path, StoreError> {
        name::check(name)?;
        Path::parse(self.key(name)).map_err(|error| StoreError::Failed(error.to_string()))
    }

    async fn fetch(&self, path: &Path, range: Option<Range<u64>>) -> Result<Object, Error> {
        let options = GetOptions { range: range.map(Into::into), ..GetOptions::default() };
        let answer = self.client.get_opts(path, options).await?;
        let version =
            Version { e_tag: answer.meta.e_tag.clone(), generation: answer.meta.version.clone() };
        // Even a body of one frame is copied. The frame is a slice of the connection's far larger
        // buffer, which a cache that counts lengths would keep alive unawares.
        let mut bytes = Vec::new();
        let length = answer.range.end - answer.range.start;
        bytes
            .try_reserve_exact(length as usize)
            .map_err(|error| Error::Generic { store: "GET", source: error.into() })?;
        let mut frames = answer.into_stream();
        while let Some(frame) = frames.try_next().await? {
            bytes.extend_from_slice(&frame);
        }
        Ok(Object { bytes: bytes.into(), version })
    }
}

#[async_trait]
impl Store for CloudBucket {
    async fn get(
        &self,
        name: &str,
        range: Option<Range<u64>>,
    ) -> Result<Option<Object>, StoreError> {
        // HTTP has no empty range, so one is asked for as a range past the end.
        let range = range.map(|range| match range.start..range.end.min(OFFSET_MAX) {
            range if range.is_empty() => OFFSET_MAX..OFFSET_MAX + 1,
            range => range,
        });
        let error = match self.fetch(&self.path(name)?, range).await {
            Ok(object) => return Ok(Some(object)),
            Err(error) => error,
        };
        match Failure::of(&error) {
            failure if failure.is_missing_key() => Ok(None),
            failure if failure.is_past_the_end() => {
                Ok(Some(Object { bytes: Bytes::new(), version: Version::default() }))
            }
            failure => Err(failure.report(&self.spec, "reading", name)),
        }
    }

    async fn put(
        &self,
        name: &str,
        pieces: Vec<Bytes>,
        replaces: Option<&Version>,
    ) -> Result<Put, StoreError> {
        let mode = match replaces.cloned() {
            None => PutMode::Create,
            Some(Version { e_tag, generation }) => {
                PutMode::Update(UpdateVersion { e_tag, version: generation })
            }
        };
        let payload = pieces.into_iter().collect();
        match self.client.put_opts(&self.path(name)?, payload, mode.into()).await {
            Ok(put) => Ok(Put::Stored(Version { e_tag: put.e_tag, generation: put.version })),
            Err(error) => match Failure::of(&error) {
                failure if failure.is_conflict() || failure.is_missing_key() => Ok(Put::Refused),
                failure => Err(failure.report(&self.spec, "writing", name)),
            },
        }
    }

    async fn delete(&self, names: &[String]) -> Result<(), StoreError> {
        let paths = names.iter().map(|name| self.path(name)).collect::<Result<Vec<_>, _>>()?;
        let mut outcomes = self.client.delete_stream(stream::iter(paths).map(Ok).boxed());
        while let Some(outcome) = outcomes.next().await {
            let Err(error) = outcome else { continue };
            let failure = Failure::of(&error);
            if !failure.is_missing_key() && !failure.is_missing_from_batch() {
                let batch = format!("{} objects from {}", names.len(), names[0]);
                return Err(failure.report(&self.spec, "deleting", &batch));
            }
        }
        Ok(())
    }

    async fn list(&self, request: &ListRequest) -> Result<ListPage, StoreError> {
        // A token has its own position. A start below the prefix excludes nothing, and MinIO
        // mishandles one.
        let after = request.after.as_ref().filter(|after| **after >= request.prefix);
        if after.is_some_and(|after| !after.starts_with(&request.prefix)) {
            return Ok(ListPage::default());
        }
        let options = PaginatedListOptions {
            offset: after.filter(|_| request.token.is_none()).map(|after| self.key(after)),
            max_keys: Some(request.limit),
            page_token: request.token.clone(),
            ..PaginatedListOptions::default()
        };
        let page =
            self.client.list_paginated(Some(&self.key(&request.prefix)), options).await.map_err(
                |error| Failure::of(&error).report(&self.spec, "listing", &request.prefix),
            )?;
        // Consoles leave folder markers, and a bucket may hold other things that are not nova's.
        let objects = page.result.objects.into_iter().filter_map(|object| {
            let name = object.location.as_ref().strip_prefix(&self.spec.prefix)?;
            (name::is_name(name) && name.starts_with(&request.prefix))
                .then(|| Listed { name: name.to_owned(), size: object.size })
        });
        Ok(ListPage {
            objects: objects.collect(),
            next: page.page_token.filter(|token| !token.is_empty()),
        })
    }
}
