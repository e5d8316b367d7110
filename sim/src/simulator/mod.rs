//! The command line, and the run of one seed.

mod faults;
mod finale;
mod plan;
mod run;
mod shrink;
mod sweep;
mod timeline;
mod trace;
mod workload;

use std::ffi::OsString;
use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, panic, thread};

use chaos_matrix::{CELLS, SCENARIOS, Scenario};
use clap::{ArgGroup, Parser};
use nova_engine::planted::Bug;
use sim::{Check, History, Summary, Violation};
use strum::{EnumMessage, VariantArray};

use self::plan::{Plan, Saved};
use self::trace::Trace;

/// A seed takes well under a second. One that takes this long is spinning without yielding.
const REAL_TIME_MAX: Duration = Duration::from_secs(60);
const SIMULATED_TIME_MAX: Duration = Duration::from_secs(3 * 3600);

/// Runs nova's real stars and SDK against simulated storage, networks and clocks.
#[derive(Parser)]
#[command(bin_name = "cargo sim", group = ArgGroup::new("mode").required(true).multiple(true))]
struct Arguments {
    /// Run one seed
    #[arg(long, value_name = "N", group = "mode", conflicts_with = "seeds")]
    seed: Option<u64>,
    /// Run the seeds from A up to, but not including, B
    #[arg(long, value_name = "A..B", group = "mode", value_parser = parse_seeds)]
    seeds: Option<Range<u64>>,
    /// Run a saved plan. With --seed or --seeds, under those schedules instead of its own
    #[arg(long, value_name = "FILE.json", group = "mode", conflicts_with = "scenario")]
    plan: Option<PathBuf>,
    /// List the scenarios and the bugs that can be planted
    #[arg(long, exclusive = true, group = "mode")]
    list: bool,
    /// Fix the fleet's size, the workload and the kinds of fault
    #[arg(long, value_name = "NAME", value_parser = parse_scenario)]
    scenario: Option<&'static Scenario>,
    /// Switch on a known bug, which the checks should catch
    #[arg(long, value_name = "BUG", value_parser = parse_bug)]
    plant: Option<(Bug, &'static str)>,
    /// Print the plan, and every operation, fault, store request and log line
    #[arg(long, conflicts_with_all = ["seeds", "list"])]
    trace: bool,
    /// Draw the run as one HTML page
    #[arg(long, value_name = "FILE.html", conflicts_with = "seeds")]
    timeline: Option<PathBuf>,
    /// Cut a failing run down to few operations and faults, save its plan, and run that
    #[arg(long, conflicts_with = "seeds")]
    shrink: bool,
    /// Save the plan here [default with --shrink: shrunk-N.json, beside the simulator]
    #[arg(long, value_name = "FILE.json", conflicts_with = "seeds")]
    save: Option<PathBuf>,
    /// How many runs to make at once [default: the number of cores]
    #[arg(long, value_name = "J")]
    jobs: Option<std::num::NonZeroUsize>,
    /// Stop the sweep when a seed has failed, or N seeds
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "1", requires = "seeds")]
    fail_fast: Option<std::num::NonZeroUsize>,
    /// Run each seed in every cell of the chaos matrix
    #[arg(long, requires = "seeds", conflicts_with_all = ["scenario", "plan"])]
    matrix: bool,
    /// Fail the sweep if it never reaches some mark
    #[arg(long, requires = "seeds")]
    require_marks: bool,
}

fn parse_seeds(text: &str) -> Result<Range<u64>, &'static str> {
    let ends = text.split_once("..").and_then(|(a, b)| Some(a.parse().ok()?..b.parse().ok()?));
    ends.filter(|seeds| !seeds.is_empty()).ok_or("write it as 0..1000, with the second the larger")
}

fn parse_scenario(name: &str) -> Result<&'static Scenario, &'static str> {
    let found = SCENARIOS.iter().find(|it| it.name == name);
    found
        .or_else(|| CELLS.iter().find(|it| it.name == name))
        .ok_or("`cargo sim --list` names the scenarios")
}

