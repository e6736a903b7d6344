//! The `TimerActor`, its messages, and how fires are delivered.

mod builder;
mod cells;
mod context;
mod direct;
mod driver;
mod fired;
mod handle;
mod implicit;
mod messages;
mod pacing;
mod route;
mod subscriber;
mod topic;

use std::{fmt, sync::Arc, time::Duration};

use actix::Actor;

use crate::{
    clock::Clock,
    engine::Engine,
    observe::{Event, EventKind, Publisher},
    schedule::{Base, CLOCK_CORRECTION, Now},
};
use cells::WaitWheel;
use route::Route;

pub use builder::TimerBuilder;
pub(crate) use cells::{Closed, Due, Ticket, WaitTable};
pub(crate) use context::Request;
pub use context::TimerContext;
pub use direct::Receiver;
pub(crate) use direct::{Address, DirectPayload};
pub use fired::Fired;
pub(crate) use fired::{Header, Origin};
pub use handle::Timers;
pub(crate) use handle::WeakTimers;
pub use messages::*;
pub(crate) use route::{Probe, Reader, Signals, take_payload};
pub use subscriber::FiredBatch;
pub use topic::{KeyScope, Topic};

/// The actor that owns the alarm and every timer. Start one with [`TimerActor::builder`], and talk
/// to it through the [`Timers`] that you get.
///
/// | To | Send |
/// |---|---|
/// | set a timer | [`Schedule`] |
/// | change one | [`Cancel`], [`Postpone`], [`Reschedule`], [`Pause`], [`Resume`] |
/// | cancel several | [`CancelGroup`], [`CancelActor`] |
/// | do many of those at once | [`Batch`] |
/// | get a topic's fires | [`Subscribe`], [`Unsubscribe`] |
/// | change a whole topic | [`CancelTopic`], [`PauseTopic`], [`ResumeTopic`] |
/// | look in | [`GetStats`], [`Lookup`], [`List`], [`SubscribeEvents`] |
/// | fire what is due now | [`Tick`] |
/// | stop it | [`Shutdown`] |
///
/// One sender's messages apply in order, whether sent with `send` or `do_send`, and also if the
/// future of a `send` is dropped. [`Timers::submit`] is a `do_send` that waits for room, for a producer
/// that could outrun the actor.
///
/// The actor stops on [`Shutdown`], with its `System`, or once it has no address, no pending
/// timer with a receiver and no pending wait.
pub struct TimerActor {
    pub(crate) engine: Engine,
    pub(crate) signals: Arc<Signals>,
    waits: WaitWheel,
    clock: Clock,
    events: Publisher,
    wake_ups: u64,
    /// For noticing that the wall clock has been set back.
    last_reading: Now,
}

impl Actor for TimerActor {
    type Context = TimerContext;
}

impl TimerActor {
    /// Begins with the default settings.
    pub fn builder() -> TimerBuilder {
        TimerBuilder::default()
    }

    fn watch_wall_clock(&mut self, now: &Now) {
        let last = std::mem::replace(&mut self.last_reading, *now);
        let mut by = now.set_back_since(&last);
        if by > CLOCK_CORRECTION {
            self.engine.rewind();
            self.waits.rewind(now);
        } else {
            // A stall between reading two clocks looks like a small step, but never to an earlier time.
            by = Duration::from_nanos(last.on(Base::Wall).saturating_sub(now.on(Base::Wall)));
        }
        if by > Duration::from_secs(1) {
            self.events.publish(Event::new(EventKind::ClockSetBack { by }, None, None, None));
        }
    }

    fn publish_events(&mut self) {
        self.engine.take_events().into_iter().for_each(|event| self.events.publish(event));
    }
}

impl fmt::Debug for TimerActor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TimerActor")
            .field("pending", &self.engine.pending())
            .finish_non_exhaustive()
    }
}
