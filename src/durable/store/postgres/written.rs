//! The rows that this replica has claimed, as it wrote them.
//!
//! Renewing or ending a claim would otherwise find its row by key and read it again. Here it only
//! locks the row where it was left, which succeeds if no other transaction has changed it since.

use std::iter::zip;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

use super::{
    place::{Binary, RowPlace, Writer},
    session::{Fault, Session, read_all, with},
};
use crate::durable::model::{JobKey, Op, Row};

/// Another job's row may have taken a place since. The test of `xmin` keeps it from being locked.
const LOCK_UNCHANGED: &str = "
    SELECT coalesce(array_agg(place), '{}'), coalesce(array_agg(writer), '{}') FROM (
        SELECT ctid, xmin FROM chime.jobs WHERE ctid = ANY ($1) AND xmin = ANY ($2) FOR UPDATE SKIP LOCKED
    ) AS locked (place, writer)";

type Known = Vec<(JobKey, (Row, Writer))>;

/// A row is here from a commit that leaves it leased until the next transaction that has an op on it.
#[derive(Default)]
pub(super) struct Written(Mutex<HashMap<JobKey, (Row, Writer)>>);

impl Written {
    /// Takes rows that have their old places, and what their update has returned.
    pub(super) fn keep<'a>(
        &self,
        rows: impl Iterator<Item = (&'a JobKey, Row)>,
        moves: &[tokio_postgres::Row],
    ) -> Result<(), Fault> {
        let moves =
            read_all(moves, |row| Ok((row.try_get(0)?, (row.try_get(1)?, row.try_get(2)?))))?;
        let moves = HashMap::<RowPlace, (RowPlace, Writer)>::from_iter(moves);
        self.0.lock().extend(rows.filter_map(|(key, row)| {
            let &(Binary(place), writer) = moves.get(&Binary(row.place))?;
            Some((key.clone(), (Row { place, ..row }, writer)))
        }));
        Ok(())
    }

    /// Takes out the rows that it knows, and returns the ops' other keys as `by_key` takes them.
    pub(super) fn take<'a>(&self, ops: &'a [(JobKey, Op)]) -> (Known, Vec<(&'a JobKey, bool)>) {
        let (mut rows, mut known) = (self.0.lock(), Vec::with_capacity(ops.len()));
        let keys = ops.chunk_by(|a, b| a.0 == b.0).map(|same| &same[0].0);
        let others = keys.filter(|key| rows.remove_entry(*key).map(|it| known.push(it)).is_none());
        let others = others.map(|key| (key, false)).collect();
        (known, others)
    }
}

/// Locks the rows that are as they were written, and takes out the keys of the others.
pub(super) async fn lock(session: &Session, known: &mut Known) -> Result<Vec<JobKey>, Fault> {
    let rows = || known.iter().map(|(_, written)| written);
    let places = with().many(rows().map(|it| Binary::<6>(it.0.place)));
    let values = places.many(HashSet::from_iter(rows().map(|it| it.1)));
    let locked = session.query_for(known, LOCK_UNCHANGED, values).await?;
    let locked: Vec<(Vec<RowPlace>, Vec<Writer>)> =
        read_all(&locked, |row| Ok((row.try_get(0)?, row.try_get(1)?)))?;
    let locked =
        HashSet::from_iter(locked.into_iter().flat_map(|(places, writers)| zip(places, writers)));
    let changed =
        known.extract_if(.., |(_, (row, writer))| !locked.contains(&(Binary(row.place), *writer)));
    Ok(changed.map(|(key, _)| key).collect())
}
