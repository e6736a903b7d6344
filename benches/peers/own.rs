//! What a message costs an actor that has many timers of its own.

use std::time::{Duration, Instant};

use actix::prelude::*;
use actix_chime::{ActorTimers, TimerActor};

use crate::measure::{Expired, Figures, each, figure};

const MESSAGES: usize = 1000;

/// With no `ActorTimers`, it uses `ctx.run_later`.
struct Holder(Option<ActorTimers<Self>>, usize);

impl Actor for Holder {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let never = |_: &mut Self, _: &mut Context<Self>| panic!("a timer fired early");
        for delay in (3600..).take(self.1).map(Duration::from_secs) {
            match &self.0 {
                Some(timers) => _ = timers.run_later(ctx, delay, never).unwrap(),
                None => _ = ctx.run_later(delay, never),
            }
        }
    }
}

impl Handler<Expired> for Holder {
    type Result = ();

    fn handle(&mut self, _: Expired, _: &mut Context<Self>) {}
}

pub async fn run(ours: bool, count: usize) -> Figures {
    let timers = TimerActor::builder().start().unwrap();
    let holder = Holder(ours.then(|| ActorTimers::new(&timers)), count).start();
    holder.send(Expired(0)).await.unwrap();
    let start = Instant::now();
    for _ in 0..MESSAGES {
        holder.send(Expired(0)).await.unwrap();
    }
    figure("time", each(start.elapsed(), MESSAGES))
}
