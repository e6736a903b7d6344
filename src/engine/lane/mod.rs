//! A lane: one topic's timers, or all direct timers, with their own wheel and ready queues.
//!
//! Lanes take turns, so a million timers due in one do not delay another. A timer goes from
//! *armed* to *due* (`collect`), is sent to each receiver as it has room (`deliver`), and is freed
//! when the last of them has dealt with it. Until then it counts as pending and can be cancelled.
//!
//! A lane keeps its own time, which stands still while it is paused. Methods take the engine's
//! time, unless the argument is called `local`.

mod cancel;
mod change;
mod collect;
mod deliver;
mod insert;
mod inspect;
mod rewind;
mod series;
mod subscribe;

use std::{num::NonZero, sync::Arc};

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{
    Limits, Payloads,
    column::NONE,
    deadlines::Deadlines,
    ready::Rank,
    receivers::{Receivers, Spares},
    table::{EntryState, TimerTable, flag},
};
use crate::{
    error::Error,
    id::{Issuer, Key, KeyTypes, Name, Named, TimerId},
    observe::{Event, EventKind, Lateness},
    schedule::{Now, Occurrence, Options},
};

pub use cancel::CancelOutcome;
pub(crate) use change::Change;

pub(super) struct Lane {
    pub(super) id: Issuer,
    /// `None` for the lane of direct timers.
    pub(super) name: Option<Name>,
    pub(super) table: TimerTable,
    pub(super) deadlines: Deadlines,
    pub(super) receivers: Receivers,
    /// A topic's receivers, closed ones included.
    subscribers: SmallVec<[u32; 2]>,
    /// The one that stands in for the next subscriber.
    placeholder: Option<u32>,
    /// The identity of the subscriber that every fixed delay waits for.
    pacer: Option<NonZero<usize>>,
    /// How many fires of a series each identity has outstanding, where another waits for that.
    under_way: Option<Box<HashMap<(TimerId, usize), u32>>>,
    pub(super) had_subscriber: bool,
    pub(super) is_reserved: bool,
    /// The next receiver to check for being dead.
    sweep: u32,
    /// The time up to which timers are being collected. Nothing is sent until all of them are,
    /// because the wheel yields them in no order.
    collecting: Option<[u64; 3]>,
    preparing: bool,
    /// The next timer to look at, after the wall clock was set back.
    rewinding: Option<u32>,
    /// Those of the last series, which the next often has too.
    recent_options: Option<Arc<Options>>,
    /// `None` if it has never been paused.
    lag: Option<Box<Lag>>,
    /// A topic's. Those of direct timers are kept with each receiver.
    key_types: KeyTypes,
    pub(super) counts: Totals,
    lateness: Option<Lateness>,
    pub(super) events: Vec<Event>,
}

/// How a lane's time differs from the engine's, on the monotonic and the boot clock.
struct Lag {
    /// Its time, while it is paused.
    paused_at: Option<[u64; 2]>,
    behind: [u64; 2],
}

/// The figures of `TopicStats` that cannot be read off the lane. All of them would take a topic
/// past 1.5 KB.
#[derive(Default)]
pub(super) struct Totals {
    accepted: u64,
    completed: u64,
    cancelled: u64,
    undeliverable: u64,
    pub(super) refused: u64,
    fired: u64,
    missed: u64,
}

/// Buffers that every lane borrows in its turn.
#[derive(Default)]
pub(super) struct Scratch {
    expired: Vec<u32>,
    ranks: Vec<Rank>,
    occurrences: Vec<Occurrence>,
    spare: Option<Box<Spares>>,
    /// How many more fires this turn may send.
    pub(super) sends_left: usize,
}

/// How a timer ended.
enum End {
    Completed,
    Cancelled,
    Undeliverable(Error),
}

impl Lane {
    pub(super) fn new(
        index: u32,
        name: Option<Name>,
        payloads: Box<dyn Payloads>,
        limits: &Limits,
    ) -> Self {
        Lane {
            id: Issuer::fresh(index),
            name,
            table: TimerTable::new(payloads),
            deadlines: Deadlines::new(limits.geometry),
            receivers: Receivers::default(),
            subscribers: SmallVec::new(),
            placeholder: None,
            pacer: None,
            under_way: None,
            had_subscriber: false,
            is_reserved: false,
            sweep: 0,
            collecting: None,
            preparing: false,
            rewinding: None,
            recent_options: None,
            lag: None,
            key_types: KeyTypes::default(),
            counts: Totals::default(),
            lateness: limits.record_lateness.then(Lateness::new),
            events: Vec::new(),
        }
    }

    fn local(&self, now: &Now) -> Now {
        let (Some(lag), [monotonic, boot, wall]) = (&self.lag, now.nanos) else { return *now };
        let [monotonic, boot] =
            lag.paused_at.unwrap_or([monotonic - lag.behind[0], boot - lag.behind[1]]);
        Now { nanos: [monotonic, boot, wall], ..*now }
    }

    fn is_paused(&self) -> bool {
        self.lag.as_ref().is_some_and(|lag| lag.paused_at.is_some())
    }

    pub(super) fn set_paused(&mut self, paused: bool, now: &Now) {
        let local = self.local(now).nanos;
        let behind = [0, 1].map(|base| now.nanos[base].saturating_sub(local[base]));
        self.lag =
            Some(Box::new(Lag { paused_at: paused.then_some([local[0], local[1]]), behind }));
    }

