//! What a shutdown leaves.

/// The attempts that a shutdown could not see to their end. None of their jobs is lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Unfinished {
    pub(super) interrupted: usize,
    pub(super) running: usize,
    pub(super) unrecorded: usize,
    has_panicked: bool,
}

impl Unfinished {
    pub(crate) fn after_a_panic() -> Self {
        Unfinished { has_panicked: true, ..Unfinished::default() }
    }

    /// What a job is told that asks for a shutdown, since it cannot wait for itself.
    pub(crate) fn in_a_job() -> Self {
        Unfinished { running: 1, ..Unfinished::default() }
    }

    /// Whether the store's thread had [panicked](crate::durable::StoreError::Panicked). The counts are
    /// then unknown, and whatever was running runs again when its lease is up.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// let jobs = Jobs::builder(&timers, Store::memory()).start().await?;
    /// assert!(!jobs.shutdown_now().await.has_panicked());
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn has_panicked(&self) -> bool {
        self.has_panicked
    }

    /// Attempts that were stopped and handed back. Any replica may start them again at once.
    pub fn interrupted(&self) -> usize {
        self.interrupted
    }

    /// Blocking attempts that have been told to stop and have not returned. Their leases are
    /// renewed until they do, or until the `TimerActor` or the process ends.
    pub fn running(&self) -> usize {
        self.running
    }

    /// Attempts whose end the store could not be told. They run again when their leases are up.
    pub fn unrecorded(&self) -> usize {
        self.unrecorded
    }

    /// Whether every attempt ended and was recorded.
    pub fn is_empty(&self) -> bool {
        *self == Unfinished::default()
    }
}
