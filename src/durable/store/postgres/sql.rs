//! The statements. Each finds its rows through an index, whatever else the table holds.

use crate::durable::store::Scan;

/// The table goes from empty to huge and back faster than its statistics do, so the planner is
/// left no choice but the indexes. Only an insert of a key that another transaction has inserted,
/// or a lock on the whole table, can meet `lock_timeout`. A replica that freezes in mid-transaction
/// loses its locks to the idle timeout.
pub(super) const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off;
    SET LOCAL plan_cache_mode = force_generic_plan; SET LOCAL lock_timeout = '250ms';
    SET LOCAL idle_in_transaction_session_timeout = '3s'";

/// An answer must not come before the commit is on disk, whatever the server's default is.
pub(super) const CLOCK: &str = "
    SELECT chime.clock(), version, CASE WHEN current_setting('synchronous_commit') = 'off'
        THEN set_config('synchronous_commit', 'on', true) END
    FROM chime.store_version";

macro_rules! columns {
    () => {
        "state, priority, generation, revision, next_at, wake_at, failed_at, forget_at, error,
         spec, progress, payload::text, ctid::text AS place"
    };
}

/// A row that exists but is locked comes back with its key alone.
pub(super) const LOCK_KEYS: &str = concat!(
    "SELECT present.name, present.key, job.* FROM unnest($1::text[], $2::text[]) AS k (name, key)
     CROSS JOIN LATERAL (SELECT name, key FROM chime.jobs
         WHERE name = k.name AND key = k.key LIMIT 1) AS present
     LEFT JOIN LATERAL (SELECT ",
    columns!(),
    " FROM chime.jobs
         WHERE name = present.name AND key = present.key FOR UPDATE SKIP LOCKED) AS job ON true"
);

/// `queues` hops through the index from one priority to the next, so that jobs which are not due
/// are never read.
pub(super) const LOCK_DUE: &str = concat!(
    "WITH RECURSIVE queues AS (
         SELECT head.* FROM unnest($1::text[]) AS known (name), LATERAL (
             SELECT name, priority FROM chime.jobs WHERE name = known.name AND wake_at IS NOT NULL
             ORDER BY priority, wake_at LIMIT 1) AS head
         UNION ALL
         SELECT head.* FROM queues, LATERAL (
             SELECT name, priority FROM chime.jobs
             WHERE name = queues.name AND priority >= queues.priority + 1 AND wake_at IS NOT NULL
             ORDER BY priority, wake_at LIMIT 1) AS head)
     SELECT job.* FROM queues, LATERAL (SELECT name, key, ",
    columns!(),
    " FROM chime.jobs
         WHERE name = queues.name AND priority = queues.priority
           AND wake_at <= (SELECT chime.clock())
         ORDER BY wake_at LIMIT $2 FOR UPDATE SKIP LOCKED) AS job
     ORDER BY job.priority, job.wake_at LIMIT $2"
);

macro_rules! unnest_rows {
    () => {
        "unnest($1::text[], $2::text[], $3::text[], $4::int2[], $5::int8[], $6::int8[],
             $7::timestamptz[], $8::timestamptz[], $9::timestamptz[], $10::timestamptz[],
             $11::text[], $12::text[], $13::text[], $14::text[])
         AS new (a, b, state, priority, generation, revision, next_at, wake_at, failed_at,
             forget_at, error, spec, progress, payload)"
    };
}

pub(super) const INSERT: &str = concat!(
    "INSERT INTO chime.jobs (name, key, state, priority, generation, revision, next_at, wake_at,
         failed_at, forget_at, error, spec, progress, payload)
     SELECT a, b, state, priority, generation, revision, next_at, wake_at, failed_at, forget_at,
         error, spec, progress, payload::json FROM ",
    unnest_rows!()
);

/// A locked row stays where it is, so it is found again by its place.
pub(super) const UPDATE: &str = concat!(
    "UPDATE chime.jobs AS job SET state = new.state, priority = new.priority,
         generation = new.generation, revision = new.revision, next_at = new.next_at,
         wake_at = new.wake_at, failed_at = new.failed_at, forget_at = new.forget_at,
         error = new.error, spec = new.spec, progress = new.progress,
         payload = coalesce(new.payload::json, job.payload) FROM ",
    unnest_rows!(),
    " WHERE job.ctid = new.a::tid"
);

pub(super) const DELETE: &str = "DELETE FROM chime.jobs WHERE ctid = ANY ($1::text[]::tid[])";

pub(super) const NOTIFY: &str = "SELECT pg_notify('chime', $1)";

pub(super) const QUEUES: &str = "
    WITH RECURSIVE queues AS (
        (SELECT name, priority, wake_at FROM chime.jobs WHERE wake_at IS NOT NULL
         ORDER BY name, priority, wake_at LIMIT 1)
        UNION ALL
        SELECT head.* FROM queues, LATERAL (
            (SELECT name, priority, wake_at FROM chime.jobs
             WHERE name = queues.name AND priority >= queues.priority + 1 AND wake_at IS NOT NULL
             ORDER BY priority, wake_at LIMIT 1)
            UNION ALL
            (SELECT name, priority, wake_at FROM chime.jobs
             WHERE name > queues.name AND wake_at IS NOT NULL
             ORDER BY name, priority, wake_at LIMIT 1)
            LIMIT 1) AS head),
    clock AS MATERIALIZED (SELECT chime.clock() AS now)
    SELECT name, wake_at <= now, (
        SELECT wake_at FROM chime.jobs
        WHERE name = queues.name AND priority = queues.priority AND wake_at > now
        ORDER BY wake_at LIMIT 1)
    FROM queues, clock";

pub(super) const FIRST_TO_FORGET: &str =
    "SELECT forget_at FROM chime.jobs WHERE forget_at IS NOT NULL ORDER BY forget_at LIMIT 1";

pub(super) const PRUNE: &str = "
    DELETE FROM chime.jobs WHERE ctid = ANY (ARRAY (
        SELECT ctid FROM chime.jobs WHERE forget_at <= (SELECT chime.clock())
        ORDER BY forget_at LIMIT $1 FOR UPDATE SKIP LOCKED))
    RETURNING true";

pub(super) fn scan_sql(scan: &Scan) -> String {
    // An index scan stops at an upper bound's first column only, so one job needs equality.
    let (lower, upper) = if scan.from == scan.to { ("=", "=") } else { (">=", "<=") };
    format!(
        "SELECT name, key, {} FROM chime.jobs
         WHERE (name, key) {lower} ($1, $2) AND (name, key) {upper} ($3, $4) {}
           AND state = coalesce($5, state) AND state <> 'cancelled'
           AND (forget_at IS NULL OR forget_at > (SELECT chime.clock()))
         ORDER BY name, key LIMIT $6",
        columns!(),
        scan.filter.index_hint(),
    )
}
