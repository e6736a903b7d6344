//! The dashboard, the metrics and the traces. They need chromium, chromedriver, promtool and PostgreSQL.

mod actions;
mod browser;
mod charts;
mod dead_replica;
mod holding_still;
mod http;
mod in_browser;
mod metrics;
mod on_call;
mod pages;
mod readable;
mod recorded;
mod safety;
#[allow(dead_code, reason = "it is shared with the tests of stored jobs")]
#[path = "../durable/server.rs"]
mod server;
mod site;
mod traces;
