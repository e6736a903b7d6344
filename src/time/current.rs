//! Which `TimerActor` serves the functions that take no handle.
//!
//! Each thread remembers its last choice. That holds until an actor is named or forgotten anywhere,
//! or the thread enters another runtime.

use std::{
    cell::RefCell,
    future::pending,
    sync::atomic::{
        AtomicU64,
        Ordering::{Acquire, Release},
    },
};

use actix::{Arbiter, System};
use parking_lot::Mutex;
use tokio::runtime::{Handle, Id, RuntimeFlavor};

use crate::{
    actor::Timers,
    clock::{Clock, started_from},
    error::Error,
};

/// An actor that was named, and where.
struct DefaultActor {
    runtime: Id,
    system: Option<usize>,
    timers: Timers,
}

static DEFAULTS: Mutex<Vec<DefaultActor>> = Mutex::new(Vec::new());
/// How often `DEFAULTS` has changed.
static VERSION: AtomicU64 = AtomicU64::new(0);

/// What a choice was made for.
#[derive(Clone, Copy)]
struct Validity {
    version: u64,
    /// `None` if it holds in any runtime, and otherwise the one that the thread was in, if any.
    only_in: Option<Option<Id>>,
}

struct Remembered<T>(RefCell<Option<(Validity, T)>>);

thread_local! {
    static CHOSEN: Remembered<Timers> = const { Remembered(RefCell::new(None)) };
    /// The clock of the actor that is named here, if one is. Reading the time starts no actor.
    static NAMED_CLOCK: Remembered<Option<Clock>> = const { Remembered(RefCell::new(None)) };
    /// The actor that was started on this arbiter.
    static OWN: RefCell<Option<(Id, Timers)>> = const { RefCell::new(None) };
}

/// Names the actor for the functions of this module, in place of one that they would start.
///
/// It holds in the caller's tokio runtime, in every arbiter of the caller's `System`, and in the pools
/// that are started from them, until that runtime ends. So tests that run side by side each have
/// their own. Waits that already exist stay where they are.
///
/// ```
/// use actix_chime::{ManualClock, TimerActor, time::{self, Duration, Instant}};
///
/// # actix::System::new().block_on(async {
/// let (clock, week) = (ManualClock::new(), Duration::from_secs(7 * 86_400));
/// time::set_default(&TimerActor::builder().clock(&clock).start()?)?;
///
/// let (start, sleeper) = (Instant::now(), actix::spawn(time::sleep(week)));
/// clock.advance(week).await;
/// assert!(sleeper.is_finished() && start.elapsed() == week);
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
///
/// # Errors
///
/// [`Error::Invalid`] outside a runtime.
pub fn set_default(timers: &Timers) -> Result<(), Error> {
    let outside =
        |_| Error::Invalid("set_default must be called inside a System or a tokio runtime");
    let handle = Handle::try_current().map_err(outside)?;
    let (runtime, system) = (handle.id(), System::try_current().map(|system| system.id()));
    let mut defaults = DEFAULTS.lock();
    let known = defaults.iter_mut().find(|it| it.runtime == runtime);
    let replaced = known.map(|known| std::mem::replace(&mut known.timers, timers.clone()));
    if replaced.is_none() {
        defaults.push(DefaultActor { runtime, system, timers: timers.clone() });
    }
    VERSION.fetch_add(1, Release);
    drop(defaults);
    if replaced.is_none() {
        let forget = ForgetDefault(runtime);
        handle.spawn(async move {
            let _forget = forget;
            pending::<()>().await;
        });
    }
    Ok(())
}

/// It is dropped with its runtime.
struct ForgetDefault(Id);

impl Drop for ForgetDefault {
    fn drop(&mut self) {
        let forgotten = DEFAULTS.lock().extract_if(.., |it| it.runtime == self.0).next();
        VERSION.fetch_add(1, Release);
        // A handle that this thread remembers would keep the actor running.
        drop((forgotten, CHOSEN.try_with(|chosen| chosen.0.take())));
    }
}

#[inline]
fn this_runtime() -> Option<Id> {
    Some(Handle::try_current().ok()?.id())
}

impl<T> Remembered<T> {
    #[inline]
    fn read<R>(&self, read: impl FnOnce(&T) -> R) -> Option<R> {
        let remembered = self.0.borrow();
        let (Validity { version, only_in }, value) = remembered.as_ref()?;
        (*version == VERSION.load(Acquire) && only_in.is_none_or(|it| it == this_runtime()))
            .then(|| read(value))
    }
}

/// The actor that is named for the calling thread, and how long that answer holds.
fn named() -> (Validity, Option<Timers>) {
    let (runtime, defaults) = (this_runtime(), DEFAULTS.lock());
    let in_runtime = |runtime: Option<Id>| defaults.iter().find(|it| Some(it.runtime) == runtime);
    let in_system = || {
        // Only a runtime shows that the thread is not ending, when actix could no longer be asked.
        let system =
            runtime.filter(|_| !defaults.is_empty()).and_then(|_| System::try_current())?;
        defaults.iter().find(|it| it.system == Some(system.id()))
    };
    let named = in_runtime(runtime).or_else(|| in_runtime(started_from())).or_else(in_system);
    let only_in = (!defaults.is_empty()).then_some(runtime);
    (Validity { version: VERSION.load(Acquire), only_in }, named.map(|it| it.timers.clone()))
}

/// The actor for a wait that is made on this thread now.
#[inline]
pub(super) fn timers() -> Timers {
    CHOSEN.try_with(|chosen| chosen.read(Timers::clone)).ok().flatten().unwrap_or_else(choose)
}

#[cold]
fn choose() -> Timers {
    let (mut validity, named) = named();
    let own = || of_this_arbiter().inspect(|_| validity.only_in = Some(this_runtime()));
    let Some(timers) = named.or_else(own).or_else(|| Timers::shared(&Clock::system())) else {
        return Timers::stopped();
    };
    let timers = timers.for_this_thread();
    drop(CHOSEN.try_with(|chosen| chosen.0.replace(Some((validity, timers.clone())))));
    timers
}

/// A wake-up from another thread costs more than the wait does, so each arbiter has its own actor.
fn of_this_arbiter() -> Option<Timers> {
    let has_one_thread = |it: &Handle| it.runtime_flavor() == RuntimeFlavor::CurrentThread;
    let runtime = Handle::try_current().ok().filter(has_one_thread)?.id();
    let known = OWN.try_with(|own| own.borrow().clone()).ok()?;
    known.filter(|known| known.0 == runtime).map(|known| known.1).or_else(|| {
        let timers = Arbiter::try_current().and_then(|_| Timers::on_this_runtime())?;
        OWN.set(Some((runtime, timers.clone())));
        Some(timers)
    })
}

/// The time on the clock of the actor that [`timers`] would choose.
#[inline]
pub(super) fn now() -> std::time::Instant {
    if VERSION.load(Acquire) == 0 { std::time::Instant::now() } else { now_where_named() }
}

fn now_where_named() -> std::time::Instant {
    let read =
        |clock: &Option<Clock>| clock.as_ref().map_or_else(std::time::Instant::now, Clock::instant);
    NAMED_CLOCK.try_with(|clock| clock.read(read)).ok().flatten().unwrap_or_else(|| {
        let (validity, named) = named();
        let clock = named.map(|timers| timers.clock().clone());
        let now = read(&clock);
        drop(NAMED_CLOCK.try_with(|it| it.0.replace(Some((validity, clock)))));
        now
    })
}
