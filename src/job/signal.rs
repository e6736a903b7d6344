//! How an attempt is told to stop.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use tokio::sync::Notify;

#[derive(Debug, Default)]
pub(crate) struct CancelSignal {
    is_set: AtomicBool,
    waiters: Notify,
}

impl CancelSignal {
    pub(crate) fn set(&self) {
        self.is_set.store(true, Ordering::SeqCst);
        self.waiters.notify_waiters();
    }

    /// For the next attempt, once nothing of the last one refers to it.
    #[inline]
    pub(crate) fn reset(&self) {
        self.is_set.store(false, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn is_set(&self) -> bool {
        self.is_set.load(Ordering::SeqCst)
    }

    pub(crate) async fn wait(self: Arc<Self>) {
        // It hears `notify_waiters` from when it is made, even before its first poll.
        let told = self.waiters.notified();
        if !self.is_set() {
            told.await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_wait_ends_whether_the_signal_is_set_before_or_after() {
        let signal = Arc::<CancelSignal>::default();
        signal.set();
        assert_eq!(signal.clone().wait().now_or_never(), Some(()));
        signal.reset();
        let mut wait = Box::pin(signal.clone().wait());
        assert_eq!(wait.as_mut().now_or_never(), None);
        signal.set();
        assert_eq!(wait.now_or_never(), Some(()));
    }
}
