//! Runs many seeds, each in a process of its own: seeds that share one do not replay.

mod tally;

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::num::NonZeroUsize;
use std::process::Command;
use std::sync::mpsc;
use std::time::Instant;
use std::{env, thread};

use parking_lot::Mutex;

use self::tally::Tally;
use super::{Case, verdict};

pub struct Options {
    pub jobs: Option<NonZeroUsize>,
    pub failures_max: Option<NonZeroUsize>,
    pub requires_marks: bool,
}

/// Gives whether the sweep passed. Its output does not depend on the number of jobs.
pub fn run(cases: impl Iterator<Item = Case> + Send, options: &Options) -> bool {
    let (began, mut tally, mut digest) = (Instant::now(), Tally::default(), DefaultHasher::new());
    let mut is_planted = false;
    in_order(cases, options.jobs, |case, report| {
        is_planted = case.plant.is_some();
        report.hash(&mut digest);
        match report {
            Ok(output) => tally.add_pass(&output),
            Err(output) => {
                println!("{output}");
                tally.add_failure();
            }
        }
        options.failures_max.is_none_or(|most| tally.failures() < most.get())
    });
    let (ran, elapsed, digest) = (tally.seeds(), began.elapsed(), digest.finish());
    eprintln!("{ran} seeds in {elapsed:.1?}, {:.1} a second", ran as f64 / elapsed.as_secs_f64());
    if is_planted {
        tally.print_detection()
    } else {
        tally.print_reach()
    }
    let missed = if options.requires_marks { tally.marks_missed() } else { Vec::new() };
    match (tally.failures(), &missed[..]) {
        (0, []) => println!("{ran} seeds passed, digest {digest:016x}"),
        (0, _) => println!("{ran} seeds FAILED to reach {missed:?}, digest {digest:016x}"),
        (failures, _) => println!("{failures} of {ran} seeds FAILED, digest {digest:016x}"),
    }
    tally.failures() == 0 && missed.is_empty()
}

/// Runs the cases in parallel, and gives each one's output to `take`, in order, while it says true.
pub fn in_order(
    cases: impl Iterator<Item = Case> + Send,
    jobs: Option<NonZeroUsize>,
    mut take: impl FnMut(Case, Result<String, String>) -> bool,
) {
    let jobs = jobs.or(thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
    let unclaimed = Mutex::new(cases.enumerate());
    let claim = || unclaimed.lock().next();
    thread::scope(|scope| {
        let (sender, reports) = mpsc::channel();
        for sender in std::iter::repeat_n(sender, jobs) {
            let report = move |(index, case)| sender.send((index, (case, run_child(case)))).is_ok();
            scope.spawn(move || while claim().is_some_and(&report) {});
        }
        let (mut early, mut next) = (BTreeMap::new(), 0);
        for (index, report) in reports {
            early.insert(index, report);
            while let Some((case, report)) = early.remove(&next) {
                next += 1;
                if !take(case, report) {
                    return;
                }
            }
        }
    });
}

/// The seed's output, as an error if it failed.
pub fn run_child(case: Case) -> Result<String, String> {
    // On Linux this names the running program even after a rebuild has replaced its file.
    let own = format!("/proc/{}/exe", std::process::id());
    let program = if cfg!(target_os = "linux") { Ok(own.into()) } else { env::current_exe() };
    let child = program.and_then(|it| Command::new(it).args(case.arguments()).output());
    let child = child.expect("the simulator can start itself");
    let output = String::from_utf8_lossy(&child.stdout).into_owned();
    match child.status.code() {
        Some(0) => Ok(output),
        Some(1) => Err(output),
        _ => Err(verdict::of_crash(case, &child)),
    }
}
