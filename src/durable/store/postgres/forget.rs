//! Finding and deleting the finished jobs whose time is up.

use super::session::{Fault, Session, system_time, time, with};
use crate::durable::{model::Micros, store::Pruned};

/// Which index has the finished jobs in the order of `forget_at`.
///
/// A store that began in format 1 has `jobs_forget`. A newer one is made without it, which spares
/// each run an index entry (the row `postgres_run` of the benchmark).
#[derive(Debug, Clone, Copy)]
pub(super) enum ForgetOrder {
    JobsForget,
    /// `jobs_finished` has them so within each name.
    ByName,
}

impl ForgetOrder {
    pub(super) async fn of(session: &Session) -> Result<Self, Fault> {
        let has_index =
            session.simple("SELECT to_regclass('chime.jobs_forget') IS NOT NULL").await?;
        Ok(if has_index == ["t"] { ForgetOrder::JobsForget } else { ForgetOrder::ByName })
    }

    /// The statement for the `forget_at` and the `place` of the first `most` jobs of some.
    pub(super) fn first(self, condition: &str, most: &str) -> String {
        let jobs = format!("SELECT forget_at, ctid AS place FROM chime.jobs WHERE {condition}");
        let order = format!("ORDER BY forget_at LIMIT {most}");
        match self {
            ForgetOrder::JobsForget => format!("{jobs} {order}"),
            ForgetOrder::ByName => format!(
                "WITH RECURSIVE names (name) AS (
                     SELECT min(name) FROM chime.jobs WHERE forget_at IS NOT NULL
                     UNION ALL
                     SELECT (SELECT min(name) FROM chime.jobs WHERE name > names.name AND forget_at IS NOT NULL)
                     FROM names WHERE name IS NOT NULL)
                 SELECT job.* FROM names, LATERAL ({jobs} AND name = names.name {order}) AS job {order}"
            ),
        }
    }
}

pub(super) async fn prune(
    session: &Session,
    order: ForgetOrder,
    from: Micros,
    most: usize,
) -> Result<Pruned, Fault> {
    let is_up = "forget_at BETWEEN $1 AND (SELECT chime.clock())";
    let sql = format!(
        "WITH gone AS (DELETE FROM chime.jobs WHERE ctid = ANY (ARRAY (
             SELECT ctid FROM chime.jobs WHERE ctid = ANY (ARRAY (SELECT place FROM ({}) AS first))
                 AND (forget_at <= (SELECT chime.clock())) IS TRUE FOR UPDATE SKIP LOCKED)) RETURNING forget_at)
         SELECT count(*), max(forget_at) FROM gone",
        order.first(is_up, "$2")
    );
    let rows = session.write(&sql, with().one(system_time(from)).one(most as i64)).await?;
    Ok(Pruned {
        count: rows[0].try_get::<_, i64>(0)? as usize,
        last: time(&rows[0], 1)?.unwrap_or(from),
    })
}
