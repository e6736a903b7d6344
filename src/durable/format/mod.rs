//! What is stored: rows, their JSON columns, and messages. A change here needs a migration.

mod calendars;
mod control;
mod failed_job;
mod history;
mod json;
mod key;
mod limit;
mod message;
mod progress;
mod replica;
mod row;
mod scope;
mod signal;
mod spec;
mod state;
mod step;
mod ties;
mod time;
mod trace;

pub(super) use control::{Control, Declaration, StoredLimits};
pub use failed_job::FailedJob;
pub use history::RunOutcome;
pub(super) use history::{Record, storable};
pub(super) use json::{Json, to_json};
pub(super) use key::{JobKey, RunKey, check_group, check_name, key_stem};
pub use limit::{Limit, LimitFor};
pub(super) use limit::{Rate, RateDebt};
pub(super) use message::{CompletedStep, Message, MessageBody, MessageDetails};
pub(super) use progress::{Backfill, Failure, Lease, Leased, Misses, Progress, StoredRun};
pub use replica::ReplicaInfo;
#[cfg(feature = "postgres")]
pub(super) use row::SPEC_WEIGHT;
pub(super) use row::{MOST_WEIGHT, QueueId, Row, Rows};
pub use scope::Scope;
pub(super) use signal::{ChildEnding, JobEnd, REMEMBERED_IDS, StoredSignal, TakenSignals};
pub(super) use spec::{Moment, Spec};
pub use state::JobState;
pub(super) use state::{Filter, Stage};
pub(super) use step::{
    DropPlace, FailurePlace, OWN_MARK, SavedRows, StepStage, StoredStep, check_label,
};
pub(super) use ties::{Awaited, ChildBatch, ParentLink, Successor, Ties};
pub(super) use time::Micros;
