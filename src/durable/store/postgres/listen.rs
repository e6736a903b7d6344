//! Announcements, through `LISTEN` and `NOTIFY`.
//!
//! Behind a pooler in transaction mode `LISTEN` succeeds and hears nothing, so each connection is
//! first sent a notice of its own. If that does not arrive, a short poll takes its place.
//!
//! A proxy can also end the session and keep the socket, so the server is asked now and then whether
//! it still listens. That goes with the replica's other calls, and wakes no idle database.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::{
    sync::mpsc::unbounded_channel,
    time::{Instant, sleep, timeout},
};

use super::{
    connect::Connector,
    fault::Fault,
    session::{Session, with},
};
use crate::{
    clock::Hold,
    durable::{
        error::StoreError,
        format::{JobKey, Micros, QueueId},
        store::database::{LONGEST_POLL, Listener},
        transaction::Announcement,
    },
    schedule::Retry,
};

const RECONNECT: Retry =
    Retry::attempts(u32::MAX).backoff(Duration::from_millis(100), Duration::from_secs(2));

const PROBE_PATIENCE: Duration = Duration::from_secs(1);
const SHORT_POLL: Duration = Duration::from_millis(200);

/// The least time between two questions to the server whether it still listens.
const CHECK_GAP: Duration = Duration::from_secs(2);

/// How long to poll before trying to listen again.
const POLLS: u32 = 3000;

/// A notice's payload, which begins with its sender. The inbox's trigger sends `Inbox`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum NoticePayload {
    Due(i64, String, i8, Micros, Micros),
    Changed(i64, String, String),
    Ended(i64, String, String),
    Turn(i64, String, i8, Micros, Micros),
    Opened(i64, String, i8, bool, Micros),
    Restricted(i64, Option<String>),
    Poll(i64),
    Inbox(i64),
}

/// A notice takes a cluster-wide lock until the commit, so none is sent for what a poll finds in time.
fn is_worth_a_notice(at: Micros, now: Micros) -> bool {
    at.since(now) <= LONGEST_POLL
}

pub(super) async fn notify(
    session: &Session,
    news: Vec<Announcement>,
    sender: i64,
) -> Result<(), Fault> {
    let payloads = news.into_iter().filter_map(|news| {
        Some(match news {
            Announcement::Due { at, now, .. } if !is_worth_a_notice(at, now) => return None,
            Announcement::Due { queue, at, now } => {
                let kind = if queue.of_groups { NoticePayload::Turn } else { NoticePayload::Due };
                kind(sender, queue.name.to_string(), queue.priority, at, now)
            }
            Announcement::Changed(job) => {
                NoticePayload::Changed(sender, job.name.to_string(), job.key.to_string())
            }
            Announcement::Ended(job) => {
                NoticePayload::Ended(sender, job.name.to_string(), job.key.to_string())
            }
            Announcement::Opened { queue: QueueId { name, priority, of_groups }, at } => {
                NoticePayload::Opened(sender, name.to_string(), priority, of_groups, at)
            }
            Announcement::Restricted(name) => {
                NoticePayload::Restricted(sender, name.as_deref().map(Into::into))
            }
            Announcement::Anything => NoticePayload::Poll(sender),
            // The inbox's trigger has sent that.
            Announcement::Inbox(_) => return None,
        })
    });
    let payloads = Vec::from_iter(
        payloads.map(|it| serde_json::to_string(&it).expect("it is numbers and strings")),
    );
    let values = with().many(payloads.iter().map(String::as_str));
    session.query_for(&payloads, "SELECT pg_notify('chime', unnest($1))", values).await.map(drop)
}

