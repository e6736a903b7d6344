//! Sends events to their subscribers, and to `tracing`.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use actix::Recipient;
use foldhash::HashMap;
use parking_lot::Mutex;

use super::event::{Event, EventKind};
use crate::{
    error::Error,
    panic::{contain, discard},
};

/// The most events that one subscriber has unhandled. Later ones are counted as lost.
const BACKLOG: usize = 65_536;

#[derive(Default)]
struct EventSubscriber {
    unhandled: Arc<()>,
    lost: u64,
}

#[derive(Default)]
pub(crate) struct Publisher {
    subscribers: Mutex<HashMap<Recipient<Event>, EventSubscriber>>,
    has_subscribers: AtomicBool,
    /// When a line that is rate-limited was last logged, and how many were left out since.
    logged: Mutex<(Option<Instant>, u64)>,
}

impl Publisher {
    pub(crate) fn subscribe(&self, recipient: Recipient<Event>) {
        let mut subscribers = self.subscribers.lock();
        // The stopped are cleared away only in place of growing, which keeps subscribing linear.
        if subscribers.len() == subscribers.capacity() {
            subscribers.retain(|recipient, _| recipient.connected());
            let alive = subscribers.len();
            subscribers.reserve(alive);
        }
        subscribers.insert(recipient, EventSubscriber::default());
        self.has_subscribers.store(true, Relaxed);
    }

    #[inline]
    pub(crate) fn has_subscribers(&self) -> bool {
        self.has_subscribers.load(Relaxed)
    }

    /// Allows one line a second, and says how many it has left out.
    pub(crate) fn may_log(&self) -> Option<u64> {
        let (last, unlogged) = &mut *self.logged.lock();
        if last.is_some_and(|last| last.elapsed() < Duration::from_secs(1)) {
            *unlogged += 1;
            return None;
        }
        *last = Some(Instant::now());
        Some(std::mem::take(unlogged))
    }

    pub(crate) fn publish(&self, event: Event) {
        self.log(&event);
        self.send(&event);
        discard(event);
    }

    pub(crate) fn send(&self, event: &Event) {
        if self.has_subscribers() {
            let mut subscribers = self.subscribers.lock();
            subscribers.retain(|recipient, _| recipient.connected());
            for (recipient, subscriber) in subscribers.iter_mut() {
                if Arc::strong_count(&subscriber.unhandled) > BACKLOG {
                    subscriber.lost += 1;
                    continue;
                }
                let (lost, unhandled) =
                    (std::mem::take(&mut subscriber.lost), subscriber.unhandled.clone());
                let _ = contain(|| {
                    recipient.do_send(Event { lost, _unhandled: Some(unhandled), ..event.clone() })
                });
            }
        }
    }

    pub(crate) fn log(&self, event: &Event) {
        let _ = contain(|| self.write_line(event));
    }

    /// Users' text is logged through `Debug`, which escapes line ends.
    fn write_line(&self, event: &Event) {
        macro_rules! log {
            ($level:ident, $($rest:tt)*) => {
                tracing::$level!(
                    topic = event.topic(),
                    timer = event.timer.map(tracing::field::display),
                    key = event.key.as_ref().map(tracing::field::debug),
                    attempt = event.attempt,
                    $($rest)*
                )
            };
        }
        let flood = |error: &Error, what: &str| {
            self.may_log().inspect(|unlogged| log!(warn, %error, unlogged, "{what}"));
        };
        match &event.kind {
            EventKind::Finished => {}
            EventKind::Failed(error) => {
                log!(error, error = ?format!("{error:#}"), kind = ?error.kind(), "job failed")
            }
            EventKind::Retrying { error, delay } => {
                log!(warn, error = ?format!("{error:#}"), ?delay, "job will be retried")
            }
            EventKind::TimedOut => log!(warn, "job timed out"),
            EventKind::Skipped => log!(debug, "run skipped: the last has not finished"),
            EventKind::Dropped(Error::Gone) => log!(debug, "job cancelled"),
            EventKind::Dropped(error) => flood(error, "job dropped"),
            EventKind::Refused(error) => flood(error, "request refused"),
            EventKind::Undeliverable(Error::ReceiverStopped) if event.topic.is_none() => {
                log!(debug, "direct timer ended with its actor");
            }
            EventKind::Undeliverable(error) => flood(error, "fire not delivered"),
            EventKind::SubscriberStopped => log!(info, "subscriber has stopped and was removed"),
            EventKind::WorkerRestarted { cause, delay } => {
                log!(warn, cause = ?format!("{cause:#}"), ?delay, "worker restarts")
            }
            EventKind::TakenOver => log!(warn, "stored job taken over: its lease ran out"),
            EventKind::LeaseLost => {
                log!(warn, "result of a stored job refused: its lease was lost")
            }
            EventKind::NoHandler => log!(warn, "stored jobs have no handler in this process"),
            EventKind::StoreFailed(error) => {
                log!(error, error = ?format!("{error:#}"), "job store failed")
            }
            EventKind::ClockSetBack { by } => log!(warn, ?by, "the wall clock was set back"),
            EventKind::Missed { count } => {
                self.may_log()
                    .inspect(|unlogged| log!(warn, count, unlogged, "occurrences missed"));
            }
            EventKind::Unreadable(error) => {
                self.may_log().inspect(|unlogged| {
                    log!(warn, error = ?error.to_string(), unlogged, "stored job waits for a replica that can read it")
                });
            }
            EventKind::Snoozed { delay } => log!(debug, ?delay, "job snoozed"),
            #[cfg(any(feature = "sqlite", feature = "postgres"))]
            EventKind::Acted { action: crate::job::Action::Cancel, .. } => {
                log!(debug, "job cancelled")
            }
            #[cfg(any(feature = "sqlite", feature = "postgres"))]
            EventKind::Acted { action, group } => {
                log!(info, ?action, ?group, "stored jobs changed")
            }
            EventKind::Retired => log!(info, "declared job retired"),
            EventKind::LimitChanged => log!(info, "limit changed"),
            EventKind::RestartsSlowed => log!(error, "workers restart too often: slowing down"),
        }
    }
}
