//! Runs real `novad`, `nova` and MinIO processes on loopback, for the suites and the benchmarks.
//!
//! It needs Linux: usage is read from `/proc`, and `setpriv` ties each child to its parent's life.

pub mod http;
mod load;
mod minio;
mod novad;
mod port;
pub mod process;
pub mod proxy;
mod s3;
pub mod scenario;
pub mod streams;
pub mod testbed;
pub mod tls;
mod wait;

pub use load::{BUCKET as LOAD_BUCKET, Entrances, Load};
pub use minio::Minio;
pub use novad::{BIN_DIR_VARIABLE, Novad, NovadOptions, bin_dir, nova};
pub use port::Port;
pub use process::{Process, Signal, scratch_dir};
pub use proxy::{Counters, Lag, Mode, Proxy};
pub use s3::{ACCESS_KEY, REGION, S3, SECRET_KEY, StoredObject};
pub use testbed::{Shape, Testbed};
pub use wait::{PATIENCE, alone, eventually};
