//! What a listing says about timers.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    id::{Key, TimerId},
    schedule::{Base, Now, time::timestamp},
};

/// One pending timer, as [`Lookup`](crate::Lookup) and [`List`](crate::List) found it.
#[derive(Debug, Clone)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct TimerInfo {
    pub(crate) id: TimerId,
    pub(crate) topic: Option<String>,
    pub(crate) key: Option<Key>,
    pub(crate) priority: i8,
    pub(crate) state: TimerState,
    pub(crate) repeats: bool,
    pub(crate) remaining: Option<Duration>,
    pub(crate) due_time: Option<Timestamp>,
}

/// What a pending timer is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum TimerState {
    /// It waits for its next deadline.
    Waiting,
    /// It has no deadline ahead, and waits for a receiver to take or finish a fire.
    Firing,
    /// It, or its topic, is paused.
    Paused,
}

impl TimerInfo {
    /// A timer that waits for its deadline, and has no topic, key or options.
    pub(crate) fn new(id: TimerId, deadline: Option<(Base, u64)>, now: &Now) -> Self {
        let remaining =
            |(base, at): (Base, u64)| Duration::from_nanos(at.saturating_sub(now.on(base)));
        TimerInfo {
            id,
            topic: None,
            key: None,
            priority: 0,
            state: TimerState::Waiting,
            repeats: false,
            remaining: deadline.map(remaining),
            due_time: deadline.filter(|it| it.0 == Base::Wall).map(|it| timestamp(it.1)),
        }
    }

    /// The timer's id.
    pub fn id(&self) -> TimerId {
        self.id
    }

    /// Its topic's name; `None` for a direct timer.
    pub fn topic(&self) -> Option<&str> {
        self.topic.as_deref()
    }

    /// Its key.
    pub fn key(&self) -> Option<&Key> {
        self.key.as_ref()
    }

    /// Its priority.
    pub fn priority(&self) -> i8 {
        self.priority
    }

    /// What it is doing.
    pub fn state(&self) -> TimerState {
        self.state
    }

    /// Whether it has a period or a cron schedule.
    pub fn repeats(&self) -> bool {
        self.repeats
    }

    /// The time until its next deadline; `None` while it is firing, or if it has none.
    pub fn remaining(&self) -> Option<Duration> {
        self.remaining
    }

    /// Its next deadline, if that is on the wall clock.
    pub fn due_time(&self) -> Option<Timestamp> {
        self.due_time
    }
}

/// Where a listing goes on. Pass it to [`List::after`](crate::List::after).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(transparent))]
pub struct Cursor(u64);

impl Cursor {
    pub(crate) fn new(lane: u32, index: u32) -> Self {
        Cursor(u64::from(lane) << 32 | u64::from(index))
    }

    pub(crate) fn parts(self) -> (u32, u32) {
        ((self.0 >> 32) as u32, self.0 as u32)
    }
}

/// One page of a listing.
#[derive(Debug, Clone, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Page {
    pub(crate) timers: Vec<TimerInfo>,
    pub(crate) next: Option<Cursor>,
}

impl Page {
    /// The timers, in no meaningful order. A page may be short, even empty, and not be the last.
    pub fn timers(&self) -> &[TimerInfo] {
        &self.timers
    }

    /// Where the next page starts; `None` after the last.
    pub fn next(&self) -> Option<Cursor> {
        self.next
    }
}
