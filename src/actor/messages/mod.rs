//! One struct for each message of the `TimerActor`.

/// Declares what a message answers.
macro_rules! answers {
    ($($message:ident $(<$parameter:ident>)? => $result:ty;)*) => {
        $(impl$(<$parameter: Send + 'static>)? actix::Message for $message$(<$parameter>)? {
            type Result = $result;
        })*
    };
}

/// Gives a message that is only a `Target` its two constructors.
macro_rules! by_id_or_key {
    ($message:ident $(, $argument:ident)?) => {
        impl $message {
            /// For the timer with this id.
            pub fn new(id: crate::id::TimerId $(, $argument: impl Into<crate::schedule::Deadline>)?) -> Self {
                $message(crate::engine::Target::Id(id) $(, $argument.into())?)
            }

            /// For the timer with this key, of a topic or of the actor that a direct timer goes to.
            pub fn key(scope: &impl crate::actor::KeyScope, key: impl crate::id::TimerKey $(, $argument: impl Into<crate::schedule::Deadline>)?) -> Self {
                $message(crate::engine::Target::Key(scope.scope().0, crate::id::Key::new(key)) $(, $argument.into())?)
            }
        }
    };
}

mod batch;
mod cancel_many;
mod change;
mod control;
mod inspect;
mod schedule;
mod submit;
mod topics;

pub use batch::{Batch, Batchable};
pub use cancel_many::{CancelActor, CancelGroup};
pub use change::{Cancel, Pause, Postpone, Reschedule, Resume};
pub(super) use control::TickAt;
pub use control::{Shutdown, SubscribeEvents, Tick};
pub use inspect::{GetStats, List, Lookup, LookupKey};
pub use schedule::Schedule;
pub use topics::{CancelTopic, PauseTopic, ResumeTopic, Subscribe, Unsubscribe};

use super::{TimerActor, TimerContext};
use crate::{
    error::Error,
    id::{Key, Name, TimerId},
    observe::{Event, EventKind},
};

impl TimerContext {
    pub(crate) fn running(&self) -> Result<(), Error> {
        if self.stopping { Err(Error::ShutDown) } else { Ok(()) }
    }
}

/// What a refused request was about: its topic, its timer and its key.
type Subject<'a> = (Option<&'a Name>, Option<TimerId>, Option<&'a Key>);

impl TimerActor {
    /// Reports a refusal that its sender will not hear.
    #[cold]
    fn refused(&self, ctx: &TimerContext, error: &Error, subject: Subject<'_>) {
        if !ctx.awaited {
            self.publish_refusal(error, subject);
        }
    }

    #[cold]
    fn publish_refusal(&self, error: &Error, (topic, timer, key): Subject<'_>) {
        let (kind, key) = (EventKind::Refused(error.clone()), key.and_then(Key::try_clone));
        self.events.publish(Event::new(kind, topic.cloned(), timer, key));
    }
}
