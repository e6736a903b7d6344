//! How many attempts the pauses and limits let one transaction start.
//!
//! Concurrency is not a counter that could leak: it is the leases that the store holds. A rate is
//! one time, at which its whole burst will be back, and each start puts that an interval later.

use std::{ops::RangeInclusive, sync::Arc, time::Duration};

use foldhash::HashMap;

use crate::durable::format::{Control, JobKey, Leased, Limit, Micros, Rate, RateDebt, Scope};

/// How soon a full limit on concurrency is checked again. Usually the end of an attempt announces its free
/// slot, but one that was claimed before the limit was set does not.
const RECHECK: Duration = Duration::from_secs(5);

/// A rate whose next start has been allowed for less than this is still what keeps jobs waiting, since a
/// claim takes a moment.
const CLAIMING: Duration = Duration::from_millis(100);

/// Until when a pause holds.
pub(crate) const FOR_EVER: Micros = Micros(i64::MAX);

/// For one name, or one group of a name.
#[derive(Debug, Default)]
pub(crate) struct Budget {
    pub(crate) is_paused: bool,
    pub(crate) limit: Limit,
    /// When the whole burst was to be back, before this transaction.
    pub(super) rate_at: Option<Micros>,
    pub(super) running: usize,
    /// When the first of those leases runs out.
    pub(super) expiry: Option<Micros>,
    /// A further bound, for this transaction only.
    pub(super) cap: Option<usize>,
    /// How many jobs were chosen for the claim.
    pub(super) dealt: usize,
    /// How many runs were really claimed.
    pub(crate) spent: usize,
}

impl Rate {
    fn micros(self, starts: usize) -> f64 {
        starts as f64 * 1e6 / self.per_second
    }

    /// When one start is allowed, if the whole burst is back at this time.
    fn first_start(self, refilled_at: Micros) -> Micros {
        Micros(refilled_at.0 - self.micros(self.burst as usize - 1) as i64)
    }
}

impl Budget {
    fn slots(&self) -> Option<usize> {
        self.limit.concurrency.map(|most| (most as usize).saturating_sub(self.running))
    }

    /// Takes on a debt. If the rate has changed, the same number of starts is owed at the new one, so no
    /// change refills a burst. No more than a burst is owed, whatever the rate or the clock was.
    fn owe(&mut self, debt: RateDebt, now: Micros) {
        let Some(rate) = self.limit.rate else { return };
        let scale = debt.per_second.map_or(1.0, |old| old / rate.per_second);
        let owed =
            ((debt.until.0 - now.0) as f64 * scale).min(rate.micros(rate.burst as usize).ceil());
        let until = if now < debt.until { Micros(now.0 + owed.ceil() as i64) } else { debt.until };
        self.rate_at = self.rate_at.max(Some(until));
    }

    /// When the whole burst was to be back.
    fn refilled_at(&self, now: Micros) -> Micros {
        self.rate_at.map_or(now, |at| at.max(now))
    }

    fn tokens(&self, now: Micros) -> Option<usize> {
        let (rate, owed) = (self.limit.rate?, self.refilled_at(now).0 - now.0);
        Some((f64::from(rate.burst) - owed as f64 / rate.micros(1) + 1e-9) as usize)
    }

    fn room(&self, now: Micros) -> usize {
        let bounds = [self.is_paused.then_some(0), self.slots(), self.tokens(now), self.cap];
        bounds.into_iter().flatten().min().unwrap_or(usize::MAX)
    }

    pub(super) fn undealt(&self, now: Micros) -> usize {
        self.room(now).saturating_sub(self.dealt)
    }

    pub(crate) fn unspent(&self, now: Micros) -> usize {
        self.room(now).saturating_sub(self.spent)
    }

    /// What is owed after this transaction, if anything.
    pub(crate) fn debt(&self, now: Micros) -> Option<RateDebt> {
        let rate = self.limit.rate?;
        let until = Micros(self.refilled_at(now).0 + rate.micros(self.spent).ceil() as i64);
        (until > now).then_some(RateDebt { until, per_second: Some(rate.per_second) })
    }

    /// The rate, if it allows no start now or has only just allowed one.
    pub(crate) fn binding_rate(&self, now: Micros) -> Option<f64> {
        let rate = self.limit.rate?;
        (rate.first_start(self.rate_at?) > now.minus(CLAIMING)).then_some(rate.per_second)
    }

    pub(crate) fn is_full(&self) -> bool {
        self.slots().is_some_and(|slots| slots <= self.spent)
    }

