//! Where a row is in its table, in the binary form of `tid`.

use std::error::Error;

use bytes::BytesMut;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, accepts, to_sql_checked};

/// A row's `ctid`. It names the row only in the transaction that has locked it: afterwards an update,
/// `VACUUM FULL` or `CLUSTER` can put another job there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct RowPlace(pub(super) i64);

/// Four for the page, and two for the item in it.
const BYTES: usize = 6;

type CodecError = Box<dyn Error + Send + Sync>;

impl ToSql for RowPlace {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, CodecError> {
        out.extend_from_slice(&self.0.to_be_bytes()[8 - BYTES..]);
        Ok(IsNull::No)
    }

    accepts!(TID);

    to_sql_checked!();
}

impl FromSql<'_> for RowPlace {
    fn from_sql(_: &Type, raw: &[u8]) -> Result<Self, CodecError> {
        Ok(RowPlace(raw.iter().fold(0, |number, &byte| number << 8 | i64::from(byte))))
    }

    accepts!(TID);
}