fn parse_bug(name: &str) -> Result<(Bug, &'static str), &'static str> {
    let bug: Bug = name.parse().or(Err("`cargo sim --list` names the bugs"))?;
    Ok((bug, bug.into()))
}

/// All that decides a run. It displays as the arguments that replay it.
#[derive(Clone, Copy)]
struct Case {
    /// Draws the plan, or is the schedule of a saved one.
    seed: u64,
    scenario: Option<&'static Scenario>,
    /// A saved plan. The path is leaked, so that a case can be copied to any thread.
    file: Option<&'static Path>,
    plant: Option<(Bug, &'static str)>,
}

impl Case {
    fn plan(&self) -> anyhow::Result<Plan> {
        Ok(match self.file {
            Some(path) => Plan { seed: self.seed, ..Saved::load(path)?.plan },
            None => Plan::draw(self.seed, self.scenario),
        })
    }

    fn arguments(&self) -> Vec<OsString> {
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

pub fn main() -> ExitCode {
    match obey(Arguments::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}

/// Gives whether every run passed.
fn obey(arguments: Arguments) -> anyhow::Result<bool> {
    let Arguments { seed, seeds, plan, scenario, plant, save, jobs, fail_fast, .. } = arguments;
    let file = plan.map(|path| &*path.leak());
    let saved_seed = file.map(Saved::load).transpose()?.map(|saved| saved.plan.seed);
    let case = |seed| Case { seed, scenario, file, plant };
    if let Some(seeds) = seeds {
        let options = sweep::Options {
            jobs,
            failures_max: fail_fast,
            requires_marks: arguments.require_marks,
        };
        // With one seed for all, every cell would get the same settings.
        let in_cells = |seed: u64| {
            CELLS
                .iter()
                .zip(seed.wrapping_mul(CELLS.len() as u64)..)
                .map(|(cell, seed)| Case { scenario: Some(cell), ..case(seed) })
        };
        return Ok(match arguments.matrix {
            true => sweep::run(seeds.flat_map(in_cells), &options),
            false => sweep::run(seeds.map(case), &options),
        });
    }
    let Some(mut case) = seed.or(saved_seed).map(case) else {
        list();
        return Ok(true);
    };
    if arguments.shrink {
        let beside_program =
            env::current_exe()?.with_file_name(format!("shrunk-{}.json", case.seed));
        case = shrink::run(case, save.unwrap_or(beside_program).leak(), jobs)?;
    } else if let Some(path) = save {
        Saved::new(case.plan()?).save(&path)?;
    }
    run_seed(case, arguments.trace, arguments.timeline.as_deref())
}

fn list() {
    for Scenario { name, stars, faults, cells } in SCENARIOS.iter() {
        println!("scenario {name} {} cells, stars {stars:?}, faults {faults:?}", cells.len());
    }
    for bug in Bug::VARIANTS {
        let (name, mistake) = (<&str>::from(bug), bug.get_documentation().unwrap_or_default());
        println!("bug {name} {mistake}");
    }
}

fn run_seed(case: Case, print_trace: bool, page: Option<&Path>) -> anyhow::Result<bool> {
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

    let (seed, seconds) = (case.seed, elapsed.as_secs());
    print!("{seconds} s simulated, {events} events, {} operations", history.operations.len());
    match &verdict {
        Ok(Summary { batches_stored, appends_unclear, appends_unclear_stored, .. }) => {
            println!(
                ", {batches_stored} batches stored, {appends_unclear} appends unclear of which \
                 {appends_unclear_stored} stored"
            );
            println!("{}", sweep::marks_line());
            println!("seed {seed} passed, digest {digest:016x}");
        }
        Err(violation) => {
            println!("\n{violation}\nreplay: cargo sim {case} --trace");
            println!("seed {seed} FAILED ({}), digest {digest:016x}", violation.check);
        }
    }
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
