//! Jobs that are stored, so that they outlive a restart and run once across replicas.
//!
//! The feature `sqlite` (or `sqlite-bundled`) keeps them in a file, and `postgres` in PostgreSQL.
//! The store holds the truth, the `TimerActor` does the timing, and worker pools run the jobs, with
//! the same schedules and options as in memory. Start with [`Jobs`].
//!
//! What a call has acknowledged runs at least once, through a crash at any moment. Without a crash
//! or a lost lease it runs exactly once. [`Run::id`] is there to make its effects idempotent.
//!
//! ```
//! # #[cfg(feature = "sqlite")]
//! # actix::System::new().block_on(async {
//! use std::time::Duration;
//!
//! use actix_chime::durable::{JobName, JobState, Jobs, Run, Store};
//! use actix_chime::{ManualClock, Schedule, TimerActor};
//!
//! const REMIND: JobName<String> = JobName::new("remind");
//!
//! let clock = ManualClock::new();
//! let timers = TimerActor::builder().clock(&clock).start()?;
//! let jobs = Jobs::builder(&timers, Store::memory())
//!     .handler(REMIND, async |run: Run<String>| {
//!         println!("reminding {}", run.payload());
//!         Ok(())
//!     })
//!     .start()
//!     .await?;
//!
//! let week = Duration::from_secs(7 * 86_400);
//! jobs.schedule(REMIND, "trial-42", Schedule::after(week), &"user-42".into()).await?;
//! clock.advance(week).await;
//! assert_eq!(jobs.get(REMIND, "trial-42").await?.unwrap().state(), JobState::Finished);
//! # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
//! ```

// "Inside `durable/`" in docs/design.md gives the layers and the words.
mod api;
mod claim;
mod error;
mod format;
mod journal;
mod model;
mod runner;
mod service;
mod sizes;
mod store;
mod transaction;

pub use crate::job::Action;
pub use api::{
    ActionPlan, ActionSummary, Activity, Child, Children, Completion, Concern, ConcernKind,
    Enqueue, FailureGroup, GroupLoad, Health, History, HistoryPage, JobCounts, JobInfo, JobName,
    JobPage, Jobs, JobsBuilder, LimitInfo, LimitPreview, Next, Query, RefusedMessage, ResultError,
    Run, RunId, RunRecord, Severity, Signal, SignalName, StartFuture, Step, StepFuture, StepInfo,
    StepState, TestRun, Until, Wait, WaitFuture, WaitReason,
};
pub use error::{DatabaseError, StoreError};
pub use format::{FailedJob, JobState, Limit, LimitFor, ReplicaInfo, RunOutcome, Scope};
pub use model::{Acted, Refusal, Stored};
pub use runner::Unfinished;
#[cfg(feature = "metrics")]
pub(crate) use service::start_error_counters;
pub use sizes::{
    MAX_CHECKPOINT, MAX_CHILDREN, MAX_GROUP, MAX_KEY, MAX_NAME, MAX_PAYLOAD, MAX_RESULT,
    MAX_SIGNALS, MAX_STEPS,
};
#[cfg(feature = "postgres")]
pub use store::PostgresConfig;
#[cfg(feature = "dashboard")]
pub(crate) use store::SampleRow;
pub use store::Store;

#[cfg(all(doctest, feature = "sqlite", feature = "postgres"))]
mod manual {
    #[doc = include_str!("../../docs/durable.md")]
    struct StoredJobs;
    #[doc = include_str!("../../docs/handlers.md")]
    struct AroundHandlers;
    #[doc = include_str!("../../docs/workflows.md")]
    struct Workflows;
    #[doc = include_str!("../../docs/databases.md")]
    struct Databases;
    #[doc = include_str!("../../docs/on-call.md")]
    struct OnCall;
    #[doc = include_str!("../../docs/limits.md")]
    struct GroupsAndLimits;
}
