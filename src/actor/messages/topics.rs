//! Subscribing to a topic, and changing all of its timers.

use std::{fmt, sync::Arc};

use actix::Recipient;
use smallbox::smallbox;

use crate::{
    actor::{
        Fired, Request, TimerActor, TimerContext, Topic,
        route::{Probe, Reader, Route},
        subscriber::{FiredBatch, Subscriber, SubscriberSink},
        topic::identity,
    },
    engine::{MAILBOX_RUN, Subscription},
    error::Error,
    id::Name,
};

/// Has an actor get every fire of a topic from now on. The first subscriber also gets the fires
/// that were due before it came.
///
/// The subscription keeps the actor alive, and ends when the actor stops. Subscribing again only
/// changes the window, and whether fires come in batches.
///
/// # Errors
///
/// A topic of this name with another payload type, a window of zero, or an actor that has stopped.
#[must_use = "send it to the TimerActor"]
pub struct Subscribe<T: Send + 'static> {
    topic: Topic<T>,
    subscriber: Subscriber<T>,
    window: u32,
}

impl<T: Clone + Send + 'static> Subscribe<T> {
    /// Subscribes an actor to a topic.
    pub fn new(topic: &Topic<T>, recipient: Recipient<Fired<T>>) -> Self {
        let subscriber = Subscriber::Single(recipient);
        Subscribe { topic: topic.clone(), subscriber, window: MAILBOX_RUN }
    }

    /// Subscribes an actor that takes the fires which are ready in one message. They have the same
    /// order and count against the same window, and under load each costs less.
    ///
    /// ```
    /// # use actix::prelude::*;
    /// # use actix_chime::*;
    /// # use std::time::Duration;
    /// struct Reaper;
    /// # impl Actor for Reaper { type Context = Context<Self>; }
    ///
    /// impl Handler<FiredBatch<u64>> for Reaper {
    ///     type Result = ();
    ///
    ///     fn handle(&mut self, fires: FiredBatch<u64>, _: &mut Context<Self>) {
    ///         assert!(fires.into_iter().map(Fired::into_payload).eq(0..10));
    ///     }
    /// }
    /// # System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// let (idle, minute) = (Topic::new("idle"), Duration::from_secs(60));
    /// timers.send(Subscribe::batched(&idle, Reaper.start().recipient())).await??;
    /// timers.do_send(Batch::new((0..10).map(|n| Schedule::after(minute).to(&idle, n))));
    /// clock.advance(minute).await;
    /// assert_eq!(timers.send(GetStats).await?.total().completed(), 10);
    /// # Ok::<(), Error>(()) }).unwrap();
    /// ```
    pub fn batched(topic: &Topic<T>, recipient: Recipient<FiredBatch<T>>) -> Self {
        let subscriber = Subscriber::Batched(recipient);
        Subscribe { topic: topic.clone(), subscriber, window: MAILBOX_RUN }
    }

    /// The most fires that this subscriber has outstanding. The default is 240, which actix's
    /// `mailbox_assert` feature allows in a row.
    ///
    /// Beyond it, one-shots wait in the `TimerActor`, where they can still be cancelled and urgent
    /// ones go first, and a repeating timer's fires are folded into one with a missed count. Other
    /// subscribers are not held up.
    pub fn window(self, window: u32) -> Self {
        Subscribe { window, ..self }
    }

    fn join(self, actor: &mut TimerActor) -> Result<(), Error> {
        if self.window == 0 {
            return Err(Error::Invalid("a window is at least 1"));
        }
        if !self.subscriber.connected() {
            return Err(Error::ReceiverStopped);
        }
        let Subscribe { topic, subscriber, window } = self;
        let subscription =
            Subscription { identity: subscriber.identity(), window, paces: false, recalls: false };
        let reader = match subscriber {
            Subscriber::Single(_) if window <= MAILBOX_RUN => Reader::Mailbox,
            _ => Reader::Bulk,
        };
        actor.engine.subscribe::<T>(&topic.name, subscription, |receiver| {
            let subscriber = Arc::new(subscriber);
            let shared = subscriber.clone();
            let probe: Probe = smallbox!(move || shared.connected());
            let route = Route::new(&actor.signals, &actor.clock, receiver, reader, probe);
            Box::new(SubscriberSink { subscriber, route, batch: Vec::new() })
        })
    }
}

impl<T: Send + 'static> fmt::Debug for Subscribe<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscribe")
            .field("topic", &self.topic)
            .field("window", &self.window)
            .finish_non_exhaustive()
    }
}

/// Ends a subscription, and answers whether there was one. Fires that were already sent still arrive.
///
/// Once a topic's last subscriber has gone, its one-shots are undeliverable as they come due, and
/// its repeating timers fold their fires for the next subscriber.
#[derive(Debug)]
#[must_use = "send it to the TimerActor"]
pub struct Unsubscribe(Name, usize);

