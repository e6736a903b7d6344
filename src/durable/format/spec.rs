//! The stored form of a schedule and its options.
//!
//! These types are a file format: a released field keeps its name and meaning for good. Durations
//! are whole microseconds.

use std::{
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::{calendars::calendar_of, time::Micros, trace::StoredTrace};
use crate::{
    calendar::{Calendar, english},
    durable::error::StoreError,
    error::Error,
    schedule::{
        Attempts, Base, Cadence, Deadline, Missed, Now, Options, Overlap, Plan, Retry, Series,
        time::{Point, nanos, saturating_nanos},
    },
    trace::TraceLinks,
};

/// Migrations rewrite older specs. A message from a later release may still bring a newer one.
const VERSION: u32 = 3;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Spec {
    v: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    repeat: Option<Box<Repeat>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    jitter_us: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    retry: Option<Backoff>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    timeout_us: Option<u64>,
    #[serde(default, skip_serializing_if = "StoredTrace::is_none")]
    trace: StoredTrace,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Repeat {
    pace: Pace,
    first: Option<Moment>,
    until: Option<Moment>,
    limit: Option<u64>,
    missed: OnMissed,
    overlap: OnOverlap,
    stop_on_failure: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Pace {
    EveryUs(u64),
    FixedDelayUs(u64),
    /// The text form of a `Calendar`.
    Calendar(String),
}

impl Pace {
    /// A stored pattern that names no dialect is in ours, so one calendar has one spelling.
    fn of(calendar: &Calendar) -> Pace {
        let text = calendar.to_string();
        Pace::Calendar(text.strip_prefix("CRON_DIALECT=chime ").unwrap_or(&text).into())
    }

    fn cadence(&self) -> Result<Cadence, StoreError> {
        Ok(match self {
            Pace::EveryUs(period) => Cadence::Rate(Duration::from_micros(*period)),
            Pace::FixedDelayUs(delay) => Cadence::Delay(Duration::from_micros(*delay)),
            Pace::Calendar(text) => {
                Cadence::Calendar(calendar_of(text).map_err(StoreError::unreadable)?)
            }
        })
    }
}

/// A deadline as it was given. A delay stays one, so that it compares equal at the next start and
/// counts from the store's clock.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Moment {
    AfterUs(u64),
    AtUs(Micros),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum OnMissed {
    Fold,
    Burst(u32),
    Restart,
    SkipAfterUs(u64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum OnOverlap {
    Skip,
    QueueOne,
    Allow,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Backoff {
    attempts: u32,
    first_us: u64,
    cap_us: u64,
    jitter: bool,
}

fn micros(duration: Duration) -> u64 {
    saturating_nanos(duration).div_ceil(1000)
}

/// Every clock reads the store's time, and delays count on it too.
fn reading(now: Micros) -> Now {
    // No stored deadline is an instant, so any will do.
    static ANY: LazyLock<Instant> = LazyLock::new(Instant::now);
    Now { nanos: [now.nanos(); 3], instant: *ANY, delays: Base::Wall }
}

impl Moment {
    pub(crate) fn new(deadline: Deadline, now: Instant) -> Result<Self, Error> {
        let after = |delay| Ok(Moment::AfterUs(nanos(delay, "delay")?.div_ceil(1000)));
        match deadline.0 {
            Point::After(delay) => after(delay),
            Point::Instant(instant) => after(instant.saturating_duration_since(now)),
            Point::Wall(_) | Point::Never => {
                let at = reading(Micros(0)).resolve_on(Base::Wall, deadline)?;
                Ok(Moment::AtUs(Micros::deadline(at)))
            }
        }
    }

    pub(crate) fn resolve(self, now: Micros) -> Micros {
        match self {
            Moment::AfterUs(delay) => now.plus(Duration::from_micros(delay)),
            Moment::AtUs(at) => at,
        }
    }

    fn deadline(self) -> Deadline {
        match self {
            Moment::AfterUs(delay) => Duration::from_micros(delay).into(),
            Moment::AtUs(at) => at.timestamp().into(),
        }
    }
}

impl Spec {
    /// The stored form of a plan, and its first deadline. Instants are counted from `now`.
    pub(crate) fn new(plan: Plan, now: Instant) -> Result<(Self, Option<Moment>), Error> {
        let options = plan.options.map(|options| *options).unwrap_or_default();
        options.check()?;
        let moment =
            |deadline: Option<Deadline>| deadline.map(|at| Moment::new(at, now)).transpose();
        let (first, until) = (moment(plan.first)?, moment(options.until)?);
        let pace = match &options.cadence {
            Cadence::Once => None,
            Cadence::Rate(period) => Some(Pace::EveryUs(micros(*period))),
            Cadence::Delay(delay) => Some(Pace::FixedDelayUs(micros(*delay))),
            Cadence::Calendar(calendar) => Some(Pace::of(calendar)),
        };
        let missed = match options.missed {
            Missed::Fold => OnMissed::Fold,
            Missed::Burst(most) => OnMissed::Burst(most),
            Missed::Restart => OnMissed::Restart,
            Missed::SkipAfter(grace) => OnMissed::SkipAfterUs(micros(grace)),
        };
        let overlap = match options.overlap {
            Overlap::Skip => OnOverlap::Skip,
            Overlap::QueueOne => OnOverlap::QueueOne,
            Overlap::Allow => OnOverlap::Allow,
        };
        let Options { limit, stop_on_failure, .. } = options;
        let spec = Spec {
            v: VERSION,
            repeat: pace.map(|pace| {
                Box::new(Repeat { pace, first, until, limit, missed, overlap, stop_on_failure })
            }),
            jitter_us: Some(micros(options.jitter)).filter(|&jitter| jitter > 0),
            retry: options.attempts.retry.map(|retry| Backoff {
                attempts: retry.attempts,
                first_us: micros(retry.first),
                cap_us: micros(retry.cap),
                jitter: retry.jitter,
            }),
            timeout_us: options.attempts.timeout.map(micros),
            trace: StoredTrace::new(options.trace.as_deref()),
        };
        Ok((spec, first))
    }

    pub(crate) fn parse(json: &str) -> Result<Self, StoreError> {
        let spec: Spec = serde_json::from_str(json).map_err(StoreError::unreadable)?;
        match spec.v {
            VERSION => Ok(spec),
            other => Err(StoreError::unreadable(format!("its schedule has version {other}"))),
        }
    }

    /// That of a job that runs once and has no option.
    pub(crate) fn plain() -> Self {
        Spec {
            v: VERSION,
            repeat: None,
            jitter_us: None,
            retry: None,
            timeout_us: None,
            trace: StoredTrace::default(),
        }
    }

    pub(crate) fn to_json(&self) -> Arc<str> {
        serde_json::to_string(self).expect("a spec is numbers and strings").into()
    }

    pub(crate) fn jitter(&self) -> Duration {
        Duration::from_micros(self.jitter_us.unwrap_or(0))
    }

    /// Fails if the calendar or its zone means nothing to this build.
    pub(crate) fn options(&self) -> Result<Options, StoreError> {
        let mut options = Options {
            jitter: self.jitter(),
            overlap: self.overlap(),
            attempts: self.attempts(),
            ..Options::default()
        };
        if let Some(repeat) = &self.repeat {
            options.cadence = repeat.pace.cadence()?;
            options.missed = match repeat.missed {
                OnMissed::Fold => Missed::Fold,
                OnMissed::Burst(most) => Missed::Burst(most),
                OnMissed::Restart => Missed::Restart,
                OnMissed::SkipAfterUs(grace) => Missed::SkipAfter(Duration::from_micros(grace)),
            };
            options.limit = repeat.limit;
            options.until = repeat.until.map(Moment::deadline);
        }
        options.check().map_err(StoreError::unreadable)?;
        Ok(options)
    }

    /// The cadence that decides where an edited job goes on. A rate with exclusions is still a rate.
    pub(crate) fn pace_for_phase(&self) -> Result<Cadence, StoreError> {
        Ok(match self.options()?.cadence {
            Cadence::Calendar(it) => it.period().map_or(Cadence::Calendar(it), Cadence::Rate),
            other => other,
        })
    }

    /// The schedule in English. A one-shot's time is in its row, and not here.
    pub(crate) fn describe(&self) -> String {
        let span = |micros| english::duration(Duration::from_micros(micros));
        let moment = |moment| match moment {
            Moment::AfterUs(0) => "the time it was stored".to_owned(),
            Moment::AfterUs(delay) => format!("{} after it was stored", span(delay)),
            Moment::AtUs(at) => at.timestamp().to_string(),
        };
        let pace = match self.repeat.as_ref().map_or(Ok(Cadence::Once), |it| it.pace.cadence()) {
            Ok(Cadence::Once) => "once".to_owned(),
            Ok(Cadence::Rate(period)) => english::rate(period),
            Ok(Cadence::Delay(delay)) => {
                format!("{} after each run ends", english::duration(delay))
            }
            Ok(Cadence::Calendar(calendar)) => calendar.describe(),
            Err(error) => return english::sentence([error.to_string()]),
        };
        let bounds = [
            self.first().map(|first| format!("from {}", moment(first))),
            self.until().map(|until| format!("until {}", moment(until))),
            self.limit().map(|limit| format!("at most {}", english::amount(limit, "time"))),
            self.jitter_us.map(|jitter| format!("with up to {} of jitter", span(jitter))),
        ];
        english::sentence([pace].into_iter().chain(bounds.into_iter().flatten()))
    }

    pub(crate) fn start(
        &self,
        first: Option<Moment>,
        now: Micros,
        random: Rng,
    ) -> Result<Series, StoreError> {
        let options = Some(Box::new(self.options()?));
        let plan = Plan { first: first.map(Moment::deadline), priority: 0, options };
        Ok(Series::start(plan, &reading(now), random)?)
    }

    /// Whether both name the same occurrences, but for where they stop.
    pub(crate) fn has_same_phase(&self, other: &Spec) -> bool {
        let [own, other] =
            [self, other].map(|it| it.repeat.as_ref().map(|it| (&it.pace, it.first)));
        own == other
    }

    /// The same with no end and no limit.
    pub(crate) fn endless(&self) -> Spec {
        let repeat =
            self.repeat.clone().map(|it| Box::new(Repeat { until: None, limit: None, ..*it }));
        Spec { repeat, ..self.clone() }
    }

    pub(crate) fn first(&self) -> Option<Moment> {
        self.repeat.as_ref()?.first
    }

    pub(crate) fn until(&self) -> Option<Moment> {
        self.repeat.as_ref()?.until
    }

    pub(crate) fn limit(&self) -> Option<u64> {
        self.repeat.as_ref()?.limit
    }

    pub(crate) fn attempts(&self) -> Attempts {
        let retry = self.retry.map(|backoff| Retry {
            attempts: backoff.attempts,
            first: Duration::from_micros(backoff.first_us),
            cap: Duration::from_micros(backoff.cap_us),
            jitter: backoff.jitter,
        });
        Attempts { retry, timeout: self.timeout_us.map(Duration::from_micros) }
    }

    pub(crate) fn overlap(&self) -> Overlap {
        match self.repeat.as_ref().map(|repeat| repeat.overlap) {
            None | Some(OnOverlap::Skip) => Overlap::Skip,
            Some(OnOverlap::QueueOne) => Overlap::QueueOne,
            Some(OnOverlap::Allow) => Overlap::Allow,
        }
    }

    /// How many late occurrences may each get a run.
    pub(crate) fn burst(&self) -> usize {
        match self.repeat.as_ref().map(|repeat| repeat.missed) {
            Some(OnMissed::Burst(most)) => most as usize,
            _ => 1,
        }
    }

    pub(crate) fn trace(&self) -> Option<Arc<TraceLinks>> {
        self.trace.links()
    }

    pub(crate) fn repeats(&self) -> bool {
        self.repeat.is_some()
    }

    pub(crate) fn is_fixed_delay(&self) -> bool {
        self.repeat.as_ref().is_some_and(|repeat| matches!(repeat.pace, Pace::FixedDelayUs(_)))
    }

    pub(crate) fn stops_on_failure(&self) -> bool {
        self.repeat.as_ref().is_some_and(|repeat| repeat.stop_on_failure)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schedule::When;

    #[test]
    fn every_kind_of_schedule_is_described() {
        let (minute, repeating) = (Duration::from_secs(60), When::repeating);
        let calendar = |text: &str| repeating(text.parse::<Calendar>().unwrap().into());
        let end: jiff::Timestamp = "2028-01-01T00:00:00Z".parse().unwrap();
        for (plan, expected) in [
            (Plan::once(minute.into()), "Once"),
            (
                repeating(Cadence::Rate(minute)).first(90 * minute).limit(3).plan,
                "Every minute, from 1 hour 30 minutes after it was stored, at most 3 times",
            ),
            (
                repeating(Cadence::Delay(minute / 120)).jitter(minute).plan,
                "500 milliseconds after each run ends, with up to 1 minute of jitter",
            ),
            (
                calendar("30 2 * * 1-5").until(end).plan,
                "At 02:30, Monday to Friday (UTC), until 2028-01-01T00:00:00Z",
            ),
            (
                calendar("DTSTART:20270316T090000Z RRULE:FREQ=WEEKLY").plan,
                "At 09:00, every week on Tuesday, from 2027-03-16 (UTC)",
            ),
        ] {
            let json = Spec::new(plan, Instant::now()).unwrap().0.to_json();
            assert_eq!(Spec::parse(&json).unwrap().describe(), expected);
        }
    }
}
