//! The threads on which waits run.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use actix::Arbiter;
use actix_chime::{Shutdown, TimerActor};
use fastrand::Rng;
use futures::{
    FutureExt, StreamExt, channel::oneshot, executor::block_on, future::BoxFuture, poll,
    stream::FuturesUnordered,
};

use super::{World, actor, stories};
use crate::support::{HOUR, eventually};

const TASKS: usize = 16;
const ACTORS: usize = 4;

#[derive(Debug, Clone, Copy)]
pub enum Kind {
    Arbiter,
    /// A multi-threaded one, which has no timer of its own.
    Runtime,
    Thread,
}

#[derive(Default)]
struct Shift {
    is_over: AtomicBool,
    begun: AtomicUsize,
    /// A task that panics is not counted.
    finished: AtomicUsize,
}

pub struct Host {
    kind: Kind,
    shift: Arc<Shift>,
    tasks: usize,
    /// Ends its threads, and so drops what still waits there.
    end: Box<dyn FnOnce()>,
}

impl Host {
    pub fn start(kind: Kind, world: &Arc<World>, random: &mut Rng) -> Host {
        let shift = Arc::new(Shift::default());
        let task = |_| tell_stories(world.clone(), shift.clone(), random.fork()).boxed();
        let mut futures = Vec::from_iter((0..TASKS).map(task));
        futures.extend((0..TASKS).map(|_| linger(world.clone()).boxed()));
        let mut tasks = TASKS;
        let end: Box<dyn FnOnce()> = match kind {
            Kind::Arbiter => {
                let arbiter = Arbiter::new();
                futures.into_iter().for_each(|future| assert!(arbiter.spawn(future)));
                let (world, shift, random) = (world.clone(), shift.clone(), random.fork());
                arbiter.spawn_fn(move || drop(actix::spawn(run_actors(world, shift, random))));
                tasks += 1;
                Box::new(move || {
                    arbiter.stop();
                    arbiter.join().unwrap();
                })
            }
            Kind::Runtime => {
                let mut builder = tokio::runtime::Builder::new_multi_thread();
                let runtime = builder.worker_threads(3).build().unwrap();
                futures.into_iter().for_each(|future| drop(runtime.spawn(future)));
                // A runtime may not be dropped inside another.
                Box::new(move || thread::spawn(move || drop(runtime)).join().unwrap())
            }
            Kind::Thread => on_a_thread(futures),
        };
        Host { kind, shift, tasks, end }
    }

    pub fn wait_until_running(&self) {
        eventually("its tasks have begun", || self.shift.begun.load(SeqCst) == self.tasks);
    }

    pub fn stop(self) {
        self.shift.is_over.store(true, SeqCst);
        let what = format!("every wait has ended on the {:?}", self.kind);
        eventually(&what, || self.shift.finished.load(SeqCst) == self.tasks);
        (self.end)();
    }
}

fn on_a_thread(futures: Vec<BoxFuture<'static, ()>>) -> Box<dyn FnOnce()> {
    let (stop, stopped) = oneshot::channel::<()>();
    let all = FuturesUnordered::from_iter(futures).take_until(stopped).count();
    let thread = thread::spawn(move || block_on(all));
    Box::new(move || {
        drop(stop);
        thread.join().unwrap();
    })
}

/// Is still waiting when its thread ends.
async fn linger(world: Arc<World>) {
    world.timers.sleep(HOUR).await;
    world.check("an hour's sleep does not end", false, String::new);
}

async fn tell_stories(world: Arc<World>, shift: Arc<Shift>, mut random: Rng) {
    shift.begun.fetch_add(1, SeqCst);
    while !shift.is_over.load(SeqCst) {
        let mut story = stories::any(world.clone(), random.fork()).boxed();
        if random.bool() {
            if poll!(&mut story).is_ready() {
                continue;
            }
            let mut exchange = world.exchange();
            exchange.push_back(story);
            // A few stay, so that what is taken is from another task.
            if exchange.len() < 4 {
                continue;
            }
            story = exchange.pop_front().unwrap();
        }
        if random.u8(..8) > 0 {
            story.await;
        }
    }
    shift.finished.fetch_add(1, SeqCst);
}

/// Half of the actors use a `TimerActor` that lives and ends on their arbiter.
async fn run_actors(world: Arc<World>, shift: Arc<Shift>, mut random: Rng) {
    let local = TimerActor::builder().start().unwrap();
    shift.begun.fetch_add(1, SeqCst);
    let lives = [&local, &world.timers].into_iter().cycle().take(ACTORS).map(|timers| {
        let (mut random, world, shift) = (random.fork(), &world, &shift);
        async move {
            while !shift.is_over.load(SeqCst) {
                actor::live(world, timers, random.fork()).await;
            }
        }
    });
    futures::future::join_all(lives).await;
    super::add_up(local.send(Shutdown).await.unwrap().total());
    shift.finished.fetch_add(1, SeqCst);
}
