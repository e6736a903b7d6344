// Runs a program on whichever module is imported as `time`.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::{Arc, Mutex},
};

use futures::{FutureExt, future::BoxFuture};
use time::{Duration, Instant, Interval, Sleep, error::Elapsed};
use tokio::{
    sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
    task::coop::has_budget_remaining,
};

use crate::program::{Entry, Offset, Program, Step, TASKS};

const UNIT: Duration = Duration::from_millis(TASKS as u64);

fn at(offset: Offset) -> Instant {
    let (now, distance) = (Instant::now(), UNIT * offset.unsigned_abs());
    if offset < 0 { now - distance } else { now + distance }
}

fn backlog(messages: u32) -> UnboundedReceiver<u32> {
    let (sender, receiver) = unbounded_channel();
    (0..messages).for_each(|n| sender.send(n).unwrap());
    receiver
}

fn standalone(step: &Step) -> BoxFuture<'_, String> {
    let timed = |result: Result<String, Elapsed>| result.unwrap_or_else(|error| error.to_string());
    Box::pin(async move {
        match *step {
            Step::Sleep(units) => time::sleep(UNIT * units).map(|()| "slept".into()).await,
            Step::SleepUntil(offset) => {
                time::sleep_until(at(offset)).map(|()| "slept".into()).await
            }
            Step::Busy(messages) => {
                let mut backlog = backlog(messages);
                while backlog.recv().await.is_some() {}
                "drained".into()
            }
            Step::BusyUntil { messages, deadline, sleep_first } => {
                let (mut backlog, deadline) = (backlog(messages), at(deadline));
                loop {
                    tokio::select! {
                        biased;
                        () = time::sleep_until(deadline), if sleep_first => break,
                        Some(_) = backlog.recv() => {}
                        () = time::sleep_until(deadline) => break,
                    }
                }
                format!("{} left", backlog.len())
            }
            Step::Spin(count) => {
                for _ in 0..count {
                    time::sleep(Duration::ZERO).await;
                }
                "spun".into()
            }
            Step::Timeout(units, ref inner) => {
                timed(time::timeout(UNIT * units, standalone(inner)).await)
            }
            Step::TimeoutAt(offset, ref inner) => {
                timed(time::timeout_at(at(offset), standalone(inner)).await)
            }
            Step::Race(ref first, ref second) => tokio::select! {
                biased;
                result = standalone(first) => format!("first: {result}"),
                result = standalone(second) => format!("second: {result}"),
            },
            Step::Join(ref first, ref second) => {
                format!("{:?}", tokio::join!(standalone(first), standalone(second)))
            }
            _ => unreachable!("{step:?} needs its task"),
        }
    })
}

struct Task {
    /// It is in this task's millisecond of a unit.
    start: Instant,
    kept: Pin<Box<Sleep>>,
    ticks: Interval,
    next: UnboundedSender<u32>,
    inbox: UnboundedReceiver<u32>,
}

impl Task {
    async fn perform(&mut self, step: &Step) -> String {
        let start = self.start;
        let tick = move |due: Instant| format!("tick {:?}", (due - start, start - due));
        match *step {
            Step::Reset(offset) => Sleep::reset(self.kept.as_mut(), at(offset).into_std().into()),
            Step::AwaitKept => self.kept.as_mut().await,
            Step::Tick => return tick(self.ticks.tick().await),
            Step::NewInterval { start: None, period } => self.ticks = time::interval(UNIT * period),
            Step::NewInterval { start: Some(start), period } => {
                self.ticks = time::interval_at(at(start), UNIT * period);
            }
            Step::OnMissed(behavior) => self.ticks.set_missed_tick_behavior(behavior),
            Step::ResetInterval(None) => self.ticks.reset(),
            Step::ResetInterval(Some(offset)) => self.ticks.reset_at(at(offset)),
            Step::ResetIntervalAfter(units) => self.ticks.reset_after(UNIT * units),
            Step::ResetIntervalNow => self.ticks.reset_immediately(),
            Step::Send(messages) => {
                (0..messages).for_each(|n| _ = self.next.send(n));
                // How two busy tasks take turns is up to the runtime, so this one steps aside.
                time::sleep(UNIT).await;
            }
            Step::Receive(units) => return self.receive(UNIT * units).await,
            Step::Select(ref other) => {
                return tokio::select! {
                    biased;
                    result = standalone(other) => result,
                    due = self.ticks.tick() => tick(due),
                    () = &mut self.kept => "kept".into(),
                };
            }
            _ => return standalone(step).await,
        }
        String::new()
    }

    async fn receive(&mut self, quiet: Duration) -> String {
        let (start, mut count) = (self.start, 0);
        // A message wakes this task in the sender's millisecond, so a deadline is rounded up.
        let deadline =
            || start + UNIT * start.elapsed().as_nanos().div_ceil(UNIT.as_nanos()) as u32 + quiet;
        while time::timeout_at(deadline(), self.inbox.recv()).await.is_ok() {
            count += 1;
        }
        format!("{count} received")
    }

    fn state(&self) -> String {
        let since_start = |time: Instant| (time - self.start, self.start - time);
        let (kept, tick) = (since_start(self.kept.deadline()), since_start(self.ticks.deadline()));
        format!(
            "{kept:?} {tick:?} {:?} {:?}",
            self.ticks.period(),
            self.ticks.missed_tick_behavior()
        )
    }
}

pub async fn run(program: Program) -> Vec<Entry> {
    let (origin, log) = (Instant::now(), Arc::new(Mutex::new(Vec::new())));
    // The senders are kept here, so that no channel closes.
    let (senders, inboxes): (Vec<_>, Vec<_>) = (0..TASKS).map(|_| unbounded_channel()).unzip();
    let tasks =
        program.tasks.into_iter().zip(inboxes).enumerate().map(|(number, (steps, inbox))| {
            let (log, next) = (log.clone(), senders[(number + 1) % TASKS].clone());
            let start = origin + Duration::from_millis(number as u64);
            tokio::spawn(async move {
                time::sleep_until(start).await;
                let (kept, ticks) = (Box::pin(time::sleep(5 * UNIT)), time::interval(2 * UNIT));
                let mut task = Task { start, kept, ticks, next, inbox };
                for (index, step) in steps.iter().enumerate() {
                    let mut yields = 0;
                    let result = {
                        let mut step = pin!(task.perform(step));
                        poll_fn(|cx| {
                            let polled = step.as_mut().poll(cx);
                            yields += u32::from(polled.is_pending() && !has_budget_remaining());
                            polled
                        })
                        .await
                    };
                    let (ended_ms, result) =
                        (origin.elapsed().as_millis(), format!("{result}; {}", task.state()));
                    log.lock().unwrap().push(Entry {
                        task: number,
                        step: index,
                        ended_ms,
                        yields,
                        result,
                    });
                }
            })
        });
    futures::future::try_join_all(tasks).await.unwrap();
    std::mem::take(&mut log.lock().unwrap())
}
