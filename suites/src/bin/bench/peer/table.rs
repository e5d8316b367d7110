//! The comparison's figures: their medians, ratios and verdicts.

use std::collections::BTreeMap;

use super::server::Contender;
use crate::report::{Report, Target, median, rounded};

/// One run's figure. Its target is for nova's against s2-lite's.
pub struct Figure {
    name: &'static str,
    value: f64,
    unit: &'static str,
    target: Target,
}

impl Figure {
    pub fn new(name: &'static str, value: f64, unit: &'static str, target: Target) -> Self {
        Self { name, value, unit, target }
    }
}

/// One figure of one work, over all runs.
pub struct Row {
    pub work: String,
    pub name: &'static str,
    unit: &'static str,
    pub target: Target,
    values: BTreeMap<Contender, Vec<f64>>,
    limits: Vec<f64>,
}

impl Row {
    fn median_of(&self, contender: Contender) -> Option<f64> {
        self.values.get(&contender).map(|values| median(values.iter().copied()))
    }

    pub fn ratio_of(&self, contender: Contender) -> Option<f64> {
        Some(self.median_of(contender)? / self.median_of(Contender::S2Lite)?)
    }
}

#[derive(Default)]
pub struct Table {
    pub rows: Vec<Row>,
}

impl Table {
    /// Also shows the figures, so that the spread of the runs can be seen.
    pub fn add(&mut self, work: &str, contender: Contender, figures: Vec<Figure>) {
        let shown =
            figures.iter().map(|it| format!("{} {} {}", it.name, rounded(it.value), it.unit));
        eprintln!("  {work}: {contender:?}: {}", shown.collect::<Vec<_>>().join(", "));
        for Figure { name, value, unit, target } in figures {
            if self.row(work, name).is_none() {
                let (values, limits) = Default::default();
                self.rows.push(Row { work: work.into(), name, unit, target, values, limits });
            }
            let row = self.row(work, name).expect("it was just added");
            row.values.entry(contender).or_default().push(value);
        }
    }

    pub fn add_limit(&mut self, work: &str, name: &str, limit: f64) {
        self.row(work, name).into_iter().for_each(|row| row.limits.push(limit));
    }

    fn row(&mut self, work: &str, name: &str) -> Option<&mut Row> {
        self.rows.iter_mut().find(|row| row.work == work && row.name == name)
    }

    /// In Markdown.
    pub fn print(&self, report: &mut Report) {
        let head = "work | figure | s2-lite | nova, S2's API | ratio | nova, own API | ratio | target | store alone";
        println!("\n| {head} |\n|{}", " --- |".repeat(head.split('|').count()));
        let mut last_work = "";
        for row in &self.rows {
            let work = if row.work == last_work { "" } else { &row.work };
            last_work = &row.work;
            let value = |contender| row.median_of(contender).map(rounded).unwrap_or_default();
            let mut ratio = |contender| match row.ratio_of(contender) {
                Some(ratio) if report.judge(ratio, row.target) => format!("{ratio:.2}"),
                Some(ratio) => format!("{ratio:.2}, missed"),
                None => String::new(),
            };
            let limit = (!row.limits.is_empty()).then(|| rounded(median(row.limits.clone())));
            let cells = [
                work.into(),
                format!("{}, {}", row.name, row.unit),
                value(Contender::S2Lite),
                value(Contender::NovaS2),
                ratio(Contender::NovaS2),
                value(Contender::Nova),
                ratio(Contender::Nova),
                row.target.to_string(),
                limit.unwrap_or_default(),
            ];
            println!("| {} |", cells.join(" | "));
        }
    }
}
