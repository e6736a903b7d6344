//! The calls with which dashboards share their charts through the store.

use jiff::Timestamp;

use super::jobs::Jobs;
use crate::durable::{error::StoreError, format::Micros, store::SampleRow};

impl Jobs {
    /// Saves samples, which are in order of time, and deletes those from before `kept_from`.
    pub(crate) async fn save_samples(
        &self,
        rows: Vec<SampleRow>,
        kept_from: Timestamp,
    ) -> Result<(), StoreError> {
        if rows.is_empty() {
            return Ok(());
        }
        self.ask(move |database| database.save_samples(rows, Micros::reading(kept_from))).await
    }

    /// What all dashboards have saved from a time on.
    pub(crate) async fn samples(&self, from: Timestamp) -> Result<Vec<SampleRow>, StoreError> {
        self.ask(move |database| database.samples(Micros::reading(from))).await
    }
}
