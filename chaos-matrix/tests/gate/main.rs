//! The gate: runs the simulator as a user would, through `cargo sim`.

mod docs;
mod plans;

use std::process::{Command, Output};
use std::sync::{Mutex, PoisonError};

/// The sweep stops at the first seed that catches the bug.
const SEEDS_TO_CATCH_A_BUG: u64 = 1000;
const RULES: u64 = 15;

/// `count` seeds from `NOVA_FIRST_SEED`, or else from 0.
fn seeds(count: u64) -> String {
    let first = std::env::var("NOVA_FIRST_SEED").map_or(0, |seed| seed.parse::<u64>().unwrap());
    format!("--seeds {first}..{}", first + count)
}

fn run(arguments: &str) -> Output {
    // A sweep uses every core, and cargo would make the others wait for its build anyway.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    Command::new(env!("CARGO"))
        .arg("sim")
        .args(shell_words::split(arguments).expect("the quotes match"))
        // Either would replace the alias's `--cfg madsim`.
        .env_remove("RUSTFLAGS")
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .output()
        .expect("cargo runs")
}

/// Gives whether it passed, and its standard output.
fn sim(arguments: &str) -> (bool, String) {
    let output = run(arguments);
    let stdout = String::from_utf8(output.stdout).expect("the simulator prints text");
    assert!(
        !stdout.is_empty(),
        "cargo sim {arguments}\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    (output.status.success(), stdout)
}

fn assert_passes(arguments: &str) {
    let (passed, stdout) = sim(arguments);
    assert!(passed, "cargo sim {arguments}\n{stdout}");
}

#[test]
fn a_sweep_passes_and_gives_the_same_digests_twice() {
    let sweep = seeds(200);
    let (passed, stdout) = sim(&sweep);
    assert!(passed, "cargo sim {sweep}\n{stdout}");
    // The sweep's digest covers each seed's.
    assert_eq!(sim(&format!("{sweep} --jobs 3")).1, stdout);
}

#[test]
fn every_cell_of_the_matrix_passes() {
    assert_passes(&format!("{} --matrix", seeds(1)));
}

#[test]
fn a_sweep_that_misses_a_mark_fails_if_it_must_reach_them() {
    let (passed, stdout) = sim("--seeds 0..2 --scenario calm --require-marks");
    assert!(!passed && stdout.contains("2 seeds FAILED to reach ["), "{stdout}");
}

#[test]
fn a_seed_has_the_same_trace_in_two_processes() {
    let (_, first) = sim("--seed 1 --scenario everything --trace");
    let (_, second) = sim("--seed 1 --scenario everything --trace");
    for source in [" op:", " fault:", " store:", " nova_star"] {
        assert!(first.contains(source), "the trace has no{source} line");
    }
    let differing = first.lines().zip(second.lines()).find(|(first, second)| first != second);
    assert_eq!(differing, None);
    assert_eq!(first.len(), second.len());

    let (_, untraced) = sim("--seed 1 --scenario everything");
    assert_eq!(untraced.lines().last(), first.lines().last(), "tracing changed the run");
    let (_, other) = sim("--seed 2 --scenario everything");
    assert_ne!(other.split(' ').next_back(), first.split(' ').next_back(), "two seeds, one digest");
}

#[test]
fn every_planted_bug_fails_the_gate_and_replays() {
    let (_, list) = sim("--list");
    let bugs: Vec<_> =
        list.lines().filter_map(|line| line.strip_prefix("bug ")?.split(' ').next()).collect();
    for rule in 1..=RULES {
        assert!(list.contains(&format!(" rule {rule}: ")), "no bug is planted against rule {rule}");
    }
    let sweep = seeds(SEEDS_TO_CATCH_A_BUG);
    for bug in bugs {
        let (passed, stdout) = sim(&format!("{sweep} --fail-fast --plant {bug}"));
        assert!(!passed, "cargo sim {sweep} does not catch {bug}");

        let replay = stdout.lines().find_map(|line| line.strip_prefix("replay: cargo sim "));
        let replay = replay.expect("a failure says how to replay it");
        let (passed, replayed) = sim(replay);
        let verdict = replayed.lines().last().expect("there is output");
        assert!(!passed && stdout.contains(verdict), "{replay} gives {verdict}, not\n{stdout}");
        // The bug is to blame only if the seed passes without it.
        assert_passes(replay.split(" --plant").next().expect("a split has a first part"));
    }
}
