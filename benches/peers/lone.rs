//! One timer at a time, 0.5 to 2 ms ahead.

use std::time::{Duration, Instant};

use actix::prelude::*;
use actix_chime::{Fired, Schedule, Subscribe, TimerActor, Timers, Topic};
use nix::{
    sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags},
    time::{self, clock_gettime},
};
use tokio::sync::oneshot;

use crate::measure::{Figures, Lateness};

pub async fn run(side: &str) -> Figures {
    let mut random = fastrand::Rng::with_seed(1);
    let delays: Vec<_> =
        (0..2000).map(|_| Duration::from_nanos(random.u64(500_000..2_000_000))).collect();
    let mut lateness = Lateness::new();
    match side {
        "timerfd" => {
            let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::empty()).unwrap();
            for delay in delays {
                let deadline = Instant::now() + delay;
                let expiry = clock_gettime(time::ClockId::CLOCK_MONOTONIC).unwrap() + delay.into();
                timer
                    .set(Expiration::OneShot(expiry), TimerSetTimeFlags::TFD_TIMER_ABSTIME)
                    .unwrap();
                timer.wait().unwrap();
                lateness.record(deadline);
            }
        }
        "tokio" => {
            for delay in delays {
                let deadline = Instant::now() + delay;
                tokio::time::sleep_until(deadline.into()).await;
                lateness.record(deadline);
            }
        }
        _ => {
            let timers = TimerActor::builder().precise(side == "precise").start().unwrap();
            let (done, figures) = oneshot::channel();
            let relay = Relay {
                timers,
                topic: Topic::new("lone"),
                delays,
                deadline: Instant::now(),
                lateness,
                done: Some(done),
            };
            let arbiter =
                if side == "across" { Arbiter::new().handle() } else { Arbiter::current() };
            Relay::start_in_arbiter(&arbiter, |_| relay);
            return figures.await.unwrap();
        }
    }
    lateness.figures()
}

/// Sets the next timer when the last has fired.
struct Relay {
    timers: Timers,
    topic: Topic<u64>,
    delays: Vec<Duration>,
    deadline: Instant,
    lateness: Lateness,
    done: Option<oneshot::Sender<Figures>>,
}

impl Relay {
    fn set_next(&mut self) {
        let Some(delay) = self.delays.pop() else {
            return self.done.take().unwrap().send(self.lateness.figures()).unwrap();
        };
        self.deadline = Instant::now() + delay;
        self.timers.do_send(Schedule::at(self.deadline).to(&self.topic, self.delays.len() as u64));
    }
}

impl Actor for Relay {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.timers.do_send(Subscribe::new(&self.topic, ctx.address().recipient()));
        self.set_next();
    }
}

impl Handler<Fired<u64>> for Relay {
    type Result = ();

    fn handle(&mut self, fired: Fired<u64>, _: &mut Context<Self>) {
        self.lateness.record(self.deadline);
        assert_eq!(*fired.payload(), self.delays.len() as u64, "a timer fired twice");
        self.set_next();
    }
}
