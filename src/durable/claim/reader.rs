//! The reads that a store makes for a claim.

use std::sync::Arc;

use super::{
    snapshot::LockedJobs,
    turn::{FrontJob, GroupId, TakenTurn},
};
use crate::durable::format::{Control, JobKey, Leased, Micros, RateDebt, Rows, Scope};

/// A stretch of one queue: up to `most` of its due entries from the time `from` on, after the first `skip`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct QueueRead<'a> {
    pub(crate) name: &'a Arc<str>,
    pub(crate) priority: i8,
    /// SQLite leaves no dead index entries before it, and reads from the beginning.
    #[cfg_attr(not(any(test, feature = "postgres")), expect(dead_code))]
    pub(crate) from: Micros,
    pub(crate) skip: usize,
    pub(crate) most: usize,
}

/// What a store reads inside a transaction. Reads take effect in the order of their first polls, so those
/// that are joined can be sent together. What another transaction has locked is left out, and never waited
/// for.
///
/// A read of whole jobs stops once their [weights](crate::durable::format::Row::weight) have reached a bound.
pub(crate) trait ClaimReader {
    type Error;

    async fn controls(&self, scopes: &[Scope]) -> Result<Vec<(Scope, Control)>, Self::Error>;

    /// Whether some group has a control, in one of these names or in any.
    async fn has_group_controls(&self, names: &[&str]) -> Result<bool, Self::Error>;

    /// Keeps other transactions from these names' turns and limits, and from changing any control.
    /// Returns those that it could, each with the store's time once it had the lock.
    async fn lock_names(&self, names: &[Arc<str>]) -> Result<Vec<(Arc<str>, Micros)>, Self::Error>;

    /// Locks jobs, and reads each with its payload if the flag says so or it has messages. Those past `MOST_WEIGHT` are busy.
    async fn lock(&self, keys: &[(&JobKey, bool)]) -> Result<LockedJobs, Self::Error>;

    /// The jobs that have leases, in names or else in groups of names.
    async fn leased(&self, scopes: &[Scope]) -> Result<Vec<Leased>, Self::Error>;

    /// Locks the jobs of these stretches, one after the other, until it has `most` or they weigh `weight`.
    async fn due(
        &self,
        reads: &[QueueRead<'_>],
        most: usize,
        weight: usize,
        now: Micros,
    ) -> Result<Rows, Self::Error>;

    /// The turns of these stretches, each with its `wake_at`.
    async fn turns(
        &self,
        reads: &[QueueRead<'_>],
        now: Micros,
    ) -> Result<Vec<(GroupId, Micros)>, Self::Error>;

    /// What these groups have spent of their rates, as their turns have it.
    async fn rates(&self, scopes: &[Scope]) -> Result<Vec<(Scope, RateDebt)>, Self::Error>;

    /// Deletes these groups' turns. One that is due and cannot be deleted is put off for `LOCKED_PAUSE`.
    async fn take_turns(&self, groups: &[GroupId], now: Micros) -> Result<(), Self::Error>;

    /// For each group, its first jobs, due or not.
    async fn fronts(
        &self,
        groups: &[GroupId],
        most: usize,
    ) -> Result<Vec<Vec<FrontJob>>, Self::Error>;

    /// Locks as many of each group's first due jobs as it was dealt, in their order, until they weigh
    /// `weight`.
    async fn due_in_groups(
        &self,
        turns: &[&TakenTurn],
        weight: usize,
        now: Micros,
    ) -> Result<Rows, Self::Error>;
}
