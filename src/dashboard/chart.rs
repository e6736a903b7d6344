//! A trend as four charts, drawn in SVG.

use std::time::Duration;

use askama::{Template, filters::HtmlSafe};
use jiff::Timestamp;
use serde::Serialize;

use super::{
    text::Lapse,
    trend::{STEP, Sample, Trend, step_of},
    visit::{Trouble, Visit},
};
use crate::words::rounded;

/// Each is 10 units wide, in a drawing that is 100 high.
const COLUMNS: i64 = 60;

/// The names of the ranges, and their steps to a column.
const RANGES: [(&str, i64); 3] = [("5m", 1), ("1h", 12), ("6h", 72)];

#[derive(Template, Serialize)]
#[template(path = "charts.html")]
pub(super) struct Charts {
    range: &'static str,
    #[serde(skip)]
    ranges: [&'static str; 3],
    series: [Chart; 4],
}

impl HtmlSafe for Charts {}

#[derive(Serialize)]
struct Chart {
    name: &'static str,
    about: &'static str,
    points: Vec<ChartPoint>,
    #[serde(skip)]
    headline: String,
    #[serde(skip)]
    top: String,
    /// A path for each run of points with no gap, and the same closed along the bottom.
    #[serde(skip)]
    paths: Vec<(String, String)>,
}

#[derive(Serialize)]
struct ChartPoint {
    at: Timestamp,
    value: Option<f64>,
    #[serde(skip)]
    label: String,
}

impl Charts {
    /// `about` says what throughput, failures, backlog and lateness count.
    pub(super) fn new(
        visit: &Visit,
        trend: &Trend,
        about: [&'static str; 4],
    ) -> Result<Self, Trouble> {
        let asked = visit.query.typed("range");
        let range = RANGES.iter().find(|it| asked.is_empty() || it.0.eq_ignore_ascii_case(asked));
        let &(range, width) = range.ok_or(Trouble::bad("The range is 5m, 1h or 6h."))?;
        // The step that is under way would look like a drop.
        let end = step_of(visit.now);
        let last = (end - 1).div_euclid(width);
        let columns = Vec::from_iter((last + 1 - COLUMNS..=last).map(|column| {
            let at = Timestamp::from_second(column * width * STEP).unwrap_or(visit.now);
            (at, trend.over(column * width..end.min((column + 1) * width)))
        }));
        let chart = |name, about, value: fn(&Sample, f64) -> Option<f64>, label| {
            let values = columns
                .iter()
                .map(|(at, sum)| (*at, sum.as_ref().and_then(|it| value(&it.0, it.1))));
            Chart::new(name, about, values, label)
        };
        let per_second: fn(f64) -> String = |it| format!("{}/s", rounded(it));
        let per_minute = |it| format!("{}/min", rounded(it));
        let lapse = |it| Lapse(Duration::from_secs_f64(it)).to_string();
        let series = [
            chart("Throughput", about[0], |it, seconds| Some(it.done / seconds), per_second),
            chart("Failures", about[1], |it, seconds| Some(it.failed * 60.0 / seconds), per_minute),
            chart("Backlog", about[2], |it, _| Some(it.backlog? as f64), rounded),
            chart("Lateness", about[3], |it, _| Some(it.lateness?.as_secs_f64()), lapse),
        ];
        Ok(Charts { range, ranges: RANGES.map(|it| it.0), series })
    }
}

impl Chart {
    fn new(
        name: &'static str,
        about: &'static str,
        values: impl Iterator<Item = (Timestamp, Option<f64>)>,
        label: fn(f64) -> String,
    ) -> Self {
        let points = Vec::from_iter(values.map(|(at, value)| ChartPoint {
            at,
            value,
            label: value.map_or("no data".into(), label),
        }));
        let peak = points.iter().filter_map(|it| it.value).fold(0.0, f64::max);
        let height = |value: f64| if peak > 0.0 { 99.0 - 90.0 * value / peak } else { 99.0 };
        let known =
            points.iter().enumerate().filter_map(|(x, it)| Some((x * 10, height(it.value?))));
        let known = Vec::from_iter(known);
        let paths = known.chunk_by(|left, right| left.0 + 10 == right.0).map(|run| {
            let ((left, first), right) = (run[0], run[run.len() - 1].0 + 10);
            let middles = String::from_iter(run.iter().map(|(x, y)| format!("L{} {y:.1}", x + 5)));
            let line = format!("M{left} {first:.1}{middles}H{right}");
            let area = format!("{line}V100H{left}Z");
            (line, area)
        });
        // The sampler may not have reached the last columns yet.
        let latest = points.iter().rev().take(3).find_map(|it| it.value);
        let headline = latest.map_or("–".into(), label);
        Chart { name, about, headline, top: label(peak), paths: paths.collect(), points }
    }
}
