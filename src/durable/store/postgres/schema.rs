//! Checking that the schema `chime` is ours and that this role can use it, and adding to it.
//!
//! A step is known to have been taken by what it creates. A released step never changes.

use super::{
    connect::Connector,
    session::{Fault, Session, with},
};
use crate::durable::{
    error::StoreError,
    store::database::{LATE_INDEXES, check_format},
};

const FORMAT_1: &str = include_str!("v1.sql");
const FORMAT_2: &str = include_str!("v2.sql");

/// Replicas that start together take turns through an advisory lock, whose number is "chime".
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout TO DEFAULT;
    SET LOCAL statement_timeout = 0;
    SET LOCAL idle_in_transaction_session_timeout = '5s';
    SELECT pg_advisory_xact_lock(426953502053)";

/// Calls queue behind a step that waits for its lock, so it does not wait long.
const IMPATIENT: &str = "SET LOCAL lock_timeout = '250ms'";

/// A table up to this size gets its indexes in the same transaction, in a few milliseconds.
const SMALL_TABLE: i64 = 1 << 20;

const SURVEY: &str = "
    SELECT current_setting('server_encoding') IN ('UTF8', 'SQL_ASCII'),
           current_setting('server_version_num')::int >= 130000,
           n.oid IS NOT NULL,
           EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid)
               OR EXISTS (SELECT FROM pg_proc WHERE pronamespace = n.oid),
           EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid AND relname = 'store_version'),
           EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid AND relname = 'history')
    FROM (SELECT) AS one LEFT JOIN pg_namespace n ON n.nspname = 'chime'";

const MAY_ALTER: &str = "
    SELECT pg_has_role(relowner, 'USAGE') AND has_schema_privilege('chime', 'CREATE')
    FROM pg_class WHERE oid = 'chime.jobs'::regclass";

pub(crate) fn schema_steps() -> Vec<String> {
    let first = format!("BEGIN;\nCREATE SCHEMA IF NOT EXISTS chime;\n{FORMAT_1}COMMIT;\n");
    let second = format!("BEGIN;\n{IMPATIENT};\n{FORMAT_2}COMMIT;\n");
    [first, second]
        .into_iter()
        .chain(LATE_INDEXES.map(|it| create_index(it, "CONCURRENTLY")))
        .collect()
}

fn create_index((name, columns): (&str, &str), how: &str) -> String {
    format!("CREATE INDEX {how} IF NOT EXISTS {name} ON chime.jobs {columns};\n")
}

/// Brings the schema as far up to date as can be done at once. Returns what keeps this replica from
/// using the tables of format 2, if anything does. It can then do what a build of format 1 did.
pub(super) async fn migrate(session: &Session, runs_jobs: bool) -> Result<Option<String>, Fault> {
    session.simple(BEGIN).await?;
    let survey = session.query(SURVEY, with()).await?;
    let [unicode, recent, exists, occupied, versioned, extended] =
        [0, 1, 2, 3, 4, 5].map(|n| survey[0].get(n));
    match (unicode, recent, occupied, versioned) {
        (false, ..) => Err(StoreError::setting("the database's encoding is not UTF8"))?,
        (_, false, ..) => Err(StoreError::setting("the server is older than PostgreSQL 13"))?,
        (.., true, false) => Err(StoreError::NotOurs)?,
        (.., true, true) => {}
        (.., false, _) => {
            let schema = if exists { "" } else { "CREATE SCHEMA chime;" };
            // `ForgetOrder` says why.
            session.simple(&format!("{schema} {FORMAT_1} DROP INDEX chime.jobs_forget")).await?;
        }
    }
    let rows = session.query("SELECT * FROM chime.store_version", with()).await?;
    let format = rows.first().and_then(|row| row.try_get::<_, i32>("version").ok());
    let format = format.filter(|&it| it > 0).ok_or(StoreError::NotOurs)?.unsigned_abs();
    check_format(format)?;
    if let Some(grants) = missing_grants(session, &["jobs"], runs_jobs).await? {
        return Err(StoreError::setting(grants).into());
    }
    let mut lacks = if extended { None } else { extend(session).await? };
    if lacks.is_none() {
        lacks =
            missing_grants(session, &["replicas", "history", "controls", "turns"], true).await?;
    }
    session.commit().await?;
    match lacks {
        // Other replicas count on this one to know all of the format.
        Some(lacks) if format > 1 && runs_jobs => Err(StoreError::NotMigrated(lacks).into()),
        lacks => Ok(lacks),
    }
}

