//! Checking that the schema `chime` is ours and that this role can use it, and migrating it.

use std::time::{Duration, Instant};

use tokio_postgres::error::SqlState;

use super::{
    connect::Connector,
    fault::{Fault, server_error},
    session::{Session, with},
};
use crate::durable::{
    error::StoreError,
    store::migrations::{FORMAT, MigrationLog, POSTGRES, check_format, steps},
};

/// Replicas that start together go one by one, through an advisory lock whose number is "chime". The
/// timeouts that a role may have for an application's short statements are lifted.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
SELECT set_config(name, '0', true) FROM pg_settings WHERE name IN ('statement_timeout', 'lock_timeout', 'transaction_timeout');
SET LOCAL idle_in_transaction_session_timeout = '30s';
SELECT pg_advisory_xact_lock(426953502053);
";

const SURVEY: &str = "
    SELECT current_setting('server_encoding') IN ('UTF8', 'SQL_ASCII'),
           current_setting('server_version_num')::int >= 130000,
           EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid)
               OR EXISTS (SELECT FROM pg_proc WHERE pronamespace = n.oid),
           EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid AND relname = 'store_version'),
           EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid AND relname = 'history'),
           (SELECT has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(oid, 'SELECT')
            FROM pg_class WHERE relnamespace = n.oid AND relname = 'migrations'),
           quote_ident(current_user)
    FROM (SELECT) AS one LEFT JOIN pg_namespace n ON n.nspname = 'chime'";

/// The tables that a replica reads and writes.
const TABLES: [&str; 11] = [
    "jobs",
    "definitions",
    "steps",
    "signals",
    "history",
    "inbox",
    "refused_messages",
    "replicas",
    "controls",
    "turns",
    "samples",
];

fn record(number: u32) -> String {
    format!("INSERT INTO chime.migrations (number) VALUES ({number});")
}

/// Each migration as a transaction that does nothing to a store that has had it.
pub(crate) fn schema_steps() -> Vec<String> {
    let text = |(number, migration): (u32, &str)| {
        format!(
            "{BEGIN}{ledger}DO $migration$
BEGIN
IF EXISTS (SELECT FROM chime.migrations WHERE number = {number}) THEN
    RETURN;
ELSIF (SELECT count(*) FROM chime.migrations) < {number} - 1 THEN
    RAISE 'migration {number} of actix-chime needs those before it';
END IF;
{migration}
{record}
END
$migration$;
COMMIT;
",
            ledger = POSTGRES.ledger,
            record = record(number),
        )
    };
    POSTGRES.after(0).map(text).collect()
}

/// Returns the store's format, which is 0 if there is no store yet. Refuses one that cannot be used.
pub(super) async fn survey(session: &Session) -> Result<u32, Fault> {
    let row = session.query(SURVEY, with()).await?.remove(0);
    let [is_unicode, is_recent, is_occupied, has_format_1, has_format_2] =
        [0, 1, 2, 3, 4].map(|n| row.get(n));
    let (may_read_ledger, role): (Option<bool>, &str) = (row.try_get(5)?, row.try_get(6)?);
    let format = match (is_unicode, is_recent, may_read_ledger) {
        (false, ..) => Err(StoreError::setting("the database's encoding is not UTF8"))?,
        (_, false, _) => Err(StoreError::setting("the server is older than PostgreSQL 13"))?,
        _ if is_occupied && !has_format_1 => Err(StoreError::NotOurs)?,
        (.., None) => u32::from(has_format_1) + u32::from(has_format_2),
        (.., Some(false)) => Err(StoreError::NotMigrated(format!(
            "this role needs GRANT USAGE ON SCHEMA chime TO {role}; GRANT SELECT ON chime.migrations TO {role}"
        )))?,
        (.., Some(true)) => {
            let rows = session
                .query("SELECT coalesce(max(number), 0) FROM chime.migrations", with())
                .await?;
            rows[0].try_get::<_, i32>(0)?.unsigned_abs()
        }
    };
    check_format(format.max(FORMAT))?;
    Ok(format)
}

/// Applies the migrations that the store lacks, in one transaction, however long that takes. It waits for
/// other transactions' locks for about `patience`.
pub(super) async fn migrate(connector: &Connector, patience: Duration) -> Result<(), StoreError> {
    let (session, began) = (connector.connect(None).await?, Instant::now());
    loop {
        session.simple(BEGIN).await?;
        // Another replica may have migrated it meanwhile.
        let format = survey(&session).await?;
        let Err(error) = apply(&session, format).await.map_err(StoreError::from) else {
            return Ok(());
        };
        session.simple("ROLLBACK").await.ok();
        return Err(match server_error(&error) {
            _ if error == StoreError::Locked && began.elapsed() < patience => continue,
            Some((&SqlState::OBJECT_IN_USE, alive)) => StoreError::old_build(alive),
            Some((&SqlState::INSUFFICIENT_PRIVILEGE, why)) => StoreError::NotMigrated(format!(
                "it lacks the migrations {:?}, and this role may not apply them ({why}): have the schema's \
                 owner run the SQL of Store::postgres_schema",
                Vec::from_iter(format + 1..=FORMAT),
            )),
            _ => error,
        });
    }
}

async fn apply(session: &Session, format: u32) -> Result<(), Fault> {
    let log = MigrationLog::from_format(format);
    session.simple(POSTGRES.ledger).await?;
    for (number, migration) in POSTGRES.after(format) {
        for (step, sql) in steps(migration) {
            log.step(number, step);
            session.simple(sql).await?;
        }
        session.simple(&record(number)).await?;
    }
    session.commit().await.map(|()| log.committed())
}

/// Names every grant that this role lacks.
pub(super) async fn check_grants(session: &Session) -> Result<(), Fault> {
    let sql = "
        SELECT 'this role needs ' || string_agg(format('GRANT %s TO %I', what, current_user), '; ') FROM (
            SELECT format('%s ON chime.%s', string_agg(privilege, ', '), name)
            FROM unnest($1) AS name, unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) AS privilege
            WHERE NOT has_table_privilege('chime.' || name, privilege) GROUP BY name
            UNION ALL
            SELECT 'EXECUTE ON FUNCTION chime.clock()'
            WHERE NOT has_function_privilege('chime.clock()', 'EXECUTE')) AS missing (what)";
    let missing: Option<String> = session.query(sql, with().many(TABLES)).await?[0].try_get(0)?;
    missing.map_or(Ok(()), |grants| Err(StoreError::NotMigrated(grants).into()))
}
