//! What is stored: rows, their JSON columns, and messages. A change here needs a migration.

mod calendars;
mod control;
mod history;
mod key;
mod limit;
mod message;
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
pub(super) use history::{Record, storable};
pub(super) use key::{JobKey, check_group, check_name};
pub use limit::{Limit, LimitFor};
pub(super) use limit::{Rate, RateDebt};
pub(super) use message::{Message, MessageBody};
pub(super) use progress::{Backfill, Failure, Lease, Leased, Misses, Progress, RunKey, StoredRun};
pub use replica::ReplicaInfo;
#[cfg(feature = "postgres")]
pub(super) use row::SPEC_WEIGHT;
pub(super) use row::{MOST_WEIGHT, QueueId, Row, Rows};
pub use scope::Scope;
pub(super) use spec::{Moment, Spec};
pub use state::JobState;
pub(super) use state::{Filter, Stage};
pub(super) use time::Micros;
