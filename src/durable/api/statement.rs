//! The statement that appends a message to the inbox, inside the application's own transaction.

use serde::Serialize;

use crate::durable::format::{JobKey, MessageBody, to_json};

/// The parameter has a field for each column of the inbox that a sender fills in.
#[derive(Debug, Clone, Serialize)]
pub(super) struct InboxStatement {
    #[serde(flatten)]
    pub(super) job: JobKey,
    #[serde(flatten)]
    pub(super) body: MessageBody,
    /// It is for a made-up run, which has no store, and does nothing.
    #[serde(skip)]
    pub(super) is_inert: bool,
}

impl InboxStatement {
    pub(super) fn new(job: JobKey, body: MessageBody) -> Self {
        InboxStatement { job, body, is_inert: false }
    }

    pub(super) fn sql(&self) -> &'static str {
        if self.is_inert { "SELECT $1::text AS outcome" } else { "SELECT chime.put($1) AS outcome" }
    }

    pub(super) fn sqlite_sql(&self) -> &'static str {
        if self.is_inert {
            return "SELECT $1 WHERE 0";
        }
        "INSERT INTO chime_inbox (action, name, key, job_group, priority, run_at, delay_us, spec, payload, signal,
             signal_id, details)
         SELECT json_extract(it, '$.action'), json_extract(it, '$.name'), json_extract(it, '$.key'),
             json_extract(it, '$.job_group'), json_extract(it, '$.priority'), json_extract(it, '$.run_at'),
             json_extract(it, '$.delay_us'), json_extract(it, '$.spec'), json_extract(it, '$.payload'),
             json_extract(it, '$.signal'), json_extract(it, '$.signal_id'), json_extract(it, '$.details')
         FROM (SELECT $1 AS it)"
    }

    pub(super) fn parameter(&self) -> String {
        to_json(self)
    }
}

/// The public methods of a type whose first field is an `InboxStatement`.
macro_rules! statement_methods {
    () => {
        /// The statement for PostgreSQL.
        pub fn sql(&self) -> &'static str {
            self.0.sql()
        }

        /// The statement for SQLite, to run on the file that the store shares with the application.
        /// [`Enqueue`](crate::durable::Enqueue) has an example.
        pub fn sqlite_sql(&self) -> &'static str {
            self.0.sqlite_sql()
        }

        /// The value of `$1`. Its form is private to a release and its store.
        pub fn parameter(&self) -> String {
            self.0.parameter()
        }
    };
}
pub(super) use statement_methods;
