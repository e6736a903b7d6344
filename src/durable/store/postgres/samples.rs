//! Saving and reading the points of the dashboard's charts.

use super::{
    fault::Fault,
    session::{Session, read_all, with},
};
use crate::durable::{
    format::Micros,
    store::samples::{self, SampleRow},
};

pub(super) async fn save(
    session: &Session,
    rows: &[SampleRow],
    kept_from: Micros,
) -> Result<(), Fault> {
    let [delete, insert] = samples::save("chime.samples", rows, kept_from);
    session.begin().await?;
    let (delete, insert) = (session.query(&delete, with()), session.query(&insert, with()));
    futures::future::try_join3(delete, insert, session.commit()).await.map(drop)
}

pub(super) async fn read(session: &Session, from: Micros) -> Result<Vec<SampleRow>, Fault> {
    read_all(&session.read(&samples::read("chime.samples", from), with()).await?, |row| {
        Ok(SampleRow {
            at_us: row.try_get(0)?,
            finished: row.try_get(1)?,
            failed: row.try_get(2)?,
            lateness_us: row.try_get(3)?,
            backlog: row.try_get(4)?,
        })
    })
}