async fn extend(session: &Session) -> Result<Option<String>, Fault> {
    if session.simple(MAY_ALTER).await? != ["t"] {
        return Ok(Some("this role may not change the schema, and its owner has yet to run the steps of Store::postgres_schema after the first".into()));
    }
    let is_small = format!("SELECT pg_relation_size('chime.jobs') <= {SMALL_TABLE}");
    match session.simple(&format!("SAVEPOINT step; {IMPATIENT}; {FORMAT_2} {is_small}")).await {
        Ok(is_small) if is_small == ["t"] => {
            session.simple(&LATE_INDEXES.map(|it| create_index(it, "")).concat()).await?;
        }
        Ok(_) => {}
        Err(Fault::Failed(StoreError::Locked)) => {
            session.simple("ROLLBACK TO step").await?;
            return Ok(Some(
                "a long transaction on chime.jobs holds up the schema's second step".into(),
            ));
        }
        Err(fault) => return Err(fault),
    }
    Ok(None)
}

async fn missing_grants(
    session: &Session,
    tables: &[&str],
    writes: bool,
) -> Result<Option<String>, Fault> {
    let sql = "
        SELECT 'this role needs ' || string_agg(format('GRANT %s TO %I', what, current_user), '; ') FROM (
            SELECT format('%s ON chime.%s', string_agg(privilege, ', '), name)
            FROM unnest($1) AS name, unnest($2) AS privilege
            WHERE NOT has_table_privilege('chime.' || name, privilege) GROUP BY name
            UNION ALL
            SELECT 'EXECUTE ON FUNCTION chime.clock()'
            WHERE NOT has_function_privilege('chime.clock()', 'EXECUTE')) AS missing (what)";
    let privileges =
        ["SELECT", "INSERT", "UPDATE", "DELETE"].into_iter().take(if writes { 4 } else { 1 });
    Ok(session.query(sql, with().many(tables.iter().copied()).many(privileges)).await?[0]
        .try_get(0)?)
}

/// Whether each of the late indexes is there, and whether it is whole.
async fn survey_indexes(session: &Session) -> Result<Vec<Option<bool>>, Fault> {
    let sql =
        "SELECT (SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass('chime.' || name))
               FROM unnest($1) AS name";
    let rows = session.query(sql, with().many(LATE_INDEXES.map(|(name, _)| name))).await?;
    Ok(rows.iter().map(|row| row.try_get(0)).collect::<Result<_, _>>()?)
}

/// Whether this role has an index to build.
pub(super) async fn lacks_index(session: &Session) -> Result<bool, Fault> {
    let is_whole = survey_indexes(session).await?.iter().all(|it| *it == Some(true));
    Ok(!is_whole && session.simple(MAY_ALTER).await? == ["t"])
}

/// The timeouts that a role may have been given for an application's short statements.
const TIMEOUTS: &str =
    "pg_settings WHERE name IN ('statement_timeout', 'lock_timeout', 'transaction_timeout')";

fn lift_timeouts(is_local: bool) -> String {
    format!("SELECT set_config(name, '0', {is_local}) FROM {TIMEOUTS}")
}

/// Builds the indexes, if it can without holding up any call. Returns false if another replica is doing that.
///
/// That takes statements outside any transaction, so a second connection holds the lock that has
/// replicas take turns. A build that was cut short leaves an index that is not valid.
pub(super) async fn build_indexes(connector: &Connector) -> Result<bool, Fault> {
    let turn = connector.connect(None).await?;
    let take =
        "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = 0;
                SELECT pg_try_advisory_xact_lock(426953502054)";
    if turn.simple(take).await? != ["t"] {
        return Ok(false);
    }
    let session = connector.connect(None).await?;
    if session.is_direct {
        session.simple(&lift_timeouts(false)).await?;
    }
    // The backend of a replica that was killed goes on building, and holds this lock until it is done.
    let wait = "BEGIN; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '5s';
                LOCK chime.jobs IN SHARE UPDATE EXCLUSIVE MODE; COMMIT";
    match session.simple(wait).await {
        Err(Fault::Failed(StoreError::Locked)) => return Ok(false),
        other => other?,
    };
    let has_timeout = format!("SELECT bool_or(setting <> '0') FROM {TIMEOUTS}");
    for (index, is_valid) in LATE_INDEXES.into_iter().zip(survey_indexes(&session).await?) {
        if is_valid == Some(true) {
            continue;
        }
        let drop = |how| format!("DROP INDEX {how} IF EXISTS chime.{}", index.0);
        let concurrently = async {
            session.simple(&drop("CONCURRENTLY")).await?;
            session.simple(&create_index(index, "CONCURRENTLY")).await
        };
        let Err(fault) = concurrently.await else { continue };
        if session.is_direct || session.simple(&has_timeout).await? != ["t"] {
            return Err(fault);
        }
        // Behind a pooler a setting is ours only within a transaction, and a build in one blocks writes.
        let (drop, lift, create) = (drop(""), lift_timeouts(true), create_index(index, ""));
        let lock = "LOCK chime.jobs IN SHARE MODE";
        session.simple(&format!("BEGIN; {IMPATIENT}; {drop}; COMMIT")).await?;
        session.simple(&format!("BEGIN; {IMPATIENT}; {lock}; {lift}; {create} COMMIT")).await?;
    }
    turn.commit().await?;
    Ok(true)
}
