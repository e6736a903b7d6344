//! The worst lateness of a 1 ms heartbeat while something large happens beside it.

use std::{
    cell::Cell,
    rc::Rc,
    time::{Duration, Instant},
};

use actix::prelude::*;
use actix_chime::{Fired, Schedule, Shutdown, Subscribe, TimerActor, Timers, Topic};
use futures::StreamExt;
use tokio_util::time::DelayQueue;

use crate::{
    load::feed,
    measure::{Expired, Figures, Sink, deadline, figure, payload},
    queue_actor::Keyed,
};

const PERIOD: Duration = Duration::from_millis(1);

/// Times each beat against the oldest one that it has not had yet.
struct Pulse {
    next: Instant,
    worst: Rc<Cell<Duration>>,
}

impl Pulse {
    fn start(first: Instant) -> (Addr<Pulse>, Rc<Cell<Duration>>) {
        let worst = Rc::<Cell<Duration>>::default();
        (Pulse { next: first, worst: worst.clone() }.start(), worst)
    }

    fn beat(&mut self, periods: u32) {
        let late = Instant::now().checked_duration_since(self.next).expect("a beat came early");
        self.worst.set(self.worst.get().max(late));
        self.next += PERIOD * periods;
    }
}

impl Actor for Pulse {
    type Context = Context<Self>;
}

impl Handler<Fired<u64>> for Pulse {
    type Result = ();

    fn handle(&mut self, fired: Fired<u64>, _: &mut Context<Self>) {
        self.beat(fired.missed() as u32 + 1);
    }
}

impl Handler<Expired> for Pulse {
    type Result = ();

    fn handle(&mut self, _: Expired, _: &mut Context<Self>) {
        self.beat(1);
    }
}

async fn our_beat(timers: &Timers, pulse: Addr<Pulse>, first: Instant) {
    let topic = Topic::new("heartbeat");
    timers.send(Subscribe::new(&topic, pulse.recipient())).await.unwrap().unwrap();
    timers.send(Schedule::every(PERIOD).first(first).to(&topic, 0)).await.unwrap().unwrap();
}

async fn interval_beat(pulse: Addr<Pulse>, first: Instant) {
    let mut interval = tokio::time::interval_at(first.into(), PERIOD);
    loop {
        interval.tick().await;
        pulse.do_send(Expired(0));
    }
}

async fn worst_figure(worst: &Cell<Duration>) -> f64 {
    // A beat that is still held up has to arrive to be counted.
    tokio::time::sleep(10 * PERIOD).await;
    assert!(!worst.get().is_zero(), "no beat came");
    worst.get().as_secs_f64() * 1e6
}

/// The worse of two herds: all at one of the beats, and spread over 200 µs.
pub async fn herd(side: &str, timers: usize) -> Figures {
    figure("max", one_herd(side, timers, 1).await.max(one_herd(side, timers, 200_000).await))
}

async fn one_herd(side: &str, count: usize, spread_nanos: u64) -> f64 {
    let mut random = fastrand::Rng::with_seed(6);
    let payloads: Vec<_> = (0..count)
        .map(|number| payload(number, Duration::from_nanos(random.u64(..spread_nanos))))
        .collect();
    // The heartbeat starts early enough to feel the herd being moved down the wheel.
    let first = Instant::now() + Duration::from_millis(700);
    let start = first + 200 * PERIOD;
    let ((sink, done), (pulse, worst)) = (Sink::new(start, count), Pulse::start(first));
    let (sink, timers, mut tasks) =
        (sink.start(), TimerActor::builder().start().unwrap(), Vec::new());
    if side == "ours" {
        feed(&timers, "herd", &sink, start, &payloads).await;
        our_beat(&timers, pulse, first).await;
    } else {
        let mut queue = DelayQueue::new();
        payloads.iter().for_each(|&payload| {
            _ = queue.insert_at(Some(payload), deadline(start, payload).into())
        });
        match side {
            "interval" => tasks.push(actix::spawn(interval_beat(pulse.clone(), first))),
            _ => _ = queue.insert_at(None, first.into()),
        }
        tasks.push(actix::spawn(drain(queue, sink, pulse, first)));
    }
    assert!(Instant::now() < first, "the heartbeat began before the herd was set");
    let log = done.await.expect("a check failed");
    let worst = worst_figure(&worst).await;
    log.check();
    tasks.iter().for_each(|task| task.abort());
    timers.send(Shutdown).await.unwrap();
    worst
}

/// `None` is the heartbeat. It yields now and then, as a well-behaved task does.
async fn drain(
    mut queue: DelayQueue<Option<u64>>,
    sink: Addr<Sink>,
    pulse: Addr<Pulse>,
    mut beat: Instant,
) {
    while let Some(expired) = queue.next().await {
        tokio::task::coop::consume_budget().await;
        match expired.into_inner() {
            Some(payload) => sink.do_send(Expired(payload)),
            None => {
                pulse.do_send(Expired(0));
                beat += PERIOD;
                queue.insert_at(None, beat.into());
            }
        }
    }
}

pub async fn growth(ours: bool, count: usize) -> Figures {
    let mut random = fastrand::Rng::with_seed(7);
    let delays: Vec<_> =
        (0..count).map(|_| Duration::from_millis(random.u64(3_600_000..7_200_000))).collect();
    let (keyed, first) = (Keyed::start(ours), Instant::now() + PERIOD);
    let (pulse, worst) = Pulse::start(first);
    match &keyed {
        Keyed::Ours(timers, _) => our_beat(timers, pulse, first).await,
        Keyed::Peer(_) => _ = actix::spawn(interval_beat(pulse, first)),
    }
    keyed.fill(&delays).await;
    assert_eq!(keyed.pending().await, count);
    figure("max", worst_figure(&worst).await)
}
