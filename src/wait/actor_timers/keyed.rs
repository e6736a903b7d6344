//! Setting one of an actor's own timers, with a key or without.

use std::{cell::RefCell, fmt, rc::Rc, time::Duration};

use actix::{Actor, AsyncContext, Handler, Message, dev::MessageResponse};
use fastrand::Rng;

use super::{
    key::OwnKey,
    runner::TimersRunner,
    state::{Invoke, TimerAction, TimersState},
    timer::{OwnTimer, TimerExtra, new_id},
};
use crate::{
    error::{Error, unless_gone},
    id::{Named, TimerId},
    schedule::{Base, Deadline, Series, When, time::period_nanos},
};

#[cfg(doc)]
use super::ActorTimers;

/// The one of an actor's own timers that has a key. Setting it replaces the last. Made by
/// [`ActorTimers::keyed`].
///
/// # Errors
///
/// The methods that look for the timer give [`Error::KeyType`] if the actor's keys have all been of
/// other types.
#[must_use]
pub struct Keyed<'a, A: Actor> {
    pub(super) state: &'a Rc<RefCell<TimersState<A>>>,
    pub(super) key: Option<OwnKey>,
}

struct RunOnce<F>(F);

impl<A: Actor, F: FnOnce(&mut A, &mut A::Context)> Invoke<A> for RunOnce<F> {
    fn run(self: Box<Self>, actor: &mut A, ctx: &mut A::Context) -> Option<TimerAction<A>> {
        self.0(actor, ctx);
        None
    }
}

struct RunOften<F>(F);

impl<A: Actor, F: FnMut(&mut A, &mut A::Context) + 'static> Invoke<A> for RunOften<F> {
    fn run(mut self: Box<Self>, actor: &mut A, ctx: &mut A::Context) -> Option<TimerAction<A>> {
        self.0(actor, ctx);
        Some(self)
    }
}

/// When a new timer runs.
struct Times {
    base: Base,
    now: u64,
    deadline: u64,
    period: u64,
    series: Option<Box<(Series, usize)>>,
}

