//! An actor that changes its own timers at random, and keeps a model of them.

use std::{collections::HashMap, sync::Arc, time::Instant};

use actix::prelude::*;
use actix_chime::{ActorTimers, Timers};
use fastrand::Rng;
use futures::channel::oneshot;

use super::{World, delay};
use crate::support::HOUR;

struct Expected {
    /// Tells a timer from those that had its key before.
    step: u32,
    not_before: Instant,
}

struct Juggler {
    world: Arc<World>,
    timers: ActorTimers<Self>,
    random: Rng,
    model: HashMap<u8, Expected>,
    steps_left: u32,
    _alive: oneshot::Sender<()>,
}

/// Ends when the actor has stopped, which it does once its timers have run.
pub async fn live(world: &Arc<World>, timers: &Timers, mut random: Rng) {
    let ((_alive, stopped), steps_left) = (oneshot::channel(), random.u32(1..200));
    let (world, timers, model) = (world.clone(), ActorTimers::new(timers), HashMap::new());
    let _address = Juggler { world, timers, random, model, steps_left, _alive }.start();
    stopped.await.unwrap_err();
}

impl Actor for Juggler {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        // It is still pending when the actor stops.
        let never = |this: &mut Self, _: &mut _| {
            this.world.check("an hour's timer does not run", false, String::new);
        };
        self.timers.run_later(ctx, HOUR, never).unwrap();
        self.go_on(ctx);
    }
}

impl Juggler {
    fn go_on(&mut self, ctx: &mut Context<Self>) {
        let mut steps = self.random.u8(..6);
        while self.steps_left > 0 && (steps > 0 || self.model.is_empty()) {
            (self.steps_left, steps) = (self.steps_left - 1, steps.saturating_sub(1));
            self.step(ctx);
        }
        let (ours, all) = (self.model.len(), self.timers.len());
        self.world
            .check("an actor has the timers it set", all == ours + 1, || format!("{all} {ours}"));
        if self.model.is_empty() {
            ctx.stop();
        }
    }

    fn step(&mut self, ctx: &mut Context<Self>) {
        let (key, step, delay) = (self.random.u8(..12), self.steps_left, delay(&mut self.random));
        let (timer, not_before) = (self.timers.keyed(key), Instant::now() + delay);
        let was_set = self.model.contains_key(&key);
        let was_found = match self.random.u8(..6) {
            0 => {
                self.model.remove(&key);
                timer.cancel().unwrap()
            }
            1 => {
                self.model
                    .entry(key)
                    .and_modify(|it| it.not_before = it.not_before.max(not_before));
                timer.postpone(delay).is_ok()
            }
            2 => {
                self.model.entry(key).and_modify(|it| it.not_before = not_before);
                timer.reschedule(not_before).is_ok()
            }
            3 => {
                self.model.insert(key, Expected { step, not_before });
                let beat = move |this: &mut Self, ctx: &mut Context<Self>| {
                    let Some(last) = this.ran(key, step) else { return ctx.stop() };
                    if this.random.bool() {
                        this.model.insert(key, Expected { step, not_before: last + delay });
                    } else {
                        this.timers.keyed(key).cancel().unwrap();
                    }
                    this.go_on(ctx);
                };
                timer.run_interval(ctx, delay, beat).unwrap();
                return;
            }
            _ => {
                self.model.insert(key, Expected { step, not_before });
                let once = move |this: &mut Self, ctx: &mut Context<Self>| {
                    this.ran(key, step);
                    this.go_on(ctx);
                };
                timer.run_later(ctx, delay, once).unwrap();
                return;
            }
        };
        self.world.check("a change finds an actor's timer", was_found == was_set, String::new);
    }

    /// Returns the time before which it was not to run, if it was to run at all.
    fn ran(&mut self, key: u8, step: u32) -> Option<Instant> {
        let expected = self.model.remove(&key).filter(|it| it.step == step).map(|it| it.not_before);
        self.world.check("an actor's timer runs only while set", expected.is_some(), String::new);
        expected.inspect(|&at| self.world.not_early("an actor's timer is not early", at))
    }
}
