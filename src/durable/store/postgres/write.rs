//! Making the writes that a transaction has decided. Each kind is one statement, whatever its size.

use super::{
    columns::{Columns, add_changed, run_columns},
    fault::Fault,
    inbox,
    place::RowPlace,
    session::{Session, system_time, with},
    turns,
};
use crate::durable::{
    format::{JobKey, Record, Row},
    transaction::Write,
};

const DELETE_JOBS: &str = "
    WITH undefined AS (DELETE FROM chime.definitions WHERE id = ANY ($2)),
        steps AS (DELETE FROM chime.steps WHERE job_id = ANY ($2))
    DELETE FROM chime.jobs WHERE ctid = ANY ($1)";

/// The definitions draw their ids in the order of the arrays, which is that of the jobs' other columns.
const DEFINE: &str = "
    WITH defined AS (INSERT INTO chime.definitions (spec, payload) SELECT unnest($1), unnest($2) RETURNING id)";

const REDEFINE: &str = "
    UPDATE chime.definitions SET spec = new.spec, payload = new.payload
    FROM unnest($1, $2, $3) AS new (id, spec, payload) WHERE definitions.id = new.id AND definitions.id = ANY ($1)";

const DELETE_STEPS: &str = "
    DELETE FROM chime.steps WHERE ctid = ANY (ARRAY (
        SELECT place FROM unnest($1, $2, $3) AS k (id, generation, due_us), LATERAL (
            SELECT ctid AS place FROM chime.steps
            WHERE job_id = k.id AND generation = k.generation AND due_us = k.due_us OFFSET 0) AS step))";

const SAVE_CHECKPOINTS: &str = "
    INSERT INTO chime.steps (job_id, generation, due_us, value, name) SELECT *, '' FROM unnest($1, $2, $3, $4)
    ON CONFLICT (job_id, generation, due_us, name) DO UPDATE SET value = excluded.value";

pub(super) async fn write(session: &Session, write: &Write<'_>) -> Result<(), Fault> {
    let (sql, values) = match write {
        Write::DeleteJobs(rows) => {
            let places = with().many(rows.iter().map(|row| RowPlace(row.place)));
            (DELETE_JOBS, places.many(rows.iter().map(|row| row.id)))
        }
        Write::InsertJobs(rows) => return insert_jobs(session, rows).await,
        Write::UpdateJobs(rows) => return update_jobs(session, rows).await,
        Write::Redefine(jobs) => {
            let ids = with().many(jobs.iter().map(|it| it.0));
            (REDEFINE, ids.many(jobs.iter().map(|it| &*it.1)).many(jobs.iter().map(|it| &*it.2)))
        }
        Write::DeleteSteps(runs) => (DELETE_STEPS, run_columns(runs.iter().copied())),
        Write::SaveCheckpoints(runs) => {
            let keys = run_columns(runs.iter().map(|it| (it.0, it.1)));
            (SAVE_CHECKPOINTS, keys.many(runs.iter().map(|it| &*it.2)))
        }
        Write::AddHistory(history) => return add_history(session, history).await,
        Write::AddTurns(added) => return turns::add(session, added).await,
        Write::EnsureTurns(needed) => return turns::ensure(session, needed).await,
        Write::SpendRates(rates) => return turns::spend_rates(session, rates).await,
        Write::RefuseMessages(refused) => return inbox::refuse(session, refused).await,
        Write::DeleteMessages(ids) => return inbox::delete(session, ids).await,
    };
    session.query(sql, values).await.map(drop)
}

async fn insert_jobs(session: &Session, rows: &[(&JobKey, Row)]) -> Result<(), Fault> {
    let specs = with().many(rows.iter().map(|(_, row)| &*row.spec));
    let definitions = specs.many(rows.iter().map(|(_, row)| row.payload.as_deref()));
    let mut columns =
        Columns::beginning_with("id", "ARRAY (SELECT id FROM defined ORDER BY id)", definitions);
    columns.add("key", rows.iter().map(|(job, _)| &*job.key));
    columns.add("name", rows.iter().map(|(job, _)| &*job.name));
    add_changed(&mut columns, &Vec::from_iter(rows.iter().map(|(_, row)| (None, row))));
    columns.insert(session, DEFINE, "chime.jobs").await
}

async fn update_jobs(session: &Session, rows: &[(&Row, Row)]) -> Result<(), Fault> {
    let mut columns = Columns::default();
    columns.add("ctid", rows.iter().map(|(old, _)| RowPlace(old.place)));
    add_changed(&mut columns, &Vec::from_iter(rows.iter().map(|(old, new)| (Some(*old), new))));
    columns.update(session, "chime.jobs").await
}

async fn add_history(session: &Session, history: &[(JobKey, Record)]) -> Result<(), Fault> {
    let (mut columns, records) = (Columns::default(), || history.iter().map(|(_, record)| record));
    columns.add("key", history.iter().map(|(job, _)| &*job.key));
    columns.add("name", history.iter().map(|(job, _)| &*job.name));
    columns.add("outcome", records().map(|it| it.outcome.as_str()));
    columns.add("count", records().map(|it| it.count as i64));
    columns.add("attempt", records().map(|it| i64::from(it.attempt)));
    columns.add("due_at", records().map(|it| system_time(it.due)));
    columns.add("started_at", records().map(|it| it.started.map(system_time)));
    columns.add("ended_at", records().map(|it| system_time(it.ended)));
    columns.add("error", records().map(|it| it.error.as_deref()));
    columns.add("replica", records().map(|it| it.replica.as_deref()));
    columns.insert(session, "", "chime.history").await
}
