//! Timers, cron and supervised jobs for actix.

mod actor;
mod client;
mod clock;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub mod durable;
mod engine;
mod error;
mod schedule;
mod wheel;
mod worker;

pub use actor::{
    Batch, Batchable, Cancel, CancelTopic, Event, EventKind, Fired, GetStats, JobError,
    JobErrorKind, JobResult, KeyScope, List, Lookup, Pause, PauseTopic, Postpone, Receiver,
    Reschedule, Resume, ResumeTopic, Schedule, Shutdown, Subscribe, SubscribeEvents, Tick,
    TimerActor, TimerBuilder, TimerContext, Timers, Topic, Unsubscribe,
};
pub use client::{ActorTimers, Fires, Keyed, Sleep, Timeout, TimeoutError};
pub use clock::{ManualClock, ThreadPriority};
pub use engine::{
    CancelOutcome, Cursor, Key, Lateness, Page, Stats, TimerId, TimerInfo, TimerKey, TimerState,
    TopicStats,
};
pub use error::{Error, Refused, StartError};
pub use schedule::{Cron, CronError, Deadline, Missed, Once, Overlap, Repeating, Retry, When};
pub use worker::{JobResponse, Pool, PoolBuilder, PoolStats, Post, Posted, Task, WhenFull};

/// A property test that runs the same cases every time.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(0x0063_6869_6d65);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
