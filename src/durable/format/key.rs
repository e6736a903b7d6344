//! What names a job and a group.

use std::sync::Arc;

use crate::durable::{
    error::StoreError,
    sizes::{MAX_GROUP, MAX_KEY, MAX_NAME},
};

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
