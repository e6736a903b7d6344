//! Which due jobs a transaction gets: by priority, then by turns, and within the limits.
//!
//! The jobs with no group count as one more group, and go by `wake_at` among themselves. The reads are
//! a store's, and those that are joined here may be sent together.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

use foldhash::{HashMap, HashSet};
use futures::future::{try_join, try_join_all, try_join3};

use super::{
    budget::Budgets,
    snapshot::{LockedJobs, Snapshot},
    turn::{FrontJob, GroupId, TakenTurn},
    want::Want,
};
use crate::durable::format::{Control, JobKey, Leased, Limit, Micros, QueueId, Row, Rows, Scope};

/// While a replica claims ahead, its jobs are quick, and a turn is worth up to this many.
const JOBS_IN_A_TURN: usize = 8;

/// What a store reads inside a transaction. Reads take effect in the order of their first polls.
/// What another transaction has locked is left out, and never waited for.
pub(crate) trait ClaimReader {
    type Error;

    async fn controls(&self, scopes: &[Scope]) -> Result<Vec<(Scope, Control)>, Self::Error>;

    /// Whether some group has a control, in this name or in any.
    async fn has_group_controls(&self, name: &str) -> Result<bool, Self::Error>;

    /// Keeps other transactions from these names' turns and limits, and from changing any control.
    /// Returns those that it could.
    async fn lock_names(&self, names: &[Arc<str>]) -> Result<Vec<Arc<str>>, Self::Error>;

    /// Locks jobs, and reads each with or without its payload.
    async fn lock(&self, keys: &[(&JobKey, bool)]) -> Result<LockedJobs, Self::Error>;

    /// The jobs that have leases, in names or else in groups of names.
    async fn leased(&self, scopes: &[Scope]) -> Result<Vec<Leased>, Self::Error>;

    /// Locks the first due jobs of queues of jobs, by priority and then `wake_at`.
    async fn due(
        &self,
        queues: &[(QueueId, Micros)],
        most: usize,
        now: Micros,
    ) -> Result<Rows, Self::Error>;

    /// The first due turns of a queue of turns.
    async fn turns(
        &self,
        queue: &(QueueId, Micros),
        most: usize,
        now: Micros,
    ) -> Result<Vec<(GroupId, Micros)>, Self::Error>;

    /// Each `rate_at` that these groups' turns have.
    async fn rates(&self, scopes: &[Scope]) -> Result<Vec<(Scope, Micros)>, Self::Error>;

    /// Deletes these groups' turns. One that is due and cannot be deleted is put off for `LOCKED_PAUSE`.
    async fn take_turns(&self, groups: &[GroupId], now: Micros) -> Result<(), Self::Error>;

    /// For each group, its first jobs, due or not.
    async fn fronts(
        &self,
        groups: &[GroupId],
        most: usize,
    ) -> Result<Vec<Vec<FrontJob>>, Self::Error>;

    /// Locks as many of each group's first due jobs as it was dealt, which come in their order.
    async fn due_in_groups(&self, turns: &[&TakenTurn], now: Micros) -> Result<Rows, Self::Error>;
}

/// The controls that bear on whole names.
pub(crate) fn scopes_of(wants: &[Want]) -> Vec<Scope> {
    let names =
        wants.iter().flat_map(|want| &want.queues).map(|(queue, _)| Scope::of(&queue.name, None));
    let mut scopes = Vec::from_iter(names.chain(wants.first().map(|_| Scope::all())));
    scopes.sort_unstable();
    scopes.dedup();
    scopes
}

struct Selector<'a, R> {
    reader: &'a R,
    snapshot: &'a mut Snapshot,
}

/// Fills in the snapshot's `due`, and what claiming those needs. It has the controls of [`scopes_of`].
pub(crate) async fn select<R: ClaimReader>(
    reader: &R,
    wants: &[Want],
    snapshot: &mut Snapshot,
) -> Result<(), R::Error> {
    let mut selector = Selector { reader, snapshot };
    selector.open_names(wants).await?;
    for want in wants {
        let mut due = Vec::new();
        if want.queues.iter().all(|(queue, _)| selector.is_plain(queue)) {
            due = reader.due(&want.queues, want.room, selector.snapshot.now).await?;
        } else {
            let levels =
                Vec::from_iter(want.queues.chunk_by(|(a, _), (b, _)| a.priority == b.priority));
            for level in levels {
                let room @ 1.. = want.room - due.len() else { break };
                let (rows, has_more) = selector.level(level, want, room).await?;
                due.extend(rows);
                if has_more {
                    break;
                }
            }
        }
        selector.snapshot.add_due(due);
    }
    Ok(())
}

