//! The `TimerActor`'s side of sleeps, timeouts and the other waits.
//!
//! A wait is a cell in a table that every thread can reach. Its owner writes a deadline and a waker
//! there, and only the actor files cells in a wheel. A cell stays filed when its wait is dropped,
//! so the thread's next wait, which is usually due later, is set without telling the actor anything.
//!
//! | File | Job |
//! |---|---|
//! | `cell` | one wait's state, and who may touch it when |
//! | `changes` | how the actor learns of a new or earlier deadline |
//! | `table`, `local` | taking and freeing cells, and counts |
//! | `wheel` | filing cells, and waking them |

mod cell;
mod changes;
mod class;
mod local;
mod sync;
mod table;
mod wheel;

pub(crate) use cell::Due;
pub(crate) use changes::Closed;
pub(crate) use table::{Ticket, WaitTable};
pub(super) use wheel::WaitWheel;
