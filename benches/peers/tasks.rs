//! What tasks do every day: timeouts around calls, sleeps, and an idle timeout that keeps moving.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    pin::{Pin, pin},
    rc::Rc,
    task::{Poll, Waker},
    time::{Duration, Instant},
};

use actix_chime::{TimerActor, Timers, time};
use futures::future::join_all;
use tokio::task::yield_now;

use crate::measure::{Figures, Lateness, cpu_time, each, figure};

const TASKS: usize = 1000;
const CALLS: usize = 3000;
const LIMIT: Duration = Duration::from_secs(5);

async fn call_under_timeouts(side: &'static str, timers: Option<Timers>) {
    match (side, timers) {
        (_, Some(timers)) => {
            for _ in 0..CALLS {
                timers.timeout(LIMIT, yield_now()).await.unwrap();
            }
        }
        ("free", _) => {
            for _ in 0..CALLS {
                time::timeout(LIMIT, yield_now()).await.unwrap();
            }
        }
        ("pingora", _) => {
            for _ in 0..CALLS {
                pingora_timeout::timeout(LIMIT, yield_now()).await.unwrap();
            }
        }
        _ => {
            for _ in 0..CALLS {
                tokio::time::timeout(LIMIT, yield_now()).await.unwrap();
            }
        }
    }
}

pub async fn timeouts(side: &'static str) -> Figures {
    let timers = (side == "ours").then(|| TimerActor::builder().start().unwrap());
    let before = cpu_time();
    let tasks = (0..TASKS).map(|_| actix::spawn(call_under_timeouts(side, timers.clone())));
    join_all(tasks).await.into_iter().for_each(Result::unwrap);
    figure("cpu", each(cpu_time() - before, TASKS * CALLS))
}

/// The same on a tokio runtime with two threads.
pub async fn timeouts_on_threads(side: &'static str) -> Figures {
    let timers = (side == "ours").then(|| TimerActor::builder().start_on_thread("timers").unwrap());
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    let (runtime, before) = (runtime.unwrap(), cpu_time());
    let tasks = (0..TASKS).map(|_| runtime.spawn(call_under_timeouts(side, timers.clone())));
    join_all(tasks).await.into_iter().for_each(Result::unwrap);
    let cpu = cpu_time() - before;
    runtime.shutdown_background();
    figure("cpu", each(cpu, TASKS * CALLS))
}

pub async fn sleeps(side: &str) -> Figures {
    const SLEEPERS: usize = 100_000;
    let mut random = fastrand::Rng::with_seed(8);
    let delays: Vec<[Duration; 4]> = (0..SLEEPERS)
        .map(|_| [(); 4].map(|()| Duration::from_micros(random.u64(500_000..1_500_000))))
        .collect();
    let (timers, lateness) =
        (TimerActor::builder().start().unwrap(), Rc::new(RefCell::new(Lateness::new())));
    let (mut tasks, before) = (Vec::with_capacity(SLEEPERS), cpu_time());
    for delays in delays {
        let (timers, lateness) = (timers.clone(), lateness.clone());
        tasks.push(match side {
            "free" => actix::spawn(async move {
                for delay in delays {
                    let deadline = Instant::now() + delay;
                    time::sleep_until(deadline.into()).await;
                    lateness.borrow_mut().record(deadline);
                }
            }),
            "ours" => actix::spawn(async move {
                for delay in delays {
                    let deadline = Instant::now() + delay;
                    timers.sleep(deadline).await;
                    lateness.borrow_mut().record(deadline);
                }
            }),
            _ => actix::spawn(async move {
                for delay in delays {
                    let deadline = Instant::now() + delay;
                    tokio::time::sleep_until(deadline.into()).await;
                    lateness.borrow_mut().record(deadline);
                }
            }),
        });
    }
    for task in tasks {
        task.await.unwrap();
    }
    let (cpu, mut figures) = (cpu_time() - before, lateness.borrow().figures());
    figures.insert("cpu".into(), each(cpu, 4 * SLEEPERS));
    figures
}

pub const CONNECTIONS: usize = 10_000;
pub const PACKETS: usize = 2_000_000;
pub const IDLE: Duration = Duration::from_secs(30);

/// Calls `send` with a random connection for each packet, and lets the receivers keep up.
pub async fn send_packets(picks: &[u16], send: impl Fn(usize)) {
    for picks in picks.chunks(32) {
        picks.iter().for_each(|&pick| send(pick.into()));
        yield_now().await;
    }
}

pub fn packet_picks() -> Vec<u16> {
    let mut random = fastrand::Rng::with_seed(9);
    (0..PACKETS).map(|_| random.u16(..CONNECTIONS as u16)).collect()
}

/// Stands in for a socket, at no cost to speak of.
#[derive(Default)]
struct Socket {
    packets: Cell<u32>,
    is_closed: Cell<bool>,
    reader: Cell<Option<Waker>>,
}

impl Socket {
    fn change(&self, change: impl FnOnce(&Self)) {
        change(self);
        self.reader.take().into_iter().for_each(Waker::wake);
    }

    async fn receive(&self) -> Option<()> {
        poll_fn(|cx| match self.packets.get().checked_sub(1) {
            Some(left) => {
                self.packets.set(left);
                Poll::Ready(Some(()))
            }
            None if self.is_closed.get() => Poll::Ready(None),
            None => {
                self.reader.set(Some(cx.waker().clone()));
                Poll::Pending
            }
        })
        .await
    }
}

/// Returns how many packets came.
async fn connection<S: Future>(socket: Rc<Socket>, idle: S, reset: impl Fn(Pin<&mut S>)) -> usize {
    let (mut idle, mut count) = (pin!(idle), 0);
    loop {
        tokio::select! {
            biased;
            packet = socket.receive() => match packet {
                Some(()) => reset(idle.as_mut()),
                None => return count,
            },
            _ = &mut idle => panic!("a connection timed out"),
        }
        count += 1;
    }
}

pub async fn resets(side: &str) -> Figures {
    let (picks, timers) = (packet_picks(), TimerActor::builder().start().unwrap());
    let sockets = Vec::from_iter((0..CONNECTIONS).map(|_| Rc::<Socket>::default()));
    let before = cpu_time();
    let start = |socket| match side {
        "ours" => {
            actix::spawn(connection(socket, timers.sleep(IDLE), |idle| idle.get_mut().reset(IDLE)))
        }
        "free" => actix::spawn(connection(socket, time::sleep(IDLE), |idle| {
            idle.reset(time::Instant::now() + IDLE);
        })),
        _ => actix::spawn(connection(socket, tokio::time::sleep(IDLE), |idle| {
            idle.reset(tokio::time::Instant::now() + IDLE);
        })),
    };
    let tasks: Vec<_> = sockets.iter().cloned().map(start).collect();
    send_packets(&picks, |to| sockets[to].change(|it| it.packets.update(|count| count + 1))).await;
    sockets.iter().for_each(|socket| socket.change(|it| it.is_closed.set(true)));
    assert_eq!(join_all(tasks).await.into_iter().map(Result::unwrap).sum::<usize>(), PACKETS);
    figure("cpu", each(cpu_time() - before, PACKETS))
}
