//! The statements on pauses and limits.

use rusqlite::{Connection, OptionalExtension, Result, params, params_from_iter};

use super::rows::time;
use crate::durable::{
    format::{Control, Micros, RateDebt, Scope, StoredLimits},
    model::{ControlChange, ControlRead, ControlWrite},
    store::scan::{Condition, page_of_controls},
};

const SELECT: &str = "SELECT name, job_group, paused_at, resumed_at, limits, rate_at, rate_per_second FROM chime_controls";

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
            debt: RateDebt::of_columns(time(row, 5)?, row.get(6)?),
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
    let (scopes, declaring) = match wanted {
        ControlRead::Some { scopes, declaring } => (scopes, declaring),
        ControlRead::Pauses(page) | ControlRead::Limits(page) => {
            let rest = page_of_controls(matches!(wanted, ControlRead::Pauses(_)), page.most);
            let (name, group) = page.from.columns();
            return db
                .prepare(&format!("{SELECT} {rest}"))?
                .query_map([group, name], read)?
                .collect();
        }
    };
    let mut found = of_scopes(db, scopes)?;
    let mut declared =
        db.prepare_cached(&format!(r#"{SELECT} INDEXED BY chime_controls_declared WHERE name = ?1 AND instr(limits, '"declared"') > 0"#))?;
    for name in declaring {
        found.extend(declared.query_map([name], read)?.collect::<Result<Vec<_>>>()?);
    }
    Ok(found)
}

pub(super) fn change(db: &Connection, change: &ControlChange, now: Micros) -> Result<bool> {
    let writes = change.apply(find(db, &change.reads())?, now);
    for ControlWrite { scope, control } in &writes {
        let (name, group) = scope.columns();
        db.execute("DELETE FROM chime_controls WHERE name = ?1 AND job_group = ?2", [name, group])?;
        if let Some(it) = control {
            let [paused_at, resumed_at, rate_at] =
                [it.paused_at, it.resumed_at, it.debt.map(|it| it.until)]
                    .map(|at| at.map(|at| at.0));
            db.execute(
                "INSERT INTO chime_controls (name, job_group, paused_at, resumed_at, limits, rate_at, rate_per_second)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
                params![name, group, paused_at, resumed_at, it.limits.to_json(), rate_at, it.debt.and_then(|it| it.per_second)],
            )?;
        }
        let condition = Condition::of(scope);
        let sql = format!(
            "UPDATE chime_turns SET wake_at = min(coalesce(wake_at, {now}), {now}), is_blocked = false
             WHERE {} AND is_blocked",
            condition.sql(),
            now = now.0,
        );
        db.execute(&sql, params_from_iter(condition.values))?;
    }
    Ok(!writes.is_empty())
}
