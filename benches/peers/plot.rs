//! Lateness by percentile.

use std::error::Error;

use plotters::prelude::*;

use crate::measure::{Figures, PERCENTILES};

pub const CURVES: [(&str, &str); 3] = [
    ("actix-chime", "1m/ours"),
    ("tokio DelayQueue", "1m/queue"),
    ("tokio sleep, a task for each timer", "1m/tasks"),
];

/// Spreads out the tail: 90% is at 1, 99% at 2.
fn nines(percent: f64) -> f64 {
    -(1.0 - percent / 100.0).log10()
}

/// Each point is the median over the rounds.
fn curve(rounds: &[Figures]) -> Vec<(f64, f64)> {
    let point = |&percent: &f64| {
        let mut values: Vec<f64> =
            rounds.iter().map(|figures| figures[&format!("p{percent}")] / 1000.0).collect();
        values.sort_by(f64::total_cmp);
        (nines(percent), values[values.len() / 2])
    };
    PERCENTILES[1..].iter().map(point).collect()
}

pub fn draw(path: &str, curves: &[(&str, Vec<Figures>)]) -> Result<(), Box<dyn Error>> {
    let page = SVGBackend::new(path, (760, 400)).into_drawing_area();
    page.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&page)
        .caption("Lateness of 1,000,000 timers due over 10 s", ("sans-serif", 22))
        .margin(18)
        .margin_right(36)
        .x_label_area_size(48)
        .y_label_area_size(76)
        .build_cartesian_2d(0.0..4.0, (0.05..2000.0).log_scale())?;
    chart
        .configure_mesh()
        .x_labels(5)
        .max_light_lines(0)
        .label_style(("sans-serif", 16))
        .x_label_formatter(&|nines| {
            format!("{}%", (1e4 - 1e4 / 10f64.powf(*nines)).round() / 100.0)
        })
        .y_label_formatter(&|millis| format!("{millis} ms"))
        .x_desc("percentile")
        .draw()?;
    for ((label, rounds), colour) in
        curves.iter().zip([RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(120, 120, 120)])
    {
        let style = colour.stroke_width(3);
        let line = chart.draw_series(LineSeries::new(curve(rounds), style))?;
        line.label(*label).legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperLeft)
        .label_font(("sans-serif", 16))
        .draw()?;
    Ok(page.present()?)
}
