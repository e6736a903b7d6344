//! Supervised worker pools, which are clients of the `TimerActor`.
//!
//! Jobs come from timers (`sink`), from posts (`post`) and from owners such as stored jobs
//! (`executor::owned`). One `executor` gives them all room and queues them, and each `worker` takes
//! them from it. Whoever holds a `Job` reports its one outcome.

mod executor;
mod handle;
mod job;
mod job_loop;
mod post;
mod queue;
mod respond;
mod settings;
mod sink;
mod start;
mod supervisor;
mod task;
mod timers;
mod worker;
mod wrapped;
mod wrapper;

#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) use executor::{AnyExecutor, Room, RoomRequest, Submission};
pub use handle::Pool;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) use job::{QueuePlace, Report, ReportsProgress};
pub use post::{Post, Posted};
pub use respond::JobResponse;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) use settings::cpus;
pub use settings::{PoolBuilder, WhenFull};
pub use task::Task;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) use wrapper::{InnerAttempt, Wraps};
