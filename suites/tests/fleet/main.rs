//! Fleets of real stars on MinIO, through crashes, freezes and storage faults.
//!
//! These tests judge what was acknowledged and read. How fast is for the benchmarks.

mod bounds;
mod express;
mod failover;
mod late_writer;
mod placement;
mod readers;
mod upload;