/// The budgets that one job is subject to. It locks and changes nothing.
pub(crate) async fn budgets_of<R: ClaimReader>(
    reader: &R,
    scope: &Scope,
) -> Result<Budgets, R::Error> {
    let (mut budgets, name) = (Budgets::default(), scope.whole_name());
    let scopes = [Scope::all(), name.clone(), scope.in_any_name(), scope.clone()];
    budgets.controls.extend(reader.controls(&scopes).await?);
    for scope in [Some(name), scope.group.as_ref().map(|_| scope.clone())].into_iter().flatten() {
        let limit = budgets.begin(&scope, usize::MAX).limit;
        let scopes = [scope];
        if limit.rate.is_some() && scopes[0].group.is_some() {
            budgets.add_rates(reader.rates(&scopes).await?);
        }
        if limit.concurrency.is_some() {
            budgets.add_leases(
                &reader.leased(&scopes).await?,
                scopes[0].group.is_some(),
                Micros(0),
            );
        }
    }
    Ok(budgets)
}

impl Budgets {
    fn add_rates(&mut self, rates: Vec<(Scope, Micros)>) {
        for (scope, at) in rates {
            self.open.entry(scope).and_modify(|it| it.rate_at = it.rate_at.max(Some(at)));
        }
    }

    /// Returns the jobs with a lease that has run out. It counts until it is taken over, so that its
    /// job is the next to run.
    fn add_leases(&mut self, rows: &[Leased], by_group: bool, now: Micros) -> Vec<JobKey> {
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

    fn with_limit(&self, scopes: &[Scope], has: fn(&Limit) -> bool) -> Vec<Scope> {
        let is_limited = |scope: &&Scope| self.open.get(*scope).is_some_and(|it| has(&it.limit));
        scopes.iter().filter(is_limited).cloned().collect()
    }
}

/// Who gets a place: a job with no group, or the next job of a turn.
enum Dealt {
    Job(Box<(JobKey, Row)>),
    Turn(usize),
}

impl<R: ClaimReader> Selector<'_, R> {
    fn is_plain(&self, queue: &QueueId) -> bool {
        !queue.of_groups && !self.snapshot.budgets.open.contains_key(&Scope::of(&queue.name, None))
    }

    fn undealt(&self, scope: &Scope) -> usize {
        self.snapshot.budgets.open.get(scope).map_or(usize::MAX, |it| it.undealt(self.snapshot.now))
    }

    async fn open_names(&mut self, wants: &[Want]) -> Result<(), R::Error> {
        let (reader, scopes) = (self.reader, scopes_of(wants));
        let Snapshot { budgets, locked, .. } = &mut *self.snapshot;
        let queues = Vec::from_iter(
            wants.iter().flat_map(|want| want.queues.iter().map(|(queue, _)| (queue, want.free))),
        );
        let is_shared = |queue: &&QueueId| {
            queue.of_groups || budgets.limit(&Scope::of(&queue.name, None)) != Limit::none()
        };
        let shared = HashSet::from_iter(
            queues.iter().map(|it| it.0).filter(is_shared).map(|it| it.name.clone()),
        );
        if !shared.is_subset(locked) {
            let names = Vec::from_iter(shared);
            let (more, controls) =
                try_join(reader.lock_names(&names), reader.controls(&scopes)).await?;
            locked.extend(more);
            budgets.controls = controls.into_iter().collect();
        }
        for (queue, free) in queues {
            let scope = Scope::of(&queue.name, None);
            let restricts =
                |scope: &Scope| budgets.controls.get(scope).is_some_and(Control::restricts);
            if queue.of_groups || restricts(&scope) || restricts(&Scope::all()) {
                let budget = budgets.begin(&scope, free);
                if budget.limit != Limit::none() && !locked.contains(&queue.name) {
                    (budget.limit, budget.cap) = (Limit::none(), Some(0));
                }
            }
        }
        let counted = budgets.with_limit(&scopes, |limit| limit.concurrency.is_some());
        let leased = reader.leased(&counted).await?;
        self.count(&leased, false).await
    }

