//! What a token may do, and to which names.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::{BucketName, Error, KEY_BYTES_MAX, Result, StreamKey};

/// A set of bucket names, or of stream keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Names {
    None,
    Exact(String),
    Prefix(String),
}

impl Names {
    pub const ALL: Self = Self::Prefix(String::new());

    /// From a request's pair of fields, such as `key` and `key_prefix`. Neither means every name.
    pub fn from_fields(field: &str, exact: Option<String>, prefix: Option<String>) -> Result<Self> {
        match (exact, prefix) {
            (Some(_), Some(_)) => {
                Err(Error::invalid(format!("give only one of {field} and {field}_prefix")))
            }
            (Some(name), None) => Ok(Self::Exact(name)),
            (None, prefix) => Ok(Self::Prefix(prefix.unwrap_or_default())),
        }
    }

    /// The same pair, for an answer. No bucket or stream has the empty name.
    pub fn into_fields(self) -> (Option<String>, Option<String>) {
        match self {
            Self::None => (Some(String::new()), None),
            Self::Exact(name) => (Some(name), None),
            Self::Prefix(prefix) => (None, (!prefix.is_empty()).then_some(prefix)),
        }
    }

    pub fn contains(&self, name: &str) -> bool {
        match self {
            Self::None => false,
            Self::Exact(only) => name == only,
            Self::Prefix(prefix) => name.starts_with(prefix),
        }
    }

    fn validate<T: FromStr<Err = Error>>(&self) -> Result<()> {
        match self {
            Self::Exact(name) => name.parse::<T>().map(drop),
            Self::Prefix(prefix) if prefix.len() > KEY_BYTES_MAX => {
                Err(Error::invalid(format!("a prefix has at most {KEY_BYTES_MAX} bytes")))
            }
            _ => Ok(()),
        }
    }
}

/// One thing that a token can be allowed. Handling tokens is not among them.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, VariantArray,
)]
#[serde(rename_all = "kebab-case")]
pub enum Op {
    ListBuckets,
    CreateBucket,
    GetBucket,
    UpdateBucket,
    DeleteBucket,
    ListStreams,
    CreateStream,
    GetStream,
    UpdateStream,
    DeleteStream,
    Tail,
    /// Reads, subscriptions and read plans.
    Read,
    Append,
    Fence,
    Trim,
    /// The fleet's status and metrics.
    Monitor,
}

/// The four names that nova's interfaces give to groups of [`Op`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(description = ""))]
#[serde(rename_all = "kebab-case")]
pub enum Permission {
    Read,
    Append,
    Manage,
    Monitor,
}

impl Op {
    pub fn permission(self) -> Permission {
        use Op::*;
        match self {
            ListBuckets | GetBucket | ListStreams | GetStream | Tail | Read => Permission::Read,
            Append | Fence => Permission::Append,
            CreateBucket | UpdateBucket | DeleteBucket => Permission::Manage,
            CreateStream | UpdateStream | DeleteStream | Trim => Permission::Manage,
            Monitor => Permission::Monitor,
        }
    }

    fn changes_a_whole_bucket(self) -> bool {
        matches!(self, Self::CreateBucket | Self::UpdateBucket | Self::DeleteBucket)
    }
}

impl Permission {
    pub const ALL: [Self; 4] = [Self::Read, Self::Append, Self::Manage, Self::Monitor];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Append => "append",
            Self::Manage => "manage",
            Self::Monitor => "monitor",
        }
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    pub buckets: Names,
    /// Within each of those buckets.
    pub keys: Names,
    pub ops: BTreeSet<Op>,
}

impl Scope {
    /// `Manage` covers a bucket itself only if `keys` is [`Names::ALL`], since a change to the
    /// bucket reaches every stream in it.
    pub fn new(
        buckets: Names,
        keys: Names,
        permissions: impl IntoIterator<Item = Permission>,
    ) -> Self {
        let permissions = BTreeSet::from_iter(permissions);
        let ops = Op::VARIANTS.iter().copied().filter(|op| permissions.contains(&op.permission()));
        let ops = ops.filter(|op| keys == Names::ALL || !op.changes_a_whole_bucket()).collect();
        Self { buckets, keys, ops }
    }

    /// For a request in which a scope that allows nothing can only be a mistake.
    pub fn require_ops(&self) -> Result<()> {
        if self.ops.is_empty() {
            return Err(Error::invalid(
                "ops needs one or more of read, append, manage and monitor",
            ));
        }
        Ok(())
    }

    /// Every permission that the scope has any part of.
    pub fn permissions(&self) -> BTreeSet<Permission> {
        self.ops.iter().map(|op| op.permission()).collect()
    }

    pub fn validate(&self) -> Result<()> {
        self.buckets.validate::<BucketName>()?;
        self.keys.validate::<StreamKey>()
    }

    /// Judges the names that are given. The refusal follows from the scope and the request alone,
    /// so it tells nothing about what exists.
    pub fn permit(
        &self,
        op: Op,
        bucket: Option<&BucketName>,
        key: Option<&StreamKey>,
    ) -> Result<()> {
        let permission = op.permission();
        let problem = if !self.ops.contains(&op) {
            match op.changes_a_whole_bucket() {
                true => format!("this needs a token with the op {permission} for a whole bucket"),
                false => format!("this needs a token with the op {permission}"),
            }
        } else if let Some(bucket) = bucket.filter(|name| !self.buckets.contains(name.as_str())) {
            format!("bucket {bucket} is outside the token's scope: use a token that covers it")
        } else if let Some(key) = key.filter(|key| !self.keys.contains(key.as_str())) {
            format!("key {key:?} is outside the token's scope: use a token that covers it")
        } else {
            return Ok(());
        };
        Err(Error::forbidden(problem))
    }
}
