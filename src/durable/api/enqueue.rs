//! Storing a job inside the application's own transaction.

use std::time::Instant;

use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};

use super::{jobs::encode, name::JobName};
use crate::{
    durable::{
        error::StoreError,
        format::{JobKey, MessageBody, Micros},
        model::Definition,
    },
    schedule::When,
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
#[derive(Debug, Clone)]
#[must_use = "it does nothing until a driver runs it"]
pub struct Enqueue(Parameter);

/// It has a field for each column of the inbox that a sender fills in.
#[derive(Debug, Clone, Serialize)]
struct Parameter {
    name: &'static str,
    key: String,
    #[serde(flatten)]
    body: MessageBody,
}

impl Enqueue {
    /// Replaces any job with this name and key. Its schedule counts from when the statement runs, on
    /// the store's clock.
    ///
    /// # Errors
    ///
    /// A name, key, group, payload or schedule that [`Jobs::schedule`](crate::durable::Jobs::schedule) would
    /// refuse.
    pub fn new<T: Serialize + DeserializeOwned, K>(
        name: JobName<T>,
        key: &str,
        when: When<K>,
        payload: &T,
    ) -> Result<Self, StoreError> {
        JobKey::new(name.as_str(), key)?;
        let plan = name.complete(when.traced().plan);
        let definition = Definition::new(plan, encode(payload)?, Instant::now())?;
        definition.check_schedule(Micros::reading(Timestamp::now()))?;
        Ok(Enqueue(Parameter {
            name: name.as_str(),
            key: key.into(),
            body: definition.to_message(),
        }))
    }

    /// Keeps the job that has this name and key, as
    /// [`schedule_if_absent`](crate::durable::Jobs::schedule_if_absent) does.
    ///
    /// ```
    /// # use actix_chime::{Schedule, durable::*};
    /// # const MAIL: JobName<()> = JobName::new("mail");
    /// let replacing = Enqueue::new(MAIL, "a", Schedule::after(std::time::Duration::ZERO), &())?;
    /// let keeping = replacing.clone().if_absent();
    /// assert!(keeping.sql() == replacing.sql() && keeping.parameter() != replacing.parameter());
    /// # Ok::<(), StoreError>(())
    /// ```
    pub fn if_absent(mut self) -> Self {
        self.0.body.action = MessageBody::ENQUEUE_IF_ABSENT.into();
        self
    }

    /// The statement for PostgreSQL.
    pub fn sql(&self) -> &'static str {
        "SELECT chime.put($1) AS outcome"
    }

    /// The statement for SQLite, to run on the file that the store shares with the application.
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
    pub fn sqlite_sql(&self) -> &'static str {
        "INSERT INTO chime_inbox (action, name, key, job_group, priority, run_at, delay_us, spec, payload)
         SELECT json_extract(it, '$.action'), json_extract(it, '$.name'), json_extract(it, '$.key'),
             json_extract(it, '$.job_group'), json_extract(it, '$.priority'), json_extract(it, '$.run_at'),
             json_extract(it, '$.delay_us'), json_extract(it, '$.spec'), json_extract(it, '$.payload')
         FROM (SELECT $1 AS it)"
    }

    /// The value of `$1`. Its form is private to a release and its store.
    pub fn parameter(&self) -> String {
        serde_json::to_string(&self.0).expect("a message is numbers and strings")
    }
}
