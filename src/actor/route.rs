//! The way back from a receiver to the engine.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::SeqCst, fence},
    },
    task::{Context, Wake, Waker},
};

use crossbeam_queue::SegQueue;
use futures::task::AtomicWaker;
use smallbox::{SmallBox, space::S1};

use crate::{
    clock::{Clock, Hold, Holder},
    engine::{Ack, Feedback, Fire, MAILBOX_RUN, Payloads, ReceiverId, Status},
    error::Error,
    id::TimerId,
    panic::contain,
};

/// Tells the running thread from others, more cheaply than its id does.
fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}

/// What receivers tell the actor. It is not the mailbox, so that it neither keeps the actor alive
/// nor wakes it for each fire: most signals wait until the actor is up anyway.
pub(crate) struct Signals {
    actor_thread: usize,
    queue: SegQueue<Feedback>,
    /// The actor sleeps, and wants to be woken by any signal.
    wanted: AtomicBool,
    waker: AtomicWaker,
}

impl Signals {
    /// Call this on the actor's thread.
    pub(super) fn new() -> Self {
        let (queue, wanted, waker) = Default::default();
        Signals { actor_thread: this_thread(), queue, wanted, waker }
    }

    pub(crate) fn push(&self, signal: Feedback, urgent: bool) {
        self.queue.push(signal);
        if urgent || self.wanted.load(SeqCst) && self.wanted.swap(false, SeqCst) {
            self.waker.wake();
        }
    }

    pub(super) fn pop(&self) -> Option<Feedback> {
        self.queue.pop()
    }

    /// Returns false if a signal came in first.
    pub(super) fn sleep(&self, wanted: bool, waker: &Waker) -> bool {
        self.waker.register(waker);
        self.wanted.store(wanted, SeqCst);
        fence(SeqCst);
        self.queue.is_empty()
    }
}

/// Says whether a receiver is alive. Most are a weak address, which needs no allocation.
pub(crate) type Probe = SmallBox<dyn Fn() -> bool + Send + Sync, S1>;

/// Shared by the fires that are out with one receiver.
pub(crate) struct Route {
    signals: Arc<Signals>,
    receiver: ReceiverId,
    pub(super) holder: Holder,
    is_alive: Probe,
    /// Whether it must never find more than `MAILBOX_RUN` fires in a row. A window alone does not
    /// see to that on another thread, where it is refilled while it empties its mailbox.
    limits_runs: bool,
    /// Fires that it has dealt with, on another thread, since its task last yielded.
    run: AtomicU32,
    /// The engine has been told that there is no room, because of that run.
    is_held_back: AtomicBool,
}

/// Ends a receiver's run of fires when it is dropped.
struct EndOfRun {
    route: Arc<Route>,
    _hold: Hold,
}

impl Wake for EndOfRun {
    fn wake(self: Arc<Self>) {}
}

impl Drop for EndOfRun {
    fn drop(&mut self) {
        self.route.run.store(0, SeqCst);
        if self.route.is_held_back.swap(false, SeqCst) {
            self.route.signals.push(Feedback::Room(self.route.receiver), true);
        }
    }
}

/// What kind of receiver a route is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reader {
    /// An actor that gets a message for each fire, and has a window of at most `MAILBOX_RUN`.
    Mailbox,
    /// An actor that has asked for more, or for batches.
    Bulk,
    /// A stream, which a manual clock follows in another way.
    Stream,
}

impl Route {
    pub(super) fn new(
        signals: &Arc<Signals>,
        clock: &Clock,
        receiver: ReceiverId,
        reader: Reader,
        is_alive: Probe,
    ) -> Arc<Route> {
        let holder = if reader == Reader::Stream { Holder::default() } else { clock.holder() };
        let (signals, limits_runs) = (signals.clone(), reader == Reader::Mailbox);
        let (run, is_held_back) = Default::default();
        Arc::new(Route { signals, receiver, holder, is_alive, limits_runs, run, is_held_back })
    }

    pub(super) fn has_room(&self, outstanding: u32) -> bool {
        let has_room = || !self.limits_runs || outstanding + self.run.load(SeqCst) < MAILBOX_RUN;
        has_room() || {
            self.is_held_back.store(true, SeqCst);
            has_room()
        }
    }

    /// tokio keeps the waker of a `yield_now` until the running task has yielded.
    fn begin_run(self: &Arc<Self>) {
        let end = EndOfRun { route: self.clone(), _hold: self.holder.hold() };
        let _ =
            pin!(tokio::task::yield_now()).poll(&mut Context::from_waker(&Arc::new(end).into()));
    }

    pub(super) fn hand_back(&self, id: TimerId) {
        self.signals.push(self.receiver.done(id, Ack::Stale), true);
    }

    pub(super) fn status(&self) -> Status {
        if (self.is_alive)() { Status::Alive } else { Status::Died }
    }

    /// A stopping actor closes its mailbox before it drops what is in it, so a fire that is
    /// dropped while the mailbox is open has been handled.
    pub(super) fn done(self: &Arc<Self>, id: TimerId, urgent: bool, is_checked: bool) {
        if self.limits_runs
            && this_thread() != self.signals.actor_thread
            && self.run.fetch_add(1, SeqCst) == 0
        {
            self.begin_run();
        }
        let ack = if !is_checked || (self.is_alive)() { Ack::Handled } else { Ack::Unhandled };
        self.signals.push(self.receiver.done(id, ack), urgent || ack != Ack::Handled);
    }
}

/// The payload for a fire: moved if nobody else needs it, and otherwise cloned.
pub(crate) fn take_payload<T: Clone + 'static>(
    fire: &Fire,
    payloads: &mut (dyn Payloads + 'static),
) -> Result<T, Error> {
    let (column, index) = (payloads.typed::<T>(), fire.id.index);
    let payload = match fire.last {
        true => column.take(index),
        false => contain(|| column.get(index).cloned()).ok().flatten(),
    };
    payload.ok_or(Error::Panicked)
}
