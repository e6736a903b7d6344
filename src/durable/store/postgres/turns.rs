//! Writing the turns of groups, and what names have spent of their rates.

use futures::future::try_join3;

use super::{
    reader::group_columns,
    session::{Fault, Session, system_time, with},
};
use crate::durable::transaction::Applied;

const ADD: &str = "
    INSERT INTO chime.turns (name, job_group, priority, wake_at, rate_at, is_held)
    SELECT * FROM unnest($1, $2, $3, $4, $5, $6)";

/// Gives groups a turn by a time, unless they have one. For a group that has freed a place it does so
/// at each priority that has a turn, held back or not, since a claim may be about to hold it.
///
/// The shared lock keeps a claim from deleting a turn before it can see the job that counts on it.
/// `v2.sql` says the same. `OFFSET 0` keeps the planner to the index of groups.
const ENSURE: &str = "
    WITH found AS (
        SELECT k.name, k.job_group, k.at, coalesce(turn.priority, k.priority) AS priority, turn.place, turn.wake_at, turn.is_spare
        FROM unnest($1, $2, $3, $4, $5) AS k (name, job_group, priority, at, has_freed), LATERAL (
            SELECT priority, ctid AS place, wake_at, NOT is_held AND rate_at IS NULL AS is_spare FROM chime.turns
            WHERE job_group = k.job_group AND name = k.name AND (priority = k.priority OR k.has_freed)
            UNION ALL SELECT NULL, NULL, NULL, NULL OFFSET 0) AS turn),
    later AS (DELETE FROM chime.turns WHERE ctid = ANY (ARRAY (
        SELECT place FROM found WHERE CASE WHEN is_spare AND wake_at > at
            THEN (SELECT true FROM chime.turns WHERE ctid = place FOR UPDATE SKIP LOCKED) END)))
    INSERT INTO chime.turns (name, job_group, priority, wake_at, is_held)
    SELECT name, job_group, priority, at, false FROM found GROUP BY name, job_group, priority, at
    HAVING bool_or(CASE WHEN wake_at <= at
        THEN (SELECT true FROM chime.turns WHERE ctid = place FOR KEY SHARE SKIP LOCKED) END) IS NULL";

const SPEND: &str = "
    UPDATE chime.controls SET rate_at = k.at FROM unnest($1, $2) AS k (name, at)
    WHERE controls.name = k.name AND job_group = ''";

pub(super) async fn write(session: &Session, applied: &Applied) -> Result<(), Fault> {
    let Applied { turns, rates, .. } = applied;
    let ready = Vec::from_iter(&applied.ready);
    let added = group_columns(turns.iter().map(|it| &it.of))
        .many(turns.iter().map(|it| it.wake_at.map(system_time)))
        .many(turns.iter().map(|it| it.rate_at.map(system_time)))
        .many(turns.iter().map(|it| it.is_held));
    let ensured = group_columns(applied.ready.keys())
        .many(applied.ready.values().copied().map(system_time))
        .many(applied.ready.keys().map(|group| applied.freed.contains(group)));
    let spent =
        with().many(rates.iter().map(|it| &*it.0)).many(rates.iter().map(|it| system_time(it.1)));
    try_join3(
        session.query_for(turns, ADD, added),
        session.query_for(&ready, ENSURE, ensured),
        session.query_for(rates, SPEND, spent),
    )
    .await
    .map(drop)
}
