//! What becomes of an occurrence that cannot run when it is due.

use std::time::Duration;

pub(super) const MAX_BURST: u32 = 1000;

/// What a repeating timer does about occurrences that passed during a stall, a sleep or a clock
/// change. Those that do not fire are counted in [`Fired::missed`](crate::Fired::missed).
///
/// ```
/// # use actix_chime::*;
/// # use futures::StreamExt;
/// # actix::System::new().block_on(async {
/// # let clock = ManualClock::new();
/// # let timers = TimerActor::builder().clock(&clock).start()?;
/// # let minute = std::time::Duration::from_secs(60);
/// let mut fires = timers.stream(Schedule::every(minute).missed(Missed::Fold)).await?;
/// clock.jump(5 * minute).await;
/// assert_eq!(fires.next().await.unwrap().missed(), 4);
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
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
///
/// A stored job's retries can take days, so they hold up no later occurrence, unless the job has
/// [`stop_on_failure`](crate::When::stop_on_failure). Its attempts still overlap only with `Allow`.
///
/// ```
/// # use actix_chime::*;
/// # actix::System::new().block_on(async {
/// # let clock = ManualClock::new();
/// # let timers = TimerActor::builder().clock(&clock).start()?;
/// # let minute = std::time::Duration::from_secs(60);
/// # let jobs = Pool::builder().workers(4).start_tasks(&timers, "jobs").await?;
/// let sleeper = timers.clone();
/// let slow = Schedule::every(minute).overlap(Overlap::Skip).run(&jobs, move |_| {
///     let work = sleeper.sleep(10 * minute);
///     futures::FutureExt::map(work, Ok)
/// });
/// timers.send(slow).await??;
/// clock.advance(3 * minute).await;
/// assert_eq!((jobs.stats().running(), jobs.stats().skipped()), (1, 2));
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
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
