//! Stored jobs, through the public API.
//!
//! `suite` runs against both stores on the manual clock. `processes`, `reminders` and `soak`
//! start, kill and freeze real processes, in real time. The PostgreSQL tests start their own servers.

/// Makes a test for each store out of each `async fn(Kind)`.
macro_rules! on_both_stores {
    ($($test:ident),* $(,)?) => {
        on_both_stores!(sqlite, Sqlite: $($test),*);
        on_both_stores!(postgres, Postgres: $($test),*);
    };
    ($module:ident, $kind:ident: $($test:ident),*) => {
        mod $module {
            $(#[actix::test]
            async fn $test() {
                super::$test($crate::place::Kind::$kind).await;
            })*
        }
    };
}

mod backups;
mod batches;
mod beside_psql;
mod certificates;
mod child;
mod claim_cost;
mod connecting;
mod contention;
mod credentials;
mod deployed;
mod endings;
mod enqueue;
mod exactly_once;
mod guest;
mod inbox;
mod lost_answers;
mod migrations;
mod old_formats;
mod orders;
mod parity;
mod place;
mod postgres;
mod processes;
mod quiet;
mod released;
mod reminders;
mod resources;
mod server;
mod soak;
mod sqlite;
mod suite;
mod tls;
mod trail;
mod webhooks;
mod workflows;
mod world;
