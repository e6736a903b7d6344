//! One connection, and sending statements on it.
//!
//! Behind a pooler no setting outlasts its transaction and no statement is prepared under a name, so
//! that it may give each transaction another backend. Futures that are joined send their statements
//! in order without waiting for answers. If one fails, the server turns the `COMMIT` behind it into a
//! rollback.

use std::{
    pin::Pin,
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use futures::{
    TryStreamExt,
    future::{OptionFuture, try_join3, try_join4},
};
use tokio::task::JoinHandle;
use tokio_postgres::{
    Client, Error, Row, RowStream, SimpleQueryMessage,
    types::{ToSql, Type},
};

use super::{fault::Fault, place::RowPlace, prepared::Prepared};
use crate::durable::{format::Micros, store::migrations::check_format};

/// Each statement begins with this, so that `pg_stat_activity` shows which backends are ours.
pub(super) const TAG: &str = "/* actix-chime */";

/// The table goes from empty to huge and back faster than its statistics do, so the planner is left
/// no choice but the indexes. Only a wait for a job's lock, a write of a row that was not locked first,
/// or a lock on a whole table, can meet `lock_timeout`.
const SETTINGS: [&str; 6] = [
    "lock_timeout = '250ms'",
    "idle_in_transaction_session_timeout = '3s'",
    "enable_seqscan = off",
    "enable_bitmapscan = off",
    "enable_sort = off",
    "jit = off",
];

/// An answer must not come before the commit is on disk, whatever the server's default is.
const CLOCK_AND_FORMAT: &str = "
    SELECT chime.clock() AS now, coalesce(max(number), 0), CASE WHEN current_setting('synchronous_commit') = 'off'
        THEN set_config('synchronous_commit', 'on', true) END
    FROM chime.migrations";

const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";

pub(super) fn micros(time: SystemTime) -> Micros {
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    Micros(since.as_micros().try_into().unwrap_or(i64::MAX))
}

pub(super) fn system_time(at: Micros) -> SystemTime {
    UNIX_EPOCH + Duration::from_nanos(at.nanos())
}

pub(super) fn literal(at: Micros) -> String {
    format!("timestamptz '{}'", at.timestamp())
}

pub(super) fn time(row: &Row, index: usize) -> Result<Option<Micros>, Error> {
    Ok(row.try_get::<_, Option<SystemTime>>(index)?.map(micros))
}

pub(super) fn read_all<T>(
    rows: &[Row],
    read: impl FnMut(&Row) -> Result<T, Error>,
) -> Result<Vec<T>, Fault> {
    Ok(rows.iter().map(read).collect::<Result<_, _>>()?)
}

/// Sorts rows into `count` lists by their first column, which counts from 1.
pub(super) fn read_numbered<T>(
    rows: &[Row],
    count: usize,
    mut read: impl FnMut(&Row) -> Result<T, Error>,
) -> Result<Vec<Vec<T>>, Fault> {
    let mut lists = Vec::from_iter((0..count).map(|_| Vec::new()));
    for row in rows {
        lists[row.try_get::<_, i64>(0)? as usize - 1].push(read(row)?);
    }
    Ok(lists)
}

pub(super) fn text(row: &Row, index: usize) -> Result<Arc<str>, Error> {
    row.try_get::<_, &str>(index).map(Into::into)
}

/// A value whose type the server is told, and the type of an array of them.
pub(super) trait Typed: ToSql + Send + Sync {
    const TYPES: [Type; 2];
}

macro_rules! typed {
    ($($value:ty: $one:ident $many:ident,)*) => {
        $(impl Typed for $value {
            const TYPES: [Type; 2] = [Type::$one, Type::$many];
        })*
    };
}

typed! {
    &str: TEXT TEXT_ARRAY,
    String: TEXT TEXT_ARRAY,
    bool: BOOL BOOL_ARRAY,
    f64: FLOAT8 FLOAT8_ARRAY,
    i16: INT2 INT2_ARRAY,
    i64: INT8 INT8_ARRAY,
    RowPlace: TID TID_ARRAY,
    SystemTime: TIMESTAMPTZ TIMESTAMPTZ_ARRAY,
}

impl<T: Typed> Typed for Option<T> {
    const TYPES: [Type; 2] = T::TYPES;
}

/// The values of a statement's parameters.
#[derive(Default)]
pub(super) struct Parameters<'a>(Vec<(Box<dyn ToSql + Send + Sync + 'a>, Type)>);

impl<'a> Parameters<'a> {
    pub(super) fn one<T: Typed + 'a>(mut self, value: T) -> Self {
        let [one, _] = T::TYPES;
        self.0.push((Box::new(value), one));
        self
    }

    pub(super) fn many<T: Typed + 'a>(mut self, values: impl IntoIterator<Item = T>) -> Self {
        let [_, many] = T::TYPES;
        self.0.push((Box::new(Vec::from_iter(values)), many));
        self
    }

    pub(super) fn each<T: Typed + 'a>(self, values: impl IntoIterator<Item = T>) -> Self {
        values.into_iter().fold(self, Parameters::one)
    }

    pub(super) fn count(&self) -> usize {
        self.0.len()
    }
}

