//! What the pages and the sampler share.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{access::Access, token::Token, trend::Trend};
#[cfg(any(feature = "sqlite", feature = "postgres"))]
use super::{confirmations::Confirmations, survey::Surveyor};
use crate::{actor::Timers, observe::PoolStats};

pub(super) type ReadPool = Box<dyn Fn() -> PoolStats + Send + Sync>;

pub(super) struct DashboardState {
    pub(super) timers: Timers,
    pub(super) access: Access,
    /// What a request must show, for `Access::loopback`.
    pub(super) token: Option<&'static Token>,
    pub(super) pools: Vec<(String, ReadPool)>,
    /// Of this process's timers and pools.
    pub(super) trend: Mutex<Trend>,
    /// Held while a pattern or a rule is tried.
    pub(super) trial_turn: Arc<tokio::sync::Mutex<()>>,
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(super) store: Option<Surveyor>,
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(super) shows_payloads: bool,
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(super) confirmations: Confirmations,
}

impl DashboardState {
    pub(super) fn has_store(&self) -> bool {
        #[cfg(any(feature = "sqlite", feature = "postgres"))]
        if self.store.is_some() {
            return true;
        }
        false
    }
}
