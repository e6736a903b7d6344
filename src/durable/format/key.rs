//! What names a job, a run and a group.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use super::time::Micros;
use crate::durable::{
    error::StoreError,
    sizes::{MAX_GROUP, MAX_KEY, MAX_NAME},
};

/// What names one job.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct JobKey {
    pub(crate) name: Arc<str>,
    pub(crate) key: Arc<str>,
}

impl JobKey {
    pub(crate) fn new(name: &str, key: &str) -> Result<Self, StoreError> {
        check_name(name)?;
        if !fits(key, MAX_KEY) {
            return Err(StoreError::InvalidKey);
        }
        Ok(JobKey { name: name.into(), key: key.into() })
    }
}

/// The start of a key that is made of another. It leaves room for a step's name and an id.
pub(crate) fn key_stem(key: &str) -> &str {
    &key[..key.floor_char_boundary(MAX_KEY / 2)]
}

/// Which of a job's runs one is. Users see it as a `RunId`, which prints as this does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct RunKey {
    pub(crate) generation: i64,
    pub(crate) due: Micros,
}

impl RunKey {
    /// Stands for no run. The job's result is kept as its step.
    pub(crate) const RESULT: RunKey = RunKey { generation: 0, due: Micros(-1) };
}

impl fmt::Display for RunKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}{:016x}", self.generation, self.due.0)
    }
}

pub(crate) fn check_name(name: &str) -> Result<(), StoreError> {
    if fits(name, MAX_NAME) { Ok(()) } else { Err(StoreError::InvalidName) }
}

pub(crate) fn check_group(group: &str) -> Result<(), StoreError> {
    if fits(group, MAX_GROUP) { Ok(()) } else { Err(StoreError::InvalidGroup) }
}

fn fits(text: &str, most: usize) -> bool {
    (1..=most).contains(&text.len()) && !text.contains('\0')
}
