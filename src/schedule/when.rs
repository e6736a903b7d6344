//! The first half of a `Schedule`: when a timer fires, and how its jobs are run.

use std::{marker::PhantomData, sync::Arc, time::Duration};

use super::{
    Calendar, Deadline, Retry,
    time::{nanos, period_nanos},
    trace::{TraceContext, TraceLinks},
};
use crate::error::Error;

pub(super) const MAX_BURST: u32 = 1000;

/// When a timer fires. [`Schedule`](crate::Schedule)'s constructors make one; [`to`](When::to),
/// [`to_actor`](When::to_actor) or [`run`](When::run) says where the fires go.
///
/// `K` is [`Once`] or [`Repeating`]. Options are checked when the timer is scheduled. Those for
/// a job apply to the topic's pool and not to its subscribers, and a direct timer refuses them.
#[derive(Debug, Clone)]
#[must_use = "a timer needs somewhere to go: call `to`, `to_actor` or `run`, and send the result"]
pub struct When<K> {
    pub(crate) plan: Plan,
    kind: PhantomData<K>,
}

/// Marks a [`When`] that fires once.
#[derive(Debug, Clone, Copy)]
pub enum Once {}

/// Marks a [`When`] that repeats.
#[derive(Debug, Clone, Copy)]
pub enum Repeating {}

/// What a repeating timer does about occurrences that passed during a stall, a sleep or a clock
/// change. Those that do not fire are counted in [`Fired::missed`](crate::Fired::missed).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Missed {
    /// Fire once, for the latest occurrence.
    #[default]
    Fold,
    /// Fire for each of the latest occurrences, up to this many (1 to 1,000).
    Burst(u32),
    /// Fire once, and start the period again from now. For a calendar this is the same as `Fold`.
    Restart,
    /// Fire once for the latest occurrence, but not at all if it is later than this grace period.
    SkipAfter(Duration),
}

/// What happens when a repeating job is due while its last run is queued, running or waiting to
/// be retried.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Overlap {
    /// Skip the new run, and count it as missed.
    #[default]
    Skip,
    /// Run once more when the last run ends, for the latest occurrence that has passed by then.
    /// The earlier ones count as missed. With [`Missed::Burst`], as many wait as it allows.
    QueueOne,
    /// Run both at once.
    Allow,
}

/// A `When` without its marker.
#[derive(Debug, Clone)]
pub(crate) struct Plan {
    /// For a repeating timer, `None` means one period from now.
    pub(crate) first: Option<Deadline>,
    pub(crate) priority: i8,
    /// `None` for a plain one-shot, which is most timers.
    pub(crate) options: Option<Box<Options>>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Options {
    pub(crate) cadence: Cadence,
    pub(crate) limit: Option<u64>,
    pub(crate) until: Option<Deadline>,
    pub(crate) jitter: Duration,
    pub(crate) missed: Missed,
    pub(crate) one_at_a_time: bool,
    pub(crate) overlap: Overlap,
    pub(crate) stop_on_failure: bool,
    pub(crate) attempts: Attempts,
    pub(crate) group: Option<Arc<str>>,
    pub(crate) trace: Option<Arc<TraceLinks>>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) enum Cadence {
    #[default]
    Once,
    Rate(Duration),
    Delay(Duration),
    Calendar(Calendar),
}

impl From<Calendar> for Cadence {
    /// A rate such as `@every 1h` has no use for the calendar, unless it has exclusions.
    fn from(calendar: Calendar) -> Cadence {
        match calendar.plain_cron().and(calendar.period()) {
            Some(period) => Cadence::Rate(period),
            None => Cadence::Calendar(calendar),
        }
    }
}

/// How a pool attempts a job. `None` leaves the choice to the pool.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Attempts {
    pub(crate) retry: Option<Retry>,
    pub(crate) timeout: Option<Duration>,
}

impl Attempts {
    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.timeout.map(|timeout| nanos(timeout, "timeout")).transpose()? == Some(0) {
            return Err(Error::Invalid("the timeout is zero"));
        }
        self.retry.as_ref().map_or(Ok(()), Retry::check)
    }
}

impl Options {
    pub(crate) fn check(&self) -> Result<(), Error> {
        if let Cadence::Rate(period) | Cadence::Delay(period) = self.cadence {
            period_nanos(period)?;
        }
        if self.limit == Some(0) {
            return Err(Error::NeverDue);
        }
        if matches!(self.missed, Missed::Burst(most) if !(1..=MAX_BURST).contains(&most)) {
            return Err(Error::Invalid("a burst is 1 to 1,000 fires"));
        }
        nanos(self.jitter, "jitter")?;
        self.attempts.check()
    }
}

impl Plan {
    #[inline]
    pub(crate) fn once(deadline: Deadline) -> Self {
        Plan { first: Some(deadline), priority: 0, options: None }
    }

