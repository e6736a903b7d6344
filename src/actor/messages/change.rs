//! Changing one timer.

use super::Subject;
use crate::{
    actor::{Request, TimerActor, TimerContext},
    engine::{CancelOutcome, Change, Target},
    error::Error,
    schedule::Deadline,
};

/// Cancels a timer, and says what it found.
///
/// It removes every fire that has not been sent, and every run and retry that has not started, and
/// frees the timer at once. An id whose timer is gone never touches another.
#[derive(Debug)]
#[must_use = "send it to the TimerActor"]
pub struct Cancel(pub(crate) Target);

/// Moves a timer's next fire later, and never earlier. It is the cheapest change there is.
///
/// A `Duration` means that long from now, not that much later than the old deadline. A fixed rate
/// goes on from the new time. A repeating timer stays on its own clock, and ends if it is moved past
/// its [`until`](crate::When::until).
///
/// ```
/// # use actix_chime::*;
/// # use std::time::Duration;
/// # actix::System::new().block_on(async {
/// # let clock = ManualClock::new();
/// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
/// let (idle, minute) = (Topic::<u64>::new("idle"), Duration::from_secs(60));
/// timers.do_send(Schedule::after(minute).to(&idle, 7).key(7));
/// clock.advance(minute / 2).await;
///
/// timers.do_send(Postpone::key(&idle, 7, minute));
/// let timer = timers.send(Lookup::key(&idle, 7)).await??.unwrap();
/// assert_eq!(timer.remaining(), Some(minute));
/// # Ok::<(), Error>(()) }).unwrap();
/// ```
///
/// # Errors
///
/// [`Error::Gone`] if there is no such timer or its last fire has been sent, [`Error::KeyType`], and
/// [`Error::Overflow`] for a time too far ahead.
#[derive(Debug)]
#[must_use = "send it to the TimerActor"]
pub struct Postpone(Target, Deadline);

/// Moves a timer's next fire, earlier or later. It keeps its id, key and payload. A fixed rate goes
/// on from the new time, and a cron schedule with its next occurrence after it.
///
/// # Errors
///
/// As for [`Postpone`].
#[derive(Debug)]
#[must_use = "send it to the TimerActor"]
pub struct Reschedule(Target, Deadline);

/// Stops a timer's clock until a [`Resume`], keeping the time that remains.
///
/// A wall-clock deadline or a cron schedule keeps its times instead, and what passes meanwhile is
/// late. Pausing twice is harmless.
///
/// # Errors
///
/// [`Error::Gone`] if there is no such timer or its last fire has been sent, and [`Error::KeyType`].
#[derive(Debug)]
#[must_use = "send it to the TimerActor"]
pub struct Pause(Target);

/// Lets a paused timer go on. It does nothing to one that is not paused.
///
/// # Errors
///
/// [`Error::Gone`] if there is no such timer, and [`Error::KeyType`].
#[derive(Debug)]
#[must_use = "send it to the TimerActor"]
pub struct Resume(Target);

by_id_or_key!(Cancel);
by_id_or_key!(Postpone, until);
by_id_or_key!(Reschedule, to);
by_id_or_key!(Pause);
by_id_or_key!(Resume);

answers! {
    Cancel => CancelOutcome;
    Postpone => Result<(), Error>;
    Reschedule => Result<(), Error>;
    Pause => Result<(), Error>;
    Resume => Result<(), Error>;
}

impl Request for Cancel {
    #[inline]
    fn hint(&self, actor: &mut TimerActor) {
        actor.engine.hint(&self.0, true);
    }

    #[inline]
    fn apply(self, actor: &mut TimerActor, _: &mut TimerContext) -> CancelOutcome {
        actor.engine.cancel(&self.0).unwrap_or_else(|error| match error {
            Error::KeyType(_) => {
                // Most callers do not look at the outcome, even if they wait for it.
                actor.engine.count_refusal();
                actor.publish_refusal(&error, subject(&self.0));
                CancelOutcome::WrongKeyType
            }
            _ => CancelOutcome::Gone,
        })
    }
}

macro_rules! changes {
    ($($message:ident, removes: $removes:literal, |$this:ident| $change:expr;)*) => {
        $(impl Request for $message {
            #[inline]
            fn hint(&self, actor: &mut TimerActor) {
                actor.engine.hint(&self.0, $removes);
            }

            #[inline]
            fn apply(self, actor: &mut TimerActor, ctx: &mut TimerContext) -> Self::Result {
                let $this = &self;
                actor.change(&self.0, $change, ctx, |result| result)
            }

            #[inline]
            fn apply_then(self, actor: &mut TimerActor, ctx: &mut TimerContext, answer: impl FnOnce(Self::Result)) {
                let $this = &self;
                actor.change(&self.0, $change, ctx, answer)
            }
        })*
    };
}

changes! {
    Postpone, removes: false, |message| Change::Postpone(message.1);
    Reschedule, removes: true, |message| Change::Reschedule(message.1);
    Pause, removes: true, |_message| Change::Pause;
    Resume, removes: false, |_message| Change::Resume;
}

impl TimerActor {
    #[inline(always)]
    fn change<R>(
        &mut self,
        target: &Target,
        change: Change,
        ctx: &TimerContext,
        answer: impl FnOnce(Result<(), Error>) -> R,
    ) -> R {
        let error = match ctx.stopping {
            true => Error::ShutDown,
            false => match self.engine.change(target, change, &ctx.now) {
                Ok(()) => return answer(Ok(())),
                Err(error) => error,
            },
        };
        // Losing a race with the fire is part of normal life, and not worth a report.
        if error != Error::Gone {
            self.refuse_change(target, &error, ctx);
        }
        answer(Err(error))
    }

    #[cold]
    fn refuse_change(&mut self, target: &Target, error: &Error, ctx: &TimerContext) {
        self.engine.count_refusal();
        self.refused(ctx, error, subject(target));
    }
}

fn subject(target: &Target) -> Subject<'_> {
    match target {
        Target::Id(id) => (None, Some(*id), None),
        Target::Key(scope, key) => (scope.topic(), None, Some(key)),
    }
}
