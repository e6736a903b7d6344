//! The statements on pauses and limits.

use futures::future::{try_join, try_join3};
use tokio_postgres::{Error, Row};

use super::{
    fault::Fault,
    listen::notify,
    session::{Parameters, Session, literal, read_all, system_time, time, with},
};
use crate::durable::{
    format::{Control, Micros, RateDebt, Scope, StoredLimits},
    model::{ControlChange, ControlRead, ControlWrite},
    store::scan::{Condition, page_of_controls},
};

/// The first key of the advisory locks that claims take, which is "chim". The second is an odd hash
/// of a name, or 0 for the lock that they share and a change of a control takes alone.
pub(super) const NAME_LOCKS: i32 = 0x6368_696d;

const SELECT: &str = "SELECT name, job_group, paused_at, resumed_at, limits, rate_at, rate_per_second FROM chime.controls";

pub(super) fn scope_columns<'a>(scopes: impl Iterator<Item = &'a Scope> + Clone) -> Parameters<'a> {
    with().many(scopes.clone().map(|it| it.columns().0)).many(scopes.map(|it| it.columns().1))
}

pub(super) fn read_scope(row: &Row) -> Result<Scope, Error> {
    Ok(Scope::from_columns(row.try_get(0)?, row.try_get(1)?))
}

pub(super) fn read_debt(row: &Row, first: usize) -> Result<Option<RateDebt>, Error> {
    Ok(RateDebt::of_columns(time(row, first)?, row.try_get(first + 1)?))
}

fn read(row: &Row) -> Result<(Scope, Control), Error> {
    let limits = StoredLimits::parse(row.try_get(4)?);
    Ok((
        read_scope(row)?,
        Control {
            paused_at: time(row, 2)?,
            resumed_at: time(row, 3)?,
            limits,
            debt: read_debt(row, 5)?,
        },
    ))
}

pub(super) async fn of_scopes(
    session: &Session,
    scopes: &[Scope],
) -> Result<Vec<(Scope, Control)>, Fault> {
    if scopes.iter().all(|scope| scope.group.is_none()) {
        let sql = format!("{SELECT} WHERE name = ANY ($1) AND job_group = ''");
        let names = with().many(scopes.iter().map(|it| it.columns().0));
        return read_all(&session.query_for(scopes, &sql, names).await?, read);
    }
    let sql = format!(
        "SELECT control.* FROM unnest($1, $2) AS k (name, job_group),
         LATERAL ({SELECT} WHERE name = k.name AND job_group = k.job_group LIMIT 1) AS control"
    );
    read_all(&session.query_for(scopes, &sql, scope_columns(scopes.iter())).await?, read)
}

async fn find(session: &Session, wanted: &ControlRead) -> Result<Vec<(Scope, Control)>, Fault> {
    let (scopes, declaring) = match wanted {
        ControlRead::Some { scopes, declaring } => (scopes, declaring),
        ControlRead::Pauses(page) | ControlRead::Limits(page) => {
            let rest = page_of_controls(matches!(wanted, ControlRead::Pauses(_)), page.most);
            let (sql, (name, group)) = (format!("{SELECT} {rest}"), page.from.columns());
            return read_all(&session.query(&sql, with().one(group).one(name)).await?, read);
        }
    };
    let sql = format!(r#"{SELECT} WHERE name = ANY ($1) AND limits LIKE '%"declared"%'"#);
    let declared =
        session.query_for(declaring, &sql, with().many(declaring.iter().map(|it| &**it)));
    let (found, declared) = try_join(of_scopes(session, scopes), declared).await?;
    Ok([found, read_all(&declared, read)?].concat())
}

pub(super) async fn list(
    session: &Session,
    wanted: &ControlRead,
) -> Result<Vec<(Scope, Control)>, Fault> {
    Ok(try_join3(session.begin(), find(session, wanted), session.commit()).await?.1)
}

pub(crate) async fn change(
    session: &Session,
    change: &ControlChange,
    sender: i64,
) -> Result<bool, Fault> {
    // Claims queue behind it while it waits, so it keeps to `lock_timeout` and is tried again.
    let lock = format!("SELECT pg_advisory_xact_lock({NAME_LOCKS}, 0)");
    let (now, _, found) =
        try_join3(session.begin(), session.simple(&lock), find(session, &change.reads())).await?;
    let writes = change.apply(found, now);
    for it in &writes {
        write(session, it, now).await?;
    }
    let news = Vec::from_iter(writes.first().map(|_| change.announcement()));
    try_join(notify(session, news, sender), session.commit()).await?;
    Ok(!writes.is_empty())
}

async fn write(session: &Session, write: &ControlWrite, now: Micros) -> Result<(), Fault> {
    let (ControlWrite { scope, control }, (name, group)) = (write, write.scope.columns());
    let key = with().one(name).one(group);
    let (sql, values) = match control {
        None => ("DELETE FROM chime.controls WHERE name = $1 AND job_group = $2", key),
        Some(it) => (
            "INSERT INTO chime.controls (name, job_group, paused_at, resumed_at, rate_at, limits) VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT (name, job_group) DO UPDATE SET paused_at = $3, resumed_at = $4, rate_at = $5, limits = $6",
            key.each([it.paused_at, it.resumed_at, it.debt.map(|it| it.until)].map(|at| at.map(system_time))).one(it.limits.to_json()),
        ),
    };
    let condition = Condition::of(scope);
    let bring_forward = format!(
        "UPDATE chime.turns SET wake_at = least(wake_at, {}), is_blocked = false WHERE {} AND is_blocked",
        literal(now),
        condition.sql(),
    );
    try_join(
        session.query(sql, values),
        session.query(&bring_forward, with().each(condition.values)),
    )
    .await
    .map(drop)
}
