//! The value of `--store`.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use super::name::{self, NAME_BYTES_MAX};

/// Every cloud allows names of 1,024 bytes, and a slash follows the prefix.
const PREFIX_BYTES_MAX: usize = 1024 - NAME_BYTES_MAX - 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StoreSpec {
    /// Gone when the process ends. No text parses to it.
    Memory,
    Directory(PathBuf),
    Cloud(CloudSpec),
}

/// A bucket of a cloud, and a prefix that leaves room for nova's names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CloudSpec {
    pub(super) provider: Provider,
    pub(super) bucket: String,
    /// Empty, or ends in a slash.
    pub(super) prefix: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Provider {
    S3,
    Google,
    Azure,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct StoreSpecError(String);

impl StoreSpec {
    /// True if a request costs no money and crosses no network.
    pub fn is_local(&self) -> bool {
        !matches!(self, Self::Cloud(_))
    }
}

impl Provider {
    const ALL: [Self; 3] = [Self::S3, Self::Google, Self::Azure];

    fn url_start(self) -> &'static str {
        match self {
            Self::S3 => "s3://",
            Self::Google => "gs://",
            Self::Azure => "az://",
        }
    }
}

impl FromStr for StoreSpec {
    type Err = StoreSpecError;

    fn from_str(text: &str) -> Result<Self, StoreSpecError> {
        for provider in Provider::ALL {
            if let Some(location) = text.strip_prefix(provider.url_start()) {
                return CloudSpec::new(provider, location).map(Self::Cloud).map_err(StoreSpecError);
            }
        }
        // A mistyped URL must not put data on a local disk that its owner believes is in a bucket.
        let looks_like_url = text.split('/').next().is_some_and(|first| first.contains(':'));
        if text.is_empty() || looks_like_url {
            return Err(StoreSpecError(
                "a store is s3://bucket/prefix, gs://bucket/prefix, az://container/prefix or a \
                 directory (start with ./ if its name has a colon)"
                    .to_owned(),
            ));
        }
        Ok(Self::Directory(text.into()))
    }
}

impl CloudSpec {
    fn new(provider: Provider, location: &str) -> Result<Self, String> {
        let (bucket, prefix) = location.split_once('/').unwrap_or((location, ""));
        name::check_bucket(bucket)?;
        let path = object_store::path::Path::parse(prefix)
            .map_err(|error| format!("the prefix {prefix:?} cannot be used: {error}"))?;
        let mut prefix = String::from(path);
        if prefix.len() > PREFIX_BYTES_MAX {
            return Err(format!(
                "the prefix has {} bytes, and only {PREFIX_BYTES_MAX} leave room for nova's \
                 object names: shorten it",
                prefix.len()
            ));
        }
        if !prefix.is_empty() {
            prefix.push('/');
        }
        Ok(Self { provider, bucket: bucket.to_owned(), prefix })
    }
}

impl fmt::Display for StoreSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory => f.write_str("memory"),
            Self::Directory(path) => path.display().fmt(f),
            Self::Cloud(spec) => spec.fmt(f),
        }
    }
}

impl fmt::Display for CloudSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.provider.url_start(), self.bucket)?;
        self.prefix.strip_suffix('/').map_or(Ok(()), |prefix| write!(f, "/{prefix}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(text: &str) -> String {
        text.parse::<StoreSpec>().expect_err(text).to_string()
    }

    #[test]
    fn a_spec_prints_as_it_was_written() {
        for text in ["s3://b", "s3://b/p/q r", "gs://b/p", "az://c/p", "data", "./a:b", "/srv/a:b"]
        {
            let spec: StoreSpec = text.parse().unwrap();
            assert_eq!(spec.to_string(), text);
            assert_eq!(spec.is_local(), !text.contains("://"), "{text}");
        }
        assert_eq!("s3://b/p/".parse::<StoreSpec>(), "s3://b/p".parse());
    }

    #[test]
    fn a_mistyped_url_is_not_a_directory() {
        for text in ["", "s4://b", "S3://b", "s3:/b", "s3:b", "https://host/b", "localhost:9000"] {
            assert!(refusal(text).contains("s3://bucket/prefix"), "{text}");
        }
    }

    #[test]
    fn a_bucket_or_prefix_cannot_change_the_url() {
        for text in ["s3://", "s3:///p", "s3://b?x=1", "s3://key@b", "s3://../p"] {
            assert!(refusal(text).contains("not a bucket name"), "{text}");
        }
        for text in ["s3://b/p//q", "s3://b/../q", "s3://b/p\nq"] {
            assert!(refusal(text).contains("cannot be used"), "{text}");
        }
    }

    #[test]
    fn the_prefix_leaves_room_for_the_longest_name() {
        assert!(format!("s3://b/{}", "p".repeat(123)).parse::<StoreSpec>().is_ok());
        assert!(refusal(&format!("s3://b/{}", "p".repeat(124))).contains("only 123"));
    }
}
