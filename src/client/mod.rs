//! Ways to wait that are built on the actor's messages: futures, streams and an actor's own timers.

mod own;
mod own_table;
mod sleep;
mod stream;

pub use own::{ActorTimers, Keyed};
pub use sleep::{Sleep, Timeout, TimeoutError};
pub use stream::Fires;
