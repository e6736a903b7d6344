//! One attempt's view of its workflow: what each step has recorded, and what it is to do next.
//!
//! Nothing here does I/O or reads a clock. A step asks the [`Journal`], and is told that it is
//! [done](Progressed::Done), that a note must be [saved](Progressed::Save) before it asks again, or that it
//! must [wait](Progressed::Park). An error is for the whole attempt, and the handler never sees it.
//!
//! Invariants:
//!
//! - A handler is given an outcome only after that is committed, so every replay is given the same.
//! - Steps are found by name, and a name is used once in an attempt.
//! - Signals, and whether a retry or a timeout is due, are as of the claim. What comes later wakes the run
//!   again as soon as it waits.
//! - When a run that has failed for good is retried, the failures that no later step has followed are
//!   *reopened*. One that later steps have followed stays, since they may have undone the work before it.

mod children;
mod dropped;
mod record;
mod suspension;
mod waits;
mod work;

pub(super) use record::{Journal, Parked, Progressed, halted};
pub(super) use suspension::{Suspension, UnreadSignal};
pub(super) use waits::{WaitSource, Waited};
pub(super) use work::Worked;
