//! Storing a job inside the application's own transaction.

use std::time::Instant;

use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};

use super::{jobs::encode, name::JobName};
use crate::{
    durable::{
        error::StoreError,
        format::{JobKey, Micros},
        model::Definition,
    },
    schedule::When,
};

/// A statement that stores a job in PostgreSQL, for any driver to run inside its own transaction.
/// The job exists only if that commits.
///
/// The statement has one `text` parameter, and returns one `text`: `created`, `replaced` or `kept`.
/// It needs the schema, which [`start`](crate::durable::JobsBuilder::start) makes.
///
/// A job that it replaces begins afresh, even if both repeat: the runs that were due or waiting for
/// a retry are dropped, and a `limit` counts from 0. [`Jobs::schedule`](crate::durable::Jobs::schedule)
/// would keep them.
///
/// ```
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
/// async fn store(job: &Enqueue, transaction: &Transaction<'_>) -> Result<String, Error> {
///     transaction.query_one(job.sql(), &[&job.parameter()]).await?.try_get(0)
/// }
/// # Ok::<(), actix_chime::durable::StoreError>(())
/// ```
///
/// With sqlx it is `sqlx::query(job.sql()).bind(job.parameter())`, and with diesel
/// `diesel::sql_query(job.sql()).bind::<Text, _>(job.parameter())`.
#[derive(Debug, Clone)]
#[must_use = "it does nothing until a driver runs it"]
pub struct Enqueue(serde_json::Value);

impl Enqueue {
    /// Replaces any job with this name and key. A delay counts from when the statement runs, on the
    /// store's clock, and a calendar's first occurrence is the first after this call.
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
        let job = JobKey::new(name.as_str(), key)?;
        let definition =
            Definition::new(name.complete(when.plan), encode(payload)?, Instant::now())?;
        definition.to_argument(&job, Micros::reading(Timestamp::now())).map(Enqueue)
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
        self.0["if_absent"] = true.into();
        self
    }

    /// The statement.
    pub fn sql(&self) -> &'static str {
        "SELECT chime.put($1) AS outcome"
    }

    /// The value of `$1`. Its form is private to a release and its store.
    pub fn parameter(&self) -> String {
        self.0.to_string()
    }
}
