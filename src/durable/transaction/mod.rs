//! One transaction on many jobs: what goes in, what is read, and what is written.

mod applied;
mod apply;
mod draft;
mod news;
mod op;
mod ops;
mod run;
#[cfg(test)]
pub(super) mod tests;
mod write;

pub(super) use applied::{Applied, Claimed};
pub(super) use news::Announcement;
pub(super) use op::{Answer, Op, Transaction};
pub(super) use run::{MOST_MESSAGE_BYTES, MOST_MESSAGES, StepRows, Tables};
pub(super) use write::{NeededTurn, Write};
