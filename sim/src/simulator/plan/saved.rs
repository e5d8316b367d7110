//! A plan as a JSON file, with what it once showed.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::Plan;

const FORMAT: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Saved {
    format: u32,
    /// What went wrong, in words.
    #[serde(default)]
    pub note: String,
    /// The check that failed.
    pub check: Option<String>,
    /// The bug that was planted then. Running the plan does not plant it.
    pub planted: Option<String>,
    /// Under how many schedules the gate replays it.
    pub schedules: u64,
    pub plan: Plan,
}

impl Saved {
    pub fn new(plan: Plan) -> Self {
        Self {
            format: FORMAT,
            note: String::new(),
            check: None,
            planted: None,
            schedules: 100,
            plan,
        }
    }

    pub fn load(path: &Path) -> Result<Self> {
        let load = || -> Result<Self> {
            let saved: Self = serde_json::from_slice(&fs::read(path)?)?;
            ensure!(saved.format == FORMAT, "its format is {}, not {FORMAT}", saved.format);
            validate(&saved.plan)?;
            Ok(saved)
        };
        load().with_context(|| format!("cannot load the plan {}", path.display()))
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        let json = serde_json::to_string_pretty(self)? + "\n";
        fs::write(path, json).with_context(|| format!("cannot write {}", path.display()))
    }
}

/// Plans get edited, and a wrong index must not pass for a panic of nova's.
fn validate(plan: &Plan) -> Result<()> {
    let (stars, streams) = (plan.stars(), plan.streams.len());
    ensure!(stars > 0, "it has no star: `clocks` needs an entry for each");
    let mut incidents = plan.incidents.clone();
    let struck = incidents.iter_mut().flat_map(|it| it.blow.stars_mut()).map(|star| *star);
    for star in plan.actors.iter().map(|actor| actor.star).chain(struck) {
        ensure!(star < stars, "it names star {star}, but has only {stars}");
    }
    let zones = plan.settings.express_buckets.len();
    for zone in plan.incidents.iter().filter_map(|it| it.blow.zone()) {
        ensure!(zone < zones, "it names zone {zone}, but has only {zones}");
    }
    for turn in plan.actors.iter().flat_map(|actor| &actor.turns) {
        ensure!(
            turn.stream < streams,
            "a turn names stream {}, but it has only {streams}",
            turn.stream
        );
    }
    Ok(())
}
