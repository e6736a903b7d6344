//! What a replica does beside its jobs: its heartbeat, its declared limits, and pruning history.
//!
//! All of it goes by real time, on any clock, and none of it holds up a job.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use futures::future::OptionFuture;
use parking_lot::Mutex;
use tokio::{sync::watch, time::sleep};

use super::{declared::declare, handled::Handled, quiet::Quiet};
use crate::durable::{
    error::StoreError,
    format::{JobKey, Record, ReplicaInfo},
    model::DeclaredLimits,
    runner::LONGEST_BEAT,
    store::{Database, HistoryCursor, Retention},
};

/// A replica that has missed this many heartbeats is no longer listed.
const MISSED_BEATS: u32 = 3;

pub(crate) struct Upkeep {
    replica: ReplicaInfo,
    pub(super) handled: Arc<Handled>,
    limits: DeclaredLimits,
    lease: Duration,
    keep: Retention,
    pub(super) quiet: Quiet,
    /// How many history entries this replica has written for each name since it pruned them.
    written: Mutex<HashMap<Arc<str>, usize>>,
}

impl Upkeep {
    pub(crate) fn new(
        (replica, handled): (ReplicaInfo, Arc<Handled>),
        limits: DeclaredLimits,
        lease: Duration,
        keep: Retention,
        quiet: Quiet,
    ) -> Self {
        Upkeep { replica, handled, limits, lease, keep, quiet, written: Mutex::default() }
    }

    /// Before anything is claimed, puts the declared limits in force. A manual clock would run the future jobs
    /// of a store that is in real use, and take its leases over, so that is refused.
    pub(super) async fn begin(&self, database: &dyn Database) -> Result<(), StoreError> {
        if self.replica.has_manual_clock
            && let Some(other) =
                database.replicas(true).await?.iter().find(|it| !it.has_manual_clock)
        {
            return Err(StoreError::setting(format!(
                "the store cannot follow a ManualClock, because {:?} uses it in real time",
                other.name
            )));
        }
        if self.limits.values().any(|it| !it.is_empty()) {
            self.check_in(database).await;
        }
        self.declare(database).await
    }

    async fn declare(&self, database: &dyn Database) -> Result<(), StoreError> {
        if self.limits.is_empty() {
            Ok(())
        } else {
            declare(database, self.replica.id, &self.limits).await
        }
    }

    /// Returns whether the store now counts the replica as alive until after its next poll.
    async fn check_in(&self, database: &dyn Database) -> bool {
        let running = self.handled.names().filter(|name| self.handled.runs(name));
        let replica =
            ReplicaInfo { handlers: running.map(String::from).collect(), ..self.replica.clone() };
        let silence = self.quiet.allowance();
        let alive_for = MISSED_BEATS * self.interval() + silence.unwrap_or_default();
        let result = database.check_in(&replica, Some(alive_for)).await;
        let may_rest = result.is_ok() && silence.is_some();
        report(result);
        may_rest
    }

    pub(super) fn count_history(&self, history: &[(JobKey, Record)]) {
        for entries in history.chunk_by(|(a, _), (b, _)| a.name == b.name) {
            *self.written.lock().entry(entries[0].0.name.clone()).or_default() += entries.len();
        }
    }

    fn interval(&self) -> Duration {
        (self.lease / 3).clamp(Duration::from_secs(1), LONGEST_BEAT)
    }

    /// Waits for the next round, which `may_rest` lets be as late as the next poll. Returns false once
    /// `stop` is closed.
    async fn pause(&self, may_rest: bool, stop: &watch::Receiver<()>) -> bool {
        let mut stop = stop.clone();
        let next = async {
            sleep(self.interval()).await;
            OptionFuture::from(may_rest.then(|| self.quiet.until_woken())).await;
        };
        tokio::select! {
            biased;
            _ = stop.changed() => false,
            () = next => true,
        }
    }

    /// Closes the connections that no call has used for a round, since some servers sleep only
    /// without any. It sends no statement, and never ends.
    pub(super) async fn close_idle(&self, database: &dyn Database) {
        loop {
            sleep(self.interval()).await;
            database.close_idle(self.interval());
        }
    }

    /// Goes on until `stop` is closed. A call that is under way then is awaited, so that it does
    /// not outlive the store.
    pub(super) async fn run(&self, database: &dyn Database, stop: watch::Receiver<()>) {
        tokio::join!(self.beat(database, &stop), self.prune(database, &stop));
    }

    async fn beat(&self, database: &dyn Database, stop: &watch::Receiver<()>) {
        let mut may_rest = self.check_in(database).await;
        let changed = || self.handled.changed.notified();
        while tokio::select! { biased; goes_on = self.pause(may_rest, stop) => goes_on, () = changed() => true }
        {
            may_rest = self.check_in(database).await;
            if !self.handled.is_empty() {
                report(self.declare(database).await);
                report(database.release_frozen(self.lease / 2).await);
            }
        }
        report(database.check_in(&self.replica, None).await);
    }

    /// Prunes the history of the names that this replica handles. Those of others may be meant to keep
    /// more.
    ///
    /// Finding where a name's history ends means counting it, so that waits until the name has grown by
    /// a tenth, or for the pass over all names that prunes by age. Only that pass looks again at the
    /// entries that were spared.
    async fn prune(&self, database: &dyn Database, stop: &watch::Receiver<()>) {
        let (mut all_at, mut pruned) = (Instant::now(), HashMap::default());
        let may_rest =
            || !self.written.lock().values().any(|&entries| self.is_worth_pruning(entries));
        while !self.handled.is_empty() && self.pause(may_rest(), stop).await {
            let has_grown = |_: &Arc<str>, entries: &mut usize| self.is_worth_pruning(*entries);
            let mut names =
                Vec::from_iter(self.written.lock().extract_if(has_grown).map(|it| it.0));
            if all_at <= Instant::now() {
                all_at = Instant::now() + (self.keep.age / 10).min(Duration::from_secs(3600));
                names = self.handled.names().map(Into::into).collect();
                pruned.clear();
            }
            for name in names.into_iter().filter(|name| self.handled.has(name)) {
                let from = pruned.entry(name.clone()).or_default();
                report(self.prune_name(database, name, from, stop).await);
            }
        }
    }

    fn is_worth_pruning(&self, new_entries: usize) -> bool {
        new_entries > self.keep.count as usize / 10
    }

    /// Moves `from` past the entries that it has dealt with.
    async fn prune_name(
        &self,
        database: &dyn Database,
        name: Arc<str>,
        from: &mut HistoryCursor,
        stop: &watch::Receiver<()>,
    ) -> Result<(), StoreError> {
        if stop.has_changed().is_err() {
            return Ok(());
        }
        let (end, spared) =
            (database.expired_history(name.clone(), self.keep).await?, self.keep.spared());
        while stop.has_changed().is_ok()
            && let Some((ended, id)) =
                database.delete_history(name.clone(), *from..end, spared).await?
        {
            *from = (ended, id + 1);
        }
        Ok(())
    }
}

/// The runner and the callers report an outage, and the next round tries again.
fn report(result: Result<(), StoreError>) {
    if let Err(error) = result {
        tracing::debug!(%error, "upkeep of the job store has failed");
    }
}
