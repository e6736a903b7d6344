//! Sending a signal to a job.

use std::{fmt, marker::PhantomData, sync::Arc};

use serde::{Serialize, de::DeserializeOwned};

use super::{
    encode::encode,
    jobs::Jobs,
    name::JobName,
    statement::{InboxStatement, statement_methods},
};
use crate::durable::{
    error::StoreError,
    format::{JobKey, MessageBody},
    model::SentSignal,
    transaction::{Answer, Op},
};

/// The name of signals whose values are of type `S`. It is 1 to [`MAX_NAME`](crate::durable::MAX_NAME) bytes,
/// without control characters, and is compared exactly.
///
/// [`Signal`] has an example.
pub struct SignalName<S> {
    name: &'static str,
    value: PhantomData<fn(S) -> S>,
}

impl<S> SignalName<S> {
    /// Names a kind of signal. The name is checked when it is used.
    pub const fn new(name: &'static str) -> Self {
        SignalName { name, value: PhantomData }
    }

    /// The name as it is stored.
    pub const fn as_str(&self) -> &'static str {
        self.name
    }
}

impl<S> Clone for SignalName<S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S> Copy for SignalName<S> {}

impl<S> fmt::Debug for SignalName<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SignalName").field(&self.name).finish()
    }
}

/// A value for one job, whose workflow [waits](crate::durable::Run::wait) for it. Send it with [`Jobs::signal`], or
/// run its statement in your own transaction, as an [`Enqueue`](crate::durable::Enqueue)'s.
///
/// The job keeps it until a wait takes it, also if it comes before the job has begun or while the handler runs.
/// Signals of one name are received once each, in order. If the job finishes, or is cancelled or replaced, without
/// having received it, it is kept among the [refused messages](Jobs::refused_messages). So is one from a
/// transaction whose job does not exist or has finished.
///
/// ```
/// # #[cfg(feature = "sqlite")]
/// # actix::System::new().block_on(async {
/// # use std::time::Duration;
/// # use actix_chime::{durable::*, *};
/// # let clock = ManualClock::new();
/// # let timers = TimerActor::builder().clock(&clock).start()?;
/// const ORDER: JobName<(), String> = JobName::new("order").with_output();
/// const SHIPPED: SignalName<String> = SignalName::new("shipped");
///
/// let order = async |run: Run<()>| Ok(run.wait("warehouse", SHIPPED).await);
/// let jobs = Jobs::builder(&timers, Store::memory()).handler(ORDER, order).start().await?;
/// jobs.schedule(ORDER, "7", Schedule::after(Duration::ZERO), &()).await?;
///
/// // A webhook that arrives twice.
/// let shipped = Signal::new(ORDER, "7", SHIPPED, &"parcel-1".into())?.id("event-981")?;
/// assert_eq!((jobs.signal(&shipped).await?, jobs.signal(&shipped).await?), (true, false));
/// assert_eq!(jobs.await_result(ORDER, "7", Duration::from_secs(1)).await?, "parcel-1");
///
/// let late = Signal::from_json("order", "7", "shipped", r#""parcel-2""#)?;
/// assert_eq!(jobs.signal(&late).await, Err(StoreError::NoRecipient));
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
#[derive(Debug, Clone)]
#[must_use = "it does nothing until it is sent"]
pub struct Signal(InboxStatement, Arc<SentSignal>);

impl Signal {
    /// A signal for the job with this name and key.
    ///
    /// # Errors
    ///
    /// A name, key or value that is refused. A value has the limits of a payload.
    pub fn new<T, O, S: Serialize + DeserializeOwned>(
        job: JobName<T, O>,
        key: &str,
        name: SignalName<S>,
        value: &S,
    ) -> Result<Self, StoreError> {
        Signal::from_json(job, key, name.as_str(), &encode(value)?)
    }

    /// The same, for a tool that does not know the types.
    ///
    /// # Errors
    ///
    /// As for [`new`](Signal::new). Text that is not JSON is refused.
    pub fn from_json(
        job: impl AsRef<str>,
        key: &str,
        name: &str,
        json: &str,
    ) -> Result<Self, StoreError> {
        Ok(Signal::of(JobKey::new(job.as_ref(), key)?, SentSignal::new(name, None, json)?))
    }

    /// Gives it an id, such as that of a webhook's event. The job ignores a later signal with the same name and id,
    /// even if it has finished since. It knows the ids of its latest 10,000 signals.
    ///
    /// # Errors
    ///
    /// [`StoreError::Signal`], unless the id is 1 to 128 bytes without control characters.
    pub fn id(self, id: &str) -> Result<Self, StoreError> {
        Ok(Signal::of(self.0.job, SentSignal::new(&self.1.topic, Some(id), &self.1.payload)?))
    }

    fn of(job: JobKey, signal: SentSignal) -> Self {
        Signal(InboxStatement::new(job, signal.to_message(MessageBody::SIGNAL)), signal.into())
    }

    statement_methods!();
}

impl Jobs {
    /// Sends a signal, and returns once its job has it. The answer is false if the job had it already, by its
    /// [id](Signal::id). With an id, the call is safe to repeat.
    ///
    /// [`Signal`] has an example.
    ///
    /// # Errors
    ///
    /// [`StoreError::NoRecipient`] if the job does not exist or has finished. One that has failed keeps the signal
    /// for its retry. [`StoreError::Signal`] if the job allows overlap, or has
    /// [`MAX_SIGNALS`](crate::durable::MAX_SIGNALS) or 16 MiB that it has not received. A fault of the database.
    pub fn signal(
        &self,
        signal: &Signal,
    ) -> impl Future<Output = Result<bool, StoreError>> + Send + use<> {
        let (jobs, job, op) = (self.clone(), signal.0.job.clone(), Op::Signal(signal.1.clone()));
        async move { Ok(jobs.call(job, op).await? == Answer::Done(true)) }
    }
}
