//! The one way that a transaction goes, on every store: lock and read, decide, write and commit.
//!
//! Before anything else happens to a job, the messages that the inbox has for it are applied. So a
//! message that has committed takes effect before its job is next changed or claimed.

use std::{sync::Arc, time::Duration};

use foldhash::HashSet;
use futures::future::{try_join, try_join_all, try_join4};

use super::{
    applied::Applied,
    news::Announcement,
    op::{Op, Transaction},
    write::Write,
};
use crate::durable::{
    claim::{ClaimReader, Head, SignalId, Snapshot, WantedName, scopes_of, select},
    format::{JobKey, Message, Micros, QueueId, RunKey, SavedRows, StoredSignal},
};

/// What one transaction reads of the inbox at most. The first message is read whatever its size.
pub(crate) const MOST_MESSAGES: usize = 4096;
pub(crate) const MOST_MESSAGE_BYTES: usize = 4 << 20;

/// The longest that a transaction waits for the lock of its [`waits_for`](Transaction::waits_for) job.
const LONGEST_WAIT: Duration = Duration::from_millis(250);

pub(crate) type StepRows = Vec<(Arc<str>, Arc<str>)>;

/// A store's side of a transaction. Calls take effect in the order of their first polls, so a server can
/// be sent all those that are joined at once.
pub(crate) trait Tables: ClaimReader {
    /// Begins the transaction, and returns an empty snapshot with the store's time.
    async fn begin(&self) -> Result<Snapshot, Self::Error>;

    /// Queues for a job's lock for at most this long, and returns the store's time after that, whether or not it
    /// got the lock. A store that runs one transaction at a time has nothing to wait for, and returns `None`.
    async fn wait_for_lock(&self, _: &JobKey, _: Duration) -> Result<Option<Micros>, Self::Error> {
        Ok(None)
    }

    /// Locks the first `MOST_MESSAGES` messages of these jobs, job by job and each job's in order. One that
    /// another transaction has locked, or that is past `MOST_MESSAGE_BYTES`, comes as `Err(job)`.
    async fn messages(&self, jobs: &[&JobKey])
    -> Result<Vec<Result<Message, JobKey>>, Self::Error>;

    async fn write(&self, write: &Write<'_>, now: Micros) -> Result<(), Self::Error>;

    /// The front of each queue. `Head::next` is needed only if they have `run_out`, which means that the claim
    /// got fewer jobs than it asked for.
    async fn heads(
        &self,
        queues: &[(QueueId, Micros)],
        run_out: bool,
        now: Micros,
    ) -> Result<Vec<Head>, Self::Error>;

    /// For each of these runs of the jobs with these ids, the name and the value of each of its steps.
    async fn steps(&self, runs: &[(i64, RunKey)]) -> Result<Vec<StepRows>, Self::Error>;

    /// For each job, the signals that it has not received, in order.
    async fn signals(&self, jobs: &[&JobKey]) -> Result<Vec<Vec<StoredSignal>>, Self::Error>;

    /// Whether each of these is the id of a signal that is stored.
    async fn has_signals(&self, ids: &[SignalId]) -> Result<Vec<bool>, Self::Error>;

    /// Commits, and tells the other replicas the news if the store can.
    async fn commit(&self, news: Vec<Announcement>) -> Result<(), Self::Error>;
}

impl Transaction {
    pub(crate) async fn run<T: Tables>(&self, tables: &T) -> Result<Applied, T::Error> {
        let mut snapshot = self.read(tables).await?;
        let (writes, mut applied) = self.apply(&mut snapshot);
        let now = applied.now;
        let writing = try_join_all(Vec::from_iter(writes.iter().map(|it| tables.write(it, now))));
        let heads = self.wants.iter().zip(&applied.claimed).map(|(want, claimed)| async move {
            let reached = want.names[..claimed.reached].iter();
            let queues = Vec::from_iter(reached.flat_map(WantedName::queues));
            let heads = tables.heads(&queues, claimed.rows < want.room, now).await?;
            Ok(Vec::from_iter(queues.into_iter().map(|(queue, _)| queue).zip(heads)))
        });
        let is_told = |it: &_| !(self.keeps_openings && matches!(it, Announcement::Opened { .. }));
        let news = applied.announcements().filter(is_told).chain(self.news.iter().cloned());
        let claims = applied.claimed.iter().flat_map(|it| &it.claims);
        let resumed = Vec::from_iter(claims.clone().filter_map(|it| Some((it.steps_of?, it.run))));
        let signalled = Vec::from_iter(claims.filter(|it| it.has_signals).map(|it| &it.job));
        let (_, heads, (steps, signals), ()) = try_join4(
            writing,
            try_join_all(Vec::from_iter(heads)),
            try_join(tables.steps(&resumed), tables.signals(&signalled)),
            tables.commit(news.collect()),
        )
        .await?;
        applied.claimed.iter_mut().zip(heads).for_each(|(claimed, heads)| claimed.heads = heads);
        let (mut steps, mut signals) = (steps.into_iter(), signals.into_iter());
        let claims = applied.claimed.iter_mut().flat_map(|it| &mut it.claims);
        for claim in claims.filter(|it| it.steps_of.is_some() || it.has_signals) {
            claim.saved = Some(Arc::new(SavedRows {
                steps: claim.steps_of.and_then(|_| steps.next()).unwrap_or_default(),
                signals: claim.has_signals.then(|| signals.next()).flatten().unwrap_or_default(),
            }));
        }
        Ok(applied)
    }

