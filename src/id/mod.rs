//! What timers and topics are called: ids, users' keys and names.

mod integer;
mod key;
mod key_types;
mod name;
mod timer_id;

pub use key::{Key, TimerKey};
pub(crate) use key_types::{KeyType, KeyTypes, Named};
pub(crate) use name::Name;
pub use timer_id::TimerId;
pub(crate) use timer_id::{Issuer, MAX_LANES};
