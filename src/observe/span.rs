//! The `tracing` span that an attempt runs in, and its place in the metrics.

use std::time::Duration;

use tracing::{Span, field::Empty};

#[cfg(feature = "metrics")]
use super::measure;
use crate::{
    id::{Key, TimerId},
    trace::{TraceLinks, spans_are_seen},
};

/// It lasts as long as the attempt.
pub(crate) struct AttemptWatch {
    pub(crate) span: Span,
    #[cfg(feature = "metrics")]
    _timer: Option<measure::AttemptTimer>,
}

impl AttemptWatch {
    /// Even a disabled span would show in `pool_jobs`, so none is made unless this holds.
    #[inline]
    pub(crate) fn is_wanted() -> bool {
        #[cfg(feature = "metrics")]
        if measure::is_on() {
            return true;
        }
        spans_are_seen()
    }

    /// `stored` is the name and key of a stored job.
    pub(crate) fn new(
        topic: &str,
        timer: TimerId,
        attempt: u32,
        stored: Option<(&str, &Key)>,
        links: Option<&TraceLinks>,
        #[cfg_attr(not(feature = "metrics"), expect(unused))] late: impl FnOnce() -> Duration,
    ) -> Self {
        let span = tracing::info_span!(
            "job", topic, timer = %timer, attempt, name = Empty, key = Empty, traceparent = Empty
        );
        if let Some((name, key)) = stored {
            span.record("name", name).record("key", tracing::field::debug(key));
        }
        if let Some(TraceLinks { context, caller, waiting }) = links {
            span.follows_from(caller.clone()).follows_from(waiting.as_ref().and_then(|it| it.id()));
            span.record("traceparent", context.as_ref().map(|it| it.traceparent()));
        }
        AttemptWatch {
            span,
            // A stored job is measured under its name, when its outcome is committed.
            #[cfg(feature = "metrics")]
            _timer: (stored.is_none() && measure::is_on())
                .then(|| measure::AttemptTimer::start(topic, (attempt == 1).then(late))),
        }
    }
}
