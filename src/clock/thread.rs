//! Threads of our own, each with an actix `System` so that it can be started from anywhere.

use std::{cell::Cell, future::pending, io, pin::pin, sync::mpsc, thread};

use actix::System;
use futures::{FutureExt, channel::oneshot, future::select};
use tokio::runtime::{Handle, Id};

use super::platform;
use crate::error::StartError;

/// The scheduling priority of a `TimerActor`'s own thread. Linux only.
///
/// Anything above normal needs `CAP_SYS_NICE`, or a raised `RLIMIT_NICE` or `RLIMIT_RTPRIO`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ThreadPriority {
    /// A nice value, from -20 (first) to 19 (last).
    Nice(i8),
    /// A `SCHED_FIFO` priority, from 1 to 99. The thread then runs before all ordinary ones.
    Realtime(u8),
}

/// Each blocking job has a thread, and a pool has up to 10,000 workers. At tokio's default of 512 for
/// a runtime, the others would wait unstarted. Threads are made only as they are needed.
const BLOCKING_THREADS: usize = 16_384;

thread_local! {
    static STARTED_FROM: Cell<Option<Id>> = const { Cell::new(None) };
}

/// On a thread of our own, the application's runtime that started it.
pub(crate) fn started_from() -> Option<Id> {
    STARTED_FROM.get()
}

/// Runs a future on a new thread until it ends, or until the caller's `System`, if it has one,
/// does. `start` runs on the thread; its error is returned here. `finish` gets the future's output
/// once the thread's runtime is gone.
pub(crate) fn spawn_system<F: Future<Output: 'static>>(
    name: String,
    priority: Option<ThreadPriority>,
    start: impl FnOnce() -> Result<F, StartError> + Send + 'static,
    finish: impl FnOnce(F::Output) + Send + 'static,
) -> Result<(), StartError> {
    spawn_under(System::try_current(), name, priority, start, finish)
}

/// As [`spawn_system`], for a thread that outlives the caller's `System`.
pub(crate) fn spawn_detached<F: Future<Output: 'static>>(
    name: &str,
    start: impl FnOnce() -> Result<F, StartError> + Send + 'static,
) -> Result<(), StartError> {
    spawn_under(None, name.into(), None, start, drop)
}

fn spawn_under<F: Future<Output: 'static>>(
    parent: Option<System>,
    name: String,
    priority: Option<ThreadPriority>,
    start: impl FnOnce() -> Result<F, StartError> + Send + 'static,
    finish: impl FnOnce(F::Output) + Send + 'static,
) -> Result<(), StartError> {
    if name.contains('\0') {
        return Err(StartError::Setting("a thread's name cannot contain NUL"));
    }
    if let Some(ThreadPriority::Nice(..-20 | 20..) | ThreadPriority::Realtime(0 | 100..)) = priority
    {
        return Err(StartError::Setting(
            "a nice value is -20 to 19, and a realtime priority 1 to 99",
        ));
    }
    let from = started_from().or_else(|| Some(Handle::try_current().ok()?.id()));
    let parent_ended = ended(parent.as_ref());
    let (report, started) = mpsc::channel();
    let report_error = report.clone();
    let run = move || {
        STARTED_FROM.set(from);
        priority.map_or(Ok(()), platform::set_priority)?;
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().max_blocking_threads(BLOCKING_THREADS).build();
        let runtime = runtime.map_err(StartError::os("create a runtime"))?;
        System::with_tokio_rt(|| runtime).block_on(async {
            // As in actix's own worker threads, `System::current` is the application's.
            parent.into_iter().for_each(System::set_current);
            let future = pin!(start()?.map(Some));
            let _ = report.send(Ok(()));
            Ok(select(future, parent_ended.map(|()| None)).await.factor_first().0)
        })
    };
    let body = move || match run() {
        Ok(output) => output.map_or((), finish),
        Err(error) => _ = report_error.send(Err(error)),
    };
    let thread =
        thread::Builder::new().name(name).spawn(body).map_err(StartError::os("start a thread"))?;
    let died = |_| Err(StartError::os("start a thread")(io::Error::other("it panicked")));
    started.recv().unwrap_or_else(died).inspect_err(|_| _ = thread.join())
}

/// Resolves when a system drops its tasks, and never if there is none. Dropping it ends the task
/// that it leaves there.
fn ended(system: Option<&System>) -> impl Future<Output = ()> + Unpin + use<> {
    let (mut alive, ended) = oneshot::channel::<()>();
    let watch = async move { alive.cancellation().await };
    match system.is_some_and(|system| system.arbiter().spawn(watch)) {
        true => ended.map(drop).left_future(),
        false => pending().right_future(),
    }
}
