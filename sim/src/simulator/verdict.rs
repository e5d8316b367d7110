//! What a run prints when it ends, and how a sweep or a shrink reads that back from its child.

use std::process::Output;

use nova_engine::marks::Mark;
use sim::{Check, Summary, Violation};
use strum::VariantArray;

use super::Case;

const MARKS_LINE: &str = "marks:";

pub struct Size {
    pub seconds: u64,
    pub events: u64,
    pub operations: usize,
}

pub fn print(case: Case, size: Size, verdict: &Result<Summary, Violation>, digest: u64) {
    let (seed, Size { seconds, events, operations }) = (case.seed, size);
    print!("{seconds} s simulated, {events} events, {operations} operations");
    match verdict {
        Ok(Summary { batches_stored, appends_unclear, appends_unclear_stored, .. }) => {
            println!(
                ", {batches_stored} batches stored, {appends_unclear} appends unclear of which \
                 {appends_unclear_stored} stored"
            );
            let hit = Mark::VARIANTS.iter().filter(|mark| mark.hits() > 0);
            let hit: String = hit.map(|mark| format!(" {mark:?}={}", mark.hits())).collect();
            println!("{MARKS_LINE}{hit}\nseed {seed} passed, digest {digest:016x}");
        }
        Err(violation) => {
            println!("\n{violation}\n{}, digest {digest:016x}", failure(case, violation.check));
        }
    }
}

/// Stands in for what a child would have printed, had it lived.
pub fn of_crash(case: Case, child: &Output) -> String {
    let last_words = String::from_utf8_lossy(&child.stderr);
    format!("{last_words}{}, {}\n", failure(case, "crash"), child.status)
}

fn failure(case: Case, check: impl std::fmt::Display) -> String {
    format!("replay: cargo sim {case} --trace\nseed {} FAILED ({check})", case.seed)
}

pub fn operations(output: &str) -> Option<u64> {
    number_before(output, " operations")
}

pub fn simulated_seconds(output: &str) -> Option<u64> {
    number_before(output, " s simulated")
}

fn number_before(text: &str, label: &str) -> Option<u64> {
    text.split_once(label)?.0.split_whitespace().last()?.parse().ok()
}

/// Each mark that a passing run hit, and how often.
pub fn marks(output: &str) -> Option<Vec<(&str, u64)>> {
    let pairs = output.lines().find_map(|line| line.strip_prefix(MARKS_LINE))?.split_whitespace();
    let pairs = pairs.map(|pair| pair.split_once('='));
    pairs.map(|pair| pair.and_then(|(mark, hits)| Some((mark, hits.parse().ok()?)))).collect()
}

pub fn failed_check(output: &str) -> &str {
    output.lines().last().and_then(|line| line.split(['(', ')']).nth(1)).unwrap_or_default()
}

/// Two failures are the same if the same check fails. Two panics must also be in the same place.
pub fn signature(output: &str) -> String {
    let check = failed_check(output);
    let place =
        output.lines().find(|line| check.parse() == Ok(Check::Panic) && line.starts_with(check));
    place.unwrap_or(check).into()
}
