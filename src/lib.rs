//! Timers, cron and supervised jobs for actix.
//!
//! One [`TimerActor`] holds every timer. You send it a [`Schedule`], which is *when*, *where* and a
//! payload, and the receiver gets [`Fired`].
//!
//! ```
#![doc = include_str!("../examples/quickstart.rs")]
//! ```
//!
//! | To | Use |
//! |---|---|
//! | start the actor | [`TimerActor::builder`], which gives you [`Timers`] |
//! | set a timer | [`Schedule`], with the options of [`When`] |
//! | change one, by id or by your own key | [`Cancel`], [`Postpone`], [`Reschedule`], [`Batch`] |
//! | cancel many | [`CancelGroup`], [`CancelActor`], [`CancelTopic`] |
//! | replace `ctx.run_later` | [`ActorTimers`] |
//! | replace `tokio::time` | [`time`] |
//! | wait on an actor that you hold | [`Timers::sleep`], [`Timers::timeout`], [`Timers::interval`], [`Timers::stream`] |
//! | run jobs, with retries and timeouts | [`Pool`], [`When::run`], [`Retry`] |
//! | follow the calendar | [`Cron`], [`Calendar`], [`Exclusions`] |
//! | see what goes on | [`GetStats`], [`List`], [`Event`] |
//! | test without waiting | [`ManualClock`] |
//! | keep jobs through a restart | the `durable` module |
//!
//! | Feature | Adds |
//! |---|---|
//! | `serde` | [`When`], [`Retry`] and calendars from config files; [`Stats`] and listings as data |
//! | `tzdb-bundled` | time zones compiled in, for a system without tzdata |
//! | `sqlite-bundled`, or `sqlite` for the system's library | `durable`, on a file |
//! | `postgres` | `durable`, shared by many machines |
//! | `dashboard` | the `dashboard` module: web pages to see and steer it all |
//! | `metrics` | `Metrics`, for Prometheus |
//!
//! The repository's `docs` folder has a guide, the guarantees and limits, and the benchmarks.

mod actor;
mod calendar;
mod clock;
#[cfg(feature = "dashboard")]
pub mod dashboard;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub mod durable;
mod engine;
mod error;
mod id;
mod job;
#[cfg(feature = "metrics")]
mod metrics;
mod observe;
mod panic;
mod pool;
mod schedule;
pub mod time;
mod trace;
mod wait;
mod wheel;
#[cfg(any(feature = "sqlite", feature = "postgres", feature = "dashboard"))]
mod words;

pub use actor::{
    Batch, Batchable, Cancel, CancelActor, CancelGroup, CancelTopic, Fired, FiredBatch, GetStats,
    KeyScope, List, Lookup, LookupKey, Pause, PauseTopic, Postpone, Receiver, Reschedule, Resume,
    ResumeTopic, Schedule, Shutdown, Subscribe, SubscribeEvents, Tick, TimerActor, TimerBuilder,
    TimerContext, Timers, Topic, Unsubscribe,
};
pub use calendar::{
    Calendar, CalendarBuilder, CalendarError, CalendarEvent, CalendarEventKind, CalendarFile,
    CalendarWarning, Cron, CronError, Dialect, Exclusions,
};
pub use clock::{ManualClock, ThreadPriority};
pub use engine::CancelOutcome;
pub use error::{Error, Refused, StartError};
pub use id::{Key, TimerId, TimerKey};
/// The date and time library whose types appear in this API.
pub use jiff;
pub use job::{JobError, JobFailure, JobFailureKind, JobResult};
#[cfg(feature = "metrics")]
pub use metrics::Metrics;
pub use observe::{
    Cursor, Event, EventKind, Events, Lateness, Page, PoolStats, Stats, TimerInfo, TimerState,
    TopicStats,
};
pub use pool::{JobResponse, Pool, PoolBuilder, Post, Posted, Task, WhenFull};
pub use schedule::{Deadline, Missed, Once, Overlap, Repeating, Retry, When};
#[doc(no_inline)]
pub use time::{Interval, Sleep, Timeout};
pub use trace::TraceContext;
pub use wait::{ActorTimers, Fires, Keyed};

/// The manual's Rust blocks, as doctests.
#[cfg(doctest)]
mod manual {
    #[cfg(feature = "sqlite")]
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/guide.md")]
    struct Guide;
    #[doc = include_str!("../docs/moving.md")]
    struct Moving;
    #[doc = include_str!("../docs/recipes.md")]
    struct Recipes;
    #[doc = include_str!("../docs/calendars.md")]
    struct Calendars;
    #[doc = include_str!("../docs/testing.md")]
    struct Testing;
}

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
