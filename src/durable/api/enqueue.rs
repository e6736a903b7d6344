//! Storing a job inside the application's own transaction.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    encode::{encode, encode_item},
    name::JobName,
    statement::{InboxStatement, statement_methods},
};
use crate::{
    durable::{
        error::StoreError,
        format::{JobKey, MessageBody, MessageDetails, Micros},
        model::Definition,
    },
    schedule::{Once, When, time::saturating_nanos},
};

/// A statement that stores a job, for any driver to run inside the application's own transaction. The job
/// exists only if that commits.
///
/// The statement has one `text` parameter. It only appends a message to the store's inbox, so on PostgreSQL
/// it waits for no replica, and no replica waits for the transaction. A replica then applies the message just as it would
/// [`Jobs::schedule`](crate::durable::Jobs::schedule), before the job is next claimed or read. The tables
/// must be there, and [`start`](crate::durable::JobsBuilder::start) makes them.
///
/// ```
/// # #[cfg(feature = "postgres")] {
/// use std::time::Duration;
///
/// use actix_chime::durable::{Enqueue, JobName};
/// use actix_chime::{Retry, Schedule};
/// use tokio_postgres::{Error, Transaction};
///
/// const WELCOME: JobName<u64> = JobName::new("welcome");
///
/// let when = Schedule::after(Duration::from_secs(60)).retry(Retry::attempts(5));
/// let job = Enqueue::new(WELCOME, "user-42", when, &42)?;
/// assert_eq!(job.sql(), "SELECT chime.put($1) AS outcome");
///
/// async fn store(job: &Enqueue, transaction: &Transaction<'_>) -> Result<u64, Error> {
///     transaction.execute(job.sql(), &[&job.parameter()]).await
/// }
/// # }
/// # Ok::<(), actix_chime::durable::StoreError>(())
/// ```
///
/// With sqlx it is `sqlx::query(job.sql()).bind(job.parameter())`, and with diesel
/// `diesel::sql_query(job.sql()).bind::<Text, _>(job.parameter())`.
///
/// On SQLite:
///
/// ```
/// # #[cfg(feature = "sqlite")]
/// # actix::System::new().block_on(async {
/// # use std::time::Duration;
/// # use actix_chime::{durable::*, *};
/// # const SHIP: JobName<u64> = JobName::new("ship");
/// # let (timers, folder) = (TimerActor::builder().start()?, tempfile::tempdir()?);
/// # let path = folder.path().join("shop.db");
/// let jobs = Jobs::builder(&timers, Store::sqlite(&path)).start().await?;
/// let mut db = rusqlite::Connection::open(&path)?;
/// db.execute("CREATE TABLE orders (id INTEGER)", [])?;
///
/// let job = Enqueue::new(SHIP, "order-7", Schedule::after(Duration::ZERO), &7)?;
/// let transaction = db.transaction()?;
/// transaction.execute("INSERT INTO orders VALUES (7)", [])?;
/// transaction.execute(job.sqlite_sql(), [job.parameter()])?;
/// transaction.commit()?;
/// assert_eq!(jobs.get(SHIP, "order-7").await?.unwrap().payload::<u64>()?, 7);
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
#[derive(Debug, Clone)]
#[must_use = "it does nothing until a driver runs it"]
pub struct Enqueue(InboxStatement);

impl Enqueue {
    /// Replaces any job with this name and key. Its schedule counts from when the statement runs, on
    /// the store's clock.
    ///
    /// # Errors
    ///
    /// A name, key, group, payload or schedule that [`Jobs::schedule`](crate::durable::Jobs::schedule) would
    /// refuse.
    pub fn new<T: Serialize + DeserializeOwned, O, K>(
        name: JobName<T, O>,
        key: &str,
        when: When<K>,
        payload: &T,
    ) -> Result<Self, StoreError> {
        Enqueue::of(name, key, when, encode(payload)?, MessageBody::ENQUEUE)
    }

    /// Keeps the job that has this name and key, as
    /// [`schedule_if_absent`](crate::durable::Jobs::schedule_if_absent) does. It is for a statement from
    /// [`new`](Enqueue::new). The other kinds never replace a job, and it leaves them as they are.
    ///
    /// ```
    /// # use actix_chime::{Schedule, durable::*};
    /// # const MAIL: JobName<()> = JobName::new("mail");
    /// let replacing = Enqueue::new(MAIL, "a", Schedule::after(std::time::Duration::ZERO), &())?;
    /// let keeping = replacing.clone().if_absent();
    /// assert!(keeping.sql() == replacing.sql() && keeping.parameter() != replacing.parameter());
    ///
    /// # const DIGEST: JobName<Vec<u64>> = JobName::new("digest");
    /// let item = Enqueue::gather(DIGEST, "a", Schedule::after(std::time::Duration::ZERO), &7)?;
    /// assert_eq!(item.clone().if_absent().parameter(), item.parameter());
    /// # Ok::<(), StoreError>(())
    /// ```
    pub fn if_absent(mut self) -> Self {
        if self.0.body.action == MessageBody::ENQUEUE {
            self.0.body.action = MessageBody::ENQUEUE_IF_ABSENT.into();
        }
        self
    }

