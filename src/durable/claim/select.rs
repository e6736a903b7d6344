//! Which due jobs a transaction gets: by priority, then by turns, and within the limits.
//!
//! A want is served in *steps*, from its first priority on. A step is one priority that has groups, or
//! else all the priorities up to the next such one. Each reads about as many jobs as there is room for,
//! however many names and groups are waiting.

use std::{collections::VecDeque, sync::Arc};

use foldhash::{HashMap, HashSet};
use futures::future::{try_join, try_join3};

use super::{
    deal::{Dealer, Dealt},
    limits::{count_leases, open_names},
    reader::{ClaimReader, QueueRead},
    snapshot::{Chosen, Snapshot},
    turn::{GroupId, TakenTurn},
    want::{Want, WantedName},
};
use crate::durable::format::{MOST_WEIGHT, Micros, Rows, Scope};

/// Fills in the snapshot's `chosen`, and what claiming those needs. It has the controls of
/// [`scopes_of`](super::scopes_of).
pub(crate) async fn select<R: ClaimReader>(
    reader: &R,
    wants: &[Want],
    snapshot: &mut Snapshot,
) -> Result<(), R::Error> {
    open_names(reader, wants, snapshot).await?;
    for want in wants {
        let (chosen, places) = Default::default();
        let mut selector = Selector { reader, snapshot, want, chosen, places, weight: MOST_WEIGHT };
        let mut rest = &want.names[..];
        while !rest.is_empty() {
            let step = rest.split_off(..first_step(rest)).expect("it is within them");
            if !selector.step(step).await? {
                break;
            }
        }
        let chosen = Chosen { is_heavy: selector.weight == 0, ..selector.chosen };
        snapshot.add_chosen(chosen);
    }
    Ok(())
}

fn levels(names: &[WantedName]) -> impl Iterator<Item = &[WantedName]> {
    names.chunk_by(|a, b| a.priority == b.priority)
}

/// How many of these names are in the first step.
fn first_step(names: &[WantedName]) -> usize {
    let plain = levels(names).take_while(|level| level.iter().all(|it| it.turns_from.is_none()));
    plain.map(<[_]>::len).sum::<usize>().max(levels(names).next().map_or(0, <[_]>::len))
}

/// Serves one want.
struct Selector<'a, R> {
    reader: &'a R,
    snapshot: &'a mut Snapshot,
    want: &'a Want,
    chosen: Chosen,
    /// How many places each name has got.
    places: HashMap<Arc<str>, usize>,
    /// How much more the jobs that are read may weigh.
    weight: usize,
}

impl<'a, R: ClaimReader> Selector<'a, R> {
    /// How many more places the pauses and the limits leave to a name or a group.
    fn undealt(&self, scope: &Scope) -> usize {
        self.snapshot.budgets.open.get(scope).map_or(usize::MAX, |it| it.undealt(self.snapshot.now))
    }

    fn room(&self) -> usize {
        self.want.room - self.chosen.jobs.len()
    }

    fn room_of(&self, wanted: &WantedName) -> usize {
        let left = wanted.most - self.places.get(&wanted.name).copied().unwrap_or(0);
        left.min(self.undealt(&Scope::of(&wanted.name, None))).min(self.room())
    }

