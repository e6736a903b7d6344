//! 100,000 calls a second, each a task with a deadline, of which one in a hundred gets no answer.

use std::time::Duration;

use actix_chime::TimerActor;
use tokio::sync::oneshot;

use crate::measure::{Figures, cpu_time, each, figure};

const DEADLINE: Duration = Duration::from_millis(200);
const MILLISECONDS: usize = 2000;
const PER_MILLISECOND: usize = 100;

pub async fn run(side: &str) -> Figures {
    let timers = match side {
        "ours" => Some(TimerActor::builder().start().unwrap()),
        "across" => Some(TimerActor::builder().start_on_thread("timers").unwrap()),
        _ => None,
    };
    let (mut calls, mut open, mut unanswered) =
        (Vec::with_capacity(MILLISECONDS * PER_MILLISECOND), Vec::new(), Vec::new());
    let (mut interval, before) = (tokio::time::interval(Duration::from_millis(1)), cpu_time());
    for _ in 0..MILLISECONDS {
        for _ in 0..PER_MILLISECOND {
            let (answer, reply) = oneshot::channel();
            open.push(answer);
            calls.push(match &timers {
                Some(timers) => actix::spawn(futures::FutureExt::map(
                    timers.timeout(DEADLINE, reply),
                    |reply| reply.is_ok(),
                )),
                None if side == "free" => actix::spawn(futures::FutureExt::map(
                    actix_chime::time::timeout(DEADLINE, reply),
                    |reply| reply.is_ok(),
                )),
                None => actix::spawn(futures::FutureExt::map(
                    tokio::time::timeout(DEADLINE, reply),
                    |reply| reply.is_ok(),
                )),
            });
        }
        interval.tick().await;
        unanswered.extend(open.pop());
        open.drain(..).for_each(|answer| answer.send(()).unwrap());
    }
    let (count, mut timed_out) = (calls.len(), 0);
    for call in calls {
        timed_out += usize::from(!call.await.unwrap());
    }
    assert_eq!(timed_out, unanswered.len());
    figure("cpu", each(cpu_time() - before, count))
}
