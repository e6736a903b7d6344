//! The inbox, as `Jobs` sees it: applying messages before a read, and those that were refused.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use futures::future::{select, try_join_all};
use jiff::Timestamp;

use super::{jobs::Jobs, listing::MAX_PAGE};
use crate::durable::{
    error::StoreError,
    format::JobKey,
    store::{InboxPage, InboxScan, RefusedRow, User},
    transaction::{Answer, Op},
};

/// How long a listing or a count waits for the inbox to be emptied.
const LISTING_PATIENCE: Duration = Duration::from_secs(1);

/// The pause before the jobs that another transaction has locked are tried again.
const RELOCK: Duration = Duration::from_millis(5);

/// A message from the application's transaction that could not be applied, such as one whose payload is
/// not JSON. It changed nothing, and held up no later message.
///
/// [`Jobs::refused_messages`] has an example.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct RefusedMessage {
    id: i64,
    name: String,
    key: String,
    sent_at: Timestamp,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(super) is_signal: bool,
    reason: String,
}

impl RefusedMessage {
    /// Its id in the table `refused_messages`, which has all of its columns.
    pub fn id(&self) -> i64 {
        self.id
    }

    /// The name of the job that it was for.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// That job's key.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// When the application sent it.
    pub fn sent_at(&self) -> Timestamp {
        self.sent_at
    }

    /// Why it was refused.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}

impl Jobs {
    /// The newest 1,000 messages from the application's transactions that were refused, newest first.
    /// Each is kept until it is [dismissed](Jobs::dismiss_message).
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use actix_chime::{durable::*, *};
    /// # let (timers, folder) = (TimerActor::builder().start()?, tempfile::tempdir()?);
    /// # let path = folder.path().join("shop.db");
    /// let jobs = Jobs::builder(&timers, Store::sqlite(&path)).start().await?;
    /// let mistake = "INSERT INTO chime_inbox (name, key, payload) VALUES ('mail', 'a', '{oops')";
    /// rusqlite::Connection::open(&path)?.execute(mistake, [])?;
    ///
    /// let refused = &jobs.refused_messages().await?[0];
    /// assert_eq!((refused.name(), refused.key()), ("mail", "a"));
    /// assert!(refused.reason().contains("payload") && refused.sent_at().as_second() > 0);
    /// assert!(jobs.dismiss_message(refused.id()).await?);
    /// assert_eq!(jobs.refused_messages().await?, []);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// A fault of the database.
    pub fn refused_messages(
        &self,
    ) -> impl Future<Output = Result<Vec<RefusedMessage>, StoreError>> + Send + use<> {
        let jobs = self.clone();
        async move {
            jobs.catch_up(InboxScan::all()).await?;
            let refused = jobs.ask(|database| database.refused_messages(MAX_PAGE)).await?;
            let message = |RefusedRow { id, job, sent_at, reason, is_signal }| {
                let (name, key) = (job.name.to_string(), job.key.to_string());
                RefusedMessage { id, name, key, sent_at: sent_at.timestamp(), reason, is_signal }
            };
            Ok(refused.into_iter().map(message).collect())
        }
    }

    /// Deletes the refused message with this [id](RefusedMessage::id), and returns whether there was one.
    ///
    /// [`refused_messages`](Jobs::refused_messages) has an example.
    ///
    /// # Errors
    ///
    /// A fault of the database.
    pub fn dismiss_message(
        &self,
        id: i64,
    ) -> impl Future<Output = Result<bool, StoreError>> + Send + use<> {
        let jobs = self.clone();
        async move { jobs.ask(move |database| database.dismiss_message(id)).await }
    }

    /// Has the messages that are in the inbox now applied, so that a read shows what they did. A read of
    /// many jobs goes ahead after a second, or if the store cannot be written, since somebody on call
    /// needs it most at such times.
    pub(super) async fn catch_up(&self, scan: InboxScan) -> Result<(), StoreError> {
        if scan.is_for_one_job() {
            return self.apply_messages(scan).await;
        }
        let first = self.ask(|database| database.inbox(scan, User::Caller)).await?;
        if !first.jobs.is_empty() {
            select(pin!(self.apply_pages(first)), pin!(self.sleep(LISTING_PATIENCE))).await;
        }
        Ok(())
    }

    /// Has the messages that are in the inbox now applied, however many they are.
    pub(super) async fn apply_messages(&self, scan: InboxScan) -> Result<(), StoreError> {
        self.apply_pages(self.ask(|database| database.inbox(scan, User::Caller)).await?).await
    }

    async fn apply_pages(&self, mut page: InboxPage) -> Result<(), StoreError> {
        loop {
            self.apply_to(page.jobs).await?;
            let Some(rest) = page.rest else { return Ok(()) };
            page = self.ask(|database| database.inbox(rest, User::Caller)).await?;
        }
    }

    /// The jobs that are busy are tried again together. Mostly a replica is applying the same messages.
    async fn apply_to(&self, mut jobs: Vec<JobKey>) -> Result<(), StoreError> {
        let mut changed_at = Instant::now();
        loop {
            let calls = jobs.iter().map(|job| self.call(job.clone(), Op::ApplyMessages));
            let (mut answers, count) = (try_join_all(calls).await?.into_iter(), jobs.len());
            jobs.retain(|_| answers.next() == Some(Answer::Busy));
            if jobs.is_empty() {
                return Ok(());
            } else if jobs.len() < count {
                changed_at = Instant::now();
            } else if changed_at.elapsed() > self.0.call_timeout {
                return Err(StoreError::Locked);
            } else {
                self.sleep(RELOCK).await;
            }
        }
    }
}