    /// When this lane next needs `begin_collecting`, in the engine's time on each clock.
    pub(super) fn wakes(&self) -> [Option<u64>; 3] {
        if self.is_paused() || self.collecting.is_some() {
            return [None; 3];
        }
        let [monotonic, boot, wall] = self.deadlines.wakes();
        let behind = self.lag.as_ref().map_or([0; 2], |lag| lag.behind);
        let later = |wake: Option<u64>, by| Some(wake?.saturating_add(by));
        [later(monotonic, behind[0]), later(boot, behind[1]), wall]
    }

    pub(super) fn begin_collecting(&mut self, now: &Now) {
        self.collecting = Some(self.local(now).nanos);
    }

    /// Whether `step` has anything to do.
    pub(super) fn has_work(&self) -> bool {
        self.rewinding.is_some()
            || !self.is_paused()
                && (self.collecting.is_some() || self.preparing || self.receivers.has_turns())
    }

    /// Does a bounded slice of work, and returns about how many timers it touched.
    pub(super) fn step(&mut self, now: &Now, scratch: &mut Scratch) -> usize {
        self.receivers.spare = Some(scratch.spare.take().unwrap_or_default());
        let used = self.work(now, scratch);
        scratch.spare = self.receivers.spare.take();
        used
    }

    fn work(&mut self, now: &Now, scratch: &mut Scratch) -> usize {
        const COLLECT: usize = 2048;
        const PREPARE: usize = 1024;
        let local = self.local(now);
        if self.rewinding.is_some() {
            // Each may search a cron pattern.
            self.rewind(&local, COLLECT as u32 / 16);
            return COLLECT;
        }
        // Each timer is queued once for each subscriber.
        let most = (COLLECT / self.subscribers.len().max(1)).max(16);
        if !self.collect(&local, most, scratch) {
            return COLLECT;
        }
        let sent = self.deliver(&local, &mut scratch.sends_left);
        // Moving slots down can wait for the receivers to get what was just sent.
        if self.preparing && sent == 0 {
            self.preparing = !self.deadlines.prepare(&mut self.table.entries, PREPARE);
        }
        sent + if self.preparing && sent == 0 { PREPARE } else { 16 }
    }

    #[inline]
    pub(super) fn timer_id(&self, index: u32) -> TimerId {
        TimerId { issuer: self.id, generation: self.table.entries[index].generation, index }
    }

    #[inline]
    pub(super) fn holds(&self, id: TimerId) -> bool {
        let entry = self.table.entries.get(id.index);
        id.issuer == self.id
            && entry.is_some_and(|entry| {
                entry.generation == id.generation && entry.state() != EntryState::Free
            })
    }

    #[inline]
    pub(super) fn find(&mut self, owner: u32, key: &Key) -> Result<u32, Error> {
        let found = self.table.find(owner, key)?;
        found.ok_or_else(|| self.key_types(owner).explain_miss(Named::Timer, key.key_type()))
    }

    fn key_types(&mut self, owner: u32) -> &mut KeyTypes {
        if owner == NONE { &mut self.key_types } else { &mut self.receivers[owner].key_types }
    }

    #[inline]
    pub(super) fn prefetch(&self, index: u32) {
        self.table.entries.prefetch(index);
        self.table.keys.prefetch(index);
        self.table.links.prefetch(index);
    }

    /// After `prefetch`, prefetches what removing a timer touches.
    #[inline]
    pub(super) fn prefetch_removal(&self, index: u32) {
        if let Some(entry) = self.table.armed(index) {
            self.deadlines.prefetch(entry.base(), entry.place);
            if entry.has(flag::KEYED) || self.name.is_none() {
                self.prefetch(index);
            }
            self.table.payloads.prefetch(index);
        }
    }

    /// After `prefetch_removal`, prefetches the timer that takes its place in the wheel.
    #[inline]
    pub(super) fn prefetch_successor(&self, index: u32) {
        if let Some(entry) = self.table.armed(index) {
            self.deadlines.prefetch_moved(entry.base(), entry.place, &self.table.entries);
        }
    }

    /// Takes a timer out of the wheel and every ready queue. Returns how many queues had it.
    fn withdraw(&mut self, index: u32) -> u32 {
        let (entry, mut found) = (self.table.entries[index], 0);
        if entry.state() == EntryState::Armed {
            self.disarm(index);
        }
        if let Some(state) = self.table.series.get_mut(index) {
            for backlog in std::mem::take(&mut state.backlogs) {
                let dequeue = |rank| self.receivers.dequeue(backlog.receiver, &rank);
                found += u32::from(backlog.queued.is_some_and(dequeue));
            }
        } else if entry.state() == EntryState::Due {
            let (rank, owner) = (entry.rank(entry.deadline, index), [self.table.owner(index)]);
            for &receiver in if owner[0] == NONE { &self.subscribers[..] } else { &owner } {
                found += u32::from(self.receivers.dequeue(receiver, &rank));
            }
        }
        found
    }

    /// Frees a timer that is in no wheel or queue. Every timer ends here, or in `cancel_all`.
    #[inline]
    fn end(&mut self, index: u32, end: End) {
        match end {
            End::Completed => self.counts.completed += 1,
            End::Cancelled => self.counts.cancelled += 1,
            End::Undeliverable(error) => {
                self.counts.undeliverable += 1;
                self.report_undeliverable(index, error);
            }
        }
        let owner = self.table.owner(index);
        if owner != NONE {
            self.disown(index, owner);
        }
        self.table.free(index, owner);
    }

    #[cold]
    fn report_undeliverable(&mut self, index: u32, error: Error) {
        let (kind, id) = (EventKind::Undeliverable(error), self.timer_id(index));
        let event = Event::new(kind, self.name.clone(), Some(id), self.table.key_of(index));
        self.events.push(event);
    }
}
