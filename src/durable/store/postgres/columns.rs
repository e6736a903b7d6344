//! Many rows as one statement's parameters: an array for each column, or one value if all agree.

use futures::future::try_join3;

use super::{
    fault::Fault,
    session::{Parameters, Session, Typed, system_time, with},
};
use crate::durable::{
    claim::GroupId,
    format::{JobKey, Row, RunKey},
    store::job_columns::{Getter, JOB_COLUMNS},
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
    /// Begins with a column whose values are an array in SQL, which may use these parameters.
    pub(super) fn beginning_with(
        name: &'static str,
        array: &str,
        parameters: Parameters<'a>,
    ) -> Self {
        let (arrays, values) =
            (vec![format!("unnest({array}) AS c0")], vec![(name, "new.c0".into())]);
        Columns { rows: 0, parameters, arrays, values }
    }

    /// Returns how the statement names its value.
    fn array<T: Typed + 'a>(&mut self, values: impl IntoIterator<Item = T>) -> String {
        self.parameters = std::mem::take(&mut self.parameters).many(values);
        let number = self.parameters.count();
        self.arrays.push(format!("unnest(${number}) AS c{number}"));
        format!("new.c{number}")
    }

    /// The first column is always an array, since that says how many rows there are.
    pub(super) fn add<T: Typed + PartialEq + 'a>(
        &mut self,
        name: &'static str,
        values: impl Iterator<Item = T>,
    ) {
        let mut values = Vec::from_iter(values);
        self.rows = values.len();
        let is_constant = !self.arrays.is_empty() && values.iter().all(|value| *value == values[0]);
        let value = match values.pop_if(|_| is_constant) {
            Some(value) => {
                self.parameters = std::mem::take(&mut self.parameters).one(value);
                format!("${}", self.parameters.count())
            }
            None => self.array(values),
        };
        self.values.push((name, value));
    }

    /// `before` is what comes before `INSERT`.
    pub(super) async fn insert(
        self,
        session: &Session,
        before: &str,
        table: &str,
    ) -> Result<(), Fault> {
        let (names, values): (Vec<_>, Vec<_>) = self.values.into_iter().unzip();
        let [names, values, arrays] = [names.join(", "), values.join(", "), self.arrays.join(", ")];
        let sql = format!(
            "{before} INSERT INTO {table} ({names}) SELECT {values} FROM (SELECT {arrays}) AS new"
        );
        session.query(&sql, self.parameters).await.map(drop)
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
pub(super) fn add_changed<'a>(columns: &mut Columns<'a>, rows: &[(Option<&'a Row>, &'a Row)]) {
    for (name, getter) in JOB_COLUMNS {
        if rows.iter().any(|&(old, new)| getter.differs(old, new)) {
            let rows = rows.iter().map(|&(_, new)| new);
            match getter {
                Getter::Small(of) => columns.add(name, rows.map(of)),
                Getter::Number(of) => columns.add(name, rows.map(of)),
                Getter::Time(of) => columns.add(name, rows.map(|row| of(row).map(system_time))),
                Getter::Text(of) => columns.add(name, rows.map(of)),
            }
        }
    }
}

/// Their names and their keys.
pub(super) fn key_columns<'a>(jobs: impl Iterator<Item = &'a JobKey> + Clone) -> Parameters<'a> {
    with().many(jobs.clone().map(|it| &*it.name)).many(jobs.map(|it| &*it.key))
}

/// Their names, their groups and their priorities.
pub(super) fn group_columns<'a>(
    groups: impl Iterator<Item = &'a GroupId> + Clone,
) -> Parameters<'a> {
    with()
        .many(groups.clone().map(|it| &*it.name))
        .many(groups.clone().map(|it| &*it.group))
        .many(groups.map(|it| i16::from(it.priority)))
}

/// Their jobs' ids, their generations and their due times.
pub(super) fn run_columns<'a>(runs: impl Iterator<Item = (i64, RunKey)> + Clone) -> Parameters<'a> {
    with()
        .many(runs.clone().map(|(id, _)| id))
        .many(runs.clone().map(|(_, run)| run.generation))
        .many(runs.map(|(_, run)| run.due.0))
}
