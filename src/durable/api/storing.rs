//! The calls that store a job.

use std::{sync::Arc, time::Duration};

use serde::{Serialize, de::DeserializeOwned};

use super::{
    encode::{encode, encode_item},
    jobs::Jobs,
    name::JobName,
};
use crate::{
    durable::{
        error::StoreError,
        format::JobKey,
        model::{Coalesce, Definition, Mode, Stored},
        transaction::{Answer, Op},
    },
    schedule::{Once, Repeating, When},
};

impl Jobs {
    /// Stores a job, in place of any that has this name and key.
    ///
    /// If the old job is running, it is told through [`is_cancelled`](crate::durable::Run::is_cancelled),
    /// its result is ignored, and the new one does not start before it has ended, unless the new
    /// one allows overlap. A delay counts from the commit, on the store's clock.
    ///
    /// If both repeat, this is an edit as for [`declare`](Jobs::declare), but for two things: times
    /// that are given as delays count from now, and a kept failure is dropped.
    ///
    /// # Errors
    ///
    /// A name, key, payload or schedule that is refused, or a fault of the database.
    pub fn schedule<T: Serialize + DeserializeOwned, O, K>(
        &self,
        name: JobName<T, O>,
        key: &str,
        when: When<K>,
        payload: &T,
    ) -> impl Future<Output = Result<Stored, StoreError>> + Send + use<T, O, K> {
        self.put(name, key, when, encode(payload), Mode::Replace)
    }

    /// Stores a job unless this name and key have one, in which case the answer is
    /// [`Stored::Kept`].
    ///
    /// A job that has failed counts, and so does one that finished within the time to
    /// [`remember`](crate::durable::JobsBuilder::remember). One that was cancelled or deleted does not.
    /// So this is for work that must happen once for its key. For work that must follow each call, use
    /// [`schedule_unless_waiting`](Jobs::schedule_unless_waiting).
    ///
    /// # Errors
    ///
    /// As for [`schedule`](Jobs::schedule).
    pub fn schedule_if_absent<T: Serialize + DeserializeOwned, O, K>(
        &self,
        name: JobName<T, O>,
        key: &str,
        when: When<K>,
        payload: &T,
    ) -> impl Future<Output = Result<Stored, StoreError>> + Send + use<T, O, K> {
        self.put(name, key, when, encode(payload), Mode::IfAbsent)
    }

    /// Says that a repeating job should exist. Call it at every start, on every replica.
    ///
    /// The same declaration changes nothing, even if the job has ended. A different one changes
    /// only the future: what is due still runs, the new schedule's past never does, and a `limit`
    /// counts every run since the job was first stored.
    ///
    /// A declaration with a lower `revision` than the stored one is ignored. Raise it with each
    /// change, and an old replica that restarts during a deploy cannot undo the change. Leave it at
    /// 0, and the last declaration wins.
    ///
    /// # Errors
    ///
    /// As for [`schedule`](Jobs::schedule).
    pub fn declare<T: Serialize + DeserializeOwned, O>(
        &self,
        name: JobName<T, O>,
        key: &str,
        revision: u32,
        when: When<Repeating>,
        payload: &T,
    ) -> impl Future<Output = Result<Stored, StoreError>> + Send + use<T, O> {
        self.0.declared.lock().extend(JobKey::new(name.as_str(), key).map(|job| (job, revision)));
        self.put(name, key, when, encode(payload), Mode::Declare { revision })
    }

    /// Stores a job, unless one that has yet to begin has this name and key. That one then stays as it is, and the
    /// answer is [`Stored::Kept`]. Either way a run begins after this call, so it suits "bring this up to date".
    ///
    /// A job that has begun is left to finish, with its retries, and the new one follows it. One that has
    /// finished or failed is replaced. [`debounce`](Jobs::debounce) and [`gather`](Jobs::gather) go by the same
    /// rules.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// const INDEX: JobName<()> = JobName::new("index");
    ///
    /// let jobs = Jobs::builder(&timers, Store::memory()).handler(INDEX, async |_| Ok(())).start().await?;
    /// let index = || jobs.schedule_unless_waiting(INDEX, "page-7", Schedule::after(Duration::from_secs(5)), &());
    /// assert_eq!((index().await?, index().await?), (Stored::Created, Stored::Kept));
    /// clock.advance(Duration::from_secs(5)).await;
    /// assert_eq!(index().await?, Stored::Created);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`schedule`](Jobs::schedule), or [`StoreError::CannotCoalesce`] if the key's job repeats.
    pub fn schedule_unless_waiting<T: Serialize + DeserializeOwned, O>(
        &self,
        name: JobName<T, O>,
        key: &str,
        when: When<Once>,
        payload: &T,
    ) -> impl Future<Output = Result<Stored, StoreError>> + Send + use<T, O> {
        self.put(name, key, when, encode(payload), Mode::Coalesce(Coalesce::UnlessWaiting))
    }