    async fn count(&mut self, leased: &[Leased], by_group: bool) -> Result<(), R::Error> {
        let lapsed = self.snapshot.budgets.add_leases(leased, by_group, self.snapshot.now);
        let lapsed = Vec::from_iter(lapsed.iter().map(|job| (job, false)));
        for (key, row) in self.reader.lock(&lapsed).await?.locked {
            self.snapshot.rows.entry(key.clone()).or_insert(row);
            self.snapshot.lapsed.push(key);
        }
        Ok(())
    }

    /// Up to `room` jobs from queues of one priority, in the order in which they are to start. Says too
    /// whether groups may have more, which lower priorities must then not pass.
    async fn level(
        &mut self,
        queues: &[(QueueId, Micros)],
        want: &Want,
        room: usize,
    ) -> Result<(Rows, bool), R::Error> {
        let (reader, mut of_jobs, mut of_turns) = (self.reader, Vec::new(), Vec::new());
        let (mut most_dealt, mut asked, mut has_more) = (0, Vec::new(), false);
        for entry @ (queue, _) in queues {
            let scope = Scope::of(&queue.name, None);
            let most @ 1.. = self.undealt(&scope).min(room) else { continue };
            if !queue.of_groups {
                of_jobs.push(reader.due(std::slice::from_ref(entry), most, self.snapshot.now));
            } else if self.snapshot.locked.contains(&queue.name) {
                let limit = self.snapshot.budgets.each_group(&scope).and_then(|it| it.concurrency);
                let in_a_turn = limit.map_or(JOBS_IN_A_TURN, |it| JOBS_IN_A_TURN.min(it as usize));
                let turns = most.div_ceil(in_a_turn).max(want.free).min(most);
                of_turns.push(reader.turns(entry, turns, self.snapshot.now));
                asked.push((scope, turns));
                most_dealt += most;
            } else {
                has_more = true;
            }
        }
        let names = BTreeSet::from_iter(asked.iter().map(|(name, _)| name.columns().0));
        let controls = names.into_iter().map(|name| reader.has_group_controls(name));
        let (jobs, turns, have_controls) =
            try_join3(try_join_all(of_jobs), try_join_all(of_turns), try_join_all(controls))
                .await?;
        let unread = Vec::from_iter(
            asked
                .iter()
                .zip(&turns)
                .filter(|((_, most), read)| read.len() == *most)
                .map(|it| &it.0.0),
        );
        let (mut jobs, mut turns) = (Vec::from_iter(jobs.into_iter().flatten()), turns.concat());
        jobs.sort_by_key(|(_, row)| row.wake_at);
        turns.sort_by_key(|&(_, at)| at);
        let mut seen = HashSet::default();
        turns.retain(|(group, _)| seen.len() < room && seen.insert(group.clone()));
        let share = most_dealt.min(room).div_ceil(turns.len().max(1));
        let has_controls = have_controls.contains(&true);
        let mut turns = self.take(turns, (share, want.free), has_controls).await?;

        let dealt = self.deal(jobs.into(), &mut turns, (want.served_at, share, room));
        let can_go_on = |turn: &TakenTurn| {
            let (scope, next) = (turn.of.scope(), turn.front.get(turn.dealt));
            next.is_some_and(|it| it.ready_at <= self.snapshot.now)
                && self.undealt(&scope).min(self.undealt(&scope.whole_name())) > 0
        };
        has_more |= unread.iter().any(|name| self.undealt(name) > 0) || turns.iter().any(can_go_on);
        let groups = Vec::from_iter(turns.iter().filter(|it| it.dealt > 0));
        let mut of_group = HashMap::<Scope, VecDeque<_>>::default();
        for (key, row) in reader.due_in_groups(&groups, self.snapshot.now).await? {
            of_group
                .entry(Scope::of(&key.name, row.group.as_ref()))
                .or_default()
                .push_back((key, row));
        }
        let rows = dealt.into_iter().filter_map(|dealt| match dealt {
            Dealt::Job(job) => Some(*job),
            Dealt::Turn(index) => of_group.get_mut(&turns[index].of.scope())?.pop_front(),
        });
        let due = rows.collect();
        self.snapshot.turns.extend(turns);
        Ok((due, has_more))
    }

