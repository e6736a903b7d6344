//! How the runner is reached from any thread, and the timers that wake it.

use std::{sync::Arc, task::Wake};

use tokio::sync::mpsc;

use super::runner::Input;
use crate::{actor::Timers, clock::TrackedTask, schedule::Deadline, wait::Callback};

pub(super) type Inbox = mpsc::UnboundedReceiver<Input>;

pub(super) type InputSender = Arc<dyn Fn(Input) + Send + Sync>;

#[derive(Clone)]
pub(super) struct Mailbox {
    sender: InputSender,
    pub(super) task: TrackedTask,
    pub(super) timers: Timers,
}

impl Mailbox {
    pub(super) fn new(timers: Timers) -> (Self, Inbox) {
        let (inputs, inbox) = mpsc::unbounded_channel();
        let task = TrackedTask::new(timers.clock());
        let runner = task.clone();
        let sender = Arc::new(move |input| {
            inputs.send(input).ok();
            runner.wake();
        });
        (Mailbox { sender, task, timers }, inbox)
    }

    /// A way to send that does not keep the `TimerActor` alive.
    pub(super) fn sender(&self) -> InputSender {
        self.sender.clone()
    }

    /// Does nothing once the runner has ended.
    pub(super) fn send(&self, input: Input) {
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