    /// As [`Jobs::schedule_unless_waiting`](crate::durable::Jobs::schedule_unless_waiting).
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("shop.db");
    /// # let jobs = Jobs::builder(&timers, Store::sqlite(&path)).start().await?;
    /// # let db = rusqlite::Connection::open(&path)?;
    /// const REINDEX: JobName<u32> = JobName::new("reindex");
    ///
    /// for version in [1, 2] {
    ///     let job = Enqueue::unless_waiting(REINDEX, "page-7", Schedule::after(Duration::from_secs(60)), &version)?;
    ///     db.execute(job.sqlite_sql(), [job.parameter()])?;
    /// }
    /// assert_eq!(jobs.get(REINDEX, "page-7").await?.unwrap().payload_json(), "1");
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`new`](Enqueue::new).
    pub fn unless_waiting<T: Serialize + DeserializeOwned, O>(
        name: JobName<T, O>,
        key: &str,
        when: When<Once>,
        payload: &T,
    ) -> Result<Self, StoreError> {
        Enqueue::of(name, key, when, encode(payload)?, MessageBody::ENQUEUE_UNLESS_WAITING)
    }

    /// As [`Jobs::debounce`](crate::durable::Jobs::debounce).
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("shop.db");
    /// # let jobs = Jobs::builder(&timers, Store::sqlite(&path)).start().await?;
    /// # let db = rusqlite::Connection::open(&path)?;
    /// const REINDEX: JobName<u32> = JobName::new("reindex");
    ///
    /// let (quiet, longest) = (Duration::from_secs(60), Duration::from_secs(600));
    /// for version in [1, 2] {
    ///     let job = Enqueue::debounce(REINDEX, "page-7", Schedule::after(quiet), longest, &version)?;
    ///     db.execute(job.sqlite_sql(), [job.parameter()])?;
    /// }
    /// assert_eq!(jobs.get(REINDEX, "page-7").await?.unwrap().payload_json(), "2");
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`new`](Enqueue::new).
    pub fn debounce<T: Serialize + DeserializeOwned, O>(
        name: JobName<T, O>,
        key: &str,
        when: When<Once>,
        longest: Duration,
        payload: &T,
    ) -> Result<Self, StoreError> {
        let Enqueue(mut statement) =
            Enqueue::of(name, key, when, encode(payload)?, MessageBody::DEBOUNCE)?;
        let longest_us = Some(saturating_nanos(longest) / 1000);
        statement.body =
            statement.body.with(&MessageDetails { longest_us, ..MessageDetails::default() });
        Ok(Enqueue(statement))
    }

    /// As [`Jobs::gather`](crate::durable::Jobs::gather).
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("shop.db");
    /// # let jobs = Jobs::builder(&timers, Store::sqlite(&path)).start().await?;
    /// # let db = rusqlite::Connection::open(&path)?;
    /// const DIGEST: JobName<Vec<u64>> = JobName::new("digest");
    ///
    /// for order in [47, 11] {
    ///     let item = Enqueue::gather(DIGEST, "user-42", Schedule::after(Duration::from_secs(3600)), &order)?;
    ///     db.execute(item.sqlite_sql(), [item.parameter()])?;
    /// }
    /// assert_eq!(jobs.get(DIGEST, "user-42").await?.unwrap().payload_json(), "[47,11]");
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`new`](Enqueue::new).
    pub fn gather<I: Serialize + DeserializeOwned, O>(
        name: JobName<Vec<I>, O>,
        key: &str,
        when: When<Once>,
        item: &I,
    ) -> Result<Self, StoreError> {
        Enqueue::of(name, key, when, encode_item(item)?, MessageBody::GATHER)
    }

    fn of<T, O, K>(
        name: JobName<T, O>,
        key: &str,
        when: When<K>,
        payload: String,
        action: &str,
    ) -> Result<Self, StoreError> {
        let job = JobKey::new(name.as_str(), key)?;
        let definition =
            Definition::new(name.complete(when.traced().plan), payload, Instant::now())?;
        definition.check_schedule(Micros::reading(Timestamp::now()))?;
        let body = MessageBody { action: action.into(), ..definition.to_message() };
        Ok(Enqueue(InboxStatement::new(job, body)))
    }

    statement_methods!();
}
