//! Group commit: the calls that arrive during one transaction share the next.
//!
//! A call that meets a locked row steps aside, with every later call on the same job, and tries
//! again in a transaction of its own. So one job's calls apply in order, and a job that is
//! locked holds up no other.
//!
//! If the answer to a commit is lost, the calls that store a job are sent again. The model knows the
//! job that such a call has stored already, so it is stored once whether or not that commit happened.

use std::{
    collections::VecDeque,
    iter::from_fn,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::{HashMap, HashSet};
use futures::{
    StreamExt, future,
    stream::{self, FuturesUnordered},
};
use parking_lot::Mutex;
use tokio::sync::{
    OwnedSemaphorePermit, Semaphore,
    mpsc::{self, UnboundedReceiver, UnboundedSender},
    oneshot,
};

use super::batches::{Writers, fitting};
use crate::{
    durable::{
        error::StoreError,
        format::JobKey,
        model::Rules,
        store::{Database, User},
        transaction::{Answer, Applied, Op, Transaction},
    },
    schedule::Retry,
};

/// The most calls in one transaction.
const BATCH_CALLS: usize = 2048;

/// The most calls under way. Further callers wait for a permit.
pub(crate) const MAX_CALLS: usize = 4 * BATCH_CALLS;

/// Calls that cannot go yet are looked at again on tokio's next tick, not as each joins them.
const GATHER: Duration = Duration::from_micros(1);

/// How many jobs that met a lock are tried at once.
const ASIDE_AT_ONCE: usize = 2;

const RELOCK: Retry =
    Retry::attempts(u32::MAX).backoff(Duration::from_millis(2), Duration::from_millis(100));

/// A call that has met a lock for so long queues for it, since others may be passing it on without a gap.
const STARVED: Duration = Duration::from_millis(500);

/// The pause before calls whose commit is in doubt are sent again.
const SETTLE: Retry =
    Retry::attempts(u32::MAX).backoff(Duration::from_millis(10), Duration::from_millis(500));

/// A database that fails so many writes in a row, and still answers reads, is refusing them.
const DOUBTFUL_COMMITS: u32 = 3;

pub(crate) struct Call {
    pub(crate) job: JobKey,
    pub(crate) op: Op,
    /// In real time, because that is what a database takes, whichever clock the timers follow.
    pub(crate) made: Instant,
    /// What it is answered if it runs out of time, once a commit that had it may have happened.
    pub(crate) doubt: Option<StoreError>,
    pub(crate) reply: oneshot::Sender<Result<Answer, StoreError>>,
    pub(crate) _permit: OwnedSemaphorePermit,
}

impl Call {
    fn parts(&self) -> (&JobKey, &Op) {
        (&self.job, &self.op)
    }

    /// An error that says that nothing has changed would not be true of a call in doubt.
    fn fail(mut self, error: StoreError) {
        let error = self.doubt.take().unwrap_or(error);
        self.answer(Err(error));
    }

    /// Returns what is left of it.
    fn answer(self, answer: Result<Answer, StoreError>) -> impl Sized {
        // The caller may have stopped waiting.
        self.reply.send(answer).ok();
        (self.job, self.op, self._permit)
    }
}

/// The commits of one batch that have failed, and those of them that may have happened.
#[derive(Default)]
struct Failures {
    all: u32,
    doubtful: u32,
}

pub(super) struct Committer<F> {
    database: Arc<dyn Database>,
    rules: Rules,
    timeout: Duration,
    /// Told of each commit before its callers are.
    committed: F,
    /// For each job that has stepped aside, the calls that came since its last try.
    aside: Mutex<HashMap<JobKey, Vec<Call>>>,
    aside_permits: Semaphore,
    /// Only one of those jobs queues for its lock at a time, so that locks that are held for long leave a
    /// permit for the others.
    wait_permit: Semaphore,
}

impl<F: Fn(&Applied)> Committer<F> {
    pub(super) fn new(
        database: Arc<dyn Database>,
        rules: Rules,
        timeout: Duration,
        committed: F,
    ) -> Self {
        let (aside_permits, wait_permit) = (Semaphore::new(ASIDE_AT_ONCE), Semaphore::new(1));
        let aside = Mutex::default();
        Committer { database, rules, timeout, committed, aside, aside_permits, wait_permit }
    }

    /// Serves calls until `stop`, and then those that were already made.
    pub(super) async fn serve(&self, calls: UnboundedReceiver<Call>, stop: impl Future) {
        let (step_aside, mut stepped_aside) = mpsc::unbounded_channel();
        let apart = stream::poll_fn(|cx| stepped_aside.poll_recv(cx))
            .for_each_concurrent(None, |job| self.serve_aside(job));
        future::join(self.serve_together(calls, stop, step_aside), apart).await;
    }

    async fn serve_together(
        &self,
        mut calls: UnboundedReceiver<Call>,
        stop: impl Future,
        step_aside: UnboundedSender<JobKey>,
    ) {
        let (mut stop, mut arrived, mut waiting) = (pin!(stop), Vec::new(), VecDeque::new());
        let mut writers = Writers::new(self.database.traits().writers);
        let (mut writing, mut is_open) = (FuturesUnordered::new(), true);
        while is_open || !writing.is_empty() {
            let is_idle = writers.has_free() && waiting.is_empty();
            let gathers = writers.has_free() && !is_idle;
            tokio::select! {
                biased;
                _ = &mut stop, if !calls.is_closed() => calls.close(),
                Some(writer) = writing.next() => writers.free(writer),
                count = calls.recv_many(&mut arrived, MAX_CALLS), if is_open && is_idle => {
                    is_open = count > 0;
                }
                () = tokio::time::sleep(GATHER), if gathers => {}
            }
            waiting.extend(arrived.drain(..).chain(from_fn(|| calls.try_recv().ok())));
            let batches = from_fn(|| writers.take(&mut waiting, BATCH_CALLS, Call::parts));
            for (writer, batch) in batches {
                let step_aside = &step_aside;
                writing.push(async move {
                    self.write(batch, step_aside).await;
                    writer
                });
            }
        }
    }

    async fn write(&self, batch: Vec<Call>, step_aside: &UnboundedSender<JobKey>) {
        for call in self.commit(self.admit(batch), None).await {
            let mut aside = self.aside.lock();
            if !aside.contains_key(&call.job) {
                step_aside.send(call.job.clone()).ok();
            }
            aside.entry(call.job.clone()).or_default().push(call);
        }
    }

    /// Leaves out the calls that have waited too long, or must queue behind one that stepped aside.
    fn admit(&self, calls: Vec<Call>) -> Vec<Call> {
        let (now, mut aside) = (Instant::now(), self.aside.lock());
        let mut admitted = Vec::with_capacity(calls.len());
        for call in calls {
            if now - call.made > self.timeout {
                call.answer(Err(StoreError::late(self.timeout)));
            } else if let Some(queue) = aside.get_mut(&call.job) {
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
            let _permit = self.aside_permits.acquire().await;
            waiting.extend(self.aside.lock().get_mut(&job).map(std::mem::take).unwrap_or_default());
            for call in waiting.extract_if(.., |call| call.made.elapsed() > self.timeout) {
                call.fail(StoreError::Locked);
            }
            let count = fitting(waiting.iter().map(|call| &call.op), BATCH_CALLS);
            let is_starved = waiting.first().is_some_and(|call| call.made.elapsed() > STARVED);
            let wait_permit = self.wait_permit.try_acquire().ok().filter(|_| is_starved);
            let waits_for = wait_permit.as_ref().map(|_| &job);
            let busy = self.commit(waiting.drain(..count).collect(), waits_for).await;
            waiting.splice(..0, busy);
            let mut aside = self.aside.lock();
            if waiting.is_empty() && aside.get(&job).is_none_or(Vec::is_empty) {
                aside.remove(&job);
                return;
            }
        }
    }

    /// Commits calls and answers them, but for those that met a lock, which it returns.
    async fn commit(&self, mut calls: Vec<Call>, waits_for: Option<&JobKey>) -> Vec<Call> {
        let (mut failures, mut most, mut busy) = (Failures::default(), calls.len(), Vec::new());
        while !calls.is_empty() {
            let mut sent = Vec::from_iter(calls.drain(..most.min(calls.len())));
            let ops = sent.iter().map(|call| (call.job.clone(), call.op.clone())).collect();
            let mut batch = Transaction::of(self.rules.clone(), ops);
            batch.waits_for = waits_for.cloned();
            let batch = Arc::new(batch);
            match self.database.transact(batch.clone(), User::Caller).await {
                Ok(applied) => {
                    calls.splice(..0, sent.split_off(sent.len() - applied.left_over));
                    if applied.left_over > 0 {
                        most = 2 * sent.len();
                    }
                    busy.extend(self.answer_all(sent, applied));
                }
                Err(StoreError::Locked) => busy.extend(sent),
                Err(error) => {
                    // It may have failed for its size.
                    most = sent.len().div_ceil(2);
                    calls = self.settle((sent, calls), &batch, error, &mut failures).await;
                }
            }
            hold_back(&mut calls, &mut busy);
        }
        busy
    }

    /// After a commit of the calls `sent` has failed, returns those that are to be sent again. It fails the
    /// others, and those that were `unsent`.
    async fn settle(
        &self,
        (mut sent, unsent): (Vec<Call>, Vec<Call>),
        batch: &Transaction,
        error: StoreError,
        failures: &mut Failures,
    ) -> Vec<Call> {
        let is_outage = matches!(error, StoreError::Unavailable(_));
        if is_outage && batch.may_be_committed() {
            let may_repeat = |op: &Op| op.may_repeat_after(2 * self.timeout, &self.rules);
            sent = put_in_doubt(sent, may_repeat, &error);
            failures.doubtful += 1;
        }
        sent.extend(unsent);
        let goes_on = is_outage && failures.doubtful < DOUBTFUL_COMMITS;
        let is_over =
            |it: &mut Call| !goes_on || it.doubt.is_none() || it.made.elapsed() > self.timeout;
        sent.extract_if(.., is_over).for_each(|call| call.fail(error.clone()));
        failures.all += 1;
        if !sent.is_empty() {
            tokio::time::sleep(SETTLE.delay(failures.all)).await;
        }
        sent
    }

    fn answer_all(&self, calls: Vec<Call>, applied: Applied) -> Vec<Call> {
        (self.committed)(&applied);
        // Every caller is answered before anything is freed, and can go on meanwhile.
        let (mut answered, mut busy) = (Vec::with_capacity(calls.len()), Vec::new());
        for (call, answer) in calls.into_iter().zip(applied.answers) {
            match answer {
                // A look-up sends many of these, and tries them again together.
                Answer::Busy if !matches!(call.op, Op::ApplyMessages) => busy.push(call),
                Answer::Refused(error) => answered.push(call.answer(Err(error))),
                answer => answered.push(call.answer(Ok(answer))),
            }
        }
        busy
    }
}

/// Moves the calls whose jobs have a busy call behind that one, so that one job's calls keep their order.
fn hold_back(calls: &mut Vec<Call>, busy: &mut Vec<Call>) {
    if !calls.is_empty() {
        let jobs = HashSet::from_iter(busy.iter().map(|call| call.job.clone()));
        busy.extend(calls.extract_if(.., |call| jobs.contains(&call.job)));
    }
}

/// Keeps the calls that can be sent again, with another call timeout, and fails the others. A job that
/// had several calls in the batch shows only the last, so none of those could tell what it did.
fn put_in_doubt(
    calls: Vec<Call>,
    may_repeat: impl Fn(&Op) -> bool,
    error: &StoreError,
) -> Vec<Call> {
    let mut counts = HashMap::<JobKey, usize>::default();
    calls.iter().for_each(|call| *counts.entry(call.job.clone()).or_default() += 1);
    let (mut kept, others): (Vec<_>, Vec<_>) =
        calls.into_iter().partition(|call| may_repeat(&call.op) && counts[&call.job] == 1);
    others.into_iter().for_each(|call| call.fail(error.clone()));
    for call in kept.iter_mut().filter(|call| call.doubt.is_none()) {
        (call.doubt, call.made) = (Some(error.clone()), Instant::now());
    }
    kept
}
