//! Completing a run or a step inside the application's own transaction.

use serde::Serialize;

use super::{
    context::RunContext,
    encode::encode_output,
    statement::{InboxStatement, statement_methods},
};
use crate::durable::{
    error::StoreError,
    format::{CompletedStep, MessageBody, MessageDetails, OWN_MARK},
};

/// A statement that completes a [run](crate::durable::Run::completion) or a
/// [step](crate::durable::Step::completion), for any driver to run inside the application's own transaction. What
/// else that transaction does then happens exactly once, through any crash or lost lease.
///
/// The statement fails if the attempt has lost its lease, if its job was cancelled or replaced, or if another
/// transaction has completed the same. Return that error, and let the transaction roll back. On PostgreSQL the
/// commit can fail for the same reasons. It locks the job only for the moment of the commit.
///
/// Under `REPEATABLE READ` or `SERIALIZABLE`, the commit also fails if the job has changed since the transaction
/// began, as it does when its lease is renewed, so keep that short. An attempt that freezes with its transaction open
/// holds up the attempt that takes over, so set `idle_in_transaction_session_timeout`.
///
/// ```
/// # #[cfg(feature = "sqlite")]
/// # actix::System::new().block_on(async {
/// # use std::time::Duration;
/// # use actix_chime::{durable::*, *};
/// # let clock = ManualClock::new();
/// # let (timers, folder) = (TimerActor::builder().clock(&clock).start()?, tempfile::tempdir()?);
/// # let path = folder.path().join("shop.db");
/// const CREDIT: JobName<i64> = JobName::new("credit");
///
/// let db = rusqlite::Connection::open(&path)?;
/// db.execute_batch("CREATE TABLE balance AS SELECT 0 AS cents")?;
///
/// let jobs = Jobs::builder(&timers, Store::sqlite(&path)).blocking_handler(CREDIT, move |run| {
///     let (mut db, done) = (rusqlite::Connection::open(&path)?, run.completion(&())?);
///     let transaction = db.transaction()?;
///     transaction.execute("UPDATE balance SET cents = cents + ?1", [run.payload()])?;
///     transaction.execute(done.sqlite_sql(), [done.parameter()])?;
///     transaction.commit()?;
///     panic!("a crash, just after the commit")
/// });
/// let jobs = jobs.start().await?;
/// jobs.schedule(CREDIT, "refund-7", Schedule::after(Duration::ZERO), &500).await?;
/// clock.advance(Duration::from_secs(3600)).await;
///
/// assert_eq!(jobs.result(CREDIT, "refund-7").await, Ok(()));
/// assert_eq!(db.query_row("SELECT cents FROM balance", [], |row| row.get(0)), Ok(500));
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
#[derive(Debug, Clone)]
#[must_use = "it does nothing until a driver runs it"]
pub struct Completion(InboxStatement);

impl Completion {
    /// An empty name stands for the whole run.
    pub(super) fn new(
        context: &RunContext,
        step: &str,
        output: &impl Serialize,
    ) -> Result<Self, StoreError> {
        let claim = context.claim();
        let completed = Some(CompletedStep {
            run: claim.run,
            token: claim.token,
            name: format!("{OWN_MARK}{step}"),
            has_real_clock: !context.clock.is_manual(),
            job_id: None,
        });
        let payload = Some(encode_output(output)?.get().into());
        let body = MessageBody { payload, ..MessageBody::of(MessageBody::COMPLETE) };
        let body = body.with(&MessageDetails { completed, ..MessageDetails::default() });
        let is_inert = context.timers().is_none();
        Ok(Completion(InboxStatement { is_inert, ..InboxStatement::new(claim.job.clone(), body) }))
    }

    statement_methods!();
}
