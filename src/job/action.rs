//! What somebody can do to a stored job.

use std::{ops::RangeInclusive, time::Duration};

use jiff::Timestamp;

/// What to do to a stored job, with [`act`](crate::durable::Jobs::act), or to many, with
/// [`act_on_all`](crate::durable::Jobs::act_on_all). [`plan`](crate::durable::Jobs::plan) says
/// beforehand what one would do.
///
/// Repeating one changes nothing more, until the runs that it started have ended. From then on
/// `RunNow` on a repeating job, a backfill and `Retry` start new ones.
///
/// ```
/// # #[cfg(feature = "sqlite")]
/// # actix::System::new().block_on(async {
/// # use std::time::Duration;
/// # use actix_chime::{Schedule, TimerActor, durable::*};
/// # const REPORT: JobName<()> = JobName::new("report");
/// # let jobs = Jobs::builder(&TimerActor::builder().start()?, Store::memory()).start().await?;
/// jobs.declare(REPORT, "hourly", 1, Schedule::every(Duration::from_secs(3600)), &()).await?;
/// for action in [Action::Pause, Action::Resume] {
///     assert_eq!(jobs.act(REPORT, "hourly", action).await?, Acted::Changed);
///     assert_eq!(jobs.act(REPORT, "hourly", action).await?, Acted::Unchanged);
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Starts no further attempt until it is resumed. One that is running goes on. The pause
    /// outlasts a restart, and the job's being declared or scheduled again.
    Pause,
    /// Ends the job's own pause. What came due meanwhile follows its [`Missed`](crate::Missed)
    /// policy.
    Resume,
    /// Runs the job now, even if the job itself is paused. A job that runs once does so now and not
    /// later, and a run that already waits, such as for a retry, goes now. Otherwise a repeating job
    /// gets one more run, and keeps its schedule.
    RunNow,
    /// Runs past occurrences. [`Action::backfill`] makes one.
    #[non_exhaustive]
    Backfill {
        /// The earliest due time.
        from: Timestamp,
        /// The latest, which is included.
        to: Timestamp,
        /// The least time from the start of one run to that of the next.
        pace: Duration,
    },
    /// Ends the backfill that is under way. An attempt that is running goes on.
    StopBackfill,
    /// Moves the run that waits, or else the next occurrence. The retries of a schedule that goes on
    /// keep their times. A fixed rate goes on from there, and a
    /// calendar with its first time after both the old time and the new. Occurrences that it passes
    /// over are recorded as skipped when it comes due. An occurrence is not moved past the end of its
    /// schedule, nor back to one that has run.
    Reschedule(Timestamp),
    /// Changes the priority, until the job is declared or scheduled again.
    SetPriority(i8),
    /// As [`retry`](crate::durable::Jobs::retry).
    Retry,
    /// As [`dismiss`](crate::durable::Jobs::dismiss).
    Dismiss,
    /// As [`cancel`](crate::durable::Jobs::cancel).
    Cancel,
    /// As [`delete`](crate::durable::Jobs::delete).
    Delete,
}

impl Action {
    /// Runs the occurrences of a calendar or a fixed rate that were due in `range`, oldest first
    /// and one at a time, with at least `pace` between their starts. The schedule goes on beside
    /// it.
    ///
    /// Each has its own due time and id. Those from before the job was stored run too, and those
    /// that have run already run again, with the same id.
    ///
    /// It runs even if the job itself is paused already, and then takes over from the schedule up to
    /// the end of the range. It is refused if the range has no occurrence,
    /// or another backfill is under way. [`StopBackfill`](Action::StopBackfill) ends it, and so does an
    /// edit of the schedule's times.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # const MAIL: JobName<()> = JobName::new("mail");
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// # let jobs = Jobs::builder(&timers, Store::memory()).handler(MAIL, async |_| Ok(())).start().await?;
    /// let (now, hour) = (timers.wall_time(), Duration::from_secs(3600));
    /// jobs.declare(MAIL, "digest", 1, Schedule::every(24 * hour), &()).await?;
    ///
    /// let three_days = Action::backfill(now - 84 * hour..=now - 12 * hour, Duration::from_secs(10));
    /// jobs.act(MAIL, "digest", three_days).await?;
    /// clock.advance(Duration::from_secs(60)).await;
    /// assert_eq!(jobs.history(History::of_job(MAIL, "digest")).await?.runs().len(), 3);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub const fn backfill(range: RangeInclusive<Timestamp>, pace: Duration) -> Self {
        Action::Backfill { from: *range.start(), to: *range.end(), pace }
    }
}
