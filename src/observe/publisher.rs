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

use super::{
    event::{Event, EventKind},
    stream::EventSender,
};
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

/// Where a subscriber's events go.
#[derive(PartialEq, Eq, Hash)]
enum EventAddress {
    Actor(Recipient<Event>),
    Stream(EventSender),
}

impl EventAddress {
    fn is_connected(&self) -> bool {
        match self {
            EventAddress::Actor(recipient) => recipient.connected(),
            EventAddress::Stream(sender) => !sender.0.is_closed(),
        }
    }

    fn send(&self, event: Event) {
        match self {
            EventAddress::Actor(recipient) => recipient.do_send(event),
            EventAddress::Stream(sender) => drop(sender.0.unbounded_send(event)),
        }
    }
}

#[derive(Default)]
pub(crate) struct Publisher {
    subscribers: Mutex<HashMap<EventAddress, EventSubscriber>>,
    /// It has ended its streams, and takes no more.
    is_closed: AtomicBool,
    has_subscribers: AtomicBool,
    /// When a line that is rate-limited was last logged, and how many were left out since.
    logged: Mutex<(Option<Instant>, u64)>,
}

impl Publisher {
    pub(crate) fn subscribe(&self, recipient: Recipient<Event>) {
        self.add(EventAddress::Actor(recipient));
    }

    pub(crate) fn stream_to(&self, sender: EventSender) {
        self.add(EventAddress::Stream(sender));
    }

    /// Ends the streams, after the events that they have been sent.
    pub(crate) fn close_streams(&self) {
        let mut subscribers = self.subscribers.lock();
        self.is_closed.store(true, Relaxed);
        subscribers.retain(|address, _| matches!(address, EventAddress::Actor(_)));
    }

    fn add(&self, address: EventAddress) {
        let mut subscribers = self.subscribers.lock();
        if matches!(address, EventAddress::Stream(_)) && self.is_closed.load(Relaxed) {
            return;
        }
        // The stopped are cleared away only in place of growing, which keeps subscribing linear.
        if subscribers.len() == subscribers.capacity() {
            subscribers.retain(|address, _| address.is_connected());
            let alive = subscribers.len();
            subscribers.reserve(alive);
        }
        subscribers.insert(address, EventSubscriber::default());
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
            subscribers.retain(|address, _| address.is_connected());
            for (address, subscriber) in subscribers.iter_mut() {
                if Arc::strong_count(&subscriber.unhandled) > BACKLOG {
                    subscriber.lost += 1;
                    continue;
                }
                let (lost, unhandled) =
                    (std::mem::take(&mut subscriber.lost), subscriber.unhandled.clone());
                let _ = contain(|| {
                    address.send(Event { lost, _unhandled: Some(unhandled), ..event.clone() })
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
            EventKind::Waiting => log!(debug, "workflow waits"),
            EventKind::PayloadReplaced => log!(info, "payload replaced"),
            EventKind::Retired => log!(info, "declared job retired"),
            EventKind::LimitChanged => log!(info, "limit changed"),
            EventKind::RestartsSlowed => log!(error, "workers restart too often: slowing down"),
        }
    }
}
