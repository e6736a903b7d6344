//! When an update stops skipping a locked job, and waits for its turn.
//!
//! Other replicas can pass one job's lock among them almost without a gap, as when its runs overlap or it gets
//! many signals. An update that only tried again could then lose its lease, and its run would be repeated. But a
//! wait holds up the rest of its transaction, so a transaction waits for one job at most, and waits are rare.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::unsent::HeldClaims;
use crate::durable::{
    format::JobKey,
    transaction::{Answer, Transaction},
};

#[derive(Default)]
pub(super) struct Contention {
    /// For each claim whose updates keep finding its job locked, by token: when that began.
    since: BTreeMap<i64, Instant>,
    /// A wait has failed, perhaps on a lock that is held for long. No other begins before this.
    rests_until: Option<Instant>,
}

/// How long a job must have been found locked before an update waits for it. It is also the pause after a
/// failed wait. A renewal is due two thirds of a lease before expiry, which leaves time for several waits.
fn patience(transaction: &Transaction) -> Duration {
    transaction.rules.lease / 20
}

impl Contention {
    /// The job that this transaction is to wait for: of its ops' jobs, the one that has been refused longest.
    pub(super) fn starved(
        &mut self,
        transaction: &Transaction,
        claims: &HeldClaims,
        now: Instant,
    ) -> Option<JobKey> {
        self.since.retain(|token, _| claims.contains_key(token));
        if self.since.is_empty() || self.rests_until > Some(now) {
            return None;
        }
        let ops = transaction.ops.iter();
        let refused = ops.filter_map(|(job, op)| Some((*self.since.get(&op.token()?)?, job)));
        let (since, job) = refused.min_by_key(|(since, _)| *since)?;
        (now - since >= patience(transaction)).then(|| job.clone())
    }

    /// Takes the answers to the ops that the transaction had room for.
    pub(super) fn learn(&mut self, transaction: &Transaction, answers: &[Answer], now: Instant) {
        for ((job, op), answer) in transaction.ops.iter().zip(answers) {
            let Some(token) = op.token() else { continue };
            if !matches!(answer, Answer::Busy) {
                self.since.remove(&token);
            } else if transaction.waits_for.as_ref() == Some(job) {
                // It goes behind the other jobs that are refused.
                self.since.insert(token, now);
                self.rests_until = Some(now + patience(transaction));
            } else {
                self.since.entry(token).or_insert(now);
            }
        }
    }
}
