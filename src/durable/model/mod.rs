//! Every decision about one job. Nothing here does I/O: the time and the seed
//! for jitter and tokens are arguments.
//!
//! A job is one `Row`, which holds its schedule and all of its unfinished runs with their
//! leases. A store only locks rows, reads them, and writes back what is decided here, so
//! both stores behave alike, and one row lock is all that the overlap policy needs.
//!
//! Invariants:
//!
//! - `wake_at` is the earliest time at which the row needs attention: its next occurrence, a
//!   retry, or the end of a lease. Claiming looks at nothing else. A job in a group has only its
//!   leases there, and waits for its group's turn.
//! - An occurrence becomes a run in the transaction that moves the schedule past it, so it does so
//!   once. A run leaves the row only when its end is recorded or its job is replaced or cancelled.
//! - Each claim of a run has a fresh token. Renewing and finishing need that token.
//! - Replacing or cancelling gives the row a new generation. A leased run of another generation
//!   stays, only so that nothing overlaps it, and its result changes nothing. A repeating job that
//!   is edited keeps its generation, which is part of its runs' ids.
//!
//! For example, a job due every 60 s, with a 30 s lease:
//!
//! | Time | What happens | `next_at` | Runs | `wake_at` |
//! |---|---|---|---|---|
//! | 0 | stored | 60 | | 60 |
//! | 60 | claimed | 120 | 60, leased until 90 | 90 |
//! | 70 | renewed | 120 | 60, leased until 100 | 100 |
//! | 75 | fails | 120 | 60, ready at 80 | 80 |

mod actions;
mod attempts;
mod backfill;
mod change;
mod coalesce;
mod controls;
mod correction;
mod definition;
mod edit;
mod effect;
mod ending;
mod job;
mod message;
mod notes;
mod occurrences;
mod put;
mod reschedule;
mod runs;
mod success;
mod ties;
mod times;
mod upcoming;

pub(super) use actions::remove;
pub(super) use attempts::{Ending, Timing};
pub(super) use change::SideEffect;
pub(super) use coalesce::{aside_key, set_aside};
pub(super) use controls::{ControlChange, ControlPage, ControlRead, ControlWrite, DeclaredLimits};
pub use definition::Stored;
pub(super) use definition::{Coalesce, Definition, Mode, check_payload};
pub(crate) use effect::Effect;
pub use effect::{Acted, Refusal};
pub(super) use ending::end_of;
#[cfg(test)]
pub(crate) use job::DECODED;
pub(super) use job::{DecodedJob, LONGEST_LEASE, NameRules, Rules};
pub(super) use message::MessageCall;
pub(super) use notes::{Notes, StepNote};
pub(super) use put::put;
pub(super) use runs::{Allowance, Claim, LeaseStatus};
pub(super) use ties::{SentSignal, abandon};
pub(super) use upcoming::Upcoming;
