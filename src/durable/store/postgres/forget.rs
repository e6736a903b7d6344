//! Finding the finished jobs whose time is up.

use super::session::{Fault, Session};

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
