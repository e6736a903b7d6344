//! Which jobs are next: by priority, by turns among names and groups, and within the limits.

mod budget;
mod deal;
mod limits;
mod reader;
mod rotation;
mod select;
mod snapshot;
mod turn;
mod want;

pub(super) use budget::{Budgets, FOR_EVER};
pub(super) use limits::{budgets_of, scopes_of};
pub(super) use reader::{ClaimReader, QueueRead};
pub(super) use rotation::{Breadth, Idle};
pub(super) use select::select;
pub(super) use snapshot::{LockedJobs, SignalId, Snapshot};
#[cfg(feature = "postgres")]
pub(super) use turn::LOCKED_PAUSE;
pub(super) use turn::{FrontJob, GroupId, GroupTurn, TakenTurn};
pub(super) use want::{Head, Want, WantedName};
