//! What is stored: rows, their JSON columns, and messages.

mod control;
mod history;
mod key;
mod limit;
mod progress;
mod replica;
mod row;
mod scope;
mod spec;
mod state;
mod time;
mod trace;

pub(super) use control::{Control, Declaration, StoredLimits};
pub use history::RunOutcome;
pub(super) use history::{Record, Success, storable};
pub(super) use key::{JobKey, check_group, check_name};
pub use key::{MAX_CHECKPOINT, MAX_GROUP, MAX_KEY, MAX_NAME, MAX_PAYLOAD};
pub(super) use limit::Rate;
pub use limit::{Limit, LimitFor};
pub(super) use progress::{Backfill, Failure, Lease, Misses, Progress, StoredRun};
pub use replica::ReplicaInfo;
pub(super) use row::{QueueId, Row, Rows};
pub use scope::Scope;
pub(super) use spec::{Moment, Spec};
pub use state::JobState;
pub(super) use state::{Filter, Stage};
pub(super) use time::Micros;
