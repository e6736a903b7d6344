//! A transaction on jobs: one round trip to lock and read, and one to write and commit.
//!
//! A claim that meets groups, a pause or a limit reads in up to four more.

use foldhash::HashSet;
use futures::future::{try_join, try_join_all, try_join4, try_join5};
use jiff::Timestamp;
use parking_lot::Mutex;

use super::{
    columns::{Columns, add_changed, rows_of},
    first_claim::{self, UsualSpecs},
    guess::Guess,
    insert::{insert, insert_alone},
    listen::notify,
    place::RowPlace,
    reader::ServerReader,
    rows,
    session::{Fault, Session, system_time, with},
    turns,
};
use crate::durable::{
    claim::{ClaimReader, Snapshot, Want, scopes_of, select},
    error::StoreError,
    format::{JobKey, Micros, Record, Row, Scope},
    store::database::snapshot_at,
    transaction::{Applied, Op, Transaction, Write},
};

/// What transactions remember for the next.
#[derive(Default)]
pub(super) struct Recall {
    /// The names that had a pause or a limit. Their jobs are not locked before that has been read.
    restricted: Mutex<HashSet<Scope>>,
    /// That the keys of jobs to store are new.
    new_keys: Guess,
    specs: UsualSpecs,
}

pub(super) async fn transact(
    session: &Session,
    transaction: &Transaction,
    recall: &Recall,
    sender: i64,
) -> Result<Applied, Fault> {
    let Transaction { ops, wants, .. } = transaction;
    let only_stores = wants.is_empty() && ops.iter().all(|(_, op)| matches!(op, Op::Put(..)));
    if only_stores && recall.new_keys.is_likely() {
        return match store_as_new(session, transaction, sender).await {
            Ok(Some(applied)) => Ok(applied),
            Ok(None) => {
                recall.new_keys.looked(0, false);
                Err(Fault::Raced)
            }
            Err(Fault::Raced | Fault::Failed(StoreError::Locked)) => {
                recall.new_keys.was_wrong();
                Err(Fault::Raced)
            }
            Err(fault) => Err(fault),
        };
    }
    if let Some(applied) = first_claim::claim(session, transaction, &recall.specs).await? {
        return Ok(applied);
    }
    let mut snapshot = lock(session, wants, &transaction.keys(), recall).await?;
    if only_stores {
        recall.new_keys.looked(ops.len(), snapshot.rows.is_empty() && snapshot.busy.is_empty());
    }
    let usual = first_claim::usual_spec(&snapshot);
    let decided = transaction.apply(&mut snapshot);
    recall.specs.learn(transaction, usual, &decided.1);
    write(session, transaction, decided, sender).await
}

/// Stores jobs as if none of their keys were taken. Returns `None` if some call would write nothing,
/// since only an insert shows that a key was new.
async fn store_as_new(
    session: &Session,
    transaction: &Transaction,
    sender: i64,
) -> Result<Option<Applied>, Fault> {
    let is_delay = |(_, op): &(_, Op)| matches!(op, Op::Put(job, _) if job.is_only_a_delay());
    let is_alone = session.is_direct && transaction.ops.iter().all(is_delay);
    let mut snapshot = match is_alone {
        true => snapshot_at(Micros::reading(Timestamp::now())),
        false => begin(session).await?,
    };
    let decided = transaction.apply(&mut snapshot);
    Ok(match decided.0.len() == transaction.ops.len() {
        false => None,
        true if is_alone => Some(insert_alone(session, decided, sender).await?),
        true => Some(write(session, transaction, decided, sender).await?),
    })
}

async fn begin(session: &Session) -> Result<Snapshot, Fault> {
    Ok(Snapshot { lacks: session.lacks.clone(), ..snapshot_at(session.begin().await?) })
}

