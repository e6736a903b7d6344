//! How many attempts the pauses and limits let one transaction start.
//!
//! Concurrency is not a counter that could leak: it is the leases that the store holds. A rate is
//! one time, at which its whole burst will be back, and each start puts that an interval later.

use std::{ops::RangeInclusive, sync::Arc, time::Duration};

use foldhash::HashMap;

use crate::durable::format::{Control, Limit, Micros, Rate, Scope};

/// How soon a full limit on concurrency is checked again. Usually the end of an attempt announces its free
/// slot, but one that was claimed before the limit was set does not.
const RECHECK: Duration = Duration::from_secs(5);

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
}

impl Budget {
    fn slots(&self) -> Option<usize> {
        self.limit.concurrency.map(|most| (most as usize).saturating_sub(self.running))
    }

    /// When the whole burst was to be back. A time beyond any that starts could have led to comes from
    /// a clock that was wrong.
    fn refilled_at(&self, now: Micros) -> Micros {
        let longest = self.limit.rate.map_or(0.0, |rate| rate.micros(rate.burst as usize));
        let is_sound = |at: &Micros| !Micros(at.0 - longest as i64).is_far_after(now);
        self.rate_at.filter(is_sound).map_or(now, |at| at.max(now))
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

    /// When the whole burst will be back, if it is not now.
    pub(crate) fn next_rate_at(&self, now: Micros) -> Option<Micros> {
        let from = self.refilled_at(now);
        Some(Micros(from.0 + self.limit.rate?.micros(self.spent).ceil() as i64))
            .filter(|&at| at > now)
    }

    /// Until when nothing more can start, unless an attempt ends or a control changes.
    pub(crate) fn blocked_until(&self, now: Micros) -> Option<Micros> {
        let full = self.slots().filter(|&slots| slots <= self.spent).map(|_| {
            // A lease that has run out is being taken over, which is announced.
            self.expiry.filter(|&at| at > now).unwrap_or(FOR_EVER).min(now.plus(RECHECK))
        });
        let refilled = self.limit.rate.zip(self.next_rate_at(now));
        let token =
            refilled.map(|(rate, at)| Micros(at.0 - rate.micros(rate.burst as usize - 1) as i64));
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

    pub(super) fn each_group(&self, scope: &Scope) -> Option<Limit> {
        self.controls.get(&scope.whole_name())?.limits.each_group.in_force()
    }

    /// Opens a budget with what the controls say. A rate counts claims and not starts, so under a rate jobs
    /// are claimed only for the `free` workers, or one at a time if other jobs keep the pool full.
    pub(super) fn begin(&mut self, scope: &Scope, free: usize) -> &mut Budget {
        let (limit, own) = (self.limit(scope), self.controls.get(scope));
        let any_name = self.controls.get(&scope.in_any_name());
        let has_rate = limit.rate.or(self.each_group(scope).and_then(|it| it.rate)).is_some();
        let budget = Budget {
            is_paused: own.into_iter().chain(any_name).any(Control::is_paused),
            limit,
            rate_at: own.and_then(|it| it.rate_at),
            cap: has_rate.then_some(free.max(1)),
            ..Budget::default()
        };
        self.open.entry(scope.clone()).or_insert(budget)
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
