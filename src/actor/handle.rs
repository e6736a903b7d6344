//! The handle to a running `TimerActor`.

use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Instant,
};

use actix::{Addr, Message, WeakAddr};
use jiff::Timestamp;

use super::{Cancel, Head, Parcel, Request, TimerActor, TimerContext, direct::DirectOutlet};
use crate::{
    Deadline, Error,
    clock::{Busy, Clock},
    engine::{Joining, Key, Quota, Scope, Sent, Target},
    schedule::{Base, Plan, time::timestamp},
};

/// The address of a [`TimerActor`], together with its clock.
///
/// It dereferences to `Addr<TimerActor>`, so `send` and `do_send` work as usual. Cloning is cheap.
#[derive(Debug, Clone)]
pub struct Timers(Arc<Link>);

#[derive(Debug)]
struct Link {
    addr: Addr<TimerActor>,
    clock: Clock,
}

impl Timers {
    pub(super) fn new(addr: Addr<TimerActor>, clock: Clock) -> Self {
        Timers(Arc::new(Link { addr, clock }))
    }

    /// The actor's monotonic time: `Instant::now()`, or that of its manual clock.
    #[inline]
    pub fn now(&self) -> Instant {
        self.0.clock.instant()
    }

    /// The actor's wall time: the system's, or that of its manual clock.
    pub fn wall_time(&self) -> Timestamp {
        timestamp(self.0.clock.now().on(Base::Wall))
    }

    #[inline]
    pub(crate) fn clock(&self) -> &Clock {
        &self.0.clock
    }

    /// Keeps a manual clock from moving on while work is under way elsewhere.
    pub(crate) fn busy(&self) -> Option<Busy> {
        self.0.clock.busy()
    }

    pub(crate) fn weak(&self) -> WeakTimers {
        WeakTimers { addr: self.0.addr.downgrade(), clock: self.0.clock.clone() }
    }

    /// Calls `callback` exactly once: on the timer thread at the deadline, or with an error as soon
    /// as that cannot happen, which may be before this returns. It must be quick.
    pub(crate) fn call_at(
        &self,
        deadline: Deadline,
        quota: Quota,
        callback: impl FnOnce(Result<(), Error>) + Send + 'static,
    ) -> Call {
        static NUMBER: AtomicU64 = AtomicU64::new(0);
        let number = NUMBER.fetch_add(1, Ordering::Relaxed);
        self.do_send(CallAt {
            deadline,
            quota,
            number,
            callback: Box::new(Callback(Some(callback))),
        });
        Call(number)
    }
}

impl Deref for Timers {
    type Target = Addr<TimerActor>;

    #[inline]
    fn deref(&self) -> &Addr<TimerActor> {
        &self.0.addr
    }
}

/// A handle that does not keep the actor running.
#[derive(Debug, Clone)]
pub(crate) struct WeakTimers {
    addr: WeakAddr<TimerActor>,
    pub(crate) clock: Clock,
}

impl WeakTimers {
    pub(crate) fn upgrade(&self) -> Option<Timers> {
        Some(Timers::new(self.addr.upgrade()?, self.clock.clone()))
    }
}

/// The receiver that all callbacks share. No actor has this address.
const CALLBACKS: usize = 0;

/// A pending callback.
#[derive(Debug)]
pub(crate) struct Call(u64);

impl Call {
    pub(crate) fn cancel(self, timers: &Timers) {
        timers.do_send(Cancel(Target::Key(Scope::Receiver(CALLBACKS), Key::new(self.0))));
    }
}

struct CallAt {
    deadline: Deadline,
    quota: Quota,
    number: u64,
    callback: Box<dyn Parcel>,
}

impl Message for CallAt {
    type Result = ();
}

impl Request for CallAt {
    fn apply(self, actor: &mut TimerActor, ctx: &mut TimerContext) {
        let (key, plan) = (Key::new(self.number), Plan::once(self.deadline));
        let joining = Joining { identity: CALLBACKS, window: u32::MAX, is_pool: false };
        let outlet = |_| Box::new(DirectOutlet(None)) as _;
        match actor.engine.admit_direct((joining, self.quota), outlet, plan, Some(&key), &ctx.now) {
            Ok(admission) if !ctx.stopping => {
                _ = actor.engine.insert(admission, Some(key), self.callback, &ctx.now)
            }
            Ok(_) => {}
            Err(error) => self.callback.refuse(error),
        }
    }
}

struct Callback<F: FnOnce(Result<(), Error>)>(Option<F>);

impl<F: FnOnce(Result<(), Error>)> Callback<F> {
    fn call(&mut self, result: Result<(), Error>) {
        self.0.take().into_iter().for_each(|callback| callback(result.clone()));
    }
}

impl<F: FnOnce(Result<(), Error>) + Send + 'static> Parcel for Callback<F> {
    fn deliver(&mut self, _: &mut dyn FnMut() -> Head, _: bool) -> Sent {
        self.call(Ok(()));
        Sent::Handled
    }

    fn refuse(mut self: Box<Self>, error: Error) {
        self.call(Err(error));
    }
}

impl<F: FnOnce(Result<(), Error>)> Drop for Callback<F> {
    fn drop(&mut self) {
        self.call(Err(Error::ShutDown));
    }
}
