//! Setting a timer.

use std::{fmt, sync::Arc, time::Duration};

use crate::{
    actor::{Address, Receiver, Request, Signals, TimerActor, TimerContext, Topic},
    calendar::{Calendar, Cron},
    engine::{KeySpace, NewTimer},
    error::{Error, Refused},
    id::{Key, Name, TimerId, TimerKey},
    schedule::{Cadence, Deadline, Once, Plan, Repeating, When},
};

/// Sets a timer: *when*, then *where* with a payload, then an optional key.
///
/// It answers with the timer's id. The timer never fires early, and a deadline in the past fires at
/// once. A delay counts from when the actor handles the message.
///
/// ```
/// # use actix_chime::*;
/// # use std::time::Duration;
/// # actix::System::new().block_on(async {
/// # let timers = TimerActor::builder().start().unwrap();
/// let idle = Topic::<u64>::new("idle");
/// let timeout = Schedule::after(Duration::from_secs(30)).to(&idle, 7).key(7u64);
/// let id = timers.send(timeout).await??;
/// assert_eq!(timers.send(Cancel::new(id)).await?, CancelOutcome::Cancelled);
///
/// let refused = timers.send(Schedule::every(Duration::ZERO).to(&idle, 8)).await?.unwrap_err();
/// assert_eq!(refused.error(), &Error::ZeroPeriod);
/// assert_eq!(refused.into_payload(), 8);
/// # Ok::<(), Error>(()) }).unwrap();
/// ```
///
/// # Errors
///
/// A [`Refused`] with the payload, for a bad option, a time too far ahead, a limit that is reached,
/// a receiver that has stopped, or an actor that is shutting down. A timer that it would have
/// replaced is left alone. A refusal that nobody waits for is published as an
/// [`Event`](crate::Event).
#[must_use = "send it to the TimerActor"]
pub struct Schedule<T: Send + 'static> {
    plan: Plan,
    key: Option<Key>,
    group: Option<Box<Key>>,
    place: Place<T>,
    payload: T,
}

enum Place<T: Send + 'static> {
    Topic(Name),
    /// The topic of a pool, and what tells its `TimerActor` from others.
    Pool(Box<(Name, Arc<Signals>)>),
    Actor(Box<dyn Address<T>>),
    /// The request is known to be refused, with this.
    Nowhere(Box<Error>),
}

answers! { Schedule<T> => Result<TimerId, Refused<T>>; }

impl Schedule<()> {
    /// Once, after a delay.
    pub fn after(delay: Duration) -> When<Once> {
        When::once(delay.into())
    }

    /// Once, at an `Instant`, or at a wall-clock time: a `SystemTime` or one of jiff's types.
    pub fn at(deadline: impl Into<Deadline>) -> When<Once> {
        When::once(deadline.into())
    }

    /// At a fixed rate. The nth fire is due exactly n periods after the start, however late the
    /// earlier ones were.
    pub fn every(period: Duration) -> When<Repeating> {
        When::repeating(Cadence::Rate(period))
    }

    /// Repeatedly, each time this long after the last run finished. Without a pool, that is when the
    /// first receiver has dealt with the fire.
    pub fn fixed_delay(delay: Duration) -> When<Repeating> {
        When::repeating(Cadence::Delay(delay))
    }

    /// At the times of a cron pattern, by the wall clock. A rate such as `@every 1h` is the same as
    /// [`every`](Schedule::every).
    pub fn cron(cron: Cron) -> When<Repeating> {
        Schedule::calendar(cron.into())
    }

    /// At the times of a [`Calendar`], by the wall clock. It is treated as a cron schedule is.
    ///
    /// ```
    /// # use actix_chime::*;
    /// # use futures::StreamExt;
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// clock.set_wall_time("2027-03-20T00:00:00Z".parse::<jiff::Timestamp>()?).await;
    /// let rule = "DTSTART:20270316T090000\nRRULE:FREQ=WEEKLY;INTERVAL=2";
    /// let fortnightly = Calendar::new(rule, "Europe/Berlin")?;
    /// let mut fires = timers.stream(Schedule::calendar(fortnightly)).await?;
    ///
    /// clock.advance(std::time::Duration::from_secs(14 * 86_400)).await;
    /// let due = fires.next().await.unwrap().due_time();
    /// assert_eq!(due, Some("2027-03-30T09:00:00+02:00".parse()?));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn calendar(calendar: Calendar) -> When<Repeating> {
        When::repeating(calendar.into())
    }
}

impl<K> When<K> {
    /// Sends the fires to a topic: to each of its subscribers, and to one worker of its pool.
    #[inline]
    pub fn to<T: Clone + Send + 'static>(self, topic: &Topic<T>, payload: T) -> Schedule<T> {
        self.going_to(Place::Topic(topic.name.clone()), payload)
    }

    #[inline]
    fn going_to<T: Send + 'static>(mut self, place: Place<T>, payload: T) -> Schedule<T> {
        let group = self.plan.take_group().map(group_key);
        Schedule { plan: self.plan, key: None, group, place, payload }
    }

    fn direct<T: Send + 'static>(
        self,
        actor: &impl Receiver<T>,
        payload: T,
        clone: Option<fn(&T) -> T>,
    ) -> Schedule<T> {
        let stopped = || Place::Nowhere(Box::new(Error::ReceiverStopped));
        let place = actor.reach(clone).map_or_else(stopped, |reached| Place::Actor(reached.0));
        self.going_to(place, payload)
    }

    pub(crate) fn for_stream(self, stream: Box<dyn Address<()>>) -> Schedule<()> {
        self.going_to(Place::Actor(stream), ())
    }
}

#[cold]
fn group_key(group: Arc<str>) -> Box<Key> {
    Box::new(Key::new(group.to_string()))
}

