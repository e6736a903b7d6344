//! A thread that schedules, moves and cancels timers at random.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::{Duration, Instant},
};

use actix_chime::*;
use futures::{FutureExt, executor::block_on, future::LocalBoxFuture};

use super::ledger::{Ledger, Poison, Ticket};
use crate::support::ms;

/// A producer pauses while this many timers are unfinished, as it must in an application.
pub const MOST_OPEN: u64 = 20_000;

#[derive(Clone)]
pub struct Topics {
    pub shared: Topic<Arc<Ticket>>,
    pub jobs: Topic<Arc<Ticket>>,
    pub poisoned: Topic<Poison>,
}

impl Topics {
    pub fn new() -> Self {
        Topics {
            shared: Topic::new("shared"),
            jobs: Topic::new("jobs"),
            poisoned: Topic::new("bad"),
        }
    }
}

struct Held {
    id: TimerId,
    key: (u64, u64),
    topic: Topic<Arc<Ticket>>,
    ticket: Arc<Ticket>,
}

struct Producer<'a> {
    random: fastrand::Rng,
    next_key: (u64, u64),
    timers: &'a Timers,
    topics: &'a Topics,
    ledger: &'a Arc<Ledger>,
}

/// The request is sent at once. The future notes the answer, and gives back a timer that may live.
type Step<'a> = LocalBoxFuture<'a, Option<Held>>;

impl<'a> Producer<'a> {
    fn deadline(&mut self) -> Instant {
        let most = [100, 5_000, 300_000][self.random.usize(..3)];
        Instant::now() + Duration::from_micros(self.random.u64(..most))
    }

    fn schedule(&mut self) -> Step<'a> {
        self.next_key.1 += 1;
        let (key, deadline, ledger) = (self.next_key, self.deadline(), self.ledger);
        let topic = if self.random.u8(..8) == 0 { &self.topics.jobs } else { &self.topics.shared };
        let when = match self.random.u8(..4) {
            0 => Schedule::after(deadline.saturating_duration_since(Instant::now())),
            1 => Schedule::at(deadline).jitter(ms(1)),
            _ => Schedule::at(deadline).priority(self.random.i8(-1..=1)),
        };
        let (ticket, topic) = (Ticket::new(deadline, ledger), topic.clone());
        let answer = self.timers.send(when.to(&topic, ticket.clone()).key(key));
        ledger.accepted.fetch_add(1, SeqCst);
        answer
            .map(move |id| Some(Held { id: id.unwrap().unwrap(), key, topic, ticket }))
            .boxed_local()
    }

    fn cancel(&mut self, held: Held) -> Step<'a> {
        let (by_id, ledger) = (self.random.bool(), self.ledger);
        let cancel = if by_id { Cancel::new(held.id) } else { Cancel::key(&held.topic, held.key) };
        let note = move |outcome: Result<_, _>| {
            held.ticket.story.lock().unwrap().cancel = Some(outcome.unwrap());
            ledger.cancelled.fetch_add(u64::from(outcome != Ok(CancelOutcome::Gone)), SeqCst);
            None
        };
        self.timers.send(cancel).map(note).boxed_local()
    }

    fn shift(&mut self, held: Held) -> Step<'a> {
        let (to, only_later) = (self.deadline(), self.random.bool());
        let answer = match only_later {
            true => self.timers.send(Postpone::key(&held.topic, held.key, to)).boxed_local(),
            false => self.timers.send(Reschedule::new(held.id, to)).boxed_local(),
        };
        let note = move |answer: Result<Result<(), Error>, _>| {
            answer.unwrap().inspect_err(|error| assert_eq!(error, &Error::Gone)).ok()?;
            let mut story = held.ticket.story.lock().unwrap();
            story.deadline = if only_later { story.deadline.max(to) } else { to };
            drop(story);
            Some(held)
        };
        answer.map(note).boxed_local()
    }
}

pub fn run(seed: u64, timers: &Timers, topics: &Topics, ledger: &Arc<Ledger>) {
    let random = fastrand::Rng::with_seed(seed);
    let (mut it, mut held) =
        (Producer { random, next_key: (seed, 0), timers, topics, ledger }, vec![]);
    while !ledger.closing.load(SeqCst) {
        if ledger.open.load(SeqCst) > MOST_OPEN {
            std::thread::sleep(ms(1));
            continue;
        }
        let poison = Poison(it.random.bool());
        timers.do_send(Schedule::at(it.deadline()).to(&topics.poisoned, poison));
        let mut steps = Vec::new();
        for _ in 0..it.random.usize(1..100) {
            let choice = it.random.u8(..10);
            if choice < 5 || held.is_empty() {
                steps.push(it.schedule());
                continue;
            }
            let timer = held.swap_remove(it.random.usize(..held.len()));
            steps.push(if choice < 8 { it.shift(timer) } else { it.cancel(timer) });
        }
        held.extend(steps.into_iter().filter_map(block_on));
        held.drain(..held.len().saturating_sub(300));
    }
}