    #[inline]
    pub(crate) fn take_group(&mut self) -> Option<Arc<str>> {
        self.options.as_mut()?.group.take()
    }

    /// For a timer that can never reach a pool.
    pub(crate) fn check_no_job(&self) -> Result<(), Error> {
        let is_for_a_job = self.options.as_ref().is_some_and(|options| {
            options.attempts != Attempts::default()
                || options.overlap != Overlap::default()
                || options.stop_on_failure
        });
        match is_for_a_job {
            true => Err(Error::Invalid("retry, timeout, overlap and stop_on_failure need a pool")),
            false => Ok(()),
        }
    }
}

impl<K> When<K> {
    fn with(mut self, change: impl FnOnce(&mut Options)) -> Self {
        change(self.plan.options.get_or_insert_default());
        self
    }

    /// Among fires that are ready for one receiver, lower goes first. The default is 0.
    pub fn priority(mut self, priority: i8) -> Self {
        self.plan.priority = priority;
        self
    }

    /// Puts a stored job in a group, such as its tenant. Groups take turns, and can have limits.
    /// For a timer in memory, this is [`Schedule::group`](crate::Schedule::group) with a text key.
    pub fn group(self, group: impl Into<Arc<str>>) -> Self {
        self.with(|options| options.group = Some(group.into()))
    }

    /// Delays each fire by a random time up to `most`, which is drawn again when the timer is
    /// postponed or rescheduled. Later fires keep their times.
    pub fn jitter(self, most: Duration) -> Self {
        self.with(|options| options.jitter = most)
    }

    /// For a job: how it is retried, in place of the pool's setting.
    pub fn retry(self, retry: Retry) -> Self {
        self.with(|options| options.attempts.retry = Some(retry))
    }

    /// For a job: how long each attempt may take, in place of the pool's setting.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with(|options| options.attempts.timeout = Some(timeout))
    }

    /// Links the span of each attempt to the current span, if there is one.
    ///
    /// [`run`](When::run), [`post`](crate::Pool::post) and stored jobs do this by themselves. Call it for
    /// a timer that reaches a pool through its topic.
    pub fn traced(mut self) -> Self {
        if let Some(mut links) = TraceLinks::here() {
            let trace = &mut self.plan.options.get_or_insert_default().trace;
            Arc::make_mut(&mut links).context = trace.take().and_then(|it| it.context.clone());
            *trace = Some(links);
        }
        self
    }

    /// Has the job carry a W3C trace context, which the span of each attempt has as `traceparent`. A
    /// stored job keeps it for whichever process runs it. It is no part of what a declaration says.
    pub fn trace_context(mut self, context: TraceContext) -> Self {
        let trace = self.plan.options.get_or_insert_default().trace.get_or_insert_default();
        Arc::make_mut(trace).context = Some(context);
        self
    }
}

impl When<Once> {
    #[inline]
    pub(crate) fn once(deadline: Deadline) -> Self {
        When { plan: Plan::once(deadline), kind: PhantomData }
    }
}

impl When<Repeating> {
    pub(crate) fn repeating(cadence: Cadence) -> Self {
        let plan = Plan { first: None, priority: 0, options: None };
        When { plan, kind: PhantomData }.with(|options| options.cadence = cadence)
    }

    /// Sets the first fire: a delay (zero for at once) or a time. Without it, a period passes
    /// first. A calendar schedule starts with its first occurrence at or after this time.
    pub fn first(mut self, first: impl Into<Deadline>) -> Self {
        self.plan.first = Some(first.into());
        self
    }

    /// Ends after this many fires. Missed and skipped occurrences do not count.
    pub fn limit(self, fires: u64) -> Self {
        self.with(|options| options.limit = Some(fires))
    }

    /// Ends with the last occurrence that is due at or before `end`.
    pub fn until(self, end: impl Into<Deadline>) -> Self {
        self.with(|options| options.until = Some(end.into()).filter(|&end| end != Deadline::NEVER))
    }

    /// Says what to do about occurrences that have passed. The default is [`Missed::Fold`].
    pub fn missed(self, missed: Missed) -> Self {
        self.with(|options| options.missed = missed)
    }

    /// Gives each subscriber, or the actor it goes to, no fire while the last one is
    /// [outstanding](crate::Fired). Occurrences that pass meanwhile are folded into one fire, which
    /// follows at once, so a slow receiver finds no pile of stale ones. For a job, see
    /// [`overlap`](When::overlap).
    pub fn one_at_a_time(self) -> Self {
        self.with(|options| options.one_at_a_time = true)
    }

    /// For a job: what happens when it is due while it still runs. The default is
    /// [`Overlap::Skip`].
    pub fn overlap(self, overlap: Overlap) -> Self {
        self.with(|options| options.overlap = overlap)
    }

    /// For a job: ends the schedule when a run fails its last attempt. By default it goes on.
    pub fn stop_on_failure(self) -> Self {
        self.with(|options| options.stop_on_failure = true)
    }
}