/// `None` for this replica's own, which its runner has heard already.
fn parse(payload: &str, own: i64) -> Option<Announcement> {
    let due = |name: String, priority, of_groups, at, now| Announcement::Due {
        queue: QueueId { priority, name: name.into(), of_groups },
        at,
        now,
    };
    let (sender, news) = match serde_json::from_str(payload) {
        Ok(NoticePayload::Due(sender, name, priority, at, now)) => {
            (sender, due(name, priority, false, at, now))
        }
        Ok(NoticePayload::Turn(sender, name, priority, at, now)) => {
            (sender, due(name, priority, true, at, now))
        }
        Ok(NoticePayload::Changed(sender, name, key)) => {
            (sender, Announcement::Changed(JobKey { name: name.into(), key: key.into() }))
        }
        // The answer to the commit of a replica's own end may have been lost.
        Ok(NoticePayload::Ended(_, name, key)) => {
            return Some(Announcement::Ended(JobKey { name: name.into(), key: key.into() }));
        }
        Ok(NoticePayload::Opened(sender, name, priority, of_groups, at)) => (
            sender,
            Announcement::Opened { queue: QueueId { name: name.into(), priority, of_groups }, at },
        ),
        Ok(NoticePayload::Restricted(sender, name)) => {
            (sender, Announcement::Restricted(name.map(Into::into)))
        }
        Ok(NoticePayload::Poll(sender)) => (sender, Announcement::Anything),
        Ok(NoticePayload::Inbox(id)) => return Some(Announcement::Inbox(id)),
        Err(_) => return Some(Announcement::Anything),
    };
    (sender != own).then_some(news)
}

pub(super) struct NoticeListener<F> {
    pub(super) connector: Arc<Connector>,
    pub(super) own: i64,
    pub(super) timeout: Duration,
    pub(super) listener: Listener,
    pub(super) starting: Option<Hold>,
    /// Sends a notice to a channel, from another connection.
    pub(super) notify: F,
}

impl<F: Fn(String) -> R, R: Future<Output = Result<(), StoreError>>> NoticeListener<F> {
    pub(super) async fn run(mut self) {
        let mut failures = 0_u32;
        loop {
            let heard = self.listen().await;
            failures = if heard.is_ok() { 1 } else { failures.saturating_add(1) };
            match heard {
                Ok(true) => {}
                Ok(false) => {
                    tracing::info!(
                        "notices do not arrive, as behind a pooler: polling for stored jobs"
                    );
                    for _ in 0..POLLS {
                        (self.listener)(Announcement::Anything);
                        sleep(SHORT_POLL).await;
                    }
                }
                Err(error) => tracing::debug!(%error, "not listening for stored jobs"),
            }
            sleep(RECONNECT.delay(failures)).await;
        }
    }

    /// Listens until the connection ends. Returns whether notices arrive on it at all.
    async fn listen(&mut self) -> Result<bool, StoreError> {
        let starting = self.starting.take();
        if self.connector.is_behind_pooler() {
            return Ok(false);
        }
        let (sender, mut notices) = unbounded_channel();
        let (connector, notify, probe) =
            (&self.connector, &self.notify, format!("chime_{:x}", self.own));
        let subscribe = async {
            let session = connector.connect(Some(sender)).await?;
            session.simple(&format!("LISTEN {probe}")).await?;
            notify(probe.clone()).await?;
            if timeout(PROBE_PATIENCE, notices.recv()).await.is_err() {
                return Ok(None);
            }
            session.simple(&format!("UNLISTEN {probe}; LISTEN chime")).await?;
            Ok::<_, StoreError>(Some(session))
        };
        let subscribed = timeout(self.timeout + PROBE_PATIENCE, subscribe).await;
        let Some(session) = subscribed.map_err(|_| StoreError::late(self.timeout))?? else {
            return Ok(false);
        };
        // Anything may have been stored while nobody listened.
        (self.listener)(Announcement::Anything);
        drop(starting);
        let hear = async {
            while let Some(notice) = notices.recv().await {
                parse(notice.payload(), self.own).into_iter().for_each(&self.listener);
            }
        };
        tokio::select! {
            () = hear => {}
            () = until_deaf(&session, connector, self.timeout) => {}
        }
        Ok(true)
    }
}

/// Returns once the server no longer says, within `patience`, that the session listens.
async fn until_deaf(session: &Session, connector: &Connector, patience: Duration) {
    loop {
        let due = Instant::now() + CHECK_GAP;
        while Instant::now() < due {
            connector.used.notified().await;
        }
        let listens = session.simple("SELECT 'chime' IN (SELECT pg_listening_channels())");
        if !matches!(timeout(patience, listens).await, Ok(Ok(answer)) if answer == ["t"]) {
            return;
        }
    }
}
