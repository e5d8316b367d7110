//! The command line.

mod case;
mod faults;
mod finale;
mod plan;
mod run;
mod shrink;
mod sweep;
mod timeline;
mod trace;
mod verdict;
mod workload;

use std::env;
use std::ops::Range;
use std::path::PathBuf;
use std::process::ExitCode;

use chaos_matrix::{CELLS, SCENARIOS, Scenario};
use clap::{ArgGroup, Parser};
use nova_engine::planted::Bug;
use strum::{EnumMessage, VariantArray};

use self::case::{Case, run_seed};
use self::plan::Saved;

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
