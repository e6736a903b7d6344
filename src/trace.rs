//! What ties a job's attempts to whatever scheduled it.

use std::{panic::AssertUnwindSafe, sync::Arc};

use tracing::{Id, Level, Span, level_filters::LevelFilter};

use crate::error::Error;

/// The W3C asks everybody to pass on at least this much of a `tracestate`.
const MAX_STATE: usize = 512;

/// A [W3C trace context](https://www.w3.org/TR/trace-context/), which a job can
/// [carry](crate::When::trace_context) to whichever process runs it.
///
/// ```
/// use actix_chime::TraceContext;
///
/// let header = "00-5ca1ab1e5ca1ab1e5ca1ab1e5ca1ab1e-0123456789abcdef-01";
/// let context = TraceContext::new(header, "shop=eu")?;
/// assert_eq!((context.traceparent(), context.tracestate()), (header, "shop=eu"));
/// assert!(TraceContext::new("00-0-0-01", "").is_err());
/// # Ok::<(), actix_chime::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct TraceContext {
    traceparent: String,
    tracestate: String,
}

impl TraceContext {
    /// Takes the values of the two headers. `tracestate` may be empty, and loses whole entries from its
    /// end until it fits in 512 bytes. One that is not printable ASCII is dropped, as the W3C asks, and
    /// the trace goes on. A later version of `traceparent` is read as version 00.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if `traceparent` has another form or an id of all zeros.
    ///
    /// ```
    /// let later = "01-5CA1AB1E5CA1AB1E5CA1AB1E5CA1AB1E-0123456789ABCDEF-01-more";
    /// let context = actix_chime::TraceContext::new(later, "")?;
    /// assert_eq!(context.traceparent(), "00-5ca1ab1e5ca1ab1e5ca1ab1e5ca1ab1e-0123456789abcdef-01");
    /// # Ok::<(), actix_chime::Error>(())
    /// ```
    pub fn new(traceparent: &str, tracestate: &str) -> Result<Self, Error> {
        let text = traceparent.trim().to_ascii_lowercase();
        let parts = Vec::from_iter(text.splitn(5, '-'));
        let is_hex = |(part, length): (&&str, usize)| {
            part.len() == length && part.bytes().all(|it| it.is_ascii_hexdigit())
        };
        let is_whole = parts.len() == 4 || parts.len() == 5 && parts[0] != "00";
        if !is_whole || parts[0] == "ff" || !parts.iter().zip([2, 32, 16, 2]).all(is_hex) {
            return Err(Error::Invalid(
                "a traceparent is 2, 32, 16 and 2 hex digits, joined by dashes",
            ));
        }
        if parts[1..3].iter().any(|id| id.bytes().all(|it| it == b'0')) {
            return Err(Error::Invalid("an id in the traceparent is all zeros"));
        }
        let is_printable = |state: &&str| state.bytes().all(|it| matches!(it, b'\t' | b' '..=b'~'));
        let mut state = Some(tracestate.trim()).filter(is_printable).unwrap_or_default();
        if state.len() > MAX_STATE {
            state = state[..state[..=MAX_STATE].rfind(',').unwrap_or(0)].trim_end();
        }
        let traceparent = format!("00-{}", parts[1..4].join("-"));
        Ok(TraceContext { traceparent, tracestate: state.into() })
    }

    /// The value for a `traceparent` header.
    pub fn traceparent(&self) -> &str {
        &self.traceparent
    }

    /// The value for a `tracestate` header, which may be empty.
    pub fn tracestate(&self) -> &str {
        &self.tracestate
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct TraceLinks {
    pub(crate) context: Option<TraceContext>,
    /// The span that scheduled the job. Holding it would keep a request's span open for as long as
    /// the job waits, so this is only its id.
    pub(crate) caller: Option<Id>,
    /// A span that follows from the caller's and stays open, for subscribers that forget closed ones.
    pub(crate) waiting: Option<Arc<AssertUnwindSafe<Span>>>,
}

/// Whether anybody may see the spans of jobs.
#[inline]
pub(crate) fn spans_are_seen() -> bool {
    Level::INFO <= LevelFilter::current()
}

impl TraceLinks {
    /// Links to the current span, if there is one.
    #[inline]
    pub(crate) fn here() -> Option<Arc<Self>> {
        if spans_are_seen() { Self::to_current_span() } else { None }
    }

    #[cold]
    fn to_current_span() -> Option<Arc<Self>> {
        let caller = Span::current().id()?;
        let waiting = tracing::info_span!(parent: None, "scheduled");
        waiting.follows_from(&caller);
        let waiting = Some(Arc::new(AssertUnwindSafe(waiting)));
        Some(Arc::new(TraceLinks { context: None, caller: Some(caller), waiting }))
    }
}

impl PartialEq for TraceLinks {
    fn eq(&self, other: &Self) -> bool {
        let waiting = |links: &Self| links.waiting.as_ref().map(Arc::as_ptr);
        self.context == other.context
            && self.caller == other.caller
            && waiting(self) == waiting(other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_state_that_is_not_valid_leaves_the_parent() {
        let parent = "00-5ca1ab1e5ca1ab1e5ca1ab1e5ca1ab1e-0123456789abcdef-01";
        for state in ["shop=zürich", "a=1\r\nb=2", "a=\0"] {
            let context = TraceContext::new(parent, state).unwrap();
            assert_eq!((context.traceparent(), context.tracestate()), (parent, ""));
        }
    }

    #[test]
    fn a_state_that_is_cut_has_no_space_at_its_end() {
        let parent = "00-5ca1ab1e5ca1ab1e5ca1ab1e5ca1ab1e-0123456789abcdef-01";
        let context = TraceContext::new(parent, &format!("a=1 ,b={}", "2".repeat(MAX_STATE)));
        assert_eq!(context.unwrap().tracestate(), "a=1");
    }
}
