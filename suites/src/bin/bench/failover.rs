//! How long appends pause when a holder is lost.

use anyhow::Result;
use nova_client::Class;
use nova_suites::scenario::failover::{self, Fault};

use crate::report::{MODELLED, Report, Target, median, ms, percentile};

/// Each fault with its name, and the longest pause allowed in milliseconds.
const FAULTS: [(Fault, &str, f64); 3] = [
    (Fault::Kill, "kill -9", 1500.0),
    (Fault::Terminate, "SIGTERM", 1000.0),
    (Fault::Freeze, "SIGSTOP", 4000.0),
];

#[derive(clap::Args)]
pub struct Options {
    /// How often each fault strikes
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    #[arg(long, value_delimiter = ',', default_value = "standard,express")]
    classes: Vec<Class>,
}

pub async fn run(Options { rounds, classes }: Options, report: &mut Report) -> Result<()> {
    let faults: Vec<_> = FAULTS.iter().flat_map(|(fault, ..)| vec![*fault; rounds]).collect();
    for class in classes {
        report.title(format!("failover, {class}: longest gap in any stream's acks, {MODELLED}"));
        let failovers = failover::run(class, &faults).await?;
        report.note("no fault", ms(failovers.usual_gap), "ms");
        for (fault, name, ms_max) in FAULTS {
            let gaps = failovers.gaps.iter().filter(|gap| gap.0 == fault).map(|gap| ms(gap.1));
            report.note(format!("{name}, median of {rounds}"), median(gaps.clone()), "ms");
            let worst = percentile(gaps, 100);
            report.figure(format!("{name}, worst"), worst, "ms", Target::AtMost(ms_max));
        }
        report.note("operations that passed the checker", failovers.history.operations as f64, "");
    }
    Ok(())
}
