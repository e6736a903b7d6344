//! The statements on pauses and limits.

use rusqlite::{Connection, OptionalExtension, Result, params, params_from_iter};

use super::rows::time;
use crate::durable::{
    format::{Control, Micros, Scope, StoredLimits},
    model::{ControlChange, ControlRead, ControlWrite},
    store::scan::Condition,
};

const SELECT: &str =
    "SELECT name, job_group, paused_at, resumed_at, limits, rate_at FROM chime_controls";

pub(super) fn read_scope(row: &rusqlite::Row<'_>) -> Result<Scope> {
    Ok(Scope::from_columns(row.get_ref(0)?.as_str()?, row.get_ref(1)?.as_str()?))
}

fn read(row: &rusqlite::Row<'_>) -> Result<(Scope, Control)> {
    let limits = StoredLimits::parse(row.get_ref(4)?.as_str_or_null()?);
    Ok((
        read_scope(row)?,
        Control {
            paused_at: time(row, 2)?,
            resumed_at: time(row, 3)?,
            limits,
            rate_at: time(row, 5)?,
        },
    ))
}

pub(super) fn of_scopes(db: &Connection, scopes: &[Scope]) -> Result<Vec<(Scope, Control)>> {
    let mut one = db.prepare_cached(&format!("{SELECT} WHERE name = ?1 AND job_group = ?2"))?;
    scopes
        .iter()
        .filter_map(|scope| one.query_row(scope.columns(), read).optional().transpose())
        .collect()
}

pub(super) fn find(db: &Connection, wanted: &ControlRead) -> Result<Vec<(Scope, Control)>> {
    let ControlRead::Some { scopes, declaring } = wanted else {
        let sql = format!(
            "{SELECT} WHERE limits IS NOT NULL OR resumed_at IS NULL ORDER BY name, job_group"
        );
        return db.prepare_cached(&sql)?.query_map([], read)?.collect();
    };
    let mut found = of_scopes(db, scopes)?;
    let mut declared =
        db.prepare_cached(&format!(r#"{SELECT} WHERE name = ?1 AND limits LIKE '%"declared"%'"#))?;
    for name in declaring {
        found.extend(declared.query_map([name], read)?.collect::<Result<Vec<_>>>()?);
    }
    Ok(found)
}

pub(super) fn change(db: &Connection, change: &ControlChange, now: Micros) -> Result<bool> {
    let writes = change.apply(find(db, &change.reads())?, now);
    for ControlWrite { scope, control, resets_rates } in &writes {
        let (name, group) = scope.columns();
        db.execute("DELETE FROM chime_controls WHERE name = ?1 AND job_group = ?2", [name, group])?;
        if let Some(it) = control {
            let [paused_at, resumed_at, rate_at] =
                [it.paused_at, it.resumed_at, it.rate_at].map(|at| at.map(|at| at.0));
            db.execute(
                "INSERT INTO chime_controls (name, job_group, paused_at, resumed_at, limits, rate_at) VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
                params![name, group, paused_at, resumed_at, it.limits.to_json(), rate_at],
            )?;
        }
        let condition = Condition::of(scope);
        let sql = format!(
            "UPDATE chime_turns SET wake_at = min(coalesce(wake_at, {now}), {now}), is_blocked = false,
                 rate_at = CASE WHEN NOT {resets_rates} THEN rate_at END
             WHERE {} AND (is_blocked OR {resets_rates} AND rate_at IS NOT NULL)",
            condition.sql(),
            now = now.0,
        );
        db.execute(&sql, params_from_iter(condition.values))?;
    }
    Ok(!writes.is_empty())
}
