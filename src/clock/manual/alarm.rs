//! An actor's connection to a manual clock.

use std::task::Context;

use super::{Attached, ManualClock};

pub(crate) struct ManualAlarm {
    clock: ManualClock,
    number: u64,
    round: u64,
}

impl ManualAlarm {
    pub(in crate::clock) fn new(clock: ManualClock) -> Self {
        let mut state = clock.0.state.lock();
        state.attached += 1;
        let number = state.attached;
        state.alarms.insert(number, Attached::default());
        drop(state);
        ManualAlarm { clock, number, round: 0 }
    }

    pub(in crate::clock) fn poll_rung(&mut self, cx: &mut Context<'_>) -> bool {
        let state = &mut *self.clock.0.state.lock();
        self.round = state.round;
        let alarm = state.alarms.entry(self.number).or_default();
        alarm.waker = Some(cx.waker().clone());
        let rung = alarm.waits(state.nanos).any(|wait| wait == 0);
        if rung {
            alarm.wakes = [None; 3];
        }
        rung
    }

    pub(in crate::clock) fn arm(&mut self, wakes: [Option<u64>; 3]) {
        let mut state = self.clock.0.state.lock();
        let alarm = state.alarms.entry(self.number).or_default();
        (alarm.wakes, alarm.idle_in) = (wakes, self.round);
        self.clock.0.changed.notify_waiters();
    }
}

impl Drop for ManualAlarm {
    fn drop(&mut self) {
        self.clock.0.state.lock().alarms.remove(&self.number);
        self.clock.0.changed.notify_waiters();
    }
}