impl Unsubscribe {
    /// Unsubscribes an actor from a topic.
    pub fn new<T: Send + 'static>(topic: &Topic<T>, recipient: Recipient<Fired<T>>) -> Self {
        Unsubscribe(topic.name.clone(), identity(&recipient))
    }

    /// Unsubscribes an actor that takes its fires in batches.
    ///
    /// ```
    /// # use actix_chime::*;
    /// # use std::time::Duration;
    /// # use actix::prelude::*;
    /// # struct Reaper;
    /// # impl Actor for Reaper { type Context = Context<Self>; }
    /// # impl Handler<FiredBatch<u64>> for Reaper {
    /// #     type Result = ();
    /// #     fn handle(&mut self, _: FiredBatch<u64>, _: &mut Context<Self>) {}
    /// # }
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// let (idle, reaper) = (Topic::<u64>::new("idle"), Reaper.start());
    /// timers.send(Subscribe::batched(&idle, reaper.clone().recipient())).await??;
    /// assert!(timers.send(Unsubscribe::batched(&idle, reaper.recipient())).await?);
    /// # Ok::<(), Error>(()) }).unwrap();
    /// ```
    pub fn batched<T: Send + 'static>(
        topic: &Topic<T>,
        recipient: Recipient<FiredBatch<T>>,
    ) -> Self {
        Unsubscribe(topic.name.clone(), identity(&recipient))
    }
}

/// Cancels every timer of a topic, in constant time, and answers how many there were. Subscriptions
/// stay, and fires that were already sent may still be handled.
#[derive(Debug)]
#[must_use = "send it to the TimerActor"]
pub struct CancelTopic(Name);

impl CancelTopic {
    /// For this topic.
    pub fn new<T>(topic: &Topic<T>) -> Self {
        CancelTopic(topic.name.clone())
    }
}

/// Does to every timer of a topic what [`Pause`](crate::Pause) does to one, in constant time. Timers
/// that are scheduled meanwhile start counting when the topic is resumed.
///
/// # Errors
///
/// A topic of this name with another payload type.
#[derive(Debug)]
#[must_use = "send it to the TimerActor"]
pub struct PauseTopic<T>(Topic<T>);

impl<T> PauseTopic<T> {
    /// For this topic.
    pub fn new(topic: &Topic<T>) -> Self {
        PauseTopic(topic.clone())
    }
}

/// Undoes a [`PauseTopic`]. Timers that were paused one by one stay paused.
///
/// # Errors
///
/// A topic of this name with another payload type.
#[derive(Debug)]
#[must_use = "send it to the TimerActor"]
pub struct ResumeTopic<T>(Topic<T>);

impl<T> ResumeTopic<T> {
    /// For this topic.
    pub fn new(topic: &Topic<T>) -> Self {
        ResumeTopic(topic.clone())
    }
}

answers! {
    Subscribe<T> => Result<(), Error>;
    Unsubscribe => bool;
    CancelTopic => u64;
    PauseTopic<T> => Result<(), Error>;
    ResumeTopic<T> => Result<(), Error>;
}

impl TimerActor {
    fn on_topic(
        &mut self,
        topic: &Name,
        ctx: &TimerContext,
        change: impl FnOnce(&mut TimerActor) -> Result<(), Error>,
    ) -> Result<(), Error> {
        ctx.running().and_then(|()| change(self)).inspect_err(|error| {
            self.engine.count_refusal();
            self.refused(ctx, error, (Some(topic), None, None));
        })
    }
}

impl<T: Clone + Send + 'static> Request for Subscribe<T> {
    fn apply(self, actor: &mut TimerActor, ctx: &mut TimerContext) -> Self::Result {
        actor.on_topic(&self.topic.name.clone(), ctx, |actor| self.join(actor))
    }
}

impl Request for Unsubscribe {
    fn apply(self, actor: &mut TimerActor, _: &mut TimerContext) -> bool {
        actor.engine.unsubscribe(&self.0, self.1)
    }
}

impl Request for CancelTopic {
    fn apply(self, actor: &mut TimerActor, _: &mut TimerContext) -> u64 {
        actor.engine.cancel_topic(&self.0)
    }
}

impl<T: Send + 'static> Request for PauseTopic<T> {
    fn apply(self, actor: &mut TimerActor, ctx: &mut TimerContext) -> Self::Result {
        let name = &self.0.name;
        actor.on_topic(name, ctx, |actor| actor.engine.pause_topic::<T>(name, true, &ctx.now))
    }
}

impl<T: Send + 'static> Request for ResumeTopic<T> {
    fn apply(self, actor: &mut TimerActor, ctx: &mut TimerContext) -> Self::Result {
        let name = &self.0.name;
        actor.on_topic(name, ctx, |actor| actor.engine.pause_topic::<T>(name, false, &ctx.now))
    }
}