    /// The stretch of one of a name's queues that could fill the name's room.
    fn whole(&self, wanted: &'a WantedName, from: Option<Micros>) -> Option<QueueRead<'a>> {
        let (name, priority, most) = (&wanted.name, wanted.priority, self.room_of(wanted));
        Some(QueueRead { name, priority, from: from.filter(|_| most > 0)?, skip: 0, most })
    }

    /// At each priority, first an equal share of each name's jobs, and then the rest of each.
    fn job_reads(&self, names: &'a [WantedName]) -> Vec<QueueRead<'a>> {
        let mut reads = Vec::new();
        for level in levels(names) {
            let wholes = Vec::from_iter(level.iter().filter_map(|it| self.whole(it, it.jobs_from)));
            let share = self.room().div_ceil(wholes.len().max(1));
            reads.extend(wholes.iter().map(|&it| QueueRead { most: it.most.min(share), ..it }));
            let longer = wholes.iter().filter(|it| it.most > share);
            reads.extend(longer.map(|&it| QueueRead { skip: share, most: it.most - share, ..it }));
        }
        reads
    }

    /// Enough turns of each name for an equal share of the room, and how many jobs those shares come to.
    fn turn_reads(&self, names: &'a [WantedName]) -> (Vec<QueueRead<'a>>, usize) {
        let locked = names.iter().filter(|it| self.snapshot.locked.contains(&it.name));
        let mut reads = Vec::from_iter(locked.filter_map(|it| self.whole(it, it.turns_from)));
        let (count, mut jobs) = (reads.len(), 0);
        for read in &mut reads {
            let limit = self.snapshot.budgets.each_group(&Scope::of(read.name, None));
            let of_each = limit.and_then(|it| it.concurrency).map_or(usize::MAX, |it| it as usize);
            jobs += read.most;
            read.most = self.want.breadth.groups(read.most, of_each).div_ceil(count);
        }
        (reads, jobs.min(self.room()))
    }

    /// Returns whether lower priorities may follow, which they must not while these could give more.
    async fn step(&mut self, names: &'a [WantedName]) -> Result<bool, R::Error> {
        let (reader, room, now) = (self.reader, self.room(), self.snapshot.now);
        let (job_reads, (turn_reads, in_groups)) = (self.job_reads(names), self.turn_reads(names));
        let with_groups = Vec::from_iter(turn_reads.iter().map(|it| &**it.name));
        let (mut jobs, mut turns, has_controls) = try_join3(
            reader.due(&job_reads, room, self.weight, now),
            reader.turns(&turn_reads, now),
            reader.has_group_controls(&with_groups),
        )
        .await?;
        let is_cut_off = self.weigh(&jobs) || jobs.len() == room;
        let last = jobs.last().filter(|_| is_cut_off).map_or(i8::MAX, |(_, row)| row.priority);
        let names = &names[..names.partition_point(|it| it.priority <= last)];
        if job_reads.iter().any(|it| it.skip > 0) {
            // A job that is committed between two reads of its queue moves another into both.
            let mut seen = HashSet::default();
            jobs.retain(|(_, row)| seen.insert(row.id));
        }
        let mut read_of = HashMap::<_, usize>::default();
        turns.iter().for_each(|(group, _)| *read_of.entry(group.name.clone()).or_default() += 1);
        let is_all =
            |it: &&QueueRead<'_>| read_of.get(it.name).is_none_or(|&count| count < it.most);
        let read_out = HashSet::from_iter(turn_reads.iter().filter(is_all).map(|it| it.name));
        let has_unread_turns =
            |it: &WantedName| it.turns_from.is_some() && !read_out.contains(&it.name);

        turns.sort_by_key(|&(_, at)| at);
        let mut seen = HashSet::default();
        turns.retain(|(group, _)| seen.insert(group.clone()));
        let share = in_groups.div_ceil(turns.len().max(1));
        let mut turns = self.take(turns, share, has_controls).await?;
        let (budgets, places) = (&mut self.snapshot.budgets, &mut self.places);
        let dealt =
            Dealer { budgets, places, turns: &mut turns, share, now }.deal(names, jobs, room);

        let can_go_on =
            |turn: &TakenTurn| turn.has_due_job(now) && self.undealt(&turn.of.scope()) > 0;
        let going_on =
            HashSet::from_iter(turns.iter().filter(|it| can_go_on(it)).map(|it| &it.of.name));
        let has_more = |it: &WantedName| {
            // That includes a name for which another replica is claiming, since none of its turns were read.
            (going_on.contains(&it.name) || has_unread_turns(it)) && self.room_of(it) > 0
        };
        let has_more = is_cut_off || names.iter().any(has_more);
        let idle_turns = turns.iter().filter(|it| it.dealt == 0 && !can_go_on(it)).count();
        let idle_names = names.iter().filter(|it| !self.places.contains_key(&it.name)).count();
        self.chosen.idle.groups += idle_turns;
        self.chosen.idle.names += idle_names;
        self.chosen.reached += names.len();
        self.chosen.unused_turns += turns.iter().filter(|it| it.dealt == 0).count();
        self.lock_dealt(dealt, &mut turns).await?;
        self.snapshot.turns.extend(turns);
        Ok(!has_more && self.room() > 0 && self.weight > 0)
    }

    /// Counts jobs that have been read. Returns whether no more may be.
    fn weigh(&mut self, jobs: &Rows) -> bool {
        self.weight = self.weight.saturating_sub(jobs.iter().map(|(_, row)| row.weight()).sum());
        self.weight == 0
    }

    /// Takes turns out of their queues, and opens their groups' budgets.
    async fn take(
        &mut self,
        turns: Vec<(GroupId, Micros)>,
        share: usize,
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
        new.iter().for_each(|scope| _ = budgets.begin(scope, self.want.breadth.free, *now));
        let paced = budgets.with_limit(&new, |limit| limit.rate.is_some());
        let counted = budgets.with_limit(&new, |limit| limit.concurrency.is_some());
        let most_of =
            |it: &GroupId| budgets.open[&it.scope()].limit.concurrency.unwrap_or(u32::MAX);
        let share = share.min(groups.iter().map(most_of).max().unwrap_or(0) as usize);
        // The turns are deleted before the jobs are read. So any transaction that added one of them has
        // committed by then, and its jobs are seen.
        let jobs = try_join(reader.leased(&counted), reader.fronts(&groups, share + 1));
        let (debts, (), (leased, fronts)) =
            try_join3(reader.rates(&paced), reader.take_turns(&groups, *now), jobs).await?;
        budgets.add_debts(debts, *now);
        count_leases(reader, &leased, true, self.snapshot).await?;
        let budgets = &self.snapshot.budgets;
        let turn = |((of, wake_at), front): ((GroupId, _), Vec<_>)| TakenTurn {
            is_serial: budgets.open[&of.scope()].limit.concurrency == Some(1),
            of,
            wake_at,
            is_all: front.len() <= share,
            front,
            dealt: 0,
        };
        Ok(turns.into_iter().zip(fronts).map(turn).collect())
    }

    /// Locks the jobs of the groups that have got places, and adds all the jobs to the chosen ones.
    async fn lock_dealt(
        &mut self,
        dealt: Vec<Dealt>,
        turns: &mut [TakenTurn],
    ) -> Result<(), R::Error> {
        let groups = Vec::from_iter(turns.iter().filter(|it| it.dealt > 0));
        // At least one job is read, or jobs with no group could use up the weight of every claim.
        let jobs =
            self.reader.due_in_groups(&groups, self.weight.max(1), self.snapshot.now).await?;
        let is_cut_off = self.weigh(&jobs);
        let mut of_group = HashMap::<Scope, VecDeque<_>>::default();
        for (key, row) in jobs {
            of_group
                .entry(Scope::of(&key.name, row.group.as_ref()))
                .or_default()
                .push_back((key, row));
        }
        // A group whose jobs were too heavy to be read keeps its place.
        for turn in
            turns.iter_mut().filter(|it| is_cut_off && !of_group.contains_key(&it.of.scope()))
        {
            turn.dealt = 0;
        }
        self.chosen.jobs.extend(dealt.into_iter().filter_map(|dealt| match dealt {
            Dealt::Job(key, row) => Some((key, row)),
            Dealt::Turn(index) => {
                let job = of_group.get_mut(&turns[index].of.scope())?.pop_front();
                job.filter(|(job, _)| turns[index].may_start(&job.key))
            }
        }));
        Ok(())
    }
}