async fn lock(
    session: &Session,
    wants: &[Want],
    keys: &[(&JobKey, bool)],
    recall: &Recall,
) -> Result<Snapshot, Fault> {
    let (scopes, mut reader) = (scopes_of(wants), ServerReader::new(session));
    let queues = wants.iter().flat_map(|want| &want.queues).map(|(queue, _)| queue);
    let with_groups = Vec::from_iter(queues.filter(|it| it.of_groups).map(|it| it.name.clone()));
    let looks_plain = with_groups.is_empty()
        && scopes.iter().all(|scope| !recall.restricted.lock().contains(scope));
    let plain = if looks_plain { wants } else { &[] };
    let due =
        try_join_all(Vec::from_iter(plain.iter().map(|want| reader.due(&want.queues, want.room))));
    let controls = try_join(reader.lock_names(&with_groups), reader.controls(&scopes));
    let (mut snapshot, (rows, busy), (locked, controls), due) =
        try_join4(begin(session), reader.by_key(keys), controls, due).await?;
    snapshot.rows.extend(rows);
    snapshot.busy.extend(busy);
    snapshot.locked.extend(locked);
    let restricted = Vec::from_iter(
        controls.iter().filter(|(_, it)| it.restricts()).map(|(scope, _)| scope.clone()),
    );
    let is_plain = looks_plain && restricted.is_empty();
    {
        let mut known = recall.restricted.lock();
        known.retain(|scope| !scopes.contains(scope));
        known.extend(restricted);
    }
    snapshot.budgets.controls.extend(controls);
    if is_plain {
        due.into_iter().for_each(|rows| snapshot.add_due(rows));
    } else {
        reader.now = Some(snapshot.now);
        select(&reader, wants, &mut snapshot).await?;
    }
    Ok(snapshot)
}

async fn write(
    session: &Session,
    transaction: &Transaction,
    (writes, mut applied): (Vec<Write<'_>>, Applied),
    sender: i64,
) -> Result<Applied, Fault> {
    let history = if session.lacks.is_none() { applied.new_history() } else { Vec::new() };
    let writing = try_join5(
        insert(session, &writes),
        update(session, &writes),
        delete(session, &writes),
        record(session, &history),
        notify(session, applied.announcements().collect(), sender),
    );
    let heads = try_join_all(
        transaction
            .wants
            .iter()
            .zip(&applied.claimed)
            .map(|(want, it)| rows::heads(session, want, it.rows < want.room, applied.now)),
    );
    let (turns, commit) = (turns::write(session, &applied), session.commit());
    let (_, _, heads, _) = try_join4(writing, turns, heads, commit).await?;
    applied.claimed.iter_mut().zip(heads).for_each(|(claimed, heads)| claimed.heads = heads);
    Ok(applied)
}

fn place(old: Option<&Row>) -> Option<RowPlace> {
    old.map(|old| RowPlace(old.place))
}

async fn update(session: &Session, writes: &[Write<'_>]) -> Result<(), Fault> {
    let (rows, mut columns) = (rows_of(writes, false), Columns::default());
    if rows.is_empty() {
        return Ok(());
    }
    columns.add("ctid", rows.iter().map(|&(_, old, _)| place(old)));
    add_changed(&mut columns, &rows);
    if rows.iter().any(|(_, _, row)| row.payload.is_some()) {
        let payloads = rows.iter().map(|(_, _, row)| row.payload.as_deref());
        columns.add_as("payload", payloads, |value| format!("coalesce({value}::json, payload)"));
    }
    columns.update(session, "chime.jobs").await
}

async fn delete(session: &Session, writes: &[Write<'_>]) -> Result<(), Fault> {
    let gone = Vec::from_iter(writes.iter().filter(|it| it.new.is_none()).map(|it| place(it.old)));
    if !gone.is_empty() {
        session.query("DELETE FROM chime.jobs WHERE ctid = ANY ($1)", with().many(gone)).await?;
    }
    Ok(())
}

pub(super) async fn record(session: &Session, history: &[&(JobKey, Record)]) -> Result<(), Fault> {
    if history.is_empty() {
        return Ok(());
    }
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
    columns.insert(session, "chime.history").await
}
