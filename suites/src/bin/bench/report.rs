//! Figures, printed as they are measured.

use std::fmt;
use std::process::ExitCode;
use std::time::Duration;

pub const MIB: f64 = (1 << 20) as f64;
pub const GIB: f64 = (1 << 30) as f64;
/// For the title of a benchmark whose times depend on the proxy's model.
pub const MODELLED: &str = "MinIO behind modelled S3 latency";

#[derive(Clone, Copy)]
pub enum Target {
    None,
    AtMost(f64),
    AtLeast(f64),
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let short = |bound: f64| (bound * 100.0).round() / 100.0;
        match *self {
            Self::None => Ok(()),
            Self::AtMost(bound) => write!(f, "≤ {}", short(bound)),
            Self::AtLeast(bound) => write!(f, "≥ {}", short(bound)),
        }
    }
}

#[derive(Default)]
pub struct Report {
    failed: bool,
}

impl Report {
    pub fn title(&self, title: impl AsRef<str>) {
        println!("\n{}", title.as_ref());
    }

    pub fn figure(&mut self, name: impl AsRef<str>, value: f64, unit: &str, target: Target) {
        let verdict = match (target, self.judge(value, target)) {
            (Target::None, _) => String::new(),
            (_, true) => format!("target {target}: met"),
            (_, false) => format!("target {target}: MISSED"),
        };
        let line = format!("  {:<62} {value:>10.2} {unit:<9} {verdict}", name.as_ref());
        println!("{}", line.trim_end());
    }

    /// Whether the value meets the target. A miss fails the run.
    pub fn judge(&mut self, value: f64, target: Target) -> bool {
        let is_met = match target {
            Target::None => true,
            Target::AtMost(bound) => value <= bound,
            Target::AtLeast(bound) => value >= bound,
        };
        self.failed |= !is_met;
        is_met
    }

    /// A figure that has no target.
    pub fn note(&mut self, name: impl AsRef<str>, value: f64, unit: &str) {
        self.figure(name, value, unit, Target::None);
    }

    pub fn fail(&mut self, error: &anyhow::Error) {
        self.failed = true;
        println!("  FAILED: {error:#}");
    }

    pub fn exit_code(&self) -> ExitCode {
        u8::from(self.failed).into()
    }
}

/// With no more decimals than three significant digits need.
pub fn rounded(value: f64) -> String {
    let decimals = [100.0, 10.0].iter().filter(|step| value < **step).count();
    format!("{value:.decimals$}")
}

pub fn ms(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

/// Of no samples it is NaN, which meets no target.
pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    percentile(samples, 50)
}

pub fn percentile(samples: impl IntoIterator<Item = f64>, percent: usize) -> f64 {
    let mut samples: Vec<_> = samples.into_iter().collect();
    samples.sort_by(f64::total_cmp);
    let rank = (samples.len() * percent).div_ceil(100);
    samples.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

/// The answer, and the milliseconds that it took.
pub async fn timed<T, E>(work: impl Future<Output = Result<T, E>>) -> Result<(T, f64), E> {
    let start = std::time::Instant::now();
    Ok((work.await?, ms(start.elapsed())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank() {
        assert_eq!(median([3.0, 1.0, 2.0]), 2.0);
        assert_eq!(percentile((1..=200).map(f64::from), 99), 198.0);
        assert_eq!(percentile([1.0, 7.0], 100), 7.0);
    }

    #[test]
    fn a_figure_that_was_not_measured_misses_its_target() {
        let mut report = Report::default();
        report.figure("at the bound", 2.0, "", Target::AtMost(2.0));
        assert!(!report.failed);
        report.figure("no samples", median([]), "", Target::AtMost(2.0));
        assert!(report.failed);
    }
}
