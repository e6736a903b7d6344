//! What names a job, and the sizes of all that is stored with it.

use std::sync::Arc;

use crate::durable::error::StoreError;

/// The most bytes in a job's name.
pub const MAX_NAME: usize = 128;

/// The most bytes in a group's name.
pub const MAX_GROUP: usize = 256;

/// The most bytes in a checkpoint's JSON: 64 KiB.
pub const MAX_CHECKPOINT: usize = 64 * 1024;

/// The most bytes in a key.
pub const MAX_KEY: usize = 512;

/// The most bytes in a payload's JSON: 256 KiB.
pub const MAX_PAYLOAD: usize = 256 * 1024;

/// What names one job.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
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

pub(crate) fn check_name(name: &str) -> Result<(), StoreError> {
    if fits(name, MAX_NAME) { Ok(()) } else { Err(StoreError::InvalidName) }
}

pub(crate) fn check_group(group: &str) -> Result<(), StoreError> {
    if fits(group, MAX_GROUP) { Ok(()) } else { Err(StoreError::InvalidGroup) }
}

fn fits(text: &str, most: usize) -> bool {
    (1..=most).contains(&text.len()) && !text.contains('\0')
}
