//! Trace contexts, and the paths of SQLite files.

use actix_chime::TraceContext;

use crate::{fuzz, harness::Grammar};

#[rustfmt::skip]
const TRACES: Grammar = Grammar(&[
    ("headers", "<parent>\n|<parent>\n<state>|<parent>\n<long><long><long><long><state>"),
    ("parent", "00-<id><id>-<id>-0<0-1>|<01-99>-<id><id>-<id>-ff-more|00-<id><id>-<id>-01"),
    ("id", "<00000000-99999999>5CA1ab1e|<00000000-99999999>deadbeef|0000000000000000"),
    ("long", "<state>,<state>,<state> ,<state>,<state>\t, <state>,<state>,"),
    ("state", "shop=eu|t<1-9>@vendor=<id>|a=<id><id>"),
]);

#[test]
fn trace_contexts() {
    fuzz(TRACES, "headers", 1000, |text| {
        let (parent, state) = text.split_once('\n').unwrap_or((text, ""));
        let Ok(context) = TraceContext::new(parent, state) else { return false };
        assert_eq!(context.traceparent().len(), 55);
        assert!(context.tracestate().len() <= 512 && state.contains(context.tracestate()));
        assert_eq!(TraceContext::new(context.traceparent(), context.tracestate()), Ok(context));
        true
    });
}

/// No file is opened. `Debug` hides exactly the paths that opening would refuse as URLs.
#[cfg(feature = "sqlite")]
#[test]
fn sqlite_paths() {
    #[rustfmt::skip]
    const PATHS: Grammar = Grammar(&[
        ("path", "<file>|<file>|<scheme>:<file>|<scheme>://ann:hunter2@<file>?mode=ro|:memory:"),
        ("scheme", "sqlite|SQLite|file|postgres"),
        ("file", "jobs.db|data/<1-99>/jobs.sqlite|C:\\jobs.db"),
    ]);
    fuzz(PATHS, "path", 1000, |text| {
        let shown = format!("{:?}", actix_chime::durable::Store::sqlite(text));
        let is_path = shown != "Store::sqlite(..)";
        assert!(!is_path || !text.contains("://"), "{shown}");
        is_path
    });
}
