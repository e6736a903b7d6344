//! Whether to insert jobs without first looking for their keys.
//!
//! Most applications give each job a new key, and looking for it is a quarter of what storing a job
//! costs (the rows `postgres_store` and `postgres_start` of the benchmark). So after a run of new keys,
//! the next are just inserted. One that exists fails that transaction, which then runs again and looks.
//! That is costly, and the server may log it, so the run that is needed grows steeply.

use parking_lot::Mutex;

const FIRST_RUN: usize = 32;
const LONGEST_RUN: usize = 1 << 20;

pub(super) struct Guess(Mutex<Streak>);

struct Streak {
    length: usize,
    needed: usize,
}

impl Default for Guess {
    fn default() -> Self {
        Guess(Mutex::new(Streak { length: 0, needed: FIRST_RUN }))
    }
}

impl Guess {
    pub(super) fn is_likely(&self) -> bool {
        let streak = self.0.lock();
        streak.length >= streak.needed
    }

    pub(super) fn looked(&self, rows: usize, would_have_held: bool) {
        let mut streak = self.0.lock();
        streak.length = if would_have_held { streak.length + rows } else { 0 };
    }

    pub(super) fn was_wrong(&self) {
        let mut streak = self.0.lock();
        *streak = Streak { length: 0, needed: (32 * streak.needed).min(LONGEST_RUN) };
    }
}
