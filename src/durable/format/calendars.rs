//! Reading the calendars of stored jobs. Many jobs have the same one, and a long one takes milliseconds to
//! read, so each text is read once and remembered for a while.

use std::{
    collections::HashMap,
    sync::LazyLock,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::calendar::{Calendar, CalendarError};

/// All are forgotten once their texts have this many bytes. Each counts as a little more than its text.
const MOST_BYTES: usize = 2 << 20;
const BYTES_OF_ANY: usize = 256;

/// All are forgotten after this long too, so that new rules for a time zone take effect.
const LONGEST: Duration = Duration::from_secs(60);

struct KnownCalendars {
    calendars: HashMap<Box<str>, Calendar>,
    bytes: usize,
    since: Instant,
}

impl KnownCalendars {
    fn new() -> Self {
        KnownCalendars { calendars: HashMap::new(), bytes: 0, since: Instant::now() }
    }
}

static REMEMBERED: LazyLock<Mutex<KnownCalendars>> =
    LazyLock::new(|| Mutex::new(KnownCalendars::new()));

#[cfg(test)]
thread_local! {
    /// How many texts this thread has read.
    static READ: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

pub(super) fn calendar_of(text: &str) -> Result<Calendar, CalendarError> {
    let mut remembered = REMEMBERED.lock();
    if remembered.bytes > MOST_BYTES || remembered.since.elapsed() > LONGEST {
        *remembered = KnownCalendars::new();
    }
    if let Some(calendar) = remembered.calendars.get(text) {
        return Ok(calendar.clone());
    }
    drop(remembered);
    #[cfg(test)]
    READ.set(READ.get() + 1);
    let calendar = Calendar::stored(text)?;
    let mut remembered = REMEMBERED.lock();
    remembered.bytes += text.len() + BYTES_OF_ANY;
    remembered.calendars.insert(text.into(), calendar.clone());
    Ok(calendar)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_texts_are_read_once() {
        for text in ["1 2 3 4 *", "4 3 2 1 *"].repeat(500) {
            assert_eq!(calendar_of(text).unwrap().to_string(), text);
        }
        // All may have been forgotten once on the way.
        assert!((2..=4).contains(&READ.get()), "{}", READ.get());
    }
}
