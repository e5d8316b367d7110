//! What a sweep adds up: how large its runs were, which marks they hit, and how often they failed.

use std::collections::BTreeMap;

use nova_engine::marks::Mark;
use strum::{EnumMessage, VariantArray};

use crate::simulator::verdict;

#[derive(Default)]
pub struct Tally {
    /// Whether each seed failed, in order.
    failed: Vec<bool>,
    failures: usize,
    operations: Vec<u64>,
    simulated_seconds: Vec<u64>,
    /// For each mark, the seeds that hit it and their hits.
    marks: BTreeMap<String, (u64, u64)>,
}

fn median(numbers: &[u64]) -> u64 {
    let mut numbers = numbers.to_vec();
    numbers.sort_unstable();
    numbers.get(numbers.len() / 2).copied().unwrap_or(0)
}

impl Tally {
    pub fn add_pass(&mut self, output: &str) {
        self.failed.push(false);
        self.operations.push(verdict::operations(output).expect("a pass has its size"));
        self.simulated_seconds.push(verdict::simulated_seconds(output).expect("and its length"));
        for (mark, hits) in verdict::marks(output).expect("and its marks") {
            let (seeds, total) = self.marks.entry(mark.into()).or_default();
            *seeds += 1;
            *total += hits;
        }
    }

    pub fn add_failure(&mut self) {
        self.failed.push(true);
        self.failures += 1;
    }

    pub fn seeds(&self) -> usize {
        self.failed.len()
    }

    pub fn failures(&self) -> usize {
        self.failures
    }

    fn reach_of(&self, mark: Mark) -> (u64, u64) {
        self.marks.get(&format!("{mark:?}")).copied().unwrap_or_default()
    }

    pub fn marks_missed(&self) -> Vec<Mark> {
        Mark::VARIANTS.iter().copied().filter(|mark| self.reach_of(*mark).0 == 0).collect()
    }

    pub fn print_reach(&self) {
        println!("{:>7} {:>9}  mark", "seeds", "hits");
        for &mark in Mark::VARIANTS {
            let meaning = mark.get_documentation().unwrap_or_default();
            let (seeds, hits) = self.reach_of(mark);
            println!("{seeds:7} {hits:9}  {:22} {meaning}", format!("{mark:?}"));
        }
        let (operations, seconds) = (median(&self.operations), median(&self.simulated_seconds));
        println!("the median seed has {operations} operations and {seconds} simulated seconds");
    }

    /// How many seeds it takes to reach a failure, from each seed that has one at or after it.
    pub fn print_detection(&self) {
        let stretches = self.failed.split_inclusive(|failed| *failed);
        let caught = stretches.filter(|stretch| stretch.last() == Some(&true));
        let waits: Vec<u64> = caught.flat_map(|stretch| 1..=stretch.len() as u64).collect();
        if let Some(longest) = waits.iter().max() {
            println!("seeds to detection: median {}, longest {longest}", median(&waits));
        }
    }
}
