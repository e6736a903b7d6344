//! Many rows as one statement's parameters: an array for each column, or one value if all agree.
//!
//! One row needs no array, and a server that has been idle is slow to reach its code for arrays (the row
//! `postgres_start` of the benchmark).

use futures::future::try_join3;

use super::session::{Fault, Parameters, Session, Typed, system_time};
use crate::durable::{
    format::{JobKey, Row},
    store::job_columns::{Getter, JOB_COLUMNS},
    transaction::Write,
};

/// From this many rows on, an update finds them in one scan and joins by hash. A nested loop begins
/// a scan for each, and asks the kernel for the table's size every time.
const MANY_ROWS: usize = 64;
const HASH_JOINS: &str = "SET LOCAL enable_nestloop = off; SET LOCAL enable_hashjoin = on";
const ANY_JOINS: &str = "SET LOCAL enable_nestloop = on";

#[derive(Default)]
pub(super) struct Columns<'a> {
    rows: usize,
    parameters: Parameters<'a>,
    /// The select list that turns the arrays into rows.
    arrays: Vec<String>,
    /// Each column's name, and its value in terms of those rows.
    values: Vec<(&'static str, String)>,
}

impl<'a> Columns<'a> {
    /// Returns how the statement names its value.
    fn array<T: Typed + 'a>(&mut self, values: impl IntoIterator<Item = T>) -> String {
        self.parameters = std::mem::take(&mut self.parameters).many(values);
        let number = self.parameters.count();
        self.arrays.push(format!("unnest(${number}) AS c{number}"));
        format!("new.c{number}")
    }

    /// The first column of several rows is always an array, since that says how many rows there are.
    pub(super) fn add<T: Typed + PartialEq + 'a>(
        &mut self,
        name: &'static str,
        values: impl Iterator<Item = T>,
    ) {
        self.add_as(name, values, |value| value);
    }

    pub(super) fn add_as<T: Typed + PartialEq + 'a>(
        &mut self,
        name: &'static str,
        values: impl Iterator<Item = T>,
        expression: fn(String) -> String,
    ) {
        let mut values = Vec::from_iter(values);
        self.rows = values.len();
        let is_constant = (self.rows == 1 || !self.arrays.is_empty())
            && values.iter().all(|value| *value == values[0]);
        let value = match values.pop_if(|_| is_constant) {
            Some(value) => {
                self.parameters = std::mem::take(&mut self.parameters).one(value);
                format!("${}", self.parameters.count())
            }
            None => self.array(values),
        };
        self.values.push((name, expression(value)));
    }

    /// Has a column take this expression of its value instead.
    pub(super) fn map(&mut self, name: &str, expression: impl Fn(&str) -> String) {
        let values = self.values.iter_mut().filter(|(it, _)| *it == name);
        values.for_each(|(_, value)| *value = expression(value));
    }

    pub(super) fn parameter_count(&self) -> usize {
        self.parameters.count()
    }

    /// The statement that inserts the rows. It ends in its `FROM` list.
    pub(super) fn into_insert(self, table: &str) -> (String, Parameters<'a>) {
        let (names, values): (Vec<_>, Vec<_>) = self.values.into_iter().unzip();
        let [names, values, arrays] = [names.join(", "), values.join(", "), self.arrays.join(", ")];
        let sql =
            format!("INSERT INTO {table} ({names}) SELECT {values} FROM (SELECT {arrays}) AS new");
        (sql, self.parameters)
    }

    pub(super) async fn insert(self, session: &Session, table: &str) -> Result<(), Fault> {
        let (sql, parameters) = self.into_insert(table);
        session.query(&sql, parameters).await.map(drop)
    }

    /// The first column is where each row is in the table, which a locked row does not leave.
    pub(super) async fn update(self, session: &Session, table: &str) -> Result<(), Fault> {
        let equations = self.values.iter().map(|(name, value)| format!("{name} = {value}"));
        let equations = Vec::from_iter(equations);
        let (place, changes, arrays) =
            (&equations[0], equations[1..].join(", "), self.arrays.join(", "));
        let sql =
            format!("UPDATE {table} SET {changes} FROM (SELECT {arrays}) AS new WHERE {place}");
        if self.rows < MANY_ROWS {
            return session.query(&sql, self.parameters).await.map(drop);
        }
        let sql = format!("{sql} AND ctid = ANY ($1)");
        let (before, after) = (session.simple(HASH_JOINS), session.simple(ANY_JOINS));
        try_join3(before, session.query(&sql, self.parameters), after).await.map(drop)
    }
}

/// Adds each column that differs in some row from what it was.
pub(super) fn add_changed<'a>(
    columns: &mut Columns<'a>,
    rows: &[(&'a JobKey, Option<&'a Row>, &'a Row)],
) {
    for (name, getter) in JOB_COLUMNS {
        if rows.iter().any(|&(_, old, new)| getter.differs(old, new)) {
            let rows = rows.iter().map(|&(_, _, new)| new);
            match getter {
                Getter::Small(of) => columns.add(name, rows.map(of)),
                Getter::Number(of) => columns.add(name, rows.map(of)),
                Getter::Time(of) => columns.add(name, rows.map(|row| of(row).map(system_time))),
                Getter::Text(of) => columns.add(name, rows.map(of)),
            }
        }
    }
}

pub(super) fn rows_of<'a>(
    writes: &'a [Write<'a>],
    are_new: bool,
) -> Vec<(&'a JobKey, Option<&'a Row>, &'a Row)> {
    let writes = writes.iter().filter(|write| write.old.is_none() == are_new);
    writes.filter_map(|write| Some((write.key, write.old, write.new.as_ref()?))).collect()
}
