//! The actions that have been previewed, so that a confirmation does what was shown, and does it once.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use serde::Serialize;

use crate::durable::StoreError;

/// The most that are kept, and for how long. One that has gone is previewed again, and is taken only if that shows
/// the same.
const KEPT: usize = 16;
const LIFETIME: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Serialize)]
pub(super) struct Receipt {
    pub(super) said: String,
    /// `None` while it goes on.
    pub(super) changed: Option<u64>,
}

/// It does nothing until it is polled.
pub(super) type Deed = BoxFuture<'static, Result<Receipt, StoreError>>;

struct Previewed {
    token: String,
    at: Instant,
    deed: Shared<Deed>,
}

#[derive(Default)]
pub(super) struct Confirmations(Mutex<VecDeque<Previewed>>);

impl Confirmations {
    /// Keeps a deed under a token, unless that has one already, and returns the one that it has.
    pub(super) fn keep(&self, token: &str, deed: Deed) -> Shared<Deed> {
        let mut all = self.0.lock();
        if let Some(kept) = all.iter().find(|it| it.token == token) {
            return kept.deed.clone();
        }
        let deed = deed.shared();
        all.push_front(Previewed { token: token.into(), at: Instant::now(), deed: deed.clone() });
        all.truncate(KEPT);
        deed
    }

    pub(super) fn find(&self, token: &str) -> Option<Shared<Deed>> {
        let mut all = self.0.lock();
        // One that has failed may be tried again.
        all.retain(|it| it.at.elapsed() < LIFETIME && !it.deed.peek().is_some_and(Result::is_err));
        all.iter().find(|it| it.token == token).map(|it| it.deed.clone())
    }
}
