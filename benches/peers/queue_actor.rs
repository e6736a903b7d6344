//! Keyed timers behind a mailbox: ours, or a `DelayQueue` and a `HashMap` with the same hasher.

use std::{collections::HashMap, time::Duration};

use actix::prelude::*;
use actix_chime::{Cancel, CancelOutcome, GetStats, Postpone, Schedule, TimerActor, Timers, Topic};
use tokio_util::time::{DelayQueue, delay_queue};

#[derive(Default)]
pub struct QueueActor {
    queue: DelayQueue<u64>,
    keys: HashMap<u64, delay_queue::Key, foldhash::quality::RandomState>,
}

impl Actor for QueueActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.set_mailbox_capacity(0);
    }
}

#[derive(Message)]
#[rtype(result = "usize")]
enum Request {
    Schedule(u64, Duration),
    Cancel(u64),
    Postpone(u64, Duration),
    Count,
}

impl Handler<Request> for QueueActor {
    type Result = usize;

    fn handle(&mut self, request: Request, _: &mut Context<Self>) -> usize {
        match request {
            Request::Schedule(key, delay) => {
                if let Some(old) = self.keys.insert(key, self.queue.insert(key, delay)) {
                    self.queue.remove(&old);
                }
            }
            Request::Cancel(key) => _ = self.queue.remove(&self.keys.remove(&key).unwrap()),
            Request::Postpone(key, delay) => self.queue.reset(&self.keys[&key], delay),
            Request::Count => {}
        }
        self.queue.len()
    }
}

pub enum Keyed {
    Ours(Timers, Topic<u64>),
    Peer(Addr<QueueActor>),
}

/// How many calls a producer makes before it waits for the actor to catch up.
pub const PACE: usize = 256;

impl Keyed {
    pub fn start(ours: bool) -> Self {
        match ours {
            true => Keyed::Ours(TimerActor::builder().start().unwrap(), Topic::new("keyed")),
            false => Keyed::Peer(QueueActor::default().start()),
        }
    }

    /// Sets a timer for each delay, with keys from 0.
    pub async fn fill(&self, delays: &[Duration]) {
        for (key, &delay) in delays.iter().enumerate() {
            self.schedule(key as u64, delay);
            self.pace(key).await;
        }
    }

    pub fn schedule(&self, key: u64, delay: Duration) {
        match self {
            Keyed::Ours(timers, topic) => {
                timers.do_send(Schedule::after(delay).to(topic, key).key(key))
            }
            Keyed::Peer(actor) => actor.do_send(Request::Schedule(key, delay)),
        }
    }

    pub fn cancel(&self, key: u64) {
        match self {
            Keyed::Ours(timers, topic) => timers.do_send(Cancel::key(topic, key)),
            Keyed::Peer(actor) => actor.do_send(Request::Cancel(key)),
        }
    }

    pub fn postpone(&self, key: u64, delay: Duration) {
        match self {
            Keyed::Ours(timers, topic) => timers.do_send(Postpone::key(topic, key, delay)),
            Keyed::Peer(actor) => actor.do_send(Request::Postpone(key, delay)),
        }
    }

    /// Cancels one timer and sets another, waiting for each answer.
    pub async fn swap(&self, old: u64, key: u64, delay: Duration) {
        match self {
            Keyed::Ours(timers, topic) => {
                assert_eq!(
                    timers.send(Cancel::key(topic, old)).await.unwrap(),
                    CancelOutcome::Cancelled
                );
                timers.send(Schedule::after(delay).to(topic, key).key(key)).await.unwrap().unwrap();
            }
            Keyed::Peer(actor) => {
                actor.send(Request::Cancel(old)).await.unwrap();
                actor.send(Request::Schedule(key, delay)).await.unwrap();
            }
        }
    }

    pub async fn pace(&self, calls: usize) {
        if calls % PACE == PACE - 1 {
            self.pending().await;
        }
    }

    pub async fn pending(&self) -> usize {
        match self {
            Keyed::Ours(timers, topic) => {
                timers.send(GetStats).await.unwrap().topic(topic.name()).unwrap().pending() as usize
            }
            Keyed::Peer(actor) => actor.send(Request::Count).await.unwrap(),
        }
    }
}
