//! A store that is a few maps, for the tests of the model and the runner.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::Arc,
};

use foldhash::HashSet;
use futures::executor::block_on;

use crate::durable::{
    claim::{
        ClaimReader, FrontJob, GroupId, GroupTurn, Head, Snapshot, TakenTurn, scopes_of, select,
    },
    format::{Control, JobKey, Micros, QueueId, Row, Rows, Scope, Stage},
    model::{ControlChange, ControlWrite},
    transaction::{applied::Applied, op::Transaction, write::Write},
};

#[derive(Default)]
pub(crate) struct Table {
    pub(crate) now: Micros,
    pub(crate) seed: u64,
    pub(crate) rows: BTreeMap<JobKey, Row>,
    pub(crate) turns: RefCell<Vec<GroupTurn>>,
    pub(crate) controls: BTreeMap<Scope, Control>,
    /// Another transaction holds these.
    pub(crate) locked: HashSet<JobKey>,
    /// A planted fault: the leases of others are not seen.
    pub(crate) hides_leases: bool,
}

impl Table {
    /// The times in a queue from `since` on, in order, with their jobs' keys or their groups.
    fn queue(&self, queue: &QueueId, since: Micros) -> Vec<(Micros, Arc<str>)> {
        let jobs = self.rows.iter().filter(|(key, row)| {
            !queue.of_groups && row.priority == queue.priority && key.name == queue.name
        });
        let turns = self.turns.borrow();
        let turns = turns
            .iter()
            .filter(|turn| turn.of.queue() == *queue)
            .map(|turn| (turn.wake_at, &turn.of.group));
        let all = jobs.map(|(key, row)| (row.wake_at, &key.key)).chain(turns);
        let mut all = Vec::from_iter(
            all.filter_map(|(at, id)| Some((at.filter(|&at| at >= since)?, id.clone()))),
        );
        all.sort_by_key(|(at, _)| *at);
        all
    }

    fn head(&self, queue: &QueueId, since: Micros) -> Head {
        let after = |since| self.queue(queue, since).first().map(|(at, _)| *at);
        Head { first: after(since), next: after(Micros(self.now.0 + 1)) }
    }

    pub(crate) fn queues(&self) -> Vec<(QueueId, Head)> {
        let waiting = self.rows.iter().filter(|(_, row)| row.wake_at.is_some());
        let mut queues = BTreeSet::from_iter(waiting.map(|(job, row)| QueueId {
            priority: row.priority,
            name: job.name.clone(),
            of_groups: false,
        }));
        queues.extend(
            self.turns
                .borrow()
                .iter()
                .filter(|turn| turn.wake_at.is_some())
                .map(|turn| turn.of.queue()),
        );
        queues.into_iter().map(|queue| (queue.clone(), self.head(&queue, Micros(0)))).collect()
    }

    fn group(&self, of: &GroupId) -> Rows {
        let is_in = |key: &JobKey, row: &Row| {
            key.name == of.name
                && row.group.as_ref() == Some(&of.group)
                && row.priority == of.priority
        };
        let mut rows = Vec::from_iter(
            self.rows.iter().filter(|(key, row)| row.ready_at.is_some() && is_in(key, row)),
        );
        rows.sort_by_key(|(_, row)| (row.ready_at, row.ticket));
        rows.into_iter().map(|(key, row)| (key.clone(), row.clone())).collect()
    }

    fn bare(&self, key: &JobKey) -> (JobKey, Row) {
        (key.clone(), Row { payload: None, ..self.rows[key].clone() })
    }

    pub(crate) fn transact(&mut self, transaction: &Transaction) -> Applied {
        self.seed += 1;
        let mut snapshot = Snapshot { now: self.now, seed: self.seed, ..Snapshot::default() };
        for (key, whole) in transaction.keys() {
            let Some(row) = self.rows.get(key) else { continue };
            snapshot.rows.insert(key.clone(), if whole { row.clone() } else { self.bare(key).1 });
            snapshot.busy.extend(self.locked.get(key).cloned());
        }
        let Ok(controls) = block_on(self.controls(&scopes_of(&transaction.wants)));
        snapshot.budgets.controls.extend(controls);
        let Ok(()) = block_on(select(self, &transaction.wants, &mut snapshot));
        let (writes, mut applied) = transaction.apply(&mut snapshot);
        for Write { key, new, .. } in writes {
            let payload = self.rows.remove(key).and_then(|row| row.payload);
            self.rows.extend(
                new.map(|row| (key.clone(), Row { payload: row.payload.or(payload), ..row })),
            );
        }
        self.write_turns(&applied);
        for (want, claimed) in transaction.wants.iter().zip(&mut applied.claimed) {
            claimed.heads =
                want.queues.iter().map(|(queue, since)| self.head(queue, *since)).collect();
        }
        applied
    }

    fn write_turns(&mut self, applied: &Applied) {
        let turns = self.turns.get_mut();
        turns.extend(applied.turns.iter().cloned());
        for (of, &at) in &applied.ready {
            if !turns.iter().any(|turn| turn.of == *of && turn.wake_at.is_some_and(|own| own <= at))
            {
                turns.push(GroupTurn {
                    of: of.clone(),
                    wake_at: Some(at),
                    is_held: false,
                    rate_at: None,
                });
            }
        }
        for turn in turns.iter_mut().filter(|turn| turn.is_held) {
            if applied.freed.iter().any(|of| of.scope() == turn.of.scope()) {
                turn.wake_at = turn.wake_at.map(|at| at.min(self.now));
            }
        }
        for (name, at) in &applied.rates {
            self.controls.get_mut(&Scope::of(name, None)).unwrap().rate_at = Some(*at);
        }
    }

