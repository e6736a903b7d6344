//! Group commit: the calls that arrive during one transaction share the next.
//!
//! A call that meets a locked row steps aside, with every later call on the same job, and tries
//! again in a transaction of its own. So one job's calls apply in order, and a job that the
//! application has locked holds up no other.

use std::{
    hash::BuildHasher,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::{HashMap, HashSet, quality::RandomState};
use futures::{StreamExt, future, stream};
use parking_lot::Mutex;
use tokio::sync::{
    OwnedSemaphorePermit, Semaphore,
    mpsc::{self, UnboundedReceiver, UnboundedSender},
    oneshot,
};

use super::{
    StoreError,
    model::{Answer, Applied, JobKey, Op, Rules, Transaction},
    store::{Database, User},
};
use crate::schedule::Retry;

/// The most calls, and about the most payload bytes, in one transaction.
const BATCH_CALLS: usize = 2048;
const BATCH_BYTES: usize = 4 << 20;

/// The most calls under way. Further callers wait their turn.
pub(super) const MAX_CALLS: usize = 4 * BATCH_CALLS;

/// How many jobs that met a lock are tried at once.
const ASIDE_AT_ONCE: usize = 2;

const RELOCK: Retry =
    Retry::attempts(u32::MAX).backoff(Duration::from_millis(2), Duration::from_millis(100));

pub(super) struct Call {
    pub(super) job: JobKey,
    pub(super) op: Op,
    /// In real time, because that is what a database takes, whichever clock the timers follow.
    pub(super) made: Instant,
    pub(super) reply: oneshot::Sender<Result<Answer, StoreError>>,
    pub(super) _turn: OwnedSemaphorePermit,
    /// It has this from when it is dealt to a writer until that has tried it.
    pub(super) dealt: Option<mpsc::Sender<()>>,
}

impl Call {
    /// Returns what is left of it.
    fn answer(self, answer: Result<Answer, StoreError>) -> impl Sized {
        // The caller may have stopped waiting.
        self.reply.send(answer).ok();
        (self.job, self.op, self._turn, self.dealt)
    }
}

pub(super) struct Committer<F> {
    database: Arc<dyn Database>,
    rules: Rules,
    timeout: Duration,
    /// Told of each commit before its callers are.
    committed: F,
    /// For each job that has stepped aside, the calls that came since its last try.
    aside: Mutex<HashMap<JobKey, Vec<Call>>>,
    aside_turns: Semaphore,
}

impl<F: Fn(&Applied)> Committer<F> {
    pub(super) fn new(
        database: Arc<dyn Database>,
        rules: Rules,
        timeout: Duration,
        committed: F,
    ) -> Self {
        let aside_turns = Semaphore::new(ASIDE_AT_ONCE);
        Committer { database, rules, timeout, committed, aside: Mutex::default(), aside_turns }
    }

    /// Serves calls until `stop`, and then those that were already made.
    pub(super) async fn serve(&self, calls: UnboundedReceiver<Call>, stop: impl Future) {
        let (step_aside, mut stepped_aside) = mpsc::unbounded_channel();
        let writer = |_| {
            let (line, calls) = mpsc::unbounded_channel();
            (line, self.serve_together(calls, step_aside.clone()))
        };
        let (lines, together): (_, Vec<_>) =
            (0..self.database.traits().writers).map(writer).unzip();
        drop(step_aside);
        let apart = stream::poll_fn(|cx| stepped_aside.poll_recv(cx))
            .for_each_concurrent(None, |job| self.serve_aside(job));
        future::join3(deal(calls, lines, stop), future::join_all(together), apart).await;
    }

    async fn serve_together(
        &self,
        mut calls: UnboundedReceiver<Call>,
        step_aside: UnboundedSender<JobKey>,
    ) {
        let mut arrived = Vec::new();
        while calls.recv_many(&mut arrived, BATCH_CALLS).await > 0 {
            while !arrived.is_empty() {
                let batch = self.admit(take_batch(&mut arrived));
                for mut call in self.commit(batch).await {
                    call.dealt = None;
                    let mut aside = self.aside.lock();
                    if !aside.contains_key(&call.job) {
                        step_aside.send(call.job.clone()).ok();
                    }
                    aside.entry(call.job.clone()).or_default().push(call);
                }
            }
        }
    }

    /// Leaves out the calls that have waited too long, or must queue behind one that stepped aside.
    fn admit(&self, calls: Vec<Call>) -> Vec<Call> {
        let (now, mut aside) = (Instant::now(), self.aside.lock());
        let mut admitted = Vec::with_capacity(calls.len());
        for mut call in calls {
            if now - call.made > self.timeout {
                call.answer(Err(StoreError::late(self.timeout)));
            } else if let Some(queue) = aside.get_mut(&call.job) {
                call.dealt = None;
                queue.push(call);
            } else {
                admitted.push(call);
            }
        }
        admitted
    }

    async fn serve_aside(&self, job: JobKey) {
        let mut waiting = Vec::new();
        for tries in 1.. {
            tokio::time::sleep(RELOCK.delay(tries)).await;
            let _turn = self.aside_turns.acquire().await;
            waiting.extend(self.aside.lock().get_mut(&job).map(std::mem::take).unwrap_or_default());
            for call in waiting.extract_if(.., |call| call.made.elapsed() > self.timeout) {
                call.answer(Err(StoreError::Locked));
            }
            let busy = self.commit(take_batch(&mut waiting)).await;
            waiting.splice(..0, busy);
            let mut aside = self.aside.lock();
            if waiting.is_empty() && aside.get(&job).is_none_or(Vec::is_empty) {
                aside.remove(&job);
                return;
            }
        }
    }

    /// Runs one transaction, answers its calls, and returns those that met a lock.
    async fn commit(&self, calls: Vec<Call>) -> Vec<Call> {
        if calls.is_empty() {
            return calls;
        }
        let ops = calls.iter().map(|call| (call.job.clone(), call.op.clone())).collect();
        let batch = Arc::new(Transaction::of(self.rules.clone(), ops));
        let mut busy = Vec::new();
        match self.database.transact(batch, User::Caller).await {
            Ok(applied) => {
                (self.committed)(&applied);
                // Every caller is answered before anything is freed, and can go on meanwhile.
                let mut answered = Vec::with_capacity(calls.len());
                for (call, answer) in calls.into_iter().zip(applied.answers) {
                    match answer {
                        Answer::Busy => busy.push(call),
                        Answer::Refused(error) => answered.push(call.answer(Err(error))),
                        answer => answered.push(call.answer(Ok(answer))),
                    }
                }
            }
            Err(StoreError::Locked) => busy = calls,
            Err(error) => calls.into_iter().for_each(|call| _ = call.answer(Err(error.clone()))),
        }
        busy
    }
}

/// Passes each call to a writer, and all of one job's calls to the same. So it is with all calls of
/// a name that has groups, whose jobs are to run in the order in which they were stored.
async fn deal(
    mut calls: UnboundedReceiver<Call>,
    writers: Vec<UnboundedSender<Call>>,
    stop: impl Future,
) {
    let (mut stop, mut arrived, hasher) = (pin!(stop), Vec::new(), RandomState::default());
    let (mut with_groups, (mut dealt, mut all_tried)) = (HashSet::default(), mpsc::channel(1));
    loop {
        tokio::select! {
            biased;
            _ = &mut stop, if !calls.is_closed() => calls.close(),
            count = calls.recv_many(&mut arrived, MAX_CALLS) => if count == 0 { return },
        }
        for mut call in arrived.drain(..) {
            if call.op.has_group() && with_groups.insert(call.job.name.clone()) {
                // Its earlier calls may be with another writer.
                let mut earlier;
                ((dealt, all_tried), earlier) = (mpsc::channel(1), all_tried);
                earlier.recv().await;
            }
            let JobKey { name, key } = &call.job;
            // Keys that count up stay together, so that writers meet on fewer pages of the index
            // (the rows `postgres_store` and `postgres_run` of the benchmark).
            let stem = if with_groups.contains(name) { 0 } else { key.len().saturating_sub(2) };
            let hash = hasher.hash_one((name, &key.as_bytes()[..stem]));
            call.dealt = Some(dealt.clone());
            writers[hash as usize % writers.len()].send(call).ok();
        }
    }
}

/// Takes as many calls off the front as fit one transaction.
fn take_batch(calls: &mut Vec<Call>) -> Vec<Call> {
    let mut bytes = 0;
    let fits = |call: &&Call| {
        bytes += call.op.weight();
        bytes <= BATCH_BYTES
    };
    let count = calls.iter().take(BATCH_CALLS).take_while(fits).count();
    calls.drain(..count).collect()
}
