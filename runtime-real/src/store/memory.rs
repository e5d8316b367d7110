//! Buckets in the star's own memory.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use bytes::Bytes;
use nova_star::ports::{
    ListPage, ListRequest, Listed, Object, Put, Store, StoreError, Stores, Version,
};
use parking_lot::RwLock;

use super::{buckets, name};

pub(super) fn open() -> Arc<dyn Stores> {
    buckets::new(MemoryBucket::default(), |_| Ok(MemoryBucket::default()))
}

#[derive(Default)]
struct MemoryBucket {
    objects: RwLock<BTreeMap<String, Object>>,
    puts: AtomicU64,
}

#[async_trait]
impl Store for MemoryBucket {
    async fn get(
        &self,
        name: &str,
        range: Option<Range<u64>>,
    ) -> Result<Option<Object>, StoreError> {
        name::check(name)?;
        let mut object = self.objects.read().get(name).cloned();
        if let (Some(object), Some(range)) = (&mut object, range) {
            let end = range.end.min(object.bytes.len() as u64);
            object.bytes = object.bytes.slice(range.start.min(end) as usize..end as usize);
        }
        Ok(object)
    }

    async fn put(
        &self,
        name: &str,
        pieces: Vec<Bytes>,
        replaces: Option<&Version>,
    ) -> Result<Put, StoreError> {
        name::check(name)?;
        let generation = self.puts.fetch_add(1, Ordering::Relaxed);
        let version = Version { e_tag: None, generation: Some(generation.to_string()) };
        let object = Object { bytes: pieces.concat().into(), version: version.clone() };
        let mut objects = self.objects.write();
        if objects.get(name).map(|current| &current.version) != replaces {
            return Ok(Put::Refused);
        }
        objects.insert(name.to_owned(), object);
        Ok(Put::Stored(version))
    }

    async fn delete(&self, names: &[String]) -> Result<(), StoreError> {
        for name in names {
            name::check(name)?;
            self.objects.write().remove(name);
        }
        Ok(())
    }

    async fn list(&self, request: &ListRequest) -> Result<ListPage, StoreError> {
        let start = match request.token.as_ref().or(request.after.as_ref()) {
            Some(after) if *after >= request.prefix => Bound::Excluded(after),
            _ => Bound::Included(&request.prefix),
        };
        let objects = self
            .objects
            .read()
            .range::<String, _>((start, Bound::Unbounded))
            .take_while(|(name, _)| name.starts_with(&request.prefix))
            .take(request.limit + 1)
            .map(|(name, object)| Listed { name: name.clone(), size: object.bytes.len() as u64 })
            .collect();
        Ok(name::page_of(objects, request.limit))
    }
}
