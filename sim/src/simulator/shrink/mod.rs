//! `--shrink`: cuts a failing plan down, with each attempt in a process of its own.

mod cuts;

use std::num::NonZeroUsize;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, bail};
use sim::Check;
use sim::shrink::{Runner, shrink};

use super::plan::{Plan, Saved};
use super::verdict::{failed_check, operations, signature};
use super::{Case, sweep};

/// The search is bounded in runs, not in time, so that its result is the same on every machine.
const RUNS_MAX: usize = 4000;
/// A run that ends only at a limit of real time counts as this many.
const SLOW_RUN_COST: usize = 200;
/// How many schedules show how readily the result fails.
const SAMPLE: u64 = 100;
/// The gate replays a plan under enough schedules to expect this many failures, if the bug is back.
const FAILURES_EXPECTED: u64 = 8;

/// Saves the shrunk plan at `path`, and gives the case that runs it.
pub fn run(case: Case, path: &'static Path, jobs: Option<NonZeroUsize>) -> Result<Case> {
    let (began, plan) = (Instant::now(), case.plan()?);
    let Err(output) = sweep::run_child(case) else {
        bail!("`{case}` passes, so there is nothing to shrink");
    };
    let (check, signature) = (failed_check(&output), signature(&output));
    println!("before: {}; {}", size(&plan), cost(&output));

    let scratch = tempfile::tempdir()?;
    let candidate =
        Case { file: Some(scratch.path().join("plan.json").leak()), scenario: None, ..case };
    let mut attempts = Attempts { candidate, signature, jobs, runs: 0, error: None };
    let (plan, seed) = shrink(plan, case.seed, &mut attempts);
    let is_spent = attempts.is_spent();
    let failures = attempts.failures(&plan, &Vec::from_iter(0..SAMPLE), usize::MAX).len() as u64;
    attempts.error.map_or(Ok(()), Err)?;
    eprintln!("{} runs in {:.1?}", attempts.runs, began.elapsed());

    let mut saved = Saved::new(Plan { seed, ..plan });
    saved.check = Some(check.into());
    saved.planted = case.plant.map(|(_, name)| name.into());
    saved.schedules = FAILURES_EXPECTED * SAMPLE / failures.max(1);
    saved.save(path)?;
    let shrunk = Case { file: Some(path), seed, ..candidate };
    let output = sweep::run_child(shrunk).unwrap_or_else(|output| output);
    println!("after:  {}; {}", size(&saved.plan), cost(&output));
    if is_spent {
        println!("the search stopped at its limit of runs: shrink the result to go on");
    }
    println!("it fails `{check}` under {failures} of {SAMPLE} schedules");
    println!("saved in {}\n{}", path.display(), saved.plan.script());
    Ok(shrunk)
}

fn size(plan: &Plan) -> String {
    let Plan { streams, actors, incidents, duration, .. } = plan;
    let (stars, streams, actors, turns) = (plan.stars(), streams.len(), actors.len(), plan.turns());
    let faults = incidents.len();
    format!(
        "stars {stars}, streams {streams}, actors {actors}, turns {turns}, faults {faults}, in {duration:.1?}"
    )
}

fn cost(output: &str) -> String {
    operations(output).map_or("operations unknown".into(), |count| format!("{count} operations"))
}

struct Attempts {
    /// Runs the file that each candidate is written to.
    candidate: Case,
    signature: String,
    jobs: Option<NonZeroUsize>,
    runs: usize,
    error: Option<anyhow::Error>,
}

impl Runner<Plan> for Attempts {
    fn failures(&mut self, plan: &Plan, schedules: &[u64], enough: usize) -> Vec<u64> {
        let (candidate, mut failed) = (self.candidate, Vec::new());
        if let Err(error) = Saved::new(plan.clone()).save(candidate.file.expect("it has a file")) {
            self.error = Some(error);
            return failed;
        }
        let cases = schedules.iter().map(|&seed| Case { seed, ..candidate });
        let limit = self.runs + RUNS_MAX / 4;
        sweep::in_order(cases, self.jobs, |case, report| {
            let output = report.err().unwrap_or_default();
            let is_slow =
                matches!(failed_check(&output).parse(), Ok(Check::Hang | Check::SearchTime));
            self.runs += if is_slow { SLOW_RUN_COST } else { 1 };
            failed.extend((signature(&output) == self.signature).then_some(case.seed));
            failed.len() < enough && self.runs < limit
        });
        failed
    }

    fn is_spent(&self) -> bool {
        self.runs >= RUNS_MAX || self.error.is_some()
    }

    fn progress(&mut self, cut: &str, plan: &Plan) {
        eprintln!("run {:4}, cut {cut:7}: {}", self.runs, size(plan));
    }
}
