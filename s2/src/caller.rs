//! Who is asking, and the names that they see.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use nova_model::{
    BucketName, BucketSettings, ConfigPatch, Error, ErrorKind, NewStream, Op, StreamKey, StreamName,
};
use nova_runtime_real::server::{Edge, bearer};
use nova_star::{Access, Star};

use crate::catalog::scope;
use crate::failure::{Failure, Result};

#[derive(Clone)]
pub struct Caller {
    pub edge: Arc<Edge>,
    pub access: Access,
}

impl FromRequestParts<Arc<Edge>> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, edge: &Arc<Edge>) -> Result<Self> {
        let secret = parts.headers.get(AUTHORIZATION).and_then(bearer);
        let access = edge.star.authenticate(secret).await?;
        Ok(Self { edge: edge.clone(), access })
    }
}

impl Caller {
    pub fn permit(&self, op: Op, name: &StreamName) -> Result<()> {
        Ok(self.access.permit(op, Some(&name.bucket), Some(&name.key))?)
    }

    /// The star itself, for work on this bucket, if the token allows `op` there.
    pub fn star_for_bucket(&self, op: Op, bucket: &BucketName) -> Result<&Star> {
        self.access.permit(op, Some(bucket), None)?;
        Ok(&self.edge.star)
    }

    pub fn star_for_stream(&self, op: Op, name: &StreamName) -> Result<&Star> {
        self.permit(op, name)?;
        Ok(&self.edge.star)
    }

    /// For a call to the star itself, whose errors may say more than a scoped token should learn.
    pub async fn discreetly<T>(
        &self,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        call.await.map_err(|error| self.access.discreet(error))
    }

    pub async fn basin_settings(&self, bucket: &BucketName) -> Result<BucketSettings> {
        self.discreetly(self.edge.star.bucket_settings(bucket)).await.map_err(Failure::of_basin)
    }

    /// What goes before every stream name that the caller sends, and is left out of its lists.
    pub fn hidden_prefix(&self) -> &str {
        self.access.token().and_then(|token| scope::hidden_prefix(&token.grant)).unwrap_or("")
    }

    pub fn key(&self, stream: &str) -> nova_model::Result<StreamKey> {
        match self.hidden_prefix() {
            "" => stream.parse(),
            prefix => format!("{prefix}{stream}").parse(),
        }
    }

    /// For the error of a stream's verb, which does not say whether the basin is missing too.
    pub async fn explain(&self, name: &StreamName, error: Error) -> Failure {
        if error.kind == ErrorKind::NotFound
            && let Err(failure) = Box::pin(self.basin_settings(&name.bucket)).await
        {
            return failure;
        }
        error.into()
    }

    /// A token that cannot append may cause a stream, but not choose how long its records are kept.
    pub fn permit_config(&self, name: &StreamName, new: &NewStream) -> Result<()> {
        if new.config != ConfigPatch::default() {
            self.permit(Op::CreateStream, name)?;
        }
        Ok(())
    }
}
