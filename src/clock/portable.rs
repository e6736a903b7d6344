//! The alarm for systems without timerfd: tokio's timer, at its resolution of 1 ms.

use std::{
    pin::Pin,
    task::Context,
    time::{Duration, Instant},
};

use super::ThreadPriority;
use crate::{
    error::StartError,
    schedule::{Base, Now},
};

/// Nothing says when the wall clock is set, so a wall-clock deadline is checked this often.
const WALL_CHECK: Duration = Duration::from_secs(1);
/// tokio's timer reaches about two years ahead.
const FARTHEST: Duration = Duration::from_secs(365 * 86_400);

pub(crate) struct SystemAlarm {
    sleep: Pin<Box<tokio::time::Sleep>>,
    armed: bool,
}

/// There is none here, so every reading is of the precise clock.
#[derive(Debug, Clone, Copy)]
pub(super) struct CoarseClock;

impl CoarseClock {
    pub(super) fn new(_: Instant) -> Self {
        CoarseClock
    }

    pub(super) fn latest_now(self) -> Option<u64> {
        None
    }
}

pub(super) fn boot_time() -> Option<u64> {
    None
}

pub(super) fn set_priority(_: ThreadPriority) -> Result<(), StartError> {
    Err(StartError::Setting("a thread priority needs Linux"))
}

impl SystemAlarm {
    pub(super) fn new(_: Instant, _: Base) -> Result<Self, StartError> {
        Ok(SystemAlarm { sleep: Box::pin(tokio::time::sleep(FARTHEST)), armed: false })
    }

    pub(super) fn poll_rung(&mut self, cx: &mut Context<'_>) -> bool {
        let rung = self.armed && self.sleep.as_mut().poll(cx).is_ready();
        self.armed &= !rung;
        rung
    }

    pub(super) fn arm(
        &mut self,
        wakes: [Option<u64>; 3],
        _following: Option<u64>,
        now: &Now,
        cx: &mut Context<'_>,
    ) {
        let wait = |base: Base, most: Duration| {
            wakes[base as usize]
                .map(|at| Duration::from_nanos(at.saturating_sub(now.on(base))).min(most))
        };
        let wait =
            wait(Base::Monotonic, FARTHEST).into_iter().chain(wait(Base::Wall, WALL_CHECK)).min();
        self.sleep.as_mut().reset((now.instant + wait.unwrap_or(FARTHEST)).into());
        self.armed = wait.is_some();
        if self.armed && self.sleep.as_mut().poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
    }
}
