//! Waiting for the actor: one resettable wake-up, an actor's own timers on top of it, streams, and
//! the callbacks behind pools and stored jobs.

mod actor_timers;
mod callback;
mod stream;
mod wakeup;

pub use actor_timers::{ActorTimers, Keyed};
pub(crate) use callback::Callback;
pub use stream::Fires;
pub(crate) use wakeup::Wakeup;
