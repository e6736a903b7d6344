//! What users call: `Jobs`, its builder, `Run`, queries and actions.

mod builder;
mod closure;
mod controls;
mod counts;
mod enqueue;
mod history;
mod inbox;
mod inspect;
mod job_info;
mod jobs;
mod listing;
mod name;
mod operate;
mod permits;
mod run;
mod start;
mod waiting;

pub use builder::JobsBuilder;
pub use controls::LimitInfo;
pub use counts::JobCounts;
pub use enqueue::Enqueue;
pub use history::{History, HistoryPage, RunRecord};
pub use inbox::RefusedMessage;
pub use job_info::JobInfo;
pub use jobs::Jobs;
pub use listing::{JobPage, Query};
pub use name::JobName;
pub use run::{Run, RunId};
pub use waiting::WaitReason;
