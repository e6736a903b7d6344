//! Whether to store jobs without first looking for their keys.
//!
//! Most applications give each job a new key, and looking for it is a quarter of what storing it
//! costs (the rows `postgres_store` and `postgres_start` of the benchmark). So after a run of new
//! keys, jobs are just inserted. A key that is there fails that transaction, which then runs again
//! and looks. The server logs each such failure, so the run that is needed grows steeply.

use parking_lot::Mutex;

const FIRST_RUN: usize = 32;
const LONGEST_RUN: usize = 1 << 20;

pub(super) struct NewKeys(Mutex<Streak>);

struct Streak {
    length: usize,
    needed: usize,
}

impl Default for NewKeys {
    fn default() -> Self {
        NewKeys(Mutex::new(Streak { length: 0, needed: FIRST_RUN }))
    }
}

impl NewKeys {
    pub(super) fn are_likely(&self) -> bool {
        let streak = self.0.lock();
        streak.length >= streak.needed
    }

    pub(super) fn looked(&self, keys: usize, were_new: bool) {
        let mut streak = self.0.lock();
        streak.length = if were_new { streak.length + keys } else { 0 };
    }

    pub(super) fn guessed_wrong(&self) {
        let mut streak = self.0.lock();
        *streak = Streak { length: 0, needed: (32 * streak.needed).min(LONGEST_RUN) };
    }
}
