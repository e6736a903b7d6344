//! A job's life, as functions that read no clock and hold no lock.
//!
//! Timers in memory, posted jobs and stored jobs all go by these rules, and differ only in where
//! they keep the state.
//!
//! | Question | Answer |
//! |---|---|
//! | An occurrence is due while a run is under way. Does it get a run, and when? | [`overlap`] |
//! | An attempt has ended. Is the job finished, retried, snoozed, failed or dropped? | [`attempt`] |

#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod action;
mod attempt;
mod error;
mod overlap;
mod signal;

#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub use action::Action;
pub(crate) use attempt::{Attempt, Outcome, Stop, TimeLimit};
pub use error::{JobError, JobFailure, JobFailureKind, JobResult};
pub(crate) use overlap::{Waiting, may_start};
pub(crate) use signal::CancelSignal;
