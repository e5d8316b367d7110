//! How long a request takes, and what goes wrong with it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{BucketId, Verb};
use crate::{Dice, Host};

/// When a runtime gives up on a request that has no answer.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const LATE_WRITE_MS_MAX: u64 = 45_000;
const BYTES_PER_MS: u64 = 90_000;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Latency {
    pub median_ms: u64,
    /// The share of requests that take 2 to 40 times as long.
    pub tail: f64,
}

/// The share of requests that meets each fate.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Weather {
    /// Delayed by up to `slow_ms_max`.
    pub slow: f64,
    pub slow_ms_max: u64,
    /// A read happens at once, and only its answer is delayed so.
    pub stale_read: f64,
    /// An error, and nothing happened.
    pub error: f64,
    /// As `error`, after the request's time-out.
    pub hang: f64,
    /// It happened, but the answer is an error, a time-out or even a refusal.
    pub lost_reply: f64,
    /// A write is refused with 409, and nothing is stored.
    pub conflict: f64,
    /// An error. If the request is a write, it lands long afterwards.
    pub late_write: f64,
    /// A list gives a short page, or an empty one.
    pub short_page: f64,
    /// The answer is that there is no such bucket.
    pub missing: f64,
    /// A second write to one name within a second fails, as on GCS and R2.
    pub throttles_names: bool,
}

/// Weather for the requests of one star or all, to one bucket or all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Trouble {
    pub host: Option<Host>,
    pub bucket: Option<BucketId>,
    /// Only for names that start like this.
    pub prefix: String,
    pub weather: Weather,
}

impl Trouble {
    pub(super) fn meets(&self, host: Host, bucket: BucketId, name: &str) -> bool {
        self.host.is_none_or(|it| it == host)
            && self.bucket.is_none_or(|it| it == bucket)
            && name.starts_with(&self.prefix)
    }
}

/// How a zone that is gone answers.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Loss {
    Errors,
    Hangs,
    NoSuchBucket,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Truthful,
    Error,
    NoSuchBucket,
    Refusal,
}

/// Both times count from the request.
#[derive(Clone, Copy, Debug)]
pub struct Fate {
    pub takes_effect: Option<Duration>,
    pub answered: Duration,
    pub reply: Reply,
    pub short_page: bool,
}

impl Fate {
    pub fn draw<'a>(
        dice: &Dice,
        latency: Latency,
        bytes: usize,
        verb: Verb,
        weathers: impl Iterator<Item = &'a Weather>,
    ) -> Self {
        let mut ms = dice.scale(latency.median_ms / 2, latency.median_ms * 2);
        ms *= dice.maybe(latency.tail, || dice.scale(2, 40)).unwrap_or(1);
        let answered = Duration::from_millis(ms + bytes as u64 / BYTES_PER_MS);
        let mut fate =
            Self { takes_effect: None, answered, reply: Reply::Truthful, short_page: false };
        let (mut happens, mut late, mut hangs, mut is_stale) = (true, false, false, false);
        let (is_put, is_read) = (verb.is_put(), matches!(verb, Verb::Get | Verb::List));
        for weather in weathers {
            let goes_stale = is_read && dice.chance(weather.stale_read);
            is_stale |= goes_stale;
            if goes_stale || dice.chance(weather.slow) {
                fate.answered += dice.millis(weather.slow_ms_max / 20, weather.slow_ms_max);
            }
            fate.short_page |= dice.chance(weather.short_page);
            if fate.reply != Reply::Truthful {
                continue;
            }
            if dice.chance(weather.error) {
                (fate.reply, happens) = (Reply::Error, false);
            } else if dice.chance(weather.missing) {
                (fate.reply, happens) = (Reply::NoSuchBucket, false);
            } else if dice.chance(weather.hang) {
                (fate.reply, happens, hangs) = (Reply::Error, false, true);
            } else if dice.chance(weather.lost_reply) {
                fate.reply = if is_put && dice.chance(0.4) { Reply::Refusal } else { Reply::Error };
                hangs = dice.chance(0.05);
            } else if is_put && dice.chance(weather.conflict) {
                (fate.reply, happens) = (Reply::Refusal, false);
            } else if dice.chance(weather.late_write) {
                (fate.reply, late) = (Reply::Error, true);
            }
        }
        // The two ends are where races are, and they save a timer.
        let share = if is_stale { 0.0 } else { dice.pick(&[0.0, 0.0, 0.5, 1.0, 1.0]) };
        fate.takes_effect = happens.then(|| match late {
            true => fate.answered + dice.millis(5, LATE_WRITE_MS_MAX),
            false => fate.answered.mul_f64(share),
        });
        if hangs {
            fate.answered = fate.answered.max(REQUEST_TIMEOUT);
        }
        fate
    }

    pub fn meet(&mut self, loss: Loss) {
        (self.takes_effect, self.reply) = (None, Reply::Error);
        match loss {
            Loss::Errors => {}
            Loss::Hangs => self.answered = REQUEST_TIMEOUT,
            Loss::NoSuchBucket => self.reply = Reply::NoSuchBucket,
        }
    }
}
