//! The run of one seed.

use std::ffi::OsString;
use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fmt, panic, thread};

use chaos_matrix::Scenario;
use nova_engine::planted::Bug;
use sim::{Check, History, Violation};

use super::plan::{Plan, Saved};
use super::trace::Trace;
use super::verdict::{self, Size};
use super::{run, timeline};

/// A seed takes well under a second. One that takes this long is spinning without yielding.
const REAL_TIME_MAX: Duration = Duration::from_secs(60);
const SIMULATED_TIME_MAX: Duration = Duration::from_secs(3 * 3600);

/// All that decides a run. It displays as the arguments that replay it.
#[derive(Clone, Copy)]
pub struct Case {
    /// Draws the plan, or is the schedule of a saved one.
    pub seed: u64,
    pub scenario: Option<&'static Scenario>,
    /// A saved plan. The path is leaked, so that a case can be copied to any thread.
    pub file: Option<&'static Path>,
    pub plant: Option<(Bug, &'static str)>,
}

impl Case {
    pub fn plan(&self) -> anyhow::Result<Plan> {
        Ok(match self.file {
            Some(path) => Plan { seed: self.seed, ..Saved::load(path)?.plan },
            None => Plan::draw(self.seed, self.scenario),
        })
    }

    pub fn arguments(&self) -> Vec<OsString> {
        let options = [
            ("--plan", self.file.map(OsString::from)),
            ("--seed", Some(self.seed.to_string().into())),
            ("--scenario", self.scenario.map(|it| it.name.clone().into())),
            ("--plant", self.plant.map(|(_, name)| name.into())),
        ];
        options
            .into_iter()
            .filter_map(|(name, value)| Some([name.into(), value?]))
            .flatten()
            .collect()
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let arguments = self.arguments();
        let words: Vec<_> = arguments.iter().map(|it| it.to_string_lossy()).collect();
        f.write_str(&shell_words::join(words))
    }
}

/// Gives whether it passed.
pub fn run_seed(case: Case, print_trace: bool, page: Option<&Path>) -> anyhow::Result<bool> {
    let (plan, history) = (case.plan()?, History::default());
    let trace = Trace::new(print_trace, history.clone());
    if print_trace {
        println!("{plan}");
    }
    if page.is_some() {
        trace.keep_entries();
    }
    let began = Instant::now();
    let outcome = simulate(case, plan.clone(), &history, &trace);
    let (simulated, (digest, events, elapsed)) = (began.elapsed(), trace.finish());
    let (history, entries) = (history.take(), trace.take_entries());
    // A broken guarantee explains more than the hang or the panic that follows from it.
    let verdict = sim::check(&history, &plan.assumptions()).and_then(|it| outcome.map(|()| it));
    eprintln!("{simulated:.1?} to simulate, {:.1?} to check", began.elapsed() - simulated);

    let size = Size { seconds: elapsed.as_secs(), events, operations: history.operations.len() };
    verdict::print(case, size, &verdict, digest);
    if let Some(path) = page {
        timeline::write(path, case, &plan, &entries, &history.operations, verdict.as_ref().err())?;
    }
    Ok(verdict.is_ok())
}

/// Runs on a thread of its own: madsim repeats itself only on one that has done nothing else, and
/// this one must stay free to notice a hang.
fn simulate(case: Case, plan: Plan, history: &History, trace: &Trace) -> Result<(), Violation> {
    let (finished, outcome) = mpsc::channel();
    let (history, trace, panicked) = (history.clone(), trace.clone(), finished.clone());
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        let _ = panicked.send(Err(Violation::new(Check::Panic, panic.to_string())));
        // Unwinding would run destructors, which would add to the trace while it is being read.
        if thread::current().name() == Some("simulation") {
            loop {
                thread::park();
            }
        }
    }));
    let simulation = move || {
        case.plant.inspect(|(bug, _)| bug.plant());
        let mut runtime =
            madsim::runtime::Runtime::with_seed_and_config(case.seed, Default::default());
        runtime.set_time_limit(SIMULATED_TIME_MAX);
        let outcome = runtime.block_on(async {
            let _tracing = tracing::subscriber::set_default(trace);
            run::run(&plan, history).await
        });
        let _ = finished.send(outcome);
        // The process is about to exit, and tasks cannot be dropped outside the runtime.
        std::mem::forget(runtime);
    };
    let thread = thread::Builder::new().name("simulation".into()).stack_size(64 << 20);
    thread.spawn(simulation).expect("a thread can be started");
    let detail = format!("the simulation did not end within {REAL_TIME_MAX:?} of real time");
    outcome.recv_timeout(REAL_TIME_MAX).unwrap_or(Err(Violation::new(Check::Hang, detail)))
}