    async fn read<T: Tables>(&self, tables: &T) -> Result<Snapshot, T::Error> {
        let (keys, scopes) = (self.keys(), scopes_of(&self.wants));
        let names = self.wants.iter().flat_map(|want| &want.names);
        let with_groups =
            Vec::from_iter(names.filter(|it| it.turns_from.is_some()).map(|it| it.name.clone()));
        let controls = try_join(tables.lock_names(&with_groups), tables.controls(&scopes));
        let locks = try_join(tables.lock(&keys), controls);
        let (mut snapshot, (found, (locked, controls))) = match &self.waits_for {
            None => try_join(tables.begin(), locks).await?,
            // It holds no other job's lock while it waits, so the wait cannot be part of a deadlock.
            Some(job) => {
                let mut snapshot = tables.begin().await?;
                // The wait delays the renewals in this transaction, so it must be short beside a lease.
                let later =
                    tables.wait_for_lock(job, LONGEST_WAIT.min(self.rules.lease / 10)).await?;
                snapshot.now = later.map_or(snapshot.now, |it| it.max(snapshot.now));
                (snapshot, locks.await?)
            }
        };
        snapshot.rows.extend(found.locked);
        snapshot.busy.extend(found.busy);
        snapshot.cut_at = found.cut_at;
        snapshot.add_locked(locked);
        snapshot.budgets.controls.extend(controls);
        select(tables, &self.wants, &mut snapshot).await?;
        self.read_messages(tables, &found.only_messages, &mut snapshot).await?;
        let ids = self.signal_ids(&snapshot);
        let known = tables.has_signals(&ids).await?;
        snapshot
            .known_signals
            .extend(ids.into_iter().zip(known).filter_map(|(id, is)| is.then_some(id)));
        Ok(snapshot)
    }

    /// Of the signals that are being sent to jobs which exist.
    fn signal_ids(&self, snapshot: &Snapshot) -> Vec<SignalId> {
        let of_ops = self.ops.iter().filter_map(|(job, op)| match op {
            Op::Signal(signal) => Some((job, (&*signal.topic, signal.id.as_deref()?))),
            _ => None,
        });
        let of_messages =
            snapshot.messages.iter().filter_map(|it| Some((&it.job, it.signal_id()?)));
        let id = |(job, (name, id)): (_, (&str, &str))| {
            Some((snapshot.rows.get(job)?.id?, name.into(), id.into()))
        };
        of_ops.chain(of_messages).filter_map(id).collect()
    }

    /// `absent` are the keys that had messages and no job.
    async fn read_messages<T: Tables>(
        &self,
        tables: &T,
        absent: &[JobKey],
        snapshot: &mut Snapshot,
    ) -> Result<(), T::Error> {
        let Snapshot { rows, chosen, busy, lapsed, messages, .. } = snapshot;
        let due = || chosen.iter().flat_map(|it| &it.jobs);
        rows.extend(due().filter(|(_, row)| row.has_messages).cloned());
        let present = rows.iter().filter(|(_, row)| row.has_messages).map(|(job, _)| job);
        let mut unread = HashSet::from_iter(present.chain(absent).filter(|it| !busy.contains(*it)));
        if unread.is_empty() {
            return Ok(());
        }
        // Jobs that an op or a claim waits for come first, since not all may fit.
        let ops = |is_urgent: bool| {
            let is_alike = move |(_, op): &&(_, Op)| is_urgent != matches!(op, Op::ApplyMessages);
            self.ops.iter().filter(is_alike).map(|(job, _)| job)
        };
        let claimed = lapsed.iter().chain(due().map(|(job, _)| job));
        let jobs = ops(true).chain(claimed).chain(ops(false));
        let jobs = Vec::from_iter(jobs.filter(|job| unread.remove(job)));

        // A job with no row has no lock but that on its messages, so another transaction may have applied
        // some since the first read. A second read, behind that lock, finds the row that it made.
        let absent = Vec::from_iter(absent.iter().map(|job| (job, true)));
        let (read, found) = try_join(tables.messages(&jobs), tables.lock(&absent)).await?;
        rows.extend(found.locked);
        busy.extend(found.busy);
        let last =
            read.get(MOST_MESSAGES - 1).map(|it| it.as_ref().map_or_else(|job| job, |it| &it.job));
        let cut_off =
            Vec::from_iter(jobs.into_iter().skip_while(|&job| Some(job) != last).cloned());
        for message in read {
            match message {
                Ok(message) if busy.contains(&message.job) => {}
                Ok(message) => messages.push(message),
                Err(job) => _ = busy.insert(job),
            }
        }
        busy.extend(cut_off);
        Ok(())
    }
}
