//! One transaction on many jobs: what goes in, what is read, and what is written.

mod applied;
mod apply;
mod op;
#[cfg(test)]
pub(super) mod tests;
mod write;

pub(super) use applied::{Announcement, Applied, Claimed};
pub(super) use op::{Answer, Op, Transaction};
pub(super) use write::Write;
