//! The numbered migrations, each of which takes a store to the format of that number.
//!
//! A store's table `migrations`, its *ledger*, lists those that it has had. A build reads only its own
//! format, so `start` applies all that are missing, in one transaction. A new store gets them all.
//!
//! To change the format, or to mend a SQL function, add a migration for each database. What a released
//! one does to a store must not change. Old spellings in the JSON columns are rewritten here too, so that
//! no other code has to know them.

use std::time::Instant;

use crate::durable::error::StoreError;

/// The format that this build reads and writes.
pub(super) const FORMAT: u32 = 3;

/// A line that begins with this begins a step of a migration, and says what the step does.
const STEP: &str = "-- Step: ";

/// The SQL of one database.
pub(super) struct Migrations {
    /// Creates the ledger. If an earlier release made the store, it enters the migrations that it has had.
    pub(super) ledger: &'static str,
    numbered: [&'static str; FORMAT as usize],
}

#[cfg(feature = "postgres")]
pub(super) const POSTGRES: Migrations = Migrations {
    ledger: include_str!("postgres/ledger.sql"),
    numbered: [
        include_str!("postgres/1.sql"),
        include_str!("postgres/2.sql"),
        concat!(
            include_str!("postgres/3.sql"),
            include_str!("postgres/3_inbox.sql"),
            include_str!("postgres/3_grants.sql")
        ),
    ],
};

#[cfg(feature = "sqlite")]
pub(super) const SQLITE: Migrations = Migrations {
    ledger: include_str!("sqlite/ledger.sql"),
    numbered: [
        include_str!("sqlite/1.sql"),
        include_str!("sqlite/2.sql"),
        concat!(include_str!("sqlite/3.sql"), include_str!("sqlite/3_inbox.sql")),
    ],
};

impl Migrations {
    /// The number and the SQL of each migration that a store of this format lacks.
    pub(super) fn after(&self, format: u32) -> impl Iterator<Item = (u32, &'static str)> + use<> {
        (1..).zip(self.numbered).skip(format as usize)
    }
}

/// What each step of a migration does, and its statements.
pub(super) fn steps(migration: &str) -> impl Iterator<Item = (&str, &str)> {
    migration.split(STEP).skip(1).filter_map(|step| step.split_once('\n'))
}

/// For a store that may not be created or migrated.
pub(super) fn check_migrated(format: u32) -> Result<(), StoreError> {
    match format {
        0 => Err(StoreError::NotMigrated("the database has no store".into())),
        1..FORMAT => Err(StoreError::NotMigrated(format!(
            "it has format {format}, and this build reads {FORMAT}"
        ))),
        _ => Ok(()),
    }
}

pub(super) fn check_format(found: u32) -> Result<(), StoreError> {
    match found {
        FORMAT => Ok(()),
        _ if found > FORMAT => Err(StoreError::NewerSchema { found, known: FORMAT }),
        _ => Err(StoreError::NotMigrated(format!("it has format {found}, and not {FORMAT}"))),
    }
}

/// Logs the progress of a migration. A new store has nothing to report.
pub(super) struct MigrationLog {
    from: u32,
    began: Instant,
}

impl MigrationLog {
    pub(super) fn from_format(from: u32) -> Self {
        MigrationLog { from, began: Instant::now() }
    }

    pub(super) fn step(&self, format: u32, step: &str) {
        if self.from > 0 {
            let elapsed = self.began.elapsed();
            tracing::info!(?elapsed, "migrating the job store to format {format}: {step}");
        }
    }

    pub(super) fn committed(self) {
        if (1..FORMAT).contains(&self.from) {
            let (from, elapsed) = (self.from, self.began.elapsed());
            tracing::info!(?elapsed, "migrated the job store from format {from} to {FORMAT}");
        }
    }
}
