//! What was promised for each timer, and what happened to it.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Instant,
};

use actix_chime::CancelOutcome;

#[derive(Debug, Default)]
pub struct Ledger {
    /// Tickets that are not dropped yet.
    pub open: AtomicU64,
    pub accepted: AtomicU64,
    pub cancelled: AtomicU64,
    pub runs: AtomicU64,
    pub beats: AtomicU64,
    /// Tells the producers to stop.
    pub closing: AtomicBool,
    /// The scheduler contains panics, so a failed check is written down instead.
    pub faults: Mutex<Vec<String>>,
}

impl Ledger {
    pub fn check(&self, holds: bool, fault: impl FnOnce() -> String) {
        let mut faults = self.faults.lock().unwrap();
        if !holds && faults.len() < 20 {
            faults.push(fault());
        }
    }
}

#[derive(Debug)]
pub struct Story {
    /// The last deadline that the scheduler confirmed.
    pub deadline: Instant,
    pub cancel: Option<CancelOutcome>,
    /// When the steady subscriber, or the pool, got it.
    pub fired: Vec<Instant>,
}

/// The payload. Its story is judged when its last copy is dropped.
pub struct Ticket {
    pub story: Mutex<Story>,
    ledger: Arc<Ledger>,
}

impl Ticket {
    pub fn new(deadline: Instant, ledger: &Arc<Ledger>) -> Arc<Ticket> {
        ledger.open.fetch_add(1, SeqCst);
        let story = Mutex::new(Story { deadline, cancel: None, fired: Vec::new() });
        Arc::new(Ticket { story, ledger: ledger.clone() })
    }

    pub fn fire(&self) {
        self.story.lock().unwrap().fired.push(Instant::now());
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let story = self.story.get_mut().unwrap();
        let allowed = match story.cancel {
            None | Some(CancelOutcome::Gone) => 1..=1,
            Some(CancelOutcome::Cancelled) => 0..=0,
            Some(_) => 0..=1,
        };
        let on_time = story.fired.iter().all(|&at| at >= story.deadline);
        self.ledger.check(on_time && allowed.contains(&story.fired.len()), || format!("{story:?}"));
        self.ledger.open.fetch_sub(1, SeqCst);
    }
}

/// A payload that panics when it is cloned, or else when it is dropped.
pub struct Poison(pub bool);

impl Clone for Poison {
    fn clone(&self) -> Self {
        if self.0 { blow_up() } else { Poison(false) }
    }
}

impl Drop for Poison {
    fn drop(&mut self) {
        if !self.0 && !std::thread::panicking() {
            blow_up();
        }
    }
}

/// Panics without printing.
pub fn blow_up() -> ! {
    std::panic::resume_unwind(Box::new("on purpose"))
}