    /// Until when nothing more can start, unless an attempt ends or a control changes.
    pub(crate) fn blocked_until(&self, now: Micros) -> Option<Micros> {
        let full = self.is_full().then(|| {
            // A lease that has run out is being taken over, which is announced.
            self.expiry.filter(|&at| at > now).unwrap_or(FOR_EVER).min(now.plus(RECHECK))
        });
        let token =
            self.limit.rate.zip(self.debt(now)).map(|(rate, debt)| rate.first_start(debt.until));
        [self.is_paused.then_some(FOR_EVER), full, token]
            .into_iter()
            .flatten()
            .filter(|&at| at > now)
            .max()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Budgets {
    pub(crate) controls: HashMap<Scope, Control>,
    /// A name that is not here has no bound, and a group that is not here has no turn.
    pub(crate) open: HashMap<Scope, Budget>,
}

impl Budgets {
    /// The limit of a name, or that of a group of it.
    pub(crate) fn limit(&self, scope: &Scope) -> Limit {
        let own = self.controls.get(scope).and_then(|it| it.limits.own.in_force());
        let wider = scope.group.as_ref().and_then(|_| self.each_group(scope));
        own.map(|own| own.inheriting(wider)).or(wider).unwrap_or_default()
    }

    pub(crate) fn each_group(&self, scope: &Scope) -> Option<Limit> {
        self.controls.get(&scope.whole_name())?.limits.each_group.in_force()
    }

    /// Opens a budget with what the controls say. A rate counts claims and not starts, so under a rate jobs
    /// are claimed only for the `free` workers, or one at a time if other jobs keep the pool full.
    pub(super) fn begin(&mut self, scope: &Scope, free: usize, now: Micros) -> &mut Budget {
        let (limit, own) = (self.limit(scope), self.controls.get(scope));
        let any_name = self.controls.get(&scope.in_any_name());
        let has_rate = limit.rate.or(self.each_group(scope).and_then(|it| it.rate)).is_some();
        let mut budget = Budget {
            is_paused: own.into_iter().chain(any_name).any(Control::is_paused),
            limit,
            cap: has_rate.then_some(free.max(1)),
            ..Budget::default()
        };
        own.and_then(|it| it.debt).into_iter().for_each(|debt| budget.owe(debt, now));
        self.open.entry(scope.clone()).or_insert(budget)
    }

    pub(super) fn add_debts(&mut self, debts: Vec<(Scope, RateDebt)>, now: Micros) {
        for (scope, debt) in debts {
            self.open.entry(scope).and_modify(|it| it.owe(debt, now));
        }
    }

    /// Returns the jobs with a lease that has run out. It counts until it is taken over, so that its
    /// job is the next to run.
    pub(super) fn add_leases(
        &mut self,
        rows: &[Leased],
        by_group: bool,
        now: Micros,
    ) -> Vec<JobKey> {
        let mut lapsed = Vec::new();
        for Leased { job, group, expiries: leases } in rows {
            let group = group.as_ref().filter(|_| by_group);
            if let Some(budget) = self.open.get_mut(&Scope::of(&job.name, group)) {
                budget.running += leases.len();
                budget.expiry = leases.iter().copied().chain(budget.expiry).min();
            }
            lapsed.extend(leases.iter().any(|&until| until <= now).then(|| job.clone()));
        }
        lapsed
    }

    pub(super) fn with_limit(&self, scopes: &[Scope], has: fn(&Limit) -> bool) -> Vec<Scope> {
        let is_limited = |scope: &&Scope| self.open.get(*scope).is_some_and(|it| has(&it.limit));
        scopes.iter().filter(is_limited).cloned().collect()
    }

    /// Gives a job a place in the claim, if its name and its group have room. Returns whether it did.
    pub(super) fn deal(&mut self, name: &Arc<str>, group: Option<&Arc<str>>, now: Micros) -> bool {
        let mut both = self.of_job(name, group).unwrap_or_default();
        let has_room = both.iter().flatten().all(|budget| budget.undealt(now) > 0);
        both.iter_mut().flatten().for_each(|budget| budget.dealt += usize::from(has_room));
        has_room
    }

    /// The name's budget and the group's, or `None` if the group has no turn.
    pub(crate) fn of_job(
        &mut self,
        name: &Arc<str>,
        group: Option<&Arc<str>>,
    ) -> Option<[Option<&mut Budget>; 2]> {
        match group {
            None if self.open.is_empty() => Some([None, None]),
            None => Some([self.open.get_mut(&Scope::of(name, None)), None]),
            Some(_) => {
                let both =
                    self.open.get_disjoint_mut([&Scope::of(name, None), &Scope::of(name, group)]);
                both[1].is_some().then_some(both)
            }
        }
    }

    /// The latest pause of each scope that a job is in.
    pub(crate) fn pauses(
        &self,
        name: &Arc<str>,
        group: Option<&Arc<str>>,
    ) -> Vec<RangeInclusive<Micros>> {
        if self.controls.is_empty() {
            return Vec::new();
        }
        let scope = Scope::of(name, group);
        let scopes = [Scope::all(), scope.whole_name(), scope.in_any_name(), scope];
        let controls = scopes.iter().filter_map(|scope| self.controls.get(scope));
        controls.filter_map(|it| Some(it.paused_at?..=it.resumed_at.unwrap_or(FOR_EVER))).collect()
    }
}
