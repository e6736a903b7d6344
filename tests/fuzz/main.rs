//! Damaged input for each public parser. None may panic, hang or take much memory, and what one
//! accepts must work.

mod calendars;
#[cfg(feature = "serde")]
mod config;
#[cfg(all(feature = "dashboard", feature = "sqlite"))]
mod cursors;
mod grammar;
mod harness;
mod memory;
mod names;

/// Also bounds the memory that each text takes.
fn fuzz(grammar: harness::Grammar, start: &str, usual: u64, mut check: impl FnMut(&str) -> bool) {
    harness::fuzz(grammar, start, usual, |text| {
        let (is_accepted, bytes) = memory::peak(|| check(text));
        assert!(bytes < (16 << 20) + 200 * text.len(), "it took {bytes} bytes");
        is_accepted
    });
}
