//! Receivers that must get everything, and ones that stall and die.

use std::{
    collections::HashSet,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Instant,
};

use actix::prelude::*;
use actix_chime::*;

use super::{
    ledger::{Ledger, Poison, Ticket, blow_up},
    producer::Topics,
};
use crate::support::{HOUR, Probe, ms};

type Fire = Fired<Arc<Ticket>>;

struct Worker(Arc<Ledger>);

impl Actor for Worker {
    type Context = Context<Self>;
}

impl Handler<Fired<Arc<Ticket>, JobResult>> for Worker {
    type Result = JobResult;

    fn handle(&mut self, job: Fired<Arc<Ticket>, JobResult>, _: &mut Context<Self>) -> JobResult {
        job.payload().fire();
        match self.0.runs.fetch_add(1, SeqCst) % 500 {
            0 => blow_up(),
            1 => Err(JobError::new("on purpose")),
            _ => Ok(()),
        }
    }
}

fn start<M: Message<Result = ()> + Send + 'static>(on: &Arbiter, it: Probe<M>) -> Recipient<M> {
    Probe::start_in_arbiter(&on.handle(), |_| it).recipient()
}

pub async fn start_steady(
    timers: &Timers,
    topics: &Topics,
    arbiter: &Arbiter,
    ledger: &Arc<Ledger>,
) -> Pool<Arc<Ticket>> {
    let steady = Probe::new(|fired: Fire, _| fired.payload().fire());
    timers.do_send(Subscribe::new(&topics.shared, start(arbiter, steady)));
    // Two, so that the payload has to be cloned.
    for _ in 0..2 {
        let defuse = Probe::new(|fired: Fired<Poison>, _| std::mem::forget(fired.into_payload()));
        timers.do_send(Subscribe::new(&topics.poisoned, start(arbiter, defuse)));
    }

    let (heartbeat, first, notes) = (Topic::new("heartbeat"), Instant::now(), ledger.clone());
    let pulse = Probe::new(move |beat: Fired<()>, _| {
        let periods = notes.beats.fetch_add(beat.missed() + 1, SeqCst) + beat.missed();
        let due = first + ms(5 * periods);
        notes
            .check(beat.due() == due && Instant::now() >= due, || format!("{beat:?}, not {due:?}"));
    });
    timers.do_send(Subscribe::new(&heartbeat, start(arbiter, pulse)));
    timers.do_send(Schedule::every(ms(5)).first(first).to(&heartbeat, ()));

    let (ledger, builder) = (ledger.clone(), Pool::builder().workers(2).queue(64));
    let builder = builder.restart_backoff(ms(1), ms(5)).timeout(HOUR);
    builder.start_blocking(timers, &topics.jobs, move || Worker(ledger.clone())).await.unwrap()
}

/// A subscriber that stalls now and then, and soon stops or panics.
pub fn start_flaky(
    timers: &Timers,
    topics: &Topics,
    arbiter: &Arbiter,
    ledger: &Arc<Ledger>,
    seed: u64,
) -> Recipient<Fire> {
    let (mut random, mut seen) = (fastrand::Rng::with_seed(seed), HashSet::new());
    let (life, window, ledger) = (random.usize(1..3000), random.u32(1..500), ledger.clone());
    let flaky = Probe::new(move |fired: Fire, ctx| {
        let is_right = seen.insert(fired.id()) && fired.due() <= Instant::now();
        ledger.check(is_right, || format!("{} came early or twice", fired.id()));
        match random.u16(..400) {
            n if seen.len() >= life && n % 2 == 0 => ctx.stop(),
            _ if seen.len() >= life => blow_up(),
            0 => std::thread::sleep(ms(random.u64(..100))),
            _ => {}
        }
    });
    let actor = start(arbiter, flaky);
    timers.do_send(Subscribe::new(&topics.shared, actor.clone()).window(window));
    actor
}