    /// Takes turns out of their queues, and opens their groups' budgets.
    async fn take(
        &mut self,
        turns: Vec<(GroupId, Micros)>,
        (share, free): (usize, usize),
        has_controls: bool,
    ) -> Result<Vec<TakenTurn>, R::Error> {
        let (reader, Snapshot { budgets, now, .. }) = (self.reader, &mut *self.snapshot);
        let groups = Vec::from_iter(turns.iter().map(|(group, _)| group.clone()));
        let new = Vec::from_iter(
            groups.iter().map(GroupId::scope).filter(|it| !budgets.open.contains_key(it)),
        );
        if has_controls {
            let scopes = new.iter().flat_map(|scope| [scope.clone(), scope.in_any_name()]);
            budgets.controls.extend(reader.controls(&Vec::from_iter(scopes)).await?);
        }
        new.iter().for_each(|scope| _ = budgets.begin(scope, free));
        let paced = budgets.with_limit(&new, |limit| limit.rate.is_some());
        let counted = budgets.with_limit(&new, |limit| limit.concurrency.is_some());
        let most_of =
            |it: &GroupId| budgets.open[&it.scope()].limit.concurrency.unwrap_or(u32::MAX);
        let share = share.min(groups.iter().map(most_of).max().unwrap_or(0) as usize);
        // The turns are deleted before the jobs are read. So any transaction that added one of them has
        // committed by then, and its jobs are seen.
        let jobs = try_join(reader.leased(&counted), reader.fronts(&groups, share + 1));
        let (rates, (), (leased, fronts)) =
            try_join3(reader.rates(&paced), reader.take_turns(&groups, *now), jobs).await?;
        budgets.add_rates(rates);
        self.count(&leased, true).await?;
        let turn = |((of, wake_at), front): (_, Vec<_>)| TakenTurn {
            of,
            wake_at,
            is_all: front.len() <= share,
            front,
            dealt: 0,
        };
        Ok(turns.into_iter().zip(fronts).map(turn).collect())
    }

    /// Goes round, giving one place to each that can use it.
    fn deal(
        &mut self,
        mut jobs: VecDeque<(JobKey, Row)>,
        turns: &mut [TakenTurn],
        (served_at, share, room): (Micros, usize, usize),
    ) -> Vec<Dealt> {
        let (Snapshot { budgets, now, .. }, mut dealt) = (&mut *self.snapshot, Vec::new());
        let mut admits = |name: &Arc<str>, group: Option<&Arc<str>>| {
            let mut both = budgets.of_job(name, group).unwrap_or_default();
            let has_room = both.iter().flatten().all(|budget| budget.undealt(*now) > 0);
            both.iter_mut().flatten().for_each(|budget| budget.dealt += usize::from(has_room));
            has_room
        };
        let since =
            jobs.front().and_then(|(_, row)| row.wake_at).map_or(*now, |at| at.max(served_at));
        let mut round = VecDeque::from_iter((0..turns.len()).map(Some));
        round.insert(turns.partition_point(|turn| turn.wake_at <= since), None);
        while dealt.len() < room
            && let Some(next) = round.pop_front()
        {
            let place = match next {
                None => std::iter::from_fn(|| jobs.pop_front())
                    .find(|(job, _)| admits(&job.name, None))
                    .map(|job| Dealt::Job(job.into())),
                Some(index) => {
                    let TakenTurn { of, front, dealt, .. } = &mut turns[index];
                    let is_due =
                        *dealt < share && front.get(*dealt).is_some_and(|it| it.ready_at <= *now);
                    (is_due && admits(&of.name, Some(&of.group)))
                        .then(|| *dealt += 1)
                        .map(|()| Dealt::Turn(index))
                }
            };
            round.extend(place.is_some().then_some(next));
            dealt.extend(place);
        }
        dealt
    }
}
