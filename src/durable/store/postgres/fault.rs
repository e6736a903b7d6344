//! What the server's errors mean to a transaction, and to a caller.

use std::{error::Error as _, io};

use tokio_postgres::{Error, error::SqlState};

use crate::durable::error::{DatabaseError, StoreError};

/// The classes of SQLSTATE that come again for as long as nobody changes anything: an unsupported feature,
/// bad data, a broken constraint, a refused login, an object that another depends on, a missing database or schema, a missing object or
/// privilege, a program limit, and an error that a function raised.
const REFUSALS: [&str; 10] = ["0A", "22", "23", "28", "2B", "3D", "3F", "42", "54", "P0"];

/// Why a transaction did not commit.
pub(super) enum Fault {
    /// Another transaction inserted one of the same keys first. Running again will find its row.
    Raced,
    Failed(StoreError),
}

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        Fault::Failed(error)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error.code() {
            Some(&SqlState::UNIQUE_VIOLATION | &SqlState::T_R_DEADLOCK_DETECTED) => Fault::Raced,
            Some(&SqlState::LOCK_NOT_AVAILABLE) => StoreError::Locked.into(),
            Some(&SqlState::DISK_FULL) => StoreError::Full.into(),
            _ => classify(error, "").into(),
        }
    }
}

impl From<Fault> for StoreError {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Raced => StoreError::Locked,
            Fault::Failed(error) => error,
        }
    }
}

/// An outage or a refusal, whose text ends in `advice`. The server's detail lines are left out of the text,
/// because they quote rows.
pub(super) fn classify(error: Error, advice: &str) -> StoreError {
    let text = match (error.as_db_error(), error.source()) {
        // This one names the views or foreign keys that are in the way of a migration.
        (Some(refusal), _) if *refusal.code() == SqlState::DEPENDENT_OBJECTS_STILL_EXIST => {
            format!("{}: {}", refusal.message(), refusal.detail().unwrap_or_default())
        }
        (Some(refusal), _) => format!("{}{advice}", refusal.message()),
        (None, Some(cause)) => format!("{error}: {cause}{advice}"),
        (None, None) => format!("{error}{advice}"),
    };
    let has_class = |code: &SqlState| REFUSALS.iter().any(|class| code.code().starts_with(class));
    let is_refusal = error.code().is_some_and(has_class) || tls_error(&error).is_some();
    let kind = if is_refusal { StoreError::Rejected } else { StoreError::Unavailable };
    kind(DatabaseError::new(text, error))
}

/// Why a TLS handshake failed, if it was not for the network.
pub(super) fn tls_error(error: &Error) -> Option<&rustls::Error> {
    error.source()?.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref()
}

/// The SQLSTATE and the message with which the server failed a statement.
pub(super) fn server_error(error: &StoreError) -> Option<(&SqlState, &str)> {
    let error = error.source()?.downcast_ref::<Error>()?.as_db_error()?;
    Some((error.code(), error.message()))
}
