//! Making the writes that a transaction has decided. Each kind is one statement, whatever its size.

use super::{
    columns::{Columns, add_changed, key_columns, run_columns},
    fault::Fault,
    inbox,
    place::RowPlace,
    session::{Session, system_time, with},
    signals, turns,
};
use crate::durable::{
    format::{JobKey, Record, Row},
    transaction::Write,
};

const DELETE_JOBS: &str = "
    WITH undefined AS (DELETE FROM chime.definitions WHERE id = ANY ($2)),
        steps AS (DELETE FROM chime.steps WHERE job_id = ANY ($2)),
        signals AS (DELETE FROM chime.signals WHERE job_id = ANY ($2))
    DELETE FROM chime.jobs WHERE ctid = ANY ($1)";

/// The definitions draw their ids in the order of the arrays, which is that of the jobs' other columns.
const DEFINE: &str = "
    WITH defined AS (INSERT INTO chime.definitions (spec, payload, successor)
        SELECT unnest($1), unnest($2), unnest($3) RETURNING id)";

const REDEFINE: &str = "
    UPDATE chime.definitions SET spec = new.spec, payload = coalesce(new.payload, definitions.payload), successor = new.successor
    FROM unnest($1, $2, $3, $4) AS new (id, spec, payload, successor)
    WHERE definitions.id = new.id AND definitions.id = ANY ($1)";

const RENAME_JOBS: &str = "
    UPDATE chime.jobs SET key = k.new_key FROM unnest($1, $2, $3) AS k (name, key, new_key)
    WHERE jobs.name = k.name AND jobs.key = k.key AND jobs.name = ANY ($1) AND jobs.key = ANY ($2)";

const DELETE_STEPS: &str = "
    DELETE FROM chime.steps WHERE ctid = ANY (ARRAY (
        SELECT place FROM unnest($1, $2, $3) AS k (id, generation, due_us), LATERAL (
            SELECT ctid AS place FROM chime.steps
            WHERE job_id = k.id AND generation = k.generation AND due_us = k.due_us OFFSET 0) AS step))";

const SAVE_STEPS: &str = "
    INSERT INTO chime.steps (job_id, generation, due_us, name, value) SELECT * FROM unnest($1, $2, $3, $4, $5)
    ON CONFLICT (job_id, generation, due_us, name) DO UPDATE SET value = excluded.value";

pub(super) async fn write(session: &Session, write: &Write<'_>) -> Result<(), Fault> {
    let (sql, values) = match write {
        Write::DeleteJobs(rows) => {
            let places = with().many(rows.iter().map(|row| RowPlace(row.place)));
            (DELETE_JOBS, places.many(rows.iter().map(|row| row.id)))
        }
        Write::InsertJobs(rows) => return insert_jobs(session, rows).await,
        Write::UpdateJobs(rows) => return update_jobs(session, rows).await,
        Write::RenameJobs(jobs) => (
            RENAME_JOBS,
            key_columns(jobs.iter().map(|it| it.0)).many(jobs.iter().map(|it| &*it.1)),
        ),
        Write::Redefine(jobs) => {
            let values = with()
                .many(jobs.iter().map(|it| it.id))
                .many(jobs.iter().map(|it| &*it.spec))
                .many(jobs.iter().map(|it| it.payload.as_deref()))
                .many(jobs.iter().map(|it| it.successor.as_deref()));
            (REDEFINE, values)
        }
        Write::DeleteSteps(runs) => (DELETE_STEPS, run_columns(runs.iter().copied())),
        Write::SaveSteps(steps) => {
            let runs = run_columns(steps.iter().map(|it| (it.0, it.1)));
            (
                SAVE_STEPS,
                runs.many(steps.iter().map(|it| &*it.2)).many(steps.iter().map(|it| &*it.3)),
            )
        }
        Write::AddSignals(added) => return signals::add(session, added).await,
        Write::TakeSignals(taken) => return signals::take(session, taken).await,
        Write::DropTopics(topics) => return signals::drop_topics(session, topics).await,
        Write::ReturnSignals(jobs) => return signals::send_back(session, jobs).await,
        Write::SendMessages(sent) => return inbox::send(session, sent).await,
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
    // `unnest` pads a shorter array with nulls.
    let last = rows.iter().rposition(|(_, row)| row.successor.is_some()).map_or(0, |at| at + 1);
    let definitions =
        definitions.many(rows[..last].iter().map(|(_, row)| row.successor.as_deref()));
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
    // The rows are rewritten even if only their definitions have changed, and an update must set some column.
    if rows.iter().all(|(old, new)| new.has_columns_of(old)) {
        columns.add("state", rows.iter().map(|(_, new)| new.stage.as_str()));
    }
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
