//! Saving and reading the points of the dashboard's charts.

use rusqlite::{Connection, Result};

use crate::durable::{
    format::Micros,
    store::samples::{self, SampleRow},
};

pub(super) fn save(db: &Connection, rows: &[SampleRow], kept_from: Micros) -> Result<()> {
    db.execute_batch(&samples::save("chime_samples", rows, kept_from).join(";"))
}

pub(super) fn read(db: &Connection, from: Micros) -> Result<Vec<SampleRow>> {
    let read = |row: &rusqlite::Row<'_>| {
        let (at_us, finished, failed, lateness_us, backlog) = row.try_into()?;
        Ok(SampleRow { at_us, finished, failed, lateness_us, backlog })
    };
    db.prepare(&samples::read("chime_samples", from))?.query_map([], read)?.collect()
}
