//! Days and times at which a schedule does not run, and where its runs go instead.

mod excluded;
mod kept;
mod list;
mod moved;
mod text;

pub(super) use excluded::ExcludedTimes;
pub(super) use kept::Unexcluded;
pub use list::Exclusions;
pub(super) use moved::WithMoved;
pub(super) use text::split;
