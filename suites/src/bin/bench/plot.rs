//! The pictures in the docs.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

const WIDTH: u32 = 900;
const FONT: (&str, u32) = ("sans-serif", 15);
const INK: RGBColor = RGBColor(43, 108, 176);
const MISSED: RGBColor = RGBColor(221, 132, 42);

pub struct Advantage {
    pub label: String,
    pub times: f64,
    pub target: f64,
}

/// A bar for each, with a tick at its target.
pub fn advantages(path: &Path, bars: &[Advantage]) -> Result<()> {
    const TIMES_MAX: f64 = 8.0;
    let picture = SVGBackend::new(path, (WIDTH, 60 + 26 * bars.len() as u32)).into_drawing_area();
    picture.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&picture)
        .margin(10)
        .margin_left(470)
        .x_label_area_size(40)
        .build_cartesian_2d(0.0..TIMES_MAX + 1.0, bars.len() as f64..0.0)?;
    let axis = "times better than s2-lite (a tick marks the target)";
    chart.configure_mesh().disable_mesh().disable_y_axis().label_style(FONT).x_desc(axis).draw()?;
    for (row, Advantage { label, times, target }) in (0..).map(f64::from).zip(bars) {
        let (end, colour) = (times.min(TIMES_MAX), if times < target { MISSED } else { INK });
        let area = chart.plotting_area();
        area.draw(&Rectangle::new([(0.0, row + 0.15), (end, row + 0.85)], colour.filled()))?;
        area.draw(&PathElement::new([(*target, row + 0.05), (*target, row + 0.95)], BLACK))?;
        area.draw(&Text::new(format!("{times:.1}"), (end.max(*target) + 0.1, row + 0.25), FONT))?;
        let (_, top) = chart.backend_coord(&(0.0, row + 0.25));
        picture.draw(&Text::new(label.as_str(), (10, top), FONT))?;
    }
    Ok(picture.present()?)
}

/// Resident memory in MiB, by minute.
pub fn memory(path: &Path, samples: &[(f64, f64)]) -> Result<()> {
    let picture = SVGBackend::new(path, (WIDTH, 260)).into_drawing_area();
    picture.fill(&WHITE)?;
    let (minutes, mib) = samples.iter().fold((0.0, 0.0), |(x, y), it| (it.0.max(x), it.1.max(y)));
    let mut chart = ChartBuilder::on(&picture)
        .margin(15)
        .x_label_area_size(40)
        .y_label_area_size(60)
        .build_cartesian_2d(0.0..minutes, 0.0..mib * 1.2)?;
    let mut mesh = chart.configure_mesh();
    mesh.disable_mesh().label_style(FONT).x_desc("minutes").y_desc("resident MiB").draw()?;
    chart.draw_series(LineSeries::new(samples.iter().copied(), INK.stroke_width(2)))?;
    Ok(picture.present()?)
}
