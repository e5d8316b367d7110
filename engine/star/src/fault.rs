//! How an attempt at a stream's holder fails.

use nova_model::{Error, Result};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Fault {
    /// Nothing was applied, and the stream is not where it was thought to be. Find it again.
    Moved,
    Error(Error),
}

impl<E: Into<Error>> From<E> for Fault {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

impl Fault {
    /// For a caller that cannot find the stream again itself.
    pub fn into_error(self) -> Error {
        match self {
            Self::Moved => Error::unavailable("the stream's leader is changing: try again"),
            Self::Error(error) => error,
        }
    }
}

pub type Attempt<T> = Result<T, Fault>;
