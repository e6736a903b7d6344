//! Which jobs are next: by priority, by turns among groups, and within the limits.

mod budget;
mod select;
mod snapshot;
mod turn;
mod want;

pub(super) use budget::{Budgets, FOR_EVER};
pub(super) use select::{ClaimReader, budgets_of, scopes_of, select};
pub(super) use snapshot::{LockedJobs, Snapshot};
#[cfg(feature = "postgres")]
pub(super) use turn::LOCKED_PAUSE;
pub(super) use turn::{FrontJob, GroupId, GroupTurn, TakenTurn};
pub(super) use want::{Head, Want};
