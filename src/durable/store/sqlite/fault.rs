//! What SQLite's errors mean to a caller.

use rusqlite::{Error, ErrorCode::*};

use crate::durable::error::{DatabaseError, StoreError};

pub(super) fn fault(error: Error) -> StoreError {
    let kind = match error.sqlite_error_code() {
        Some(DatabaseBusy | DatabaseLocked) => return StoreError::Locked,
        Some(DiskFull) => return StoreError::Full,
        Some(NotADatabase) => return StoreError::NotOurs,
        Some(SystemIoFailure | CannotOpen | OutOfMemory | FileLockingProtocolFailed) => {
            StoreError::Unavailable
        }
        _ => StoreError::Rejected,
    };
    kind(DatabaseError::new(error.to_string(), error))
}
