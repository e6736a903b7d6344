//! A timerfd for each clock, in one epoll set that tokio watches.
//!
//! The monotonic clock has two. Setting a core's earliest timer makes the kernel program the hardware,
//! which in a VM is a large part of what a wake-up costs. So under load the two take turns, and each is set
//! while the other is still to ring before it.

use std::{
    os::fd::{AsRawFd, RawFd},
    task::{Context, Poll},
    time::{Duration, Instant},
};

use nix::{
    errno::Errno,
    libc,
    sys::{
        epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout},
        time::TimeSpec,
        timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags},
    },
    time::{self, clock_gettime},
};
use tokio::io::{Interest, unix::AsyncFd};

use super::{HISTORY, ThreadPriority};
use crate::{
    error::StartError,
    schedule::{Base, Now, time::saturating_nanos},
};

struct TimerSet(Epoll);

impl AsRawFd for TimerSet {
    fn as_raw_fd(&self) -> RawFd {
        self.0.0.as_raw_fd()
    }
}

struct ClockTimer {
    fd: TimerFd,
    base: Base,
    /// Our time minus the kernel's.
    offset: i128,
    /// What it is set to, unless it is known to have expired.
    armed: Option<u64>,
}

pub(crate) struct SystemAlarm {
    set: AsyncFd<TimerSet>,
    /// The first two are the monotonic clock's.
    timers: Vec<ClockTimer>,
    /// Which of those two rings first.
    leading: usize,
}

fn kernel_time(clock: time::ClockId) -> Option<u64> {
    clock_gettime(clock).ok().map(|time| saturating_nanos(time.into()))
}

pub(super) fn boot_time() -> Option<u64> {
    kernel_time(time::ClockId::CLOCK_BOOTTIME).map(|time| time + saturating_nanos(HISTORY))
}

/// `Instant` is the kernel's monotonic clock but does not show its value. Reading the kernel's
/// second makes each estimate err towards a later alarm, so the largest is both best and safe.
fn monotonic_offset(origin: Instant) -> i128 {
    let estimate = |_| {
        origin.elapsed().as_nanos() as i128
            - i128::from(kernel_time(time::ClockId::CLOCK_MONOTONIC).unwrap_or(0))
    };
    (0..8).map(estimate).max().unwrap_or(0)
}

/// The monotonic clock as of the kernel's last tick, which is several times cheaper to read.
#[derive(Debug, Clone, Copy)]
pub(super) struct CoarseClock {
    /// Our time minus the kernel's, plus the longest tick.
    offset: i64,
}

impl CoarseClock {
    pub(super) fn new(origin: Instant) -> Self {
        const LONGEST_TICK: i128 = 10_000_000;
        CoarseClock { offset: (monotonic_offset(origin) + LONGEST_TICK) as i64 }
    }

    /// The latest that it may now be.
    #[inline]
    pub(super) fn latest_now(self) -> Option<u64> {
        let time = clock_gettime(time::ClockId::CLOCK_MONOTONIC_COARSE).ok()?;
        (time.tv_sec() as u64 * 1_000_000_000 + time.tv_nsec() as u64)
            .checked_add_signed(self.offset)
    }
}

