//! Reads a failed request by the server's own status and code. `object_store`'s variants will not
//! do: they make one of a missing key and a missing bucket.

use std::error::Error;
use std::iter::successors;

use nova_star::ports::StoreError;
use object_store::RetryError;
use object_store::client::HttpError;

use crate::store::CloudSpec;

/// Codes that come with status 400 and that no retry mends.
const MISCONFIGURED_CODES: [&str; 7] = [
    "AuthorizationHeaderMalformed",
    "ExpiredToken",
    "InvalidArgument",
    "InvalidBucketName",
    "InvalidRequest",
    "InvalidResourceName",
    "InvalidToken",
];

pub(super) struct Failure<'a> {
    error: &'a object_store::Error,
    request: Option<&'a RetryError>,
}

impl<'a> Failure<'a> {
    pub fn of(error: &'a object_store::Error) -> Self {
        Self { error, request: causes(error).find_map(|cause| cause.downcast_ref()) }
    }

    /// A bare 404 is not enough: it may be a proxy's, or be about the bucket.
    pub fn is_missing_key(&self) -> bool {
        self.status() == Some(404)
            && matches!(self.element("Code"), Some("NoSuchKey" | "BlobNotFound"))
    }

    /// One name of a bulk delete was not there, and the request itself succeeded.
    pub fn is_missing_from_batch(&self) -> bool {
        self.request.is_none() && matches!(self.error, object_store::Error::NotFound { .. })
    }

    pub fn is_past_the_end(&self) -> bool {
        self.status() == Some(416)
    }

    pub fn is_conflict(&self) -> bool {
        matches!(self.status(), Some(304 | 409 | 412))
    }

    pub fn report(&self, bucket: &CloudSpec, doing: &str, what: &str) -> StoreError {
        let message = format!("{bucket}: {doing} {what}: {}", self.describe());
        let code = self.element("Code").unwrap_or_default();
        let is_misconfigured = match self.status() {
            Some(400) => MISCONFIGURED_CODES.contains(&code),
            Some(status) => matches!(status, 401 | 403 | 404 | 405 | 501),
            None => self.is_redirect_to_another_region(),
        };
        if is_misconfigured {
            StoreError::Misconfigured(message)
        } else {
            StoreError::Failed(message)
        }
    }

    /// The only failure of a request that has neither a status nor a broken connection.
    fn is_redirect_to_another_region(&self) -> bool {
        self.request.is_some_and(|request| !causes(request).any(|cause| cause.is::<HttpError>()))
    }

    fn describe(&self) -> String {
        match (self.status(), self.element("Code"), self.request) {
            (_, Some(code @ ("NoSuchBucket" | "ContainerNotFound")), _) => {
                format!("the bucket does not exist ({code}), and nova does not create buckets")
            }
            (Some(status), Some(code), _) => {
                let message = self.element("Message").unwrap_or_default();
                format!("{status} {code}: {message:?}")
            }
            (Some(status), None, _) => format!("the server answered with status {status}"),
            (None, _, Some(request)) => with_root_cause(request),
            (None, _, None) => with_root_cause(self.error),
        }
    }

    fn status(&self) -> Option<u16> {
        self.request?.status().map(|status| status.as_u16())
    }

    /// All three clouds answer with `<Error><Code>…</Code><Message>…</Message>`.
    fn element(&self, tag: &str) -> Option<&'a str> {
        let (_, rest) = self.request?.body()?.split_once(&format!("<{tag}>"))?;
        rest.split_once('<').map(|(text, _)| text)
    }
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    successors(Some(error), |error| (*error).source())
}

/// The outer error names the request, and only the innermost says "connection refused".
fn with_root_cause(error: &(dyn Error + 'static)) -> String {
    let (outer, root) = (error.to_string(), causes(error).last().unwrap_or(error).to_string());
    if outer.contains(&root) { outer } else { format!("{outer}: {root}") }
}
