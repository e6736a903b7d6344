//! Ways to wait: sleeps, timeouts, intervals, streams, an actor's own timers, and the callbacks
//! behind pools and stored jobs. All but streams and callbacks are built on `wakeup`.

mod actor_timers;
mod callback;
mod interval;
mod sleep;
mod stream;
mod timeout;
mod wakeup;

pub use actor_timers::{ActorTimers, Keyed};
pub(crate) use callback::Callback;
pub use interval::Interval;
pub use sleep::Sleep;
pub use stream::Fires;
pub use timeout::{Timeout, TimeoutError};