    pub(crate) fn control(&mut self, change: &ControlChange) {
        for ControlWrite { scope, control, .. } in
            change.apply(self.controls.clone().into_iter().collect(), self.now)
        {
            let is_within = |own: Scope| {
                [Scope::all(), own.whole_name(), own.in_any_name(), own].contains(&scope)
            };
            for turn in self
                .turns
                .get_mut()
                .iter_mut()
                .filter(|turn| turn.is_held && is_within(turn.of.scope()))
            {
                (turn.wake_at, turn.is_held) = (Some(self.now), false);
            }
            self.controls.remove(&scope);
            self.controls.extend(control.map(|control| (scope, control)));
        }
    }
}

impl ClaimReader for Table {
    type Error = Infallible;

    async fn controls(&self, scopes: &[Scope]) -> Result<Vec<(Scope, Control)>, Infallible> {
        Ok(scopes
            .iter()
            .filter_map(|it| Some((it.clone(), self.controls.get(it)?.clone())))
            .collect())
    }

    async fn has_group_controls(&self, name: &str) -> Result<bool, Infallible> {
        let mut scopes = self.controls.keys();
        Ok(scopes.any(|it| it.group.is_some() && it.job_name().is_none_or(|own| own == name)))
    }

    /// While rows are locked, so is a name now and then.
    async fn lock_names(&self, names: &[Arc<str>]) -> Result<Vec<Arc<str>>, Infallible> {
        Ok(if !self.locked.is_empty() && self.seed.is_multiple_of(3) {
            Vec::new()
        } else {
            names.to_vec()
        })
    }

    async fn lock(&self, keys: &[JobKey]) -> Result<Rows, Infallible> {
        Ok(keys
            .iter()
            .filter(|key| !self.locked.contains(*key))
            .map(|key| self.bare(key))
            .collect())
    }

    async fn leased(&self, scopes: &[Scope]) -> Result<Rows, Infallible> {
        let leased = self.rows.iter().filter(|(_, row)| {
            matches!(row.stage, Stage::Running | Stage::Cancelled) && !self.hides_leases
        });
        let is_within = |key: &JobKey, row: &Row| {
            [None, row.group.as_ref()]
                .iter()
                .any(|group| scopes.contains(&Scope::of(&key.name, *group)))
        };
        Ok(leased.filter(|(key, row)| is_within(key, row)).map(|(key, _)| self.bare(key)).collect())
    }

    async fn due(&self, queues: &[(QueueId, Micros)], most: usize) -> Result<Rows, Infallible> {
        let due = queues.iter().flat_map(|(queue, since)| {
            self.queue(queue, *since)
                .into_iter()
                .map(|(at, key)| (queue.priority, at, JobKey { name: queue.name.clone(), key }))
        });
        let due =
            BTreeSet::from_iter(due.filter(|it| it.1 <= self.now && !self.locked.contains(&it.2)));
        Ok(due
            .into_iter()
            .take(most)
            .map(|(.., key)| (key.clone(), self.rows[&key].clone()))
            .collect())
    }

    async fn turns(
        &self,
        (queue, since): &(QueueId, Micros),
        most: usize,
    ) -> Result<Vec<(GroupId, Micros)>, Infallible> {
        let due =
            self.queue(queue, *since).into_iter().filter(|(at, _)| *at <= self.now).take(most);
        Ok(due
            .map(|(at, group)| {
                (GroupId { name: queue.name.clone(), group, priority: queue.priority }, at)
            })
            .collect())
    }

    async fn rates(&self, scopes: &[Scope]) -> Result<Vec<(Scope, Micros)>, Infallible> {
        let turns = self.turns.borrow();
        Ok(turns
            .iter()
            .filter_map(|turn| Some((turn.of.scope(), turn.rate_at?)))
            .filter(|it| scopes.contains(&it.0))
            .collect())
    }

    async fn take_turns(&self, groups: &[GroupId]) -> Result<(), Infallible> {
        self.turns.borrow_mut().retain(|turn| !groups.contains(&turn.of));
        Ok(())
    }

    async fn fronts(
        &self,
        groups: &[GroupId],
        most: usize,
    ) -> Result<Vec<Vec<FrontJob>>, Infallible> {
        let front = |of| {
            self.group(of)
                .into_iter()
                .take(most)
                .filter_map(|(job, row)| {
                    Some(FrontJob { key: job.key, ready_at: row.ready_at?, place: row.place })
                })
                .collect()
        };
        Ok(groups.iter().map(front).collect())
    }

    async fn due_in_groups(&self, turns: &[&TakenTurn]) -> Result<Rows, Infallible> {
        let is_due = |(key, row): &(JobKey, Row)| {
            row.ready_at <= Some(self.now) && !self.locked.contains(key)
        };
        Ok(turns
            .iter()
            .flat_map(|it| self.group(&it.of).into_iter().filter(is_due).take(it.dealt))
            .collect())
    }
}
