//! A `TimerActor` on a manual clock, and actors that record what they get.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use actix::prelude::*;
use actix_chime::*;

pub const fn ms(n: u64) -> Duration {
    Duration::from_millis(n)
}

pub const fn secs(n: u64) -> Duration {
    Duration::from_secs(n)
}

/// A list that several actors or jobs add to.
#[derive(Debug)]
pub struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T> Default for Log<T> {
    fn default() -> Self {
        Log(Arc::default())
    }
}

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Log(self.0.clone())
    }
}

impl<T> Log<T> {
    pub fn push(&self, item: T) {
        self.0.lock().unwrap().push(item);
    }

    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    pub fn take_as<U>(&self, part: impl FnMut(T) -> U) -> Vec<U> {
        self.take().into_iter().map(part).collect()
    }
}

/// Times are counted from the start of the test.
#[derive(Debug, Clone)]
pub struct Seen {
    pub payload: u64,
    pub id: TimerId,
    pub at: Duration,
    pub due: Duration,
    pub missed: u64,
    pub due_time: Option<jiff::Timestamp>,
    pub first_missed_time: Option<jiff::Timestamp>,
}

impl Log<Seen> {
    pub fn payloads(&self) -> Vec<u64> {
        self.take_as(|seen| seen.payload)
    }

    pub fn times(&self) -> Vec<Duration> {
        self.take_as(|seen| seen.at)
    }
}

/// Runs a closure for each message.
pub struct Probe<M: 'static>(Box<OnMessage<M>>);

type OnMessage<M> = dyn FnMut(M, &mut Context<Probe<M>>);

impl<M: 'static> Actor for Probe<M> {
    type Context = Context<Self>;
}

impl<M: Message<Result = ()> + 'static> Handler<M> for Probe<M> {
    type Result = ();

    fn handle(&mut self, message: M, ctx: &mut Context<Self>) {
        self.0(message, ctx);
    }
}

pub fn probe<M: 'static>(
    on_message: impl FnMut(M, &mut Context<Probe<M>>) + 'static,
) -> Addr<Probe<M>> {
    Probe(Box::new(on_message)).start()
}

/// Keeps every message, and so leaves its fires outstanding.
pub fn hoarder<M: Message<Result = ()> + Send + 'static>() -> (Recipient<M>, Log<M>) {
    let held = Log::default();
    let log = held.clone();
    (probe(move |message, _| log.push(message)).recipient(), held)
}

pub struct Rig {
    pub clock: ManualClock,
    pub timers: Timers,
    pub topic: Topic<u64>,
    pub start: Instant,
}

impl Rig {
    /// Waits long for other threads, so that a busy machine fails no test.
    pub fn new() -> Self {
        Rig::with(TimerActor::builder())
    }

    pub fn with(builder: TimerBuilder) -> Self {
        Rig::on(ManualClock::new().patience(secs(20)), builder)
    }

    /// For tests with a receiver that is stuck on purpose, on the test's own thread.
    pub fn impatient(builder: TimerBuilder) -> Self {
        Rig::on(ManualClock::new().patience(ms(5)), builder)
    }

    pub fn on(clock: ManualClock, builder: TimerBuilder) -> Self {
        let timers = builder.clock(&clock).start().unwrap();
        Rig { start: clock.now(), clock, timers, topic: Topic::new("test") }
    }

    pub fn recorder(&self) -> (Recipient<Fired<u64>>, Log<Seen>) {
        let (log, clock, start) = (Log::default(), self.clock.clone(), self.start);
        let seen = log.clone();
        let actor = probe(move |fired: Fired<u64>, _| {
            assert!(fired.due() <= clock.now(), "early");
            log.push(Seen {
                payload: *fired.payload(),
                id: fired.id(),
                at: clock.now() - start,
                due: fired.due().saturating_duration_since(start),
                missed: fired.missed(),
                due_time: fired.due_time(),
                first_missed_time: fired.first_missed_time(),
            });
        });
        (actor.recipient(), seen)
    }

    pub async fn listen(&self) -> Log<Seen> {
        self.listen_to(&self.topic).await
    }

    pub async fn listen_to(&self, topic: &Topic<u64>) -> Log<Seen> {
        let (recipient, seen) = self.recorder();
        self.ask(Subscribe::new(topic, recipient)).await.unwrap();
        seen
    }

    pub async fn events(&self) -> Log<Event> {
        let (recipient, events) = hoarder();
        self.ask(SubscribeEvents::new(recipient)).await;
        events
    }

    pub async fn ask<M: Message<Result: Send> + Send + 'static>(&self, message: M) -> M::Result
    where
        TimerActor: Handler<M>,
        TimerContext: actix::dev::ToEnvelope<TimerActor, M>,
    {
        self.timers.send(message).await.unwrap()
    }

    pub async fn set<K>(&self, when: When<K>, payload: u64) -> TimerId {
        self.ask(when.to(&self.topic, payload)).await.unwrap()
    }

    pub async fn advance(&self, by: Duration) {
        self.clock.advance(by).await;
    }

    pub async fn settle(&self) {
        self.advance(Duration::ZERO).await;
    }

    /// Pending, completed, cancelled and undeliverable, after checking that they add up.
    pub async fn counts(&self) -> [u64; 4] {
        let stats = self.ask(GetStats).await;
        let total = stats.total();
        let counts = [total.pending(), total.completed(), total.cancelled(), total.undeliverable()];
        assert_eq!(total.accepted(), counts.iter().sum::<u64>());
        counts
    }

    pub async fn pool(&self, builder: PoolBuilder) -> (Pool, Log<Event>) {
        let pool = builder.start_tasks(&self.timers, "jobs").await.unwrap();
        let (recipient, events) = hoarder();
        pool.subscribe_events(recipient);
        self.settle().await;
        (pool, events)
    }

    /// A job that takes this long on the manual clock, and logs when it starts.
    pub fn job(&self, length: Duration, starts: &Log<Duration>) -> Task {
        let (timers, starts, start) = (self.timers.clone(), starts.clone(), self.start);
        Task::new(move |_| {
            starts.push(timers.now() - start);
            let work = timers.sleep(length);
            futures::FutureExt::map(work, Ok)
        })
    }
}

impl Log<Event> {
    /// The names of the events' kinds.
    pub fn kinds(&self) -> Vec<String> {
        self.take_as(|event| {
            format!("{:?}", event.kind()).chars().take_while(|c| c.is_alphabetic()).collect()
        })
    }
}

/// Panics without printing.
pub fn blow_up(message: &'static str) -> ! {
    std::panic::resume_unwind(Box::new(message))
}
