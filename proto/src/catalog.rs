//! Creating, changing, listing and deleting buckets and streams.

use nova_model::{
    BucketConfig, BucketInfo, BucketName, BucketPatch, ConfigPatch, Error, List, Listing, Result,
    StreamInfo, StreamKey, StreamName, StreamRef,
};

use crate::config::{config_of, patch_of};
use crate::{stream_fields, stream_ref, v1};

impl From<(BucketName, BucketPatch)> for v1::BucketRequest {
    fn from((name, patch): (BucketName, BucketPatch)) -> Self {
        let BucketPatch { defaults, create_on_append } = patch;
        Self { bucket: name.to_string(), defaults: Some(defaults.into()), create_on_append }
    }
}

impl TryFrom<v1::BucketRequest> for (BucketName, BucketPatch) {
    type Error = Error;

    fn try_from(request: v1::BucketRequest) -> Result<Self> {
        let v1::BucketRequest { bucket, defaults, create_on_append } = request;
        Ok((bucket.parse()?, BucketPatch { defaults: patch_of(defaults)?, create_on_append }))
    }
}

impl From<BucketName> for v1::GetBucketRequest {
    fn from(name: BucketName) -> Self {
        Self { bucket: name.to_string() }
    }
}

impl TryFrom<v1::GetBucketRequest> for BucketName {
    type Error = Error;

    fn try_from(request: v1::GetBucketRequest) -> Result<Self> {
        request.bucket.parse()
    }
}

impl From<(BucketName, bool)> for v1::DeleteBucketRequest {
    fn from((name, force): (BucketName, bool)) -> Self {
        Self { bucket: name.to_string(), force }
    }
}

impl TryFrom<v1::DeleteBucketRequest> for (BucketName, bool) {
    type Error = Error;

    fn try_from(request: v1::DeleteBucketRequest) -> Result<Self> {
        Ok((request.bucket.parse()?, request.force))
    }
}

impl From<()> for v1::Deleted {
    fn from((): ()) -> Self {
        Self {}
    }
}

impl From<v1::Deleted> for () {
    fn from(_: v1::Deleted) {}
}

impl From<BucketInfo> for v1::Bucket {
    fn from(BucketInfo { name, config }: BucketInfo) -> Self {
        let BucketConfig { defaults, create_on_append } = config;
        Self { name: name.to_string(), defaults: Some(defaults.into()), create_on_append }
    }
}

impl TryFrom<v1::Bucket> for BucketInfo {
    type Error = Error;

    fn try_from(v1::Bucket { name, defaults, create_on_append }: v1::Bucket) -> Result<Self> {
        let config = BucketConfig { defaults: config_of(defaults)?, create_on_append };
        Ok(Self { name: name.parse()?, config })
    }
}

impl From<List> for v1::ListBucketsRequest {
    fn from(List { prefix, after, limit }: List) -> Self {
        Self { prefix, after, limit }
    }
}

impl From<v1::ListBucketsRequest> for List {
    fn from(v1::ListBucketsRequest { prefix, after, limit }: v1::ListBucketsRequest) -> Self {
        Self { prefix, after, limit }
    }
}

impl From<Listing<BucketName>> for v1::ListBucketsResponse {
    fn from(Listing { names, has_more }: Listing<BucketName>) -> Self {
        let entry = |name: &BucketName| v1::list_buckets_response::Entry { name: name.to_string() };
        Self { buckets: names.iter().map(entry).collect(), has_more }
    }
}

impl TryFrom<v1::ListBucketsResponse> for Listing<BucketName> {
    type Error = Error;

    fn try_from(response: v1::ListBucketsResponse) -> Result<Self> {
        let names = response.buckets.iter().map(|entry| entry.name.parse());
        Ok(Self { names: names.collect::<Result<_>>()?, has_more: response.has_more })
    }
}

impl From<(StreamName, ConfigPatch)> for v1::CreateStreamRequest {
    fn from((StreamName { bucket, key }, config): (StreamName, ConfigPatch)) -> Self {
        Self { bucket: bucket.to_string(), key: key.to_string(), config: Some(config.into()) }
    }
}

impl TryFrom<v1::CreateStreamRequest> for (StreamName, ConfigPatch) {
    type Error = Error;

    fn try_from(request: v1::CreateStreamRequest) -> Result<Self> {
        Ok((StreamName::new(&request.bucket, &request.key)?, patch_of(request.config)?))
    }
}

impl From<StreamRef> for v1::StreamRequest {
    fn from(stream: StreamRef) -> Self {
        let (bucket, key, stream_id) = stream_fields(&stream);
        Self { bucket, key, stream_id }
    }
}

impl TryFrom<v1::StreamRequest> for StreamRef {
    type Error = Error;

    fn try_from(request: v1::StreamRequest) -> Result<Self> {
        stream_ref(&request.bucket, &request.key, &request.stream_id)
    }
}

impl From<(StreamRef, ConfigPatch)> for v1::UpdateStreamRequest {
    fn from((stream, patch): (StreamRef, ConfigPatch)) -> Self {
        let (bucket, key, stream_id) = stream_fields(&stream);
        Self { bucket, key, stream_id, config: Some(patch.into()) }
    }
}

impl TryFrom<v1::UpdateStreamRequest> for (StreamRef, ConfigPatch) {
    type Error = Error;

    fn try_from(request: v1::UpdateStreamRequest) -> Result<Self> {
        let stream = stream_ref(&request.bucket, &request.key, &request.stream_id)?;
        Ok((stream, patch_of(request.config)?))
    }
}

impl From<StreamInfo> for v1::Stream {
    fn from(StreamInfo { name, stream_id, config }: StreamInfo) -> Self {
        let (bucket, key, stream_id) = stream_fields(&StreamRef { name, id: Some(stream_id) });
        Self { bucket, key, stream_id, config: Some(config.into()) }
    }
}

impl TryFrom<v1::Stream> for StreamInfo {
    type Error = Error;

    fn try_from(stream: v1::Stream) -> Result<Self> {
        Ok(Self {
            name: StreamName::new(&stream.bucket, &stream.key)?,
            stream_id: stream.stream_id.parse()?,
            config: config_of(stream.config)?,
        })
    }
}

impl From<(BucketName, List)> for v1::ListStreamsRequest {
    fn from((bucket, List { prefix, after, limit }): (BucketName, List)) -> Self {
        Self { bucket: bucket.to_string(), prefix, after, limit }
    }
}

impl TryFrom<v1::ListStreamsRequest> for (BucketName, List) {
    type Error = Error;

    fn try_from(request: v1::ListStreamsRequest) -> Result<Self> {
        let v1::ListStreamsRequest { bucket, prefix, after, limit } = request;
        Ok((bucket.parse()?, List { prefix, after, limit }))
    }
}

impl From<Listing<StreamKey>> for v1::ListStreamsResponse {
    fn from(Listing { names, has_more }: Listing<StreamKey>) -> Self {
        let entry = |key: &StreamKey| v1::list_streams_response::Entry { key: key.to_string() };
        Self { streams: names.iter().map(entry).collect(), has_more }
    }
}

impl TryFrom<v1::ListStreamsResponse> for Listing<StreamKey> {
    type Error = Error;

    fn try_from(response: v1::ListStreamsResponse) -> Result<Self> {
        let names = response.streams.iter().map(|entry| entry.key.parse());
        Ok(Self { names: names.collect::<Result<_>>()?, has_more: response.has_more })
    }
}
