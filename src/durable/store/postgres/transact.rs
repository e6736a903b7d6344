//! A transaction on jobs: one round trip to lock and read, and one to write and commit.
//!
//! A claim that meets groups, a pause or a limit reads in up to four more.

use foldhash::HashSet;
use futures::future::{try_join, try_join_all, try_join4, try_join5};
use jiff::Timestamp;
use parking_lot::Mutex;

use super::{
    columns::{Columns, MANY_ROWS, Updated, add_changed, rows_of},
    first_claim::{self, UsualSpecs},
    guess::Guess,
    insert::{insert, insert_alone},
    listen::notify,
    place::{Binary, RowPlace},
    reader::ServerReader,
    rows,
    session::{Fault, Session, system_time, with},
    turns,
    written::{self, Known, Written},
};
use crate::durable::{
    StoreError,
    model::{
        Applied, ClaimReader, JobKey, Micros, Op, Record, Row, Scope, Snapshot, Transaction, Want,
        Write, scopes_of, select,
    },
    store::snapshot_at,
};

/// What transactions remember for the next.
#[derive(Default)]
pub(super) struct Recall {
    written: Written,
    /// The names that had a pause or a limit. Their jobs are not locked before that has been read.
    restricted: Mutex<HashSet<Scope>>,
    /// That the keys of jobs to store are new.
    new_keys: Guess,
    /// That the rows of claims are as `written` has them.
    unchanged: Guess,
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
        return match store_as_new(session, transaction, recall, sender).await {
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
    if let Some(applied) =
        first_claim::claim(session, transaction, (&recall.specs, &recall.written)).await?
    {
        return Ok(applied);
    }
    // A caller's op may need the payload, and leaves the row for the op that the runner will have.
    let (known, keys) = match ops.first().and_then(|(_, op)| op.token()) {
        Some(_) => recall.written.take(ops),
        None => (Known::default(), transaction.keys()),
    };
    if keys.is_empty() && only_ends_many(transaction) && recall.unchanged.is_likely() {
        return match end_as_unchanged(session, transaction, known, recall, sender).await {
            Err(Fault::Raced | Fault::Failed(StoreError::Locked)) => {
                recall.unchanged.was_wrong();
                Err(Fault::Raced)
            }
            other => other,
        };
    }
    let mut snapshot = lock(session, &transaction.wants, (known, keys), recall).await?;
    if only_stores {
        recall.new_keys.looked(ops.len(), snapshot.rows.is_empty() && snapshot.busy.is_empty());
    }
    let usual = first_claim::usual_spec(&snapshot);
    let decided = transaction.apply(&mut snapshot);
    recall.specs.learn(transaction, usual, &decided.1);
    write(session, transaction, decided, recall, sender).await
}

/// Stores jobs as if none of their keys were taken. Returns `None` if some call would write nothing,
/// since only an insert shows that a key was new.
async fn store_as_new(
    session: &Session,
    transaction: &Transaction,
    recall: &Recall,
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
        true => Some(write(session, transaction, decided, recall, sender).await?),
    })
}

/// Such a transaction updates the row of each op, since a finished job is remembered.
fn only_ends_many(Transaction { ops, wants, rules, .. }: &Transaction) -> bool {
    let only_ends = wants.is_empty() && ops.iter().all(|(_, op)| matches!(op, Op::End { .. }));
    only_ends && ops.len() >= MANY_ROWS && !rules.remember.is_zero()
}

/// Ends claims as if their rows were as this replica left them, and commits only if they all were.
/// It can wait for a row, until `lock_timeout`.
async fn end_as_unchanged(
    session: &Session,
    transaction: &Transaction,
    known: Known,
    recall: &Recall,
    sender: i64,
) -> Result<Applied, Fault> {
    let (rows, mut snapshot) = (known.len(), Snapshot { rows: known, ..begin(session).await? });
    let (writes, applied) = transaction.apply(&mut snapshot);
    if update(session, &writes, true).await?.count != rows as u64 {
        return Err(Fault::Raced);
    }
    write(session, transaction, (Vec::new(), applied), recall, sender).await
}

async fn begin(session: &Session) -> Result<Snapshot, Fault> {
    Ok(Snapshot { lacks: session.lacks.clone(), ..snapshot_at(session.begin().await?) })
}

async fn lock(
    session: &Session,
    wants: &[Want],
    (mut known, keys): (Known, Vec<(&JobKey, bool)>),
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
    let (by_place, by_key) = (written::lock(session, &mut known), reader.by_key(&keys));
    let controls = try_join(reader.lock_names(&with_groups), reader.controls(&scopes));
    let (mut snapshot, changed, (rows, busy), (locked, controls), due) =
        try_join5(begin(session), by_place, by_key, controls, due).await?;
    recall.unchanged.looked(known.len(), changed.is_empty());

    let (more, more_busy) =
        reader.by_key(&Vec::from_iter(changed.iter().map(|key| (key, false)))).await?;
    (snapshot.rows, snapshot.locked) = (known, locked.into_iter().collect());
    snapshot.rows.extend(rows.into_iter().chain(more));
    snapshot.busy.extend(busy.into_iter().chain(more_busy));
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
    recall: &Recall,
    sender: i64,
) -> Result<Applied, Fault> {
    let history = if session.lacks.is_none() { applied.new_history() } else { Vec::new() };
    let writing = try_join5(
        insert(session, &writes),
        update(session, &writes, false),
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
    let ((_, updated, ..), _, heads, _) = try_join4(writing, turns, heads, commit).await?;
    recall.written.keep(writes, &updated.moves);
    applied.claimed.iter_mut().zip(heads).for_each(|(claimed, heads)| claimed.heads = heads);
    Ok(applied)
}

fn place(old: Option<&Row>) -> Option<RowPlace> {
    old.map(|old| Binary(old.place))
}

/// Of rows that `are_unlocked`, it updates those that nobody has written since this replica.
async fn update(
    session: &Session,
    writes: &[Write<'_>],
    are_unlocked: bool,
) -> Result<Updated, Fault> {
    let (rows, mut columns) = (rows_of(writes, false), Columns::default());
    if rows.is_empty() {
        return Ok(Default::default());
    }
    columns.add("ctid", rows.iter().map(|&(_, old, _)| place(old)));
    if are_unlocked {
        columns.add("xmin", rows.iter().map(|(_, _, row)| written::version(row).1));
    }
    add_changed(&mut columns, &rows);
    if rows.iter().any(|(_, _, row)| row.payload.is_some()) {
        let payloads = rows.iter().map(|(_, _, row)| row.payload.as_deref());
        columns.add_as("payload", payloads, |value| format!("coalesce({value}::json, payload)"));
    }
    columns.update(session, "chime.jobs", writes.iter().any(|write| write.is_held)).await
}

async fn delete(session: &Session, writes: &[Write<'_>]) -> Result<(), Fault> {
    let gone = Vec::from_iter(writes.iter().filter(|it| it.new.is_none()).map(|it| place(it.old)));
    if !gone.is_empty() {
        session.query("DELETE FROM chime.jobs WHERE ctid = ANY ($1)", with().many(gone)).await?;
    }
    Ok(())
}

async fn record(session: &Session, history: &[&(JobKey, Record)]) -> Result<(), Fault> {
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
