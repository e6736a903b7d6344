//! A timer's fires as a `Stream`.
//!
//! Unlike the other waits it is a timer of the engine, because messages can change it by its id.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use futures::{Stream, stream::FusedStream};
use parking_lot::Mutex;
use smallbox::smallbox;

use crate::{
    actor::{Address, Cancel, DirectPayload, Fired, Header, Probe, Reader, Timers},
    engine::{KeySpace, Sent, Target},
    error::Error,
    id::{Key, TimerId},
    panic::contain,
    schedule::{Cadence, Missed, Options, When},
};

impl Timers {
    /// Sets a timer and returns its fires. The stream ends with the timer or the actor, and
    /// dropping it cancels the timer.
    ///
    /// While nobody takes them, one fire waits and the rest are folded into the next. With
    /// [`Missed::Restart`], [`Missed::SkipAfter`] or [`When::one_at_a_time`] none waits: the policy is
    /// applied when the stream is next polled. A fixed delay counts from when the next fire is
    /// asked for.
    ///
    /// A `Postpone`, `Reschedule`, `Pause` or `Cancel` that succeeds also takes back the fires that
    /// nobody has taken. The next one counts them as missed.
    ///
    /// ```
    /// # use actix_chime::*;
    /// # use futures::StreamExt;
    /// # use std::time::Duration;
    /// # actix::System::new().block_on(async {
    /// # let timers = TimerActor::builder().start().unwrap();
    /// let beats = timers.stream(Schedule::every(Duration::from_millis(1)).limit(3)).await?;
    /// assert_eq!(beats.count().await, 3);
    /// # Ok::<(), Error>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Schedule`](crate::Schedule).
    pub async fn stream<K>(&self, mut when: When<K>) -> Result<Fires, Error> {
        let options = when.plan.options.as_mut().map(|options| {
            let is_strict = matches!(options.missed, Missed::Restart | Missed::SkipAfter(_));
            options.one_at_a_time = match options.missed {
                Missed::Burst(_) => false,
                _ => options.one_at_a_time || is_strict,
            };
            options.clone()
        });
        // This exists before the timer does, so that dropping this future cancels it too.
        let owner = CancelOnDrop { timers: self.clone(), handover: Arc::default() };
        let stream = Box::new(StreamSender(owner.handover.clone()));
        // It is the only timer of its receiver, so any key will do.
        let id = self.send(when.for_stream(stream).key(())).await??;
        Ok(Fires { id, owner, has_ended: false, taken: None, options, patience: Duration::ZERO })
    }
}

/// The stream of [`Timers::stream`].
#[must_use = "dropping the stream cancels its timer"]
pub struct Fires {
    id: TimerId,
    // The timer is cancelled before the last fire is released, so that no other follows.
    owner: CancelOnDrop,
    has_ended: bool,
    /// The last fire of a fixed delay, which the consumer is working on.
    taken: Option<Header>,
    options: Option<Box<Options>>,
    /// It grows while every fire is overtaken by the next on its way here, so that one gets through.
    patience: Duration,
}

impl Fires {
    /// The timer's id, with which it can be postponed, rescheduled or paused.
    pub fn id(&self) -> TimerId {
        self.id
    }

    /// Whether the timer's policy would not have sent this fire, had it been due only now.
    fn is_stale(&mut self, fired: &Fired<()>) -> bool {
        let Some(options) = self.options.as_ref().filter(|it| it.one_at_a_time) else {
            return false;
        };
        let late = self.owner.timers.now().saturating_duration_since(fired.due());
        let late = late.saturating_sub(options.jitter);
        let until_next = match (&options.cadence, fired.due_time()) {
            (Cadence::Rate(period), _) => Some(*period),
            (Cadence::Calendar(calendar), Some(due)) => {
                calendar.next_after(due).map(|next| next.duration_since(due).unsigned_abs())
            }
            _ => None,
        };
        if matches!(options.missed, Missed::SkipAfter(grace) if late > grace) {
            return true;
        }
        let is_overtaken = until_next.is_some_and(|next| late >= next + self.patience);
        self.patience = match is_overtaken {
            true => (2 * self.patience).max(Duration::from_millis(1)),
            false => Duration::ZERO,
        };
        is_overtaken
    }
}

impl Stream for Fires {
    type Item = Fired<()>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Fired<()>>> {
        let follower = self.owner.timers.clock().follow(cx.waker());
        let cx = &mut Context::from_waker(follower.as_ref().unwrap_or(cx.waker()));
        self.taken.take().into_iter().for_each(|mut header| header.release(true));
        while let Some(header) = ready!(self.owner.handover.poll(cx)) {
            let mut fired = Fired::new(header, ());
            if self.is_stale(&fired) {
                fired.header.hand_back();
                continue;
            }
            // Not when it is dropped: keeping an item must not stall the stream.
            match self.options.as_ref().map(|options| &options.cadence) {
                Some(Cadence::Delay(_)) => self.taken = Some(fired.header.take_answer()),
                _ => fired.header.release(true),
            }
            return Poll::Ready(Some(fired));
        }
        self.has_ended = true;
        Poll::Ready(None)
    }
}

impl FusedStream for Fires {
    fn is_terminated(&self) -> bool {
        self.has_ended
    }
}

impl fmt::Debug for Fires {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Fires").field(&self.id).finish()
    }
}

/// Where a fire waits to be taken. A stream has one outstanding at most.
#[derive(Default)]
struct Handover(Mutex<HandoverState>);

#[derive(Default)]
struct HandoverState {
    header: Option<Header>,
    consumer: Option<Waker>,
    /// The timer is gone.
    is_closed: bool,
}

impl Handover {
    /// The timer shares this allocation, so no other receiver has its address meanwhile.
    fn identity(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    fn poll(&self, cx: &Context<'_>) -> Poll<Option<Header>> {
        let mut state = self.0.lock();
        if state.header.is_some() || state.is_closed {
            return Poll::Ready(state.header.take());
        }
        let _replaced = state.consumer.replace(cx.waker().clone());
        // Dropping a waker may run users' code.
        drop(state);
        Poll::Pending
    }

    /// Makes a change, and wakes the consumer.
    fn change<R>(&self, change: impl FnOnce(&mut HandoverState) -> R) -> R {
        let mut state = self.0.lock();
        let (result, consumer) = (change(&mut state), state.consumer.take());
        drop(state);
        let _ = contain(|| consumer.map(Waker::wake));
        result
    }
}

struct CancelOnDrop {
    timers: Timers,
    handover: Arc<Handover>,
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        let scope = KeySpace::Receiver(self.handover.identity());
        // The cancel also takes back a fire that is waiting.
        self.timers.do_send(Cancel(Target::Key(scope, Key::new(()))));
    }
}

struct StreamSender(Arc<Handover>);

impl Drop for StreamSender {
    fn drop(&mut self) {
        self.0.change(|state| state.is_closed = true);
    }
}

impl Address<()> for StreamSender {
    fn identity(&self) -> usize {
        self.0.identity()
    }

    fn reader(&self) -> Reader {
        Reader::Stream
    }

    fn probe(&self) -> Probe {
        smallbox!(|| true)
    }

    fn with_payload(self: Box<Self>, (): ()) -> Box<dyn DirectPayload> {
        self
    }
}

impl DirectPayload for StreamSender {
    fn deliver(&mut self, header: &mut dyn FnMut() -> Header, _: bool) -> Sent {
        let header = header();
        self.0.change(|state| state.header.replace(header));
        Ok(())
    }

    fn recall(&mut self) -> bool {
        let header = self.0.0.lock().header.take();
        header.is_some()
    }
}