    /// Stores a job, or gives the one that [waits](Jobs::schedule_unless_waiting) this payload and this time. So it
    /// runs once the calls have paused, but at most `longest` after the first of them.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// const SAVE: JobName<u32> = JobName::new("save");
    ///
    /// let jobs = Jobs::builder(&timers, Store::memory()).handler(SAVE, async |_| Ok(())).start().await?;
    /// let (quiet, longest) = (Duration::from_secs(10), Duration::from_secs(25));
    /// for version in 1..=3 {
    ///     jobs.debounce(SAVE, "draft-7", Schedule::after(quiet), longest, &version).await?;
    ///     clock.advance(Duration::from_secs(9)).await;
    /// }
    /// let job = jobs.get(SAVE, "draft-7").await?.unwrap();
    /// assert_eq!((job.state(), job.payload::<u32>()?), (JobState::Finished, 3));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`schedule`](Jobs::schedule), or [`StoreError::CannotCoalesce`] if the key's job repeats.
    pub fn debounce<T: Serialize + DeserializeOwned, O>(
        &self,
        name: JobName<T, O>,
        key: &str,
        when: When<Once>,
        longest: Duration,
        payload: &T,
    ) -> impl Future<Output = Result<Stored, StoreError>> + Send + use<T, O> {
        self.put(name, key, when, encode(payload), Mode::Coalesce(Coalesce::debounce(longest)))
    }

    /// Adds an item to the payload of the job that [waits](Jobs::schedule_unless_waiting), which keeps its time. If none
    /// waits, it stores one, with this item alone.
    ///
    /// Each item is in one run, in the order of the calls. Those that come while a run is under way, or that do not
    /// fit in [`MAX_PAYLOAD`](crate::durable::MAX_PAYLOAD), are for the next. If a run fails for good, later items do
    /// not replace it: it is kept as a failure, with a slash and its run's id added to its key.
    ///
    /// If the next run fills up too, it becomes a job of its own, with a slash and a number added to its key. That job
    /// does not wait for the others, and cancelling the plain key leaves it. [`Run::key`](crate::durable::Run::key)
    /// is the plain key in every case.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// const DIGEST: JobName<Vec<u32>, usize> = JobName::new("digest").with_output();
    ///
    /// let count = async |run: Run<Vec<u32>>| Ok(run.payload().len());
    /// let jobs = Jobs::builder(&timers, Store::memory()).handler(DIGEST, count).start().await?;
    /// let hour = Duration::from_secs(3600);
    /// for comment in [11, 12, 13] {
    ///     jobs.gather(DIGEST, "user-42", Schedule::after(hour), &comment).await?;
    /// }
    /// clock.advance(hour).await;
    /// assert_eq!(jobs.result(DIGEST, "user-42").await?, 3);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`debounce`](Jobs::debounce).
    pub fn gather<I: Serialize + DeserializeOwned, O>(
        &self,
        name: JobName<Vec<I>, O>,
        key: &str,
        when: When<Once>,
        item: &I,
    ) -> impl Future<Output = Result<Stored, StoreError>> + Send + use<I, O> {
        self.put(name, key, when, encode_item(item), Mode::Coalesce(Coalesce::Gather))
    }

    fn put<T, O, K>(
        &self,
        name: JobName<T, O>,
        key: &str,
        when: When<K>,
        payload: Result<String, StoreError>,
        mode: Mode,
    ) -> impl Future<Output = Result<Stored, StoreError>> + Send + use<T, O, K> {
        let (jobs, job) = (self.clone(), JobKey::new(name.as_str(), key));
        let (plan, remember) = (name.complete(when.traced().plan), name.rules.remember);
        async move {
            let mut definition = Definition::new(plan, payload?, jobs.0.mailbox.timers.now())?;
            definition.remember = remember;
            match jobs.call(job?, Op::Put(Arc::new(definition), mode)).await? {
                Answer::Stored(stored) => Ok(stored),
                other => unreachable!("{other:?} does not answer a put"),
            }
        }
    }
}
