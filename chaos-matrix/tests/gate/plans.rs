//! Saved plans: the regressions, and the shrinker that makes them.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::{assert_passes, run, sim};

/// A planted bug gets this many times a plan's own number of schedules to show itself.
const MARGIN: u64 = 10;

fn read(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn quoted(path: &Path) -> String {
    shell_words::quote(path.to_str().unwrap()).into()
}

fn verdict(stdout: &str) -> &str {
    stdout.lines().last().unwrap()
}

/// The plan passes. If it was found with a planted bug, it fails with that bug.
fn assert_guards(path: &Path) {
    let (saved, plan) = (read(path), format!("--plan {}", quoted(path)));
    let schedules = saved["schedules"].as_u64().unwrap();
    assert_passes(&plan);
    assert_passes(&format!("{plan} --seeds 0..{schedules}"));
    if let Some(bug) = saved["planted"].as_str() {
        let sweep = format!("{plan} --seeds 0..{} --fail-fast --plant {bug}", MARGIN * schedules);
        let (passed, stdout) = sim(&sweep);
        assert!(!passed, "{plan} no longer catches {bug}");
        // The bug is to blame only if that schedule passes without it.
        let replay = stdout.lines().find_map(|line| line.strip_prefix("replay: cargo sim "));
        assert_passes(replay.unwrap().split(" --plant").next().unwrap());
    }
}

#[test]
fn every_saved_plan_passes_and_catches_its_planted_bug() {
    let paths: Vec<_> = fs::read_dir("regressions").unwrap().map(|it| it.unwrap().path()).collect();
    assert!(!paths.is_empty());
    for path in paths {
        assert_ne!(read(&path)["note"], "", "{} needs a note of what went wrong", path.display());
        assert_guards(&path);
    }
}

#[test]
fn a_saved_plan_runs_as_its_seed_does() {
    let folder = tempfile::tempdir().unwrap();
    let path = quoted(&folder.path().join("a plan.json"));
    for seed in 0..10 {
        let (_, drawn) = sim(&format!("--seed {seed} --scenario everything --save {path}"));
        assert_eq!(sim(&format!("--plan {path}")).1, drawn);
    }
}

#[test]
fn a_plan_from_before_a_setting_was_added_still_runs() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("plan.json");
    assert_passes(&format!("--seed 1 --scenario calm --save {}", quoted(&path)));
    let mut saved = read(&path);
    for (object, field) in [
        ("/plan", "create_on_append"),
        ("/plan/settings/budgets", "subscriptions"),
        ("/plan/actors/0", "overlap"),
        ("/plan/actors/0/turns/0", "at_once"),
    ] {
        saved.pointer_mut(object).unwrap().as_object_mut().unwrap().remove(field).unwrap();
    }
    fs::write(&path, saved.to_string()).unwrap();
    assert_passes(&format!("--plan {}", quoted(&path)));
}

#[test]
fn a_plan_that_strikes_a_zone_it_lacks_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("plan.json");
    assert_passes(&format!("--seed 1 --scenario zone-loss --save {}", quoted(&path)));
    let mut saved = read(&path);
    saved["plan"]["incidents"][0]["blow"] = serde_json::json!({ "Damage": { "zone": 9 } });
    fs::write(&path, saved.to_string()).unwrap();
    let stderr = String::from_utf8(run(&format!("--plan {}", quoted(&path))).stderr).unwrap();
    assert!(stderr.contains("it names zone 9"), "{stderr}");
}

#[test]
fn a_failing_seed_shrinks_to_a_small_plan_that_guards_against_its_bug() {
    let folder = tempfile::tempdir().unwrap();
    let (path, bug) = (folder.path().join("plan.json"), "--plant ack-out-of-order");
    let (_, sweep) = sim(&format!("--seeds 0..1000 --fail-fast {bug}"));
    let failure = sweep.lines().find(|line| line.contains(" FAILED (")).unwrap();
    let seed = failure.split(' ').nth(1).unwrap();

    let (passed, shrunk) = sim(&format!("--seed {seed} {bug} --shrink --save {}", quoted(&path)));
    assert!(!passed, "{shrunk}");
    let saved = read(&path);
    let check = format!("({})", saved["check"].as_str().unwrap());
    assert!(failure.contains(&check) && verdict(&shrunk).contains(&check), "{failure}\n{shrunk}");
    let actors = saved["plan"]["actors"].as_array().unwrap();
    let turns: usize = actors.iter().map(|actor| actor["turns"].as_array().unwrap().len()).sum();
    assert!(turns <= 30, "{shrunk}");

    let (_, replayed) = sim(&format!("--plan {} {bug}", quoted(&path)));
    assert_eq!(verdict(&replayed), verdict(&shrunk));
    assert_guards(&path);
}