pub(super) fn with<'a>() -> Parameters<'a> {
    Parameters::default()
}

pub(super) struct Session {
    pub(super) client: Client,
    pub(super) connection: JoinHandle<()>,
    pub(super) is_direct: bool,
    /// `None` unless it has settled.
    pub(super) prepared: Option<Prepared>,
    /// Whether this call's statements are worth preparing.
    pub(super) prepares: bool,
    /// What a manual clock read when this call began.
    pub(super) manual_time: Option<Micros>,
}

/// The connection would otherwise stay until the server has answered.
impl Drop for Session {
    fn drop(&mut self) {
        self.connection.abort();
    }
}

impl Session {
    fn prepared(&self) -> Option<&Prepared> {
        self.prepared.as_ref().filter(|_| self.prepares)
    }

    /// Runs statements without parameters, and returns the columns of the last row that they gave.
    pub(super) async fn simple(&self, sql: &str) -> Result<Vec<String>, Fault> {
        let messages = self.client.simple_query(&format!("{TAG} {sql}")).await?;
        let last = messages.iter().rev().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(row),
            _ => None,
        });
        let columns = last.into_iter().flat_map(|row| (0..row.len()).map(|index| row.get(index)));
        Ok(columns.map(|column| column.unwrap_or_default().to_owned()).collect())
    }

    pub(super) async fn query(
        &self,
        sql: &str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<Row>, Fault> {
        Ok(self.stream(sql, parameters).await?.try_collect().await?)
    }

    /// No later statement is answered until these rows have been read or dropped.
    pub(super) async fn stream(
        &self,
        sql: &str,
        parameters: Parameters<'_>,
    ) -> Result<Pin<Box<RowStream>>, Fault> {
        let sql = format!("{TAG} {sql}");
        let (values, types) = (
            parameters.0.iter().map(|(value, _)| &**value as &(dyn ToSql + Sync)),
            parameters.0.iter().map(|it| it.1.clone()),
        );
        let statement = self.prepared().and_then(|it| it.get(&sql, types.clone()));
        let (typed, values) = (Vec::from_iter(values.clone().zip(types)), Vec::from_iter(values));
        let rows = match &statement {
            Some(statement) => self.client.query_raw(statement, values).await?,
            None => self.client.query_typed_raw(&sql, typed).await?,
        };
        Ok(Box::pin(rows))
    }

    /// For a statement on `items`, which is not sent if there are none.
    pub(super) async fn query_for<T>(
        &self,
        items: &[T],
        sql: &str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<Row>, Fault> {
        if items.is_empty() { Ok(Vec::new()) } else { self.query(sql, parameters).await }
    }

    /// Begins a transaction, checks the store's format, and reads its clock.
    pub(super) async fn begin(&self) -> Result<Micros, Fault> {
        let begin = async {
            let settings = match (&self.prepared, self.prepares) {
                (Some(_), true) => return self.query(BEGIN, with()).await.map(drop),
                (Some(_), false) => "plan_cache_mode = auto".into(),
                (None, _) => SETTINGS.join("; SET LOCAL "),
            };
            self.simple(&format!("{BEGIN}; SET LOCAL {settings}")).await.map(drop)
        };
        let set_clock =
            self.manual_time.map(|at| format!("SET LOCAL chime.now = '{}'", at.timestamp()));
        let set_clock = async {
            OptionFuture::from(set_clock.as_deref().map(|sql| self.simple(sql))).await.transpose()
        };
        let (.., rows) =
            try_join4(begin, set_clock, self.catch_up(), self.query(CLOCK_AND_FORMAT, with()))
                .await?;
        check_format(rows[0].try_get::<_, i32>(1)?.unsigned_abs())?;
        Ok(micros(rows[0].try_get(0)?))
    }

    /// Prepares the statements that were last sent unnamed.
    async fn catch_up(&self) -> Result<(), Fault> {
        let preparing = OptionFuture::from(self.prepared().map(|it| it.catch_up(&self.client)));
        Ok(preparing.await.unwrap_or(Ok(()))?)
    }

    /// For a connection that has a backend to itself, which can keep its settings and its statements.
    pub(super) async fn settle(&mut self) -> Result<(), Fault> {
        let settings = SETTINGS.join("; SET ");
        let own = "SET plan_cache_mode = force_generic_plan; SET default_transaction_isolation = 'read committed'";
        self.simple(&format!("{own}; SET {settings}")).await?;
        self.prepared = Some(Prepared::default());
        Ok(())
    }

    pub(super) async fn commit(&self) -> Result<(), Fault> {
        self.query("COMMIT", with()).await.map(drop)
    }

    /// Runs a statement that only reads, in one round trip.
    pub(super) async fn read(
        &self,
        sql: &str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<Row>, Fault> {
        Ok(try_join3(self.begin(), self.query(sql, parameters), self.commit()).await?.1)
    }

    /// Runs a statement, and commits it only if the store's format is known.
    pub(super) async fn write(
        &self,
        sql: &str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<Row>, Fault> {
        self.begin().await?;
        Ok(futures::future::try_join(self.query(sql, parameters), self.commit()).await?.0)
    }
}