impl SystemAlarm {
    pub(super) fn new(origin: Instant, delays: Base) -> Result<Self, StartError> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)
            .map_err(StartError::os("create an epoll set"))?;
        let monotonic = (Base::Monotonic, ClockId::CLOCK_MONOTONIC, monotonic_offset(origin));
        let mut clocks = vec![monotonic, monotonic, (Base::Wall, ClockId::CLOCK_REALTIME, 0)];
        if delays == Base::Boot {
            clocks.push((Base::Boot, ClockId::CLOCK_BOOTTIME, HISTORY.as_nanos() as i128));
        }
        let mut timers = Vec::new();
        for (base, clock, offset) in clocks {
            let flags = TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC;
            let fd = TimerFd::new(clock, flags).map_err(StartError::os("create a timerfd"))?;
            let event = EpollEvent::new(EpollFlags::EPOLLIN, timers.len() as u64);
            epoll.add(&fd, event).map_err(StartError::os("add a timerfd to the epoll set"))?;
            timers.push(ClockTimer { fd, base, offset, armed: None });
        }
        // SAFETY: `TimerSet` owns its descriptor, always returns that one, and closes it only when the
        // `AsyncFd` drops it, after deregistering.
        let set = unsafe { AsyncFd::register_with_interest(TimerSet(epoll), Interest::READABLE) };
        let set = set
            .map_err(|error| error.into_parts().1)
            .map_err(StartError::os("watch the epoll set"))?;
        Ok(SystemAlarm { set, timers, leading: 0 })
    }

    pub(super) fn poll_rung(&mut self, cx: &mut Context<'_>) -> bool {
        let mut rung = false;
        while let Poll::Ready(Ok(mut ready)) = self.set.poll_read_ready(cx) {
            ready.clear_ready();
            rung = true;
        }
        if rung {
            self.drain();
        }
        rung
    }

    /// tokio's watch is edge-triggered, so the set must stop being readable before it can ring
    /// again. Setting a timerfd clears it, so with only the monotonic clock in use, which is usual, the
    /// next `arm` does that and a wake-up costs one system call here in place of three.
    fn drain(&mut self) {
        if self.timers[2..].iter().all(|timer| timer.armed.is_none()) {
            // No time is 0, so the next `arm` sees a change.
            self.timers[self.leading].armed = Some(0);
            return;
        }
        let mut events = [EpollEvent::empty(); 4];
        let ready = self.set.get_ref().0.wait(&mut events, EpollTimeout::ZERO).unwrap_or(0);
        for event in &events[..ready] {
            let timer = &mut self.timers[event.data() as usize];
            // ECANCELED means that the wall clock was set. The answer is the same as to an expiry:
            // look at the clock, and arm again.
            let _ = nix::unistd::read(&timer.fd, &mut [0; 8]);
            timer.armed = Some(0);
        }
    }

    pub(super) fn arm(
        &mut self,
        wakes: [Option<u64>; 3],
        following: Option<u64>,
        _: &Now,
        cx: &mut Context<'_>,
    ) {
        let next = wakes[Base::Monotonic as usize];
        self.leading = usize::from(next.is_some() && self.timers[1].armed == next);
        for (index, timer) in self.timers.iter_mut().enumerate() {
            let wake =
                if index == 1 - self.leading { following } else { wakes[timer.base as usize] };
            if wake != timer.armed {
                match timer.set(wake) {
                    // A set wall clock is reported here too, and the timer is armed all the same.
                    Ok(()) | Err(Errno::ECANCELED) => timer.armed = wake,
                    Err(error) => {
                        tracing::error!(%error, "could not set a timerfd; trying again");
                        cx.waker().wake_by_ref();
                    }
                }
            }
        }
    }
}

impl ClockTimer {
    fn set(&self, wake: Option<u64>) -> nix::Result<()> {
        let Some(wake) = wake else { return self.fd.unset() };
        // Zero would disarm it.
        let at = (i128::from(wake) - self.offset).clamp(1, i64::MAX.into()) as u64;
        let mut flags = TimerSetTimeFlags::TFD_TIMER_ABSTIME;
        flags.set(TimerSetTimeFlags::TFD_TIMER_CANCEL_ON_SET, self.base == Base::Wall);
        self.fd.set(Expiration::OneShot(TimeSpec::from(Duration::from_nanos(at))), flags)
    }
}

/// Sets the calling thread's priority.
pub(super) fn set_priority(priority: ThreadPriority) -> Result<(), StartError> {
    let result = match priority {
        ThreadPriority::Nice(nice) => {
            // SAFETY: the call takes no pointers. On Linux, process 0 is the calling thread.
            Errno::result(unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, nice.into()) })
                .map(drop)
        }
        ThreadPriority::Realtime(level) => {
            // SAFETY: `sched_param` is plain integers, for which zero is valid, and it outlives the
            // call, which only reads it.
            let error = unsafe {
                let mut parameters: libc::sched_param = std::mem::zeroed();
                parameters.sched_priority = level.into();
                libc::pthread_setschedparam(libc::pthread_self(), libc::SCHED_FIFO, &parameters)
            };
            if error == 0 { Ok(()) } else { Err(Errno::from_raw(error)) }
        }
    };
    result.map_err(StartError::os("set the thread's priority"))
}