impl<A: Actor<Context: AsyncContext<A>>> Keyed<'_, A> {
    /// `None` if the timer is gone.
    fn number(&self) -> Result<Option<u64>, Error> {
        let (state, Some(key)) = (self.state.borrow(), &self.key) else { return Ok(None) };
        let missed = || state.key_types.explain_miss(Named::Timer, key.key_type());
        unless_gone(state.find(key).map(|(_, number)| number).ok_or_else(missed))
    }

    /// See [`ActorTimers::cancel`].
    pub fn cancel(self) -> Result<bool, Error> {
        Ok(TimersState::cancel(self.state, self.number()?))
    }

    /// See [`ActorTimers::postpone`].
    pub fn postpone(self, delay: Duration) -> Result<(), Error> {
        TimersState::move_to(self.state, self.number()?, delay.into(), true)
    }

    /// See [`ActorTimers::reschedule`].
    ///
    /// ```
    /// # use actix_chime::*;
    /// # use std::time::Duration;
    /// # use actix::prelude::*;
    /// # struct Session(ActorTimers<Self>);
    /// # impl Actor for Session { type Context = Context<Self>; }
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// Session::create(|ctx| {
    ///     let own = ActorTimers::<Session>::new(&timers);
    ///     own.keyed("idle").run_later(ctx, Duration::from_secs(30), |_, ctx| ctx.stop()).unwrap();
    ///     own.keyed("idle").reschedule(Duration::from_secs(5)).unwrap();
    ///     assert_eq!(own.keyed("idle").remaining(), Ok(Some(Duration::from_secs(5))));
    ///     Session(own)
    /// });
    /// # Ok::<(), Error>(()) }).unwrap();
    /// ```
    pub fn reschedule(self, to: impl Into<Deadline>) -> Result<(), Error> {
        TimersState::move_to(self.state, self.number()?, to.into(), false)
    }

    /// See [`ActorTimers::remaining`].
    pub fn remaining(self) -> Result<Option<Duration>, Error> {
        Ok(self.number()?.and_then(|number| self.state.borrow().remaining(number)))
    }

    /// See [`ActorTimers::run_later`].
    pub fn run_later(
        self,
        ctx: &mut A::Context,
        delay: Duration,
        run: impl FnOnce(&mut A, &mut A::Context) + 'static,
    ) -> Result<TimerId, Error> {
        let times = self.after(delay, 0)?;
        self.set(ctx, times, Box::new(RunOnce(run)))
    }

    /// See [`ActorTimers::run_interval`].
    pub fn run_interval(
        self,
        ctx: &mut A::Context,
        period: Duration,
        run: impl FnMut(&mut A, &mut A::Context) + 'static,
    ) -> Result<TimerId, Error> {
        let times = self.after(period, period_nanos(period)?)?;
        self.set(ctx, times, Box::new(RunOften(run)))
    }

    /// See [`ActorTimers::notify_later`].
    pub fn notify_later<M: Message + 'static>(
        self,
        ctx: &mut A::Context,
        message: M,
        delay: Duration,
    ) -> Result<TimerId, Error>
    where
        A: Handler<M>,
    {
        self.run_later(ctx, delay, |actor, ctx| actor.handle(message, ctx).handle(ctx, None))
    }

    /// See [`ActorTimers::notify_interval`].
    pub fn notify_interval<M: Message + Clone + 'static>(
        self,
        ctx: &mut A::Context,
        message: M,
        period: Duration,
    ) -> Result<TimerId, Error>
    where
        A: Handler<M>,
    {
        self.run_interval(ctx, period, move |actor, ctx| {
            actor.handle(message.clone(), ctx).handle(ctx, None)
        })
    }

    /// See [`ActorTimers::schedule`].
    ///
    /// ```
    /// # use actix_chime::*;
    /// # use std::time::Duration;
    /// # use actix::prelude::*;
    /// # struct Session(ActorTimers<Self>);
    /// # impl Actor for Session { type Context = Context<Self>; }
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// Session::create(|ctx| {
    ///     let own = ActorTimers::new(&timers);
    ///     let when = Schedule::every(Duration::from_secs(30)).first(Duration::from_secs(5));
    ///     own.keyed("ping").schedule(ctx, when, |_, _| ()).unwrap();
    ///     assert_eq!(own.keyed("ping").remaining(), Ok(Some(Duration::from_secs(5))));
    ///     Session(own)
    /// });
    /// # Ok::<(), Error>(()) }).unwrap();
    /// ```
    pub fn schedule<K>(
        self,
        ctx: &mut A::Context,
        when: When<K>,
        run: impl FnMut(&mut A, &mut A::Context) + 'static,
    ) -> Result<TimerId, Error> {
        when.plan.check_no_job()?;
        if when.plan.priority != 0 {
            return Err(Error::Invalid(
                "an actor's own timers go by deadline, and have no priority",
            ));
        }
        let now = self.state.borrow().timers().clock().now();
        let series = Series::start(when.plan, &now, Rng::new())?;
        let (base, deadline) = (series.base, series.deadline().ok_or(Error::NeverDue)?);
        let series = Some(Box::new((series, 0)));
        self.set(
            ctx,
            Times { base, now: now.on(base), deadline, period: 0, series },
            Box::new(RunOften(run)),
        )
    }

    fn after(&self, delay: Duration, period: u64) -> Result<Times, Error> {
        let (base, deadline, ahead) = self.state.borrow().timers().clock().after(delay)?;
        Ok(Times { base, now: deadline - ahead, deadline, period, series: None })
    }

    fn set(
        self,
        ctx: &mut A::Context,
        times: Times,
        action: TimerAction<A>,
    ) -> Result<TimerId, Error> {
        let Times { base, now, deadline, period, series } = times;
        let mut state = self.state.borrow_mut();
        let mut replaced = match self.key.as_ref().and_then(|key| state.find(key)) {
            Some((old_base, old)) if old_base == base => state.queue(base).table.remove(old),
            Some((_, old)) => state.remove(old),
            None => {
                self.key.iter().for_each(|key| state.key_types.add(Named::Timer, key.key_type()));
                None
            }
        };
        let is_reusable = |old: &mut Rc<TimerExtra>| series.is_none() && old.series.is_none();
        let reused = replaced.as_mut().and_then(|old| old.extra.take_if(is_reusable));
        let extra = reused.or_else(|| TimerExtra::new(self.key, series));
        let ((id, number), queue) = (new_id(), state.queue(base));
        queue.table.insert(OwnTimer { number, deadline, period, action: Some(action), extra });
        queue.follow_first(base, now);
        // Only a poll sets a wake-up, and actix polls all its futures when it gets a new one.
        let needs_poll = !queue.is_set() && state.woken_at.is_none() && !state.runners.is_new;
        // The active runner's handle may be cancelled, which must not take this timer along.
        let needs_standby = state.runners.standing_by == 0 && state.runners.has_run;
        if needs_poll || needs_standby {
            TimersRunner::spawn(self.state, &mut state, ctx);
        }
        drop((state, replaced));
        Ok(id)
    }
}

impl<A: Actor> fmt::Debug for Keyed<'_, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Keyed").field(&self.key).finish()
    }
}