impl When<Once> {
    /// Sends the fire to one actor. The timer does not keep the actor alive, and ends with it. The
    /// payload need not be `Clone`.
    pub fn to_actor<T: Send + 'static>(self, actor: &impl Receiver<T>, payload: T) -> Schedule<T> {
        self.direct(actor, payload, None)
    }
}

impl When<Repeating> {
    /// Sends the fires to one actor. The timer does not keep the actor alive, and ends with it.
    pub fn to_actor<T: Clone + Send + 'static>(
        self,
        actor: &impl Receiver<T>,
        payload: T,
    ) -> Schedule<T> {
        self.direct(actor, payload, Some(T::clone))
    }
}

impl<T: Send + 'static> Schedule<T> {
    /// Names the timer within its topic or actor, and cancels the timer that had the name. With a
    /// key, [`submit`](crate::Timers::submit) or `do_send` is enough to replace, postpone and cancel.
    #[inline]
    pub fn key(mut self, key: impl TimerKey) -> Self {
        self.key = Some(Key::new(key));
        self
    }

    /// Puts the timer in a group within its topic or actor, such as that of one client, which a
    /// [`CancelGroup`](crate::CancelGroup) cancels. Groups and keys are named apart. It
    /// takes the place of a text group from [`When::group`].
    ///
    /// ```
    /// # use actix_chime::*;
    /// # use std::time::Duration;
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// let (calls, client) = (Topic::<u64>::new("calls"), 7u32);
    /// let deadline = |call| Schedule::after(Duration::from_secs(5)).to(&calls, call).key(call);
    /// timers.do_send(deadline(1).group(client));
    /// timers.do_send(deadline(2));
    /// assert_eq!(timers.send(CancelGroup::new(&calls, client)).await??, 1);
    /// assert!(timers.send(Lookup::key(&calls, 2)).await??.is_some());
    /// # Ok::<(), Error>(()) }).unwrap();
    /// ```
    pub fn group(mut self, group: impl TimerKey) -> Self {
        self.group = Some(Box::new(Key::new(group)));
        self
    }

    pub(crate) fn refused_with(self, error: Error) -> Self {
        Schedule { place: Place::Nowhere(Box::new(error)), ..self }
    }

    /// Has any `TimerActor` but the one with these signals refuse it.
    pub(crate) fn only_for(self, home: Arc<Signals>) -> Self {
        match self.place {
            Place::Topic(topic) => Schedule { place: Place::Pool(Box::new((topic, home))), ..self },
            _ => self,
        }
    }
}

impl<T: Send + 'static> Request for Schedule<T> {
    #[inline]
    fn hint(&self, actor: &mut TimerActor) {
        match (&self.key, &self.place) {
            (Some(key), Place::Topic(topic)) => actor.engine.hint_topic_key(topic, key),
            (Some(key), Place::Actor(address)) => {
                actor.engine.hint_key(&KeySpace::Receiver(address.identity()), key, true)
            }
            _ => {}
        }
    }

    #[inline]
    fn apply_then(
        mut self,
        actor: &mut TimerActor,
        ctx: &mut TimerContext,
        answer: impl FnOnce(Self::Result),
    ) {
        if let (Place::Topic(topic), None, None) = (&self.place, &self.key, &self.group)
            && let Plan { first: Some(at), priority, options: None } = self.plan
            && !ctx.stopping
        {
            match actor.engine.insert_plain(topic, (at, priority), self.payload, &ctx.now) {
                Ok(id) => return answer(Ok(id)),
                Err(payload) => self.payload = payload,
            }
        }
        answer(self.apply(actor, ctx));
    }

    #[inline(never)]
    fn apply(self, actor: &mut TimerActor, ctx: &mut TimerContext) -> Self::Result {
        let Schedule { plan, mut key, group, place, payload } = self;
        let timer = NewTimer { plan, key: &mut key, group };
        match (place.admit(timer, actor, ctx), place) {
            (Ok(id), Place::Actor(to)) => Ok(actor.engine.fill(id, to.with_payload(payload))),
            (Ok(id), _) => Ok(actor.engine.fill(id, payload)),
            (Err(error), place) => {
                actor.refused(ctx, &error, (place.topic(), None, key.as_ref()));
                Err(Refused::new(error, payload))
            }
        }
    }
}

impl<T: Send + 'static> Place<T> {
    fn topic(&self) -> Option<&Name> {
        match self {
            Place::Topic(topic) => Some(topic),
            Place::Pool(pool) => Some(&pool.0),
            _ => None,
        }
    }

    fn admit(
        &self,
        timer: NewTimer<'_>,
        actor: &mut TimerActor,
        ctx: &TimerContext,
    ) -> Result<TimerId, Error> {
        let topic = match self {
            _ if ctx.stopping => Err(Error::ShutDown),
            Place::Topic(topic) => Ok(topic),
            Place::Pool(pool) if Arc::ptr_eq(&pool.1, &actor.signals) => Ok(&pool.0),
            Place::Pool(_) => Err(Error::Invalid("the pool has another TimerActor")),
            Place::Actor(to) => return actor.admit_direct(&**to, timer, &ctx.now),
            Place::Nowhere(error) => Err(Error::clone(error)),
        };
        let topic = topic.inspect_err(|_| actor.engine.count_refusal())?;
        actor.engine.admit::<T>(topic, timer, &ctx.now)
    }
}

impl<T: fmt::Debug + Send + 'static> fmt::Debug for Schedule<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = f.debug_struct("Schedule");
        out.field("plan", &self.plan)
            .field("key", &self.key)
            .field("payload", &self.payload)
            .finish_non_exhaustive()
    }
}
