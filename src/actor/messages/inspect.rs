//! Looking in.

use crate::{
    actor::{KeyScope, Request, TimerActor, TimerContext, Topic},
    engine::Target,
    error::{Error, unless_gone},
    id::{Key, Name, TimerId, TimerKey},
    observe::{Cursor, Page, Stats, TimerInfo},
};

/// Asks for the [`Stats`]. It takes time in proportion to the topics and receivers, not the timers.
#[derive(Debug, Clone, Copy)]
pub struct GetStats;

/// Asks about one timer. It answers `None` if the timer is gone.
#[derive(Debug)]
#[must_use = "send it to the TimerActor"]
pub struct Lookup(Target);

impl Lookup {
    /// For the timer with this id.
    pub fn new(id: TimerId) -> Self {
        Lookup(Target::Id(id))
    }

    /// For the timer with this key, of a topic or of the actor that a direct timer goes to.
    pub fn key(scope: &impl KeyScope, key: impl TimerKey) -> LookupKey {
        LookupKey(Target::Key(scope.scope().0, Key::new(key)))
    }
}

/// A [`Lookup`] by key, which [`Lookup::key`] makes.
///
/// ```
/// # use actix_chime::*;
/// # use std::time::Duration;
/// # actix::System::new().block_on(async {
/// # let timers = TimerActor::builder().start().unwrap();
/// let idle = Topic::<()>::new("idle");
/// timers.send(Schedule::after(Duration::from_secs(30)).to(&idle, ()).key(7u64)).await??;
/// assert!(timers.send(Lookup::key(&idle, 7)).await??.is_some());
/// assert!(timers.send(Lookup::key(&idle, 8)).await??.is_none());
/// assert_eq!(timers.send(Lookup::key(&idle, "7")).await?.err(), Some(Error::KeyType("integer")));
/// # Ok::<(), Error>(()) }).unwrap();
/// ```
///
/// # Errors
///
/// [`Error::KeyType`], and [`Error::Panicked`] if the key's `Eq` does.
#[derive(Debug)]
#[must_use = "send it to the TimerActor"]
pub struct LookupKey(Target);

/// Asks for a [`Page`] of pending timers. A page takes a bounded time, however many there are.
///
/// A timer that is pending during the whole of a listing is on exactly one of its pages. Sleeps and
/// other waits are listed too, but belong to their futures: no message finds one by its id.
///
/// ```
/// # use actix_chime::*;
/// # use std::time::Duration;
/// # actix::System::new().block_on(async {
/// # let timers = TimerActor::builder().start().unwrap();
/// # let idle = Topic::<u64>::new("idle");
/// # (0..250).for_each(|n| timers.do_send(Schedule::after(Duration::from_secs(30)).to(&idle, n)));
/// let (mut next, mut seen) = (Some(Cursor::default()), 0);
/// while let Some(cursor) = next {
///     let page = timers.send(List::topic(&idle).after(cursor)).await?;
///     seen += page.timers().len();
///     next = page.next();
/// }
/// assert_eq!(seen, 250);
/// # Ok::<(), Error>(()) }).unwrap();
/// ```
#[derive(Debug)]
#[must_use = "send it to the TimerActor"]
pub struct List {
    topic: Option<Name>,
    after: Cursor,
    limit: usize,
}

impl List {
    /// The first page of all timers.
    pub fn all() -> Self {
        List { topic: None, after: Cursor::default(), limit: 100 }
    }

    /// The first page of one topic's timers.
    pub fn topic<T>(topic: &Topic<T>) -> Self {
        List { topic: Some(topic.name.clone()), ..List::all() }
    }

    /// Goes on from an earlier page.
    pub fn after(self, after: Cursor) -> Self {
        List { after, ..self }
    }

    /// The most timers on the page, taken as at least 1 and at most 1,000. The default is 100.
    pub fn limit(self, limit: usize) -> Self {
        List { limit: limit.clamp(1, 1000), ..self }
    }
}

answers! {
    GetStats => Stats;
    Lookup => Option<TimerInfo>;
    LookupKey => Result<Option<TimerInfo>, Error>;
    List => Page;
}

impl TimerActor {
    pub(in crate::actor) fn stats(&self) -> Stats {
        let (mut stats, waits) = (self.engine.stats(), self.waits.stats());
        stats.total.merge(&waits);
        stats.direct.merge(&waits);
        Stats { wake_ups: self.wake_ups, ..stats }
    }
}

impl Request for GetStats {
    fn apply(self, actor: &mut TimerActor, ctx: &mut TimerContext) -> Stats {
        ctx.work += 32;
        actor.stats()
    }
}

impl Request for Lookup {
    fn apply(self, actor: &mut TimerActor, ctx: &mut TimerContext) -> Self::Result {
        actor.engine.lookup(&self.0, &ctx.now).ok()
    }
}

impl Request for LookupKey {
    fn apply(self, actor: &mut TimerActor, ctx: &mut TimerContext) -> Self::Result {
        unless_gone(actor.engine.lookup(&self.0, &ctx.now))
            .inspect_err(|_| actor.engine.count_refusal())
    }
}

impl Request for List {
    fn apply(self, actor: &mut TimerActor, ctx: &mut TimerContext) -> Page {
        ctx.work += self.limit.max(64);
        let mut page = actor.engine.list(self.topic.as_ref(), self.after, self.limit, &ctx.now);
        if self.topic.is_none() && page.next.is_none() {
            actor.waits.list(&mut page, self.after, self.limit, &ctx.now);
        }
        page
    }
}
