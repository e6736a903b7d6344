//! Opening a file: checking that it is ours before anything is written, and migrating it.

use std::{path::Path, sync::Arc, time::Duration};

use jiff::Timestamp;
use rusqlite::{Connection, OpenFlags, TransactionBehavior, config::DbConfig};

use super::fault::fault;
use crate::durable::{
    error::StoreError,
    format::Micros,
    store::migrations::{FORMAT, MigrationLog, SQLITE, check_format, check_migrated, steps},
};

/// No database is smaller than one page.
const SMALLEST_PAGE: u64 = 512;

/// How long to wait for the lock on a store of an older format, since another process may be migrating it.
const MIGRATION_PATIENCE: Duration = Duration::from_secs(600);

const ADOPT: &str = include_str!("../migrations/sqlite/adopt.sql");
const OLD_REPLICAS: &str = include_str!("../migrations/sqlite/old_replicas.sql");

/// Tokio's mutex is fair, so neither callers nor the runner can starve the other.
pub(super) type SharedConnection = Arc<tokio::sync::Mutex<Connection>>;

pub(super) fn open(path: Option<&Path>) -> Result<Connection, StoreError> {
    let db = match path {
        Some(path) => open_file(path)?,
        None => Connection::open_in_memory().map_err(fault)?,
    };
    db.set_prepared_statement_cache_capacity(128);
    Ok(db)
}

/// Refuses a file that does not hold a store of this format, and leaves it as it is.
pub(super) fn check_exists(path: &Path) -> Result<(), StoreError> {
    if !path.is_file() {
        return Err(StoreError::NotMigrated(format!("there is no file {path:?}")));
    }
    let db =
        Connection::open_with_flags(Path::new(".").join(path), OpenFlags::SQLITE_OPEN_READ_WRITE)
            .map_err(fault)?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).map_err(fault)?;
    check_migrated(identify(&db)?.format)
}

/// How long `migrate` should be tried while the file is locked.
pub(super) fn patience(db: &Connection, call_timeout: Duration) -> Result<Duration, StoreError> {
    let is_old = (1..FORMAT).contains(&identify(db)?.format);
    Ok(if is_old { call_timeout.max(MIGRATION_PATIENCE) } else { call_timeout })
}

/// Applies the migrations that the store lacks, in one transaction. `now` is the store's time.
pub(super) fn migrate(db: &mut Connection, now: Micros) -> Result<(), StoreError> {
    if identify(db)?.format == FORMAT {
        return Ok(());
    }
    let db = db.transaction_with_behavior(TransactionBehavior::Immediate).map_err(fault)?;
    // Another process may have migrated it while this one waited for the lock.
    let Identity { format, has_ledger } = identify(&db)?;
    let (log, execute) =
        (MigrationLog::from_format(format), |sql| db.execute_batch(sql).map_err(fault));
    execute(SQLITE.ledger)?;
    let adopted = if has_ledger { 0 } else { format as usize };
    steps(ADOPT).take(adopted).try_for_each(|(_, sql)| execute(sql))?;
    for (number, migration) in SQLITE.after(format) {
        if number == 3 {
            let times = [Timestamp::now().as_microsecond(), now.0];
            let alive: Option<String> =
                db.query_row(OLD_REPLICAS, times, |row| row.get(0)).map_err(fault)?;
            alive.map_or(Ok(()), |alive| Err(StoreError::old_build(&alive)))?;
        }
        for (step, sql) in steps(migration) {
            log.step(number, step);
            execute(sql)?;
        }
        db.execute("INSERT INTO chime_migrations (number) VALUES (?1)", [number]).map_err(fault)?;
    }
    db.commit().map_err(fault)?;
    log.committed();
    Ok(())
}

/// Before 3.51.3, SQLite can corrupt a file that two connections write and checkpoint at the same
/// moment: <https://sqlite.org/wal.html#walresetbug>. The mend is also in 3.44.6 and 3.50.7.
pub(super) fn has_wal_reset_bug(version: i32) -> bool {
    !matches!(version, 3_044_006..3_045_000 | 3_050_007..3_051_000 | 3_051_003..)
}

fn open_file(path: &Path) -> Result<Connection, StoreError> {
    if path.as_os_str().is_empty() {
        return Err(StoreError::setting("the path is empty"));
    }
    // With a folder in front, `:memory:` and `file:…` are ordinary names.
    let path = Path::new(".").join(path);
    // SQLite would take a file of one byte for an empty one, and overwrite it.
    if path.metadata().is_ok_and(|it| it.is_file() && (1..SMALLEST_PAGE).contains(&it.len())) {
        return Err(StoreError::NotOurs);
    }
    let has_log = path.canonicalize().is_ok_and(|file| {
        let mut log = file.into_os_string();
        log.push("-wal");
        Path::new(&log).exists()
    });
    let flags = OpenFlags::default().difference(OpenFlags::SQLITE_OPEN_URI);
    let db = Connection::open_with_flags(&path, flags).map_err(fault)?;
    db.busy_timeout(Duration::ZERO).map_err(fault)?;

    // Closing would fold a log that someone else left into the file that is being refused.
    let keep_log = |keep| db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, keep);
    keep_log(has_log).map_err(fault)?;
    identify(&db)?;
    keep_log(false).map_err(fault)?;

    let mode: String =
        db.pragma_update_and_check(None, "journal_mode", "wal", |row| row.get(0)).map_err(fault)?;
    if mode != "wal" {
        return Err(StoreError::setting("the file system does not support SQLite's WAL mode"));
    }
    db.execute_batch(
        "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 67108864;",
    )
    .map_err(fault)?;
    Ok(db)
}

struct Identity {
    /// 0 if the database has no store yet.
    format: u32,
    has_ledger: bool,
}

/// Refuses a database that cannot be used. It goes by tables alone, since a dump keeps no pragma and the
/// application may have a use for them.
fn identify(db: &Connection) -> Result<Identity, StoreError> {
    let sql = r"
        SELECT (SELECT encoding = 'UTF-8' FROM pragma_encoding),
            EXISTS (SELECT 1 FROM sqlite_master WHERE name = 'chime_migrations'),
            EXISTS (SELECT 1 FROM sqlite_master WHERE name LIKE 'chime\_%' ESCAPE '\'),
            (SELECT count(*) = 4 FROM pragma_table_info('jobs') WHERE name IN ('generation', 'wake_at', 'forget_at', 'spec')),
            EXISTS (SELECT 1 FROM pragma_table_info('turns') WHERE name = 'is_held')";
    let (is_utf8, has_ledger, has_prefix, has_format_1, has_format_2): (
        bool,
        bool,
        bool,
        bool,
        bool,
    ) = db.query_row(sql, [], |row| row.try_into()).map_err(fault)?;
    let format = match (is_utf8, has_ledger, has_prefix) {
        (false, ..) => return Err(StoreError::setting("the database's encoding is not UTF-8")),
        (_, true, _) => format(db).map_err(fault)?,
        (.., true) => return Err(StoreError::NotOurs),
        _ => u32::from(has_format_1) + u32::from(has_format_1 && has_format_2),
    };
    check_format(format.max(FORMAT)).map(|()| Identity { format, has_ledger })
}

pub(super) fn format(db: &Connection) -> rusqlite::Result<u32> {
    db.prepare_cached("SELECT coalesce(max(number), 0) FROM chime_migrations")?
        .query_row([], |row| row.get(0))
}
