//! Writing the turns of groups, and what names have spent of their rates.

use std::sync::Arc;

use super::{
    columns::group_columns,
    fault::Fault,
    session::{Session, system_time, with},
};
use crate::durable::{claim::GroupTurn, format::RateDebt, transaction::NeededTurn};

const ADD: &str = "
    INSERT INTO chime.turns (name, job_group, priority, wake_at, rate_at, rate_per_second, is_blocked)
    SELECT * FROM unnest($1, $2, $3, $4, $5, $6, $7)";

/// Makes sure that each group has a turn no later than `at`. If a slot under its concurrency limit has just
/// been freed, it does so at each priority where it has a turn, since a claim under way may still see it full.
///
/// The shared lock keeps a claim from deleting a turn before it can see the job that counts on it.
/// `OFFSET 0` keeps the planner to the index of groups.
const ENSURE: &str = "
    WITH found AS (
        SELECT k.name, k.job_group, k.at, coalesce(turn.priority, k.priority) AS priority, turn.place, turn.wake_at, turn.is_spare
        FROM unnest($1, $2, $3, $4, $5) AS k (name, job_group, priority, at, has_freed), LATERAL (
            SELECT priority, ctid AS place, wake_at, NOT is_blocked AND rate_at IS NULL AS is_spare FROM chime.turns
            WHERE job_group = k.job_group AND name = k.name AND (priority = k.priority OR k.has_freed)
            UNION ALL SELECT NULL, NULL, NULL, NULL OFFSET 0) AS turn),
    later AS (DELETE FROM chime.turns WHERE ctid = ANY (ARRAY (
        SELECT place FROM found WHERE CASE WHEN is_spare AND wake_at > at
            THEN (SELECT true FROM chime.turns WHERE ctid = place FOR UPDATE SKIP LOCKED) END)))
    INSERT INTO chime.turns (name, job_group, priority, wake_at, is_blocked)
    SELECT name, job_group, priority, at, false FROM found GROUP BY name, job_group, priority, at
    HAVING bool_or(CASE WHEN wake_at <= at
        THEN (SELECT true FROM chime.turns WHERE ctid = place FOR KEY SHARE SKIP LOCKED) END) IS NULL";

const SPEND: &str = "
    UPDATE chime.controls SET rate_at = k.at, rate_per_second = k.per_second FROM unnest($1, $2, $3) AS k (name, at, per_second)
    WHERE controls.name = k.name AND job_group = ''";

pub(super) async fn add(session: &Session, turns: &[GroupTurn]) -> Result<(), Fault> {
    let values = group_columns(turns.iter().map(|it| &it.of))
        .many(turns.iter().map(|it| it.wake_at.map(system_time)))
        .many(turns.iter().map(|it| it.debt.map(|it| system_time(it.until))))
        .many(turns.iter().map(|it| it.debt?.per_second))
        .many(turns.iter().map(|it| it.is_blocked));
    session.query(ADD, values).await.map(drop)
}

pub(super) async fn ensure(session: &Session, turns: &[NeededTurn]) -> Result<(), Fault> {
    let values = group_columns(turns.iter().map(|it| &it.of))
        .many(turns.iter().map(|it| system_time(it.by)))
        .many(turns.iter().map(|it| it.has_freed));
    session.query(ENSURE, values).await.map(drop)
}

pub(super) async fn spend_rates(
    session: &Session,
    rates: &[(Arc<str>, RateDebt)],
) -> Result<(), Fault> {
    let values = with()
        .many(rates.iter().map(|it| &*it.0))
        .many(rates.iter().map(|it| system_time(it.1.until)))
        .many(rates.iter().map(|it| it.1.per_second));
    session.query(SPEND, values).await.map(drop)
}
