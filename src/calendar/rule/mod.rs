//! Recurrence rules (RFC 5545).

mod days;
mod describe;
mod parts;
mod recurrence;
#[cfg(test)]
mod tests;
mod times;
mod written;

pub(super) use parts::{Frequency, Rule};
pub(super) use recurrence::Recurrence;
pub(super) use times::RuleTimes;
pub(super) use written::WrittenRule;
