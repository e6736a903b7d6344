//! The thread that owns the store: group commit, reads, upkeep, and the I/O of the runner.

mod batches;
mod clock_steps;
mod commit;
mod declared;
mod driver;
mod handled;
mod handlers;
mod mailbox;
#[cfg(feature = "metrics")]
pub(super) mod measure;
mod quiet;
mod status;
mod tasks;
mod thread;
mod upkeep;
mod waiters;

pub(super) use commit::{Call, MAX_CALLS};
pub(super) use handled::Handled;
pub(super) use handlers::{Handlers, JobHandler, StartingClaim, default_workers};
pub(super) use mailbox::{InputSender, Mailbox};
#[cfg(feature = "metrics")]
pub(crate) use measure::start_error_counters;
pub(super) use quiet::Quiet;
pub(super) use status::ServiceStatus;
pub(super) use tasks::{StoreTask, StoreTaskKind};
pub(super) use thread::Service;
pub(super) use upkeep::Upkeep;
pub(super) use waiters::{ResultWaiters, ResultWatch};
