//! Where a store is, and opening it.

use std::{fmt, sync::Arc, time::Duration};

#[cfg(feature = "postgres")]
use super::postgres::{self, PostgresConfig};
#[cfg(feature = "sqlite")]
use super::sqlite;

use super::database::Database;
use crate::{actor::Timers, durable::error::StoreError};

/// Where stored jobs live. Nothing is opened until [`start`](crate::durable::JobsBuilder::start).
///
/// Its `Debug` form never shows a URL, which may hold a password.
#[derive(Clone)]
pub struct Store {
    location: Location,
    may_migrate: bool,
}

#[derive(Clone)]
enum Location {
    #[cfg(feature = "sqlite")]
    File(std::path::PathBuf),
    #[cfg(feature = "sqlite")]
    Memory(sqlite::Memory),
    #[cfg(feature = "postgres")]
    Postgres(PostgresConfig),
}

impl Store {
    fn at(location: Location) -> Self {
        Store { location, may_migrate: true }
    }

    /// The store that a setting or an argument names: PostgreSQL for whatever `psql` connects with, and otherwise
    /// a SQLite file. A URL that is mistyped is an error at the start, and does not become a file.
    ///
    /// ```
    /// use actix_chime::durable::Store;
    ///
    /// let kinds = ["jobs.db", " postgres://db/app", "host=db dbname=app"].map(|it| format!("{:?}", Store::from_location(it)));
    /// assert_eq!(kinds, [r#"Store::sqlite("jobs.db")"#, "Store::postgres(..)", "Store::postgres(..)"]);
    /// ```
    #[cfg(all(feature = "sqlite", feature = "postgres"))]
    pub fn from_location(text: &str) -> Self {
        let is_key = |word: &str| {
            word.trim().chars().all(|it| it.is_ascii_alphabetic() || "_'\"".contains(it))
        };
        let is_url =
            ["://", "postgres:", "postgresql:"].iter().any(|it| text.to_lowercase().contains(it))
                || text.split_once('=').is_some_and(|(key, _)| is_key(key));
        if is_url { Store::postgres(text) } else { Store::sqlite(text) }
    }

    /// Has `start` refuse this store with [`StoreError::NotMigrated`] unless it exists and is up to date, and
    /// neither create nor migrate it. That suits a tool.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// let mistyped = Jobs::builder(&timers, Store::sqlite("no-such-jobs.db").existing());
    /// assert!(matches!(mistyped.start().await, Err(StoreError::NotMigrated(_))));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    #[must_use]
    pub fn existing(self) -> Self {
        Store { may_migrate: false, ..self }
    }

    /// A SQLite file, which is created if it does not exist. Its folder must exist.
    ///
    /// The file may be the application's own database: all that is ours there begins with `chime_`, and
    /// the file is put in WAL mode. Processes on one machine can share it. It must not be on a network
    /// file system.
    #[cfg(feature = "sqlite")]
    pub fn sqlite(path: impl Into<std::path::PathBuf>) -> Self {
        Store::at(Location::File(path.into()))
    }

    /// An empty SQLite database in memory, for tests. Its clones are the same store, which lasts as long as
    /// any of them, so a test can restart its [`Jobs`](crate::durable::Jobs) or run several.
    #[cfg(feature = "sqlite")]
    pub fn memory() -> Self {
        Store::at(Location::Memory(sqlite::Memory::default()))
    }

    /// A PostgreSQL database, given as `psql` takes it: a `postgres://` URL, or `key=value` pairs.
    /// Jobs go in its schema `chime`.
    ///
    /// libpq's environment variables and files fill in what it leaves out. The files are read for
    /// each new connection.
    #[cfg(feature = "postgres")]
    pub fn postgres(url: impl Into<String>) -> Self {
        Store::postgres_with(PostgresConfig::from_url(url))
    }

    /// A PostgreSQL database, given part by part, with certificates from memory, or with a callback
    /// for a password that expires.
    ///
    /// ```
    /// use actix_chime::durable::{PostgresConfig, Store};
    ///
    /// let store = Store::postgres_with(PostgresConfig::new().host("db").password("secret"));
    /// assert_eq!(format!("{store:?}"), "Store::postgres(..)");
    /// ```
    #[cfg(feature = "postgres")]
    pub fn postgres_with(config: PostgresConfig) -> Self {
        Store::at(Location::Postgres(config))
    }

    /// The migrations of the PostgreSQL schema as SQL, for a team whose application may not change it.
    ///
    /// Run them in order, as the schema's owner. Each is one transaction, and does nothing to a store that
    /// has had it. The next release only adds to the end.
    ///
    /// ```
    /// let steps = actix_chime::durable::Store::postgres_schema();
    /// assert!(steps[0].contains("CREATE TABLE chime.jobs"));
    /// ```
    #[cfg(feature = "postgres")]
    pub fn postgres_schema() -> Vec<String> {
        postgres::schema_steps()
    }

    /// Connects, and brings the schema up to date.
    pub(crate) async fn open(
        self,
        timers: &Timers,
        timeout: Duration,
    ) -> Result<Arc<dyn Database>, StoreError> {
        Ok(match self.location {
            #[cfg(feature = "sqlite")]
            Location::File(path) if is_url(&path) => {
                return Err(StoreError::setting(
                    "a SQLite store takes a file's path, not a URL; for one in memory, use Store::memory",
                ));
            }
            #[cfg(feature = "sqlite")]
            Location::File(path) => Arc::new(
                sqlite::Sqlite::open(
                    (sqlite::Medium::File(path), self.may_migrate),
                    timers,
                    timeout,
                )
                .await?,
            ),
            #[cfg(feature = "sqlite")]
            Location::Memory(memory) => Arc::new(
                sqlite::Sqlite::open((sqlite::Medium::Memory(memory), true), timers, timeout)
                    .await?,
            ),
            #[cfg(feature = "postgres")]
            Location::Postgres(config) => Arc::new(
                postgres::Postgres::open((config, self.may_migrate), timers, timeout).await?,
            ),
        })
    }
}

/// SQLite's errors quote the path, and a URL that was taken for one may hold a password.
#[cfg(feature = "sqlite")]
fn is_url(path: &std::path::Path) -> bool {
    let text = path.to_string_lossy().trim().to_ascii_lowercase();
    let is_special = ["sqlite:", "file:", ":memory:"].iter().any(|start| text.starts_with(start));
    // A file of such a name that is already there holds somebody's jobs.
    text.contains("://") || is_special && !path.exists()
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.location {
            #[cfg(feature = "sqlite")]
            Location::File(path) if is_url(path) => f.write_str("Store::sqlite(..)"),
            #[cfg(feature = "sqlite")]
            Location::File(path) => write!(f, "Store::sqlite({path:?})"),
            #[cfg(feature = "sqlite")]
            Location::Memory(_) => f.write_str("Store::memory()"),
            #[cfg(feature = "postgres")]
            Location::Postgres(_) => f.write_str("Store::postgres(..)"),
        }
    }
}
