//! Reading what the limits need to know: the controls, the leases and what has been spent of the rates.

use std::sync::Arc;

use foldhash::HashSet;
use futures::future::try_join;

use super::{budget::Budgets, reader::ClaimReader, snapshot::Snapshot, want::Want};
use crate::durable::format::{Control, Leased, Limit, Micros, Scope};

/// The controls that bear on whole names.
pub(crate) fn scopes_of(wants: &[Want]) -> Vec<Scope> {
    let names = wants.iter().flat_map(|want| &want.names).map(|it| Scope::of(&it.name, None));
    let mut scopes = Vec::from_iter(names.chain(wants.first().map(|_| Scope::all())));
    scopes.sort_unstable();
    scopes.dedup();
    scopes
}

/// The budgets that one job is subject to. It locks and changes nothing.
pub(crate) async fn budgets_of<R: ClaimReader>(
    reader: &R,
    scope: &Scope,
    now: Micros,
) -> Result<Budgets, R::Error> {
    let (mut budgets, name) = (Budgets::default(), scope.whole_name());
    let scopes = [Scope::all(), name.clone(), scope.in_any_name(), scope.clone()];
    budgets.controls.extend(reader.controls(&scopes).await?);
    for scope in [Some(name), scope.group.as_ref().map(|_| scope.clone())].into_iter().flatten() {
        let limit = budgets.begin(&scope, usize::MAX, now).limit;
        let (is_group, scopes) = (scope.group.is_some(), [scope]);
        if limit.rate.is_some() && is_group {
            budgets.add_debts(reader.rates(&scopes).await?, now);
        }
        if limit.concurrency.is_some() {
            budgets.add_leases(&reader.leased(&scopes).await?, is_group, Micros(0));
        }
    }
    Ok(budgets)
}

/// Opens a budget for each wanted name that has groups, a pause or a limit. The snapshot has the controls of
/// [`scopes_of`].
pub(super) async fn open_names<R: ClaimReader>(
    reader: &R,
    wants: &[Want],
    snapshot: &mut Snapshot,
) -> Result<(), R::Error> {
    let names =
        || wants.iter().flat_map(|want| want.names.iter().map(|it| (it, want.breadth.free)));
    let is_limited = |name| snapshot.budgets.limit(&Scope::of(name, None)) != Limit::none();
    let shared = names().filter(|(it, _)| it.turns_from.is_some() || is_limited(&it.name));
    let shared = HashSet::<Arc<str>>::from_iter(shared.map(|(it, _)| it.name.clone()));
    if !shared.is_subset(&snapshot.locked) {
        // The controls are read again, since they could change until the names were locked.
        let (names, scopes) = (Vec::from_iter(shared), scopes_of(wants));
        let (more, controls) =
            try_join(reader.lock_names(&names), reader.controls(&scopes)).await?;
        snapshot.add_locked(more);
        snapshot.budgets.controls = controls.into_iter().collect();
    }
    let Snapshot { budgets, locked, now, .. } = snapshot;
    for (wanted, free) in names() {
        let scope = Scope::of(&wanted.name, None);
        let restricts = |scope: &Scope| budgets.controls.get(scope).is_some_and(Control::restricts);
        if wanted.turns_from.is_some() || restricts(&scope) || restricts(&Scope::all()) {
            let budget = budgets.begin(&scope, free, *now);
            if budget.limit != Limit::none() && !locked.contains(&wanted.name) {
                (budget.limit, budget.cap) = (Limit::none(), Some(0));
            }
        }
    }
    let counted = budgets.open.iter().filter(|(_, it)| it.limit.concurrency.is_some());
    let leased = reader.leased(&Vec::from_iter(counted.map(|it| it.0.clone()))).await?;
    count_leases(reader, &leased, false, snapshot).await
}

/// Counts leases towards the limits, and locks the jobs of those that have run out, to take them over.
/// Their payloads are read, since a takeover can be a final failure.
pub(super) async fn count_leases<R: ClaimReader>(
    reader: &R,
    leased: &[Leased],
    by_group: bool,
    snapshot: &mut Snapshot,
) -> Result<(), R::Error> {
    let lapsed = snapshot.budgets.add_leases(leased, by_group, snapshot.now);
    let lapsed = Vec::from_iter(lapsed.iter().map(|job| (job, true)));
    for (key, row) in reader.lock(&lapsed).await?.locked {
        snapshot.rows.insert(key.clone(), row);
        snapshot.lapsed.push(key);
    }
    Ok(())
}
