//! The fields of a table, each of which is named when it is at fault.

use super::value::{Mistake, Setting, is_same_name};
use crate::calendar::english::quote;

/// It has only known fields, each once and by its proper name.
pub(super) struct SettingsTable<'a>(Vec<(&'static str, &'a Setting)>);

impl<'a> SettingsTable<'a> {
    /// Refuses any other field, so that a misspelt one is not lost and a new one can be added.
    pub(super) fn new(setting: &'a Setting, known: &[&'static str]) -> Result<Self, Mistake> {
        let Setting::Table(written) = setting else {
            return Err(setting.is_not(&format!("a table with fields such as `{}`", known[0])));
        };
        let mut fields = Vec::new();
        for (key, value) in written {
            let Some(&name) = known.iter().find(|name| is_same_name(name, key)) else {
                return Err(format!("unknown field {}: expected {}", quote(key), any_of(known)));
            };
            if fields.iter().any(|&(other, _)| other == name) {
                return Err(format!("`{name}` is given twice"));
            }
            fields.push((name, value));
        }
        Ok(SettingsTable(fields))
    }

    pub(super) fn get<T>(
        &self,
        name: &str,
        read: impl FnOnce(&'a Setting) -> Result<T, Mistake>,
    ) -> Result<Option<T>, Mistake> {
        let field = self.0.iter().find(|it| it.0 == name);
        field.map(|it| read(it.1).map_err(|mistake| in_field(name, mistake))).transpose()
    }

    /// The one of these fields that is given, and its value.
    pub(super) fn one_of(&self, names: &[&str]) -> Result<(&'static str, &'a Setting), Mistake> {
        let mut given = self.0.iter().filter(|it| names.contains(&it.0));
        match (given.next(), given.next()) {
            (Some(&field), None) => Ok(field),
            (Some((a, _)), Some((b, _))) => {
                Err(format!("`{a}` and `{b}` contradict each other: give only one"))
            }
            _ => Err(format!("missing field: expected {}", any_of(names))),
        }
    }

    /// Refuses the first of these fields that is given. `why` follows its name.
    pub(super) fn forbid(&self, names: &[&str], why: &str) -> Result<(), Mistake> {
        let given = self.0.iter().find(|it| names.contains(&it.0));
        given.map_or(Ok(()), |(name, _)| Err(format!("`{name}` {why}")))
    }
}

pub(super) fn in_field(name: &str, mistake: impl ToString) -> Mistake {
    format!("`{name}`: {}", mistake.to_string())
}

/// "`a`, `b` or `c`".
fn any_of(names: &[&str]) -> String {
    match names {
        [most @ .., last] if !most.is_empty() => format!("`{}` or `{last}`", most.join("`, `")),
        one => format!("`{}`", one.concat()),
    }
}
