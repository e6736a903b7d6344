//! What can be seen from outside: events, log lines, spans, stats and listings.

mod event;
mod listing;
#[cfg(feature = "metrics")]
pub(crate) mod measure;
mod pool_stats;
mod publisher;
mod span;
mod stats;
mod stream;

pub use event::{Event, EventKind};
pub use listing::{Cursor, Page, TimerInfo, TimerState};
pub use pool_stats::PoolStats;
pub(crate) use publisher::Publisher;
pub(crate) use span::AttemptWatch;
pub use stats::{Lateness, Stats, TopicStats};
pub use stream::Events;
