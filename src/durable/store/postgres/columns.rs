//! Many rows as one statement's parameters: an array for each column, or one value if all agree.

use tokio_postgres::Row;

use super::session::{Fault, Parameters, Session, Typed};

#[derive(Default)]
pub(super) struct Columns<'a> {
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

    /// The first column is always an array, since that says how many rows there are.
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
        let is_constant = !self.arrays.is_empty() && values.iter().all(|value| *value == values[0]);
        let value = match values.pop_if(|_| is_constant) {
            Some(value) => {
                self.parameters = std::mem::take(&mut self.parameters).one(value);
                format!("${}", self.parameters.count())
            }
            None => self.array(values),
        };
        self.values.push((name, expression(value)));
    }

    pub(super) async fn insert(self, session: &Session, table: &str) -> Result<(), Fault> {
        let (names, values): (Vec<_>, Vec<_>) = self.values.into_iter().unzip();
        let [names, values, arrays] = [names.join(", "), values.join(", "), self.arrays.join(", ")];
        let sql =
            format!("INSERT INTO {table} ({names}) SELECT {values} FROM (SELECT {arrays}) AS new");
        session.query(&sql, self.parameters).await.map(drop)
    }

    /// The first column is where each row is in the table, which a locked row does not leave.
    /// If it `tracks` them, it returns each one's old place, its new place and its writer.
    pub(super) async fn update(
        self,
        session: &Session,
        table: &str,
        tracks: bool,
    ) -> Result<Vec<Row>, Fault> {
        let changes = self.values[1..].iter().map(|(name, value)| format!("{name} = {value}"));
        let (changes, arrays) = (Vec::from_iter(changes).join(", "), self.arrays.join(", "));
        let returning = if tracks { "RETURNING new.c1, ctid, xmin" } else { "" };
        let sql = format!(
            "UPDATE {table} SET {changes} FROM (SELECT {arrays}) AS new WHERE ctid = new.c1 {returning}"
        );
        session.query(&sql, self.parameters).await
    }
}
