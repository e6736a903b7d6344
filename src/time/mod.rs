//! Sleeps, timeouts and intervals, in place of `tokio::time`. Changing the import is the whole port.
//!
//! ```
//! use actix_chime::time::{Duration, Instant, sleep, timeout};
//!
//! #[tokio::main]
//! async fn main() {
//!     let start = Instant::now();
//!     sleep(Duration::from_micros(300)).await;
//!     assert!(start.elapsed() >= Duration::from_micros(300));
//!     assert!(timeout(Duration::from_millis(1), std::future::pending::<()>()).await.is_err());
//! }
//! ```
//!
//! They need no set-up and cannot fail. A [`TimerActor`](crate::TimerActor) keeps them, and starts on
//! first use:
//!
//! | Called | The actor is |
//! |---|---|
//! | where [`set_default`] has named one | that one |
//! | on an actix arbiter, such as a worker of actix-web | a task of that arbiter |
//! | anywhere else | on one thread that the process shares, which does not keep it from ending |
//!
//! **tokio's `pause` and `advance` do not reach them.** A test gives [`set_default`] an actor on a
//! [`ManualClock`](crate::ManualClock).

mod current;
pub mod error;
mod instant;
mod interval;
mod sleep;
mod timeout;

#[doc(no_inline)]
pub use std::time::Duration;

pub use current::set_default;
pub use instant::Instant;
pub use interval::{Interval, interval, interval_at};
pub use sleep::{Countdown, Sleep, sleep, sleep_until};
pub use timeout::{Timeout, timeout, timeout_at};
#[doc(no_inline)]
pub use tokio::time::MissedTickBehavior;
