//! Real stars on real storage: what they keep, and what they do when the storage misbehaves.
//!
//! Each test that takes a [`Backend`] runs on a directory, and with the `minio` feature on MinIO.

mod backend;
#[cfg(feature = "minio")]
#[macro_use]
#[path = "../../../runtime-real/tests/store/contract.rs"]
mod contract;
mod corruption;
mod express;
#[cfg(feature = "minio")]
mod faults;
mod fixture;
mod format;
mod large_file;
mod log;
#[cfg(feature = "minio")]
mod minio;
mod names;

/// Declares tests of functions that take a new, empty [`backend::Backend`].
macro_rules! on_each_backend {
    ($($test:ident),+ $(,)?) => {
        $crate::on_each_backend!(directory: $($test),+);
        #[cfg(feature = "minio")]
        $crate::on_each_backend!(minio: $($test),+);
    };
    ($backend:ident: $($test:ident),+) => {
        mod $backend {$(
            #[tokio::test]
            async fn $test() -> anyhow::Result<()> {
                super::$test($crate::backend::Backend::$backend().await?).await
            }
        )+}
    };
}
use on_each_backend;
