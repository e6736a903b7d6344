//! The rows that this replica has claimed, as it wrote them.
//!
//! Renewing or ending a claim would otherwise find its row by key and read it again. Here it only
//! locks or updates the row where it was left, which succeeds if no other transaction has changed it.

use std::iter::zip;

use foldhash::{HashMap, HashMapExt, HashSet};
use parking_lot::Mutex;

use super::{
    place::{Binary, RowPlace, Writer},
    session::{Fault, Session, read_all, with},
};
use crate::durable::model::{JobKey, Op, Row, Write};

/// Another job's row may have taken a place since. The test of `xmin` keeps it from being locked.
const LOCK_UNCHANGED: &str = "
    SELECT coalesce(array_agg(place), '{}'), coalesce(array_agg(writer), '{}') FROM (
        SELECT ctid, xmin FROM chime.jobs WHERE ctid = ANY ($1) AND xmin = ANY ($2) FOR UPDATE SKIP LOCKED
    ) AS locked (place, writer)";

pub(super) type Known = HashMap<JobKey, Row>;

/// The new place and the writer of each row that was updated, by its old place.
pub(super) type Moves = HashMap<RowPlace, (RowPlace, Writer)>;

/// A row is here from a commit that leaves it leased until the next transaction that has an op on it.
#[derive(Default)]
pub(super) struct Written(Mutex<Known>);

pub(super) fn version(row: &Row) -> (RowPlace, Writer) {
    (Binary(row.place), Binary(row.writer.into()))
}

impl Written {
    pub(super) fn keep(&self, writes: Vec<Write<'_>>, moves: &Moves) {
        self.extend(writes.into_iter().filter_map(|write| {
            let row = write.new.filter(|_| write.is_held)?;
            let &(Binary(place), Binary(writer)) = moves.get(&Binary(row.place))?;
            Some((write.key.clone(), Row { place, writer: writer as u32, ..row }))
        }));
    }

    pub(super) fn extend(&self, rows: impl IntoIterator<Item = (JobKey, Row)>) {
        self.0.lock().extend(rows);
    }

    /// Takes out the rows that it knows, and returns the ops' other keys as `by_key` takes them.
    pub(super) fn take<'a>(&self, ops: &'a [(JobKey, Op)]) -> (Known, Vec<(&'a JobKey, bool)>) {
        let (mut rows, mut known) = (self.0.lock(), Known::with_capacity(ops.len()));
        let keys = ops.chunk_by(|a, b| a.0 == b.0).map(|same| &same[0].0);
        let others = keys.filter(|key| {
            rows.remove_entry(*key).map(|(key, row)| known.insert(key, row)).is_none()
        });
        let others = others.map(|key| (key, false)).collect();
        (known, others)
    }
}

/// Locks the rows that are as they were written, and takes out the keys of the others.
pub(super) async fn lock(session: &Session, known: &mut Known) -> Result<Vec<JobKey>, Fault> {
    let (places, writers): (Vec<_>, HashSet<_>) = known.values().map(version).unzip();
    let values = with().many(places.iter().copied()).many(writers);
    let locked = session.query_for(&places, LOCK_UNCHANGED, values).await?;
    let locked: Vec<(Vec<RowPlace>, Vec<Writer>)> =
        read_all(&locked, |row| Ok((row.try_get(0)?, row.try_get(1)?)))?;
    let locked =
        HashSet::from_iter(locked.into_iter().flat_map(|(places, writers)| zip(places, writers)));
    let changed = known.extract_if(|_, row| !locked.contains(&version(row)));
    Ok(changed.map(|(key, _)| key).collect())
}
