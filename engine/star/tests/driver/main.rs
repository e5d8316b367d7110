//! Stories that need an exact order of events or a count of requests, which a seed cannot pin.

extern crate madsim_tokio as tokio;

mod deletes;
mod fleet;
mod limits;
mod metrics;
mod provision;
mod reads;
mod regressions;
mod tokens;
mod upkeep;
mod world;

use std::time::Duration;

use nova_model::{Api, Append, Batch, BucketPatch, ConfigPatch, StreamName, StreamRef};
use nova_star::{Settings, Star};

use crate::world::World;

const SECOND: Duration = Duration::from_secs(1);

fn named(key: &str) -> StreamRef {
    StreamName::new("b", key).unwrap().into()
}

fn record_of(bytes: usize) -> Append {
    Batch::of_bodies([vec![7; bytes]]).unwrap().into()
}

/// A star with a bucket `b` that has these streams.
async fn star_with(world: &World, keys: &[&str], adjust: impl FnOnce(&mut Settings)) -> Star {
    let star = world.start("a", adjust).await;
    star.create_bucket("b".parse().unwrap(), BucketPatch::default()).await.unwrap();
    for key in keys {
        star.create_stream(named(key).name, ConfigPatch::default()).await.unwrap();
    }
    star
}

async fn append_many(star: &Star, key: &str, count: usize, bytes: usize) {
    for _ in 0..count {
        star.append(named(key), record_of(bytes)).await.unwrap();
    }
}

fn settles_each_second(settings: &mut Settings) {
    (settings.standard.age_cap, settings.layout.segment_bytes_min) = (SECOND, 1);
}

fn used(star: &Star, budget: &str) -> u64 {
    star.status().budgets.iter().find(|use_| use_.name == budget).unwrap().used
}
