//! The `cargo sim` commands of the docs. `suites/tests/docs` runs the others.

#[path = "../../../suites/tests/docs/markdown.rs"]
mod markdown;

use std::path::Path;

use self::markdown::Page;
use crate::sim;

/// A longer sweep is cut to this, unless it ends at its first failure.
const SWEEP_SEEDS_MAX: u64 = 20;

#[test]
fn each_command_passes_unless_it_plants_a_bug() {
    let mut ran = 0;
    for page in Page::all() {
        let folder = tempfile::tempdir().unwrap();
        let mut failing_seed = None;
        for line in page.commands() {
            let Some(arguments) = line.strip_prefix("cargo sim ") else { continue };
            let (passed, stdout) = sim(&as_typed(arguments, folder.path(), failing_seed));
            assert_eq!(passed, !line.contains("--plant"), "{}: {line}\n{stdout}", page.name);
            let replay = stdout.lines().find_map(|it| it.strip_prefix("replay: cargo sim --seed "));
            failing_seed = replay.and_then(|replay| replay.split(' ').next()?.parse().ok());
            ran += 1;
        }
    }
    assert!(ran > 0, "the docs have no `cargo sim` command");
}

#[test]
fn each_flag_that_a_sentence_mentions_exists() {
    let (_, help) = sim("--help");
    let known: Vec<_> = help.split_whitespace().collect();
    for page in Page::all() {
        for span in page.spans.iter().filter(|span| span.starts_with("cargo sim ")) {
            for flag in span.split(' ').filter(|word| word.starts_with("--")) {
                assert!(known.contains(&flag), "{}: `{span}`", page.name);
            }
        }
    }
}

/// A reader keeps files out of the checkout, and shrinks the seed that the command before has named.
fn as_typed(arguments: &str, folder: &Path, failing_seed: Option<u64>) -> String {
    let mut words = shell_words::split(arguments).unwrap();
    for at in 1..words.len() {
        words[at] = match words[at - 1].as_str() {
            "--save" | "--plan" | "--timeline" => folder.join(&words[at]).display().to_string(),
            "--seed" if arguments.contains("--shrink") => {
                failing_seed.expect("a sweep that fails comes before --shrink").to_string()
            }
            "--seeds" if !arguments.contains("--fail-fast") => {
                let (first, end) = words[at].split_once("..").unwrap();
                let (first, end) = (first.parse::<u64>().unwrap(), end.parse::<u64>().unwrap());
                format!("{first}..{}", end.min(first + SWEEP_SEEDS_MAX))
            }
            _ => continue,
        };
    }
    shell_words::join(words)
}
