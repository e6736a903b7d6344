//! Where a row is, and which transaction wrote it, in the binary forms of `tid` and `xid`.

use std::error::Error;

use bytes::BytesMut;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

/// A number of so many bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Binary<const BYTES: usize>(pub(super) i64);

/// A row's `ctid`. It holds while the row is locked.
pub(super) type RowPlace = Binary<6>;

/// A row's `xmin`.
pub(super) type Writer = Binary<4>;

type CodecError = Box<dyn Error + Send + Sync>;

impl<const BYTES: usize> ToSql for Binary<BYTES> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, CodecError> {
        out.extend_from_slice(&self.0.to_be_bytes()[8 - BYTES..]);
        Ok(IsNull::No)
    }

    fn accepts(kind: &Type) -> bool {
        <Self as FromSql>::accepts(kind)
    }

    to_sql_checked!();
}

impl<const BYTES: usize> FromSql<'_> for Binary<BYTES> {
    fn from_sql(_: &Type, raw: &[u8]) -> Result<Self, CodecError> {
        Ok(Binary(raw.iter().fold(0, |number, &byte| number << 8 | i64::from(byte))))
    }

    fn accepts(kind: &Type) -> bool {
        *kind == if BYTES == 6 { Type::TID } else { Type::XID }
    }
}
