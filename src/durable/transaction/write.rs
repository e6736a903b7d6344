//! What a store writes for a transaction.

use crate::durable::format::{JobKey, Row};

/// A row as it was and as it is to be. With no old one it is inserted, and with no new one deleted.
#[derive(Debug)]
pub(crate) struct Write<'a> {
    pub(crate) key: &'a JobKey,
    pub(crate) old: Option<&'a Row>,
    /// It has a payload only if that has changed.
    pub(crate) new: Option<Row>,
}
