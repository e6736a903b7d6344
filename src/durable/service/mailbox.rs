//! How the runner is reached from any thread, and the timers that wake it.

use std::{sync::Arc, task::Wake};

use tokio::sync::mpsc;

use crate::{
    actor::Timers, clock::TrackedTask, durable::runner::Input, schedule::Deadline, wait::Callback,
};

pub(super) type InputReceiver = mpsc::UnboundedReceiver<Input>;

pub(crate) type InputSender = Arc<dyn Fn(Input) + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Mailbox {
    sender: InputSender,
    pub(super) task: TrackedTask,
    pub(crate) timers: Timers,
}

impl Mailbox {
    pub(crate) fn new(timers: Timers) -> (Self, InputReceiver) {
        let (queue, inputs) = mpsc::unbounded_channel();
        let task = TrackedTask::new(timers.clock());
        let runner = task.clone();
        let sender = Arc::new(move |input| {
            queue.send(input).ok();
            runner.wake();
        });
        (Mailbox { sender, task, timers }, inputs)
    }

    /// A way to send that does not keep the `TimerActor` alive.
    pub(crate) fn sender(&self) -> InputSender {
        self.sender.clone()
    }

    /// Does nothing once the runner has ended.
    pub(crate) fn send(&self, input: Input) {
        (self.sender)(input);
    }
}

impl Wake for Mailbox {
    fn wake(self: Arc<Self>) {
        self.task.wake();
    }
}

/// One timer in the `TimerActor`, moved as needed.
#[derive(Default)]
pub(super) struct RunnerTimer(Option<(Deadline, Arc<()>, Callback)>);

impl RunnerTimer {
    pub(super) fn set(&mut self, deadline: Option<Deadline>, mailbox: &Mailbox) {
        // The callback has the other reference, until it fires.
        let pending = self.0.as_ref().filter(|(_, unfired, _)| Arc::strong_count(unfired) > 1);
        if pending.map(|(set, ..)| *set) == deadline {
            return;
        }
        // Without the old timer, nothing else may stop a manual clock.
        mailbox.task.hold_clock();
        self.0 = deadline.map(|deadline| {
            let (unfired, sender) = (Arc::new(()), mailbox.clone());
            let held = unfired.clone();
            let wake = move |result: Result<_, _>| {
                drop(held);
                result.map_or_else(|_| sender.send(Input::TimersGone), |()| sender.task.wake());
            };
            (deadline, unfired, Callback::at(&mailbox.timers.weak(), deadline, wake))
        });
    }
}

#[cfg(test)]
mod tests {
    use std::{
        future::poll_fn,
        pin::pin,
        task::{Context, Poll, Waker},
        thread,
        time::Duration,
    };

    use tokio::sync::oneshot;

    use super::*;
    use crate::{
        actor::TimerActor,
        clock::{ManualClock, mark_idle},
    };

    #[actix::test]
    async fn a_manual_clock_waits_for_a_runner_that_moves_its_timer_unwoken() {
        let clock = ManualClock::new().patience(Duration::from_secs(60));
        let (mailbox, _inputs) = Mailbox::new(TimerActor::builder().clock(&clock).start().unwrap());
        let (start, (moved, has_moved)) = (clock.now(), oneshot::channel());
        let runner = thread::spawn(move || {
            let (mut timer, mut moved, mut is_first) = (RunnerTimer::default(), Some(moved), true);
            let mut task = pin!(mailbox.task.run(poll_fn(|_| {
                if std::mem::take(&mut is_first) {
                    timer.set(Some(Duration::from_secs(5).into()), &mailbox);
                    mark_idle();
                    return Poll::Pending;
                }
                timer.set(None, &mailbox);
                moved.take().unwrap().send(()).unwrap();
                // As when the thread is preempted here.
                thread::sleep(Duration::from_millis(100));
                Poll::Ready(mailbox.timers.now())
            })));
            [(); 2].map(|()| task.as_mut().poll(&mut Context::from_waker(Waker::noop())))
        });
        has_moved.await.unwrap();
        clock.advance(Duration::from_secs(10)).await;
        assert_eq!(runner.join().unwrap(), [Poll::Pending, Poll::Ready(start)]);
    }
}
