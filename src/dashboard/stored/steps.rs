//! A workflow's steps, as a timeline.

use serde::Serialize;

use crate::{
    dashboard::{
        text::{Figure, Lapse, RelativeTime, ShownTime, link},
        visit::Visit,
    },
    durable::{JobInfo, StepInfo},
};

/// The latest so many are shown.
const STEPS_SHOWN: usize = 200;

#[derive(Serialize)]
pub(super) struct StepLine {
    pub(super) name: String,
    pub(super) state: &'static str,
    pub(super) started_at: ShownTime,
    pub(super) duration: Lapse,
    pub(super) due_time: Option<RelativeTime>,
    pub(super) failures: u32,
    pub(super) error: Option<String>,
    /// `None` if payloads are hidden.
    pub(super) result: Option<String>,
    pub(super) signals: Vec<String>,
    /// How many it has started, and the page that lists them.
    pub(super) children: Option<(Figure, String)>,
    /// Where its bar begins and how wide it is, in hundredths of the whole.
    #[serde(skip)]
    pub(super) bar: (f64, f64),
}

pub(super) fn timeline(visit: &Visit, job: &JobInfo, steps: &[StepInfo]) -> Vec<StepLine> {
    let steps = &steps[steps.len().saturating_sub(STEPS_SHOWN)..];
    let end = |step: &StepInfo| {
        step.ended_at().or(job.failed_at()).unwrap_or(visit.now).max(step.started_at())
    };
    let Some((first, last)) =
        steps.iter().map(StepInfo::started_at).min().zip(steps.iter().map(end).max())
    else {
        return Vec::new();
    };
    let place = |time: jiff::Timestamp| {
        99.0 * time.duration_since(first).as_secs_f64()
            / last.duration_since(first).as_secs_f64().max(1e-6)
    };
    let line = |step: &StepInfo| StepLine {
        name: step.name().into(),
        state: step.state().as_str(),
        started_at: ShownTime(step.started_at()),
        duration: Lapse(end(step).duration_since(step.started_at()).unsigned_abs()),
        due_time: step.due_time().map(|at| visit.relative(at)),
        failures: step.failures(),
        error: step.error().map(Into::into),
        result: step.result_json().filter(|_| visit.state.shows_payloads).map(Into::into),
        signals: step.signals().into_iter().map(Into::into).collect(),
        children: step.children().map(|(count, query)| {
            let (name, prefix) = query.name_and_prefix();
            (
                Figure(count as u64),
                link("jobs", &[("name", name.unwrap_or_default()), ("key", prefix)]),
            )
        }),
        bar: (place(step.started_at()), place(end(step)) - place(step.started_at()) + 1.0),
    };
    steps.iter().map(line).collect()
}
