//! A store that is a few maps, for the tests of the model and the runner.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::Arc,
};

use foldhash::HashSet;
use futures::executor::block_on;

use super::saved::SavedTables;
use crate::durable::{
    claim::{
        ClaimReader, FrontJob, GroupId, GroupTurn, Head, LockedJobs, QueueRead, SignalId, Snapshot,
        TakenTurn,
    },
    format::{
        CompletedStep, Control, JobKey, Leased, Message, MessageBody, MessageDetails, Micros,
        Progress, QueueId, RateDebt, Row, Rows, RunKey, Scope, Stage, StoredSignal,
    },
    model::{ControlChange, ControlWrite},
    store::{InboxPage, InboxScan},
    transaction::{
        applied::Applied,
        news::Announcement,
        op::Transaction,
        run::{StepRows, Tables},
        write::{NeededTurn, Write},
    },
};

#[derive(Default)]
pub(crate) struct Table {
    pub(crate) now: Micros,
    pub(crate) seed: u64,
    pub(crate) rows: BTreeMap<JobKey, Row>,
    pub(crate) saved: SavedTables,
    pub(crate) turns: RefCell<Vec<GroupTurn>>,
    pub(crate) controls: BTreeMap<Scope, Control>,
    pub(crate) inbox: BTreeMap<i64, Message>,
    /// What the last commit had for the other replicas.
    pub(crate) news: RefCell<Vec<Announcement>>,
    /// The last id that a job or a message has got.
    last_id: i64,
    /// Another transaction holds these.
    pub(crate) locked: HashSet<JobKey>,
    /// A planted fault: the leases of others are not seen.
    pub(crate) hides_leases: bool,
    /// Another: jobs are read as if they had no messages.
    pub(crate) hides_messages: bool,
}

/// A transaction on a table.
struct Open<'a>(RefCell<&'a mut Table>);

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

    fn due(
        &self,
        read: &QueueRead<'_>,
        of_groups: bool,
    ) -> impl Iterator<Item = (Micros, Arc<str>)> {
        let queue = QueueId { name: read.name.clone(), priority: read.priority, of_groups };
        self.queue(&queue, read.from).into_iter().filter(|(at, _)| *at <= self.now)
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
        rows.into_iter().map(|(key, _)| self.read(key, true)).collect()
    }

    pub(crate) fn has_messages(&self, key: &JobKey) -> bool {
        self.inbox.values().any(|it| it.job == *key)
    }

    fn read(&self, key: &JobKey, with_payload: bool) -> (JobKey, Row) {
        let (row, has_messages) =
            (self.rows[key].clone(), self.has_messages(key) && !self.hides_messages);
        (
            key.clone(),
            Row {
                payload: row.payload.filter(|_| with_payload || has_messages),
                has_messages,
                ..row
            },
        )
    }

    /// Appends a message, as the application's transaction does, and returns its id.
    pub(crate) fn send(&mut self, job: JobKey, body: MessageBody) -> i64 {
        self.last_id += 1;
        let (id, sent_at) = (self.last_id, Some(self.now));
        self.inbox.insert(id, Message { id, job, sent_at, ticket: id, body: Ok(body) });
        id
    }

    /// Does as the inbox's trigger. Returns the message's id, unless the statement is refused.
    pub(crate) fn complete(&mut self, job: &JobKey, step: CompletedStep) -> Option<i64> {
        let row = self.rows.get(job)?;
        let runs = Progress::leases_of(row.progress.as_deref()).runs;
        runs.iter().find(|run| {
            run.generation == row.generation && run.lease.as_ref().unwrap().token == step.token
        })?;
        let steps = self.saved.steps.entry((row.id?, step.run)).or_default();
        steps.insert(step.name.as_str().into(), "null".into()).is_none().then_some(())?;
        let details = MessageDetails { completed: Some(step), ..MessageDetails::default() };
        Some(self.send(job.clone(), MessageBody::of(MessageBody::COMPLETE).with(&details)))
    }

    pub(crate) fn list_inbox(&self, scan: &InboxScan) -> InboxPage {
        let highest = self.inbox.keys().last().copied().unwrap_or(0);
        let listed = self.inbox.values().filter(|it| scan.ids.contains(&it.id));
        scan.page(listed.map(|it| (it.job.clone(), it.id, highest)).collect())
    }

    pub(crate) fn transact(&mut self, transaction: &Transaction) -> Applied {
        self.seed += 1;
        let Ok(applied) = block_on(transaction.run(&Open(RefCell::new(self))));
        applied
    }

    fn by_id(&mut self, id: Option<i64>) -> &mut Row {
        self.rows.values_mut().find(|row| row.id == id).expect("a write is to a row that exists")
    }

    fn write(&mut self, write: &Write<'_>) {
        match write {
            Write::DeleteJobs(rows) => {
                self.rows.retain(|_, row| rows.iter().all(|it| it.id != row.id));
                rows.iter().for_each(|row| self.saved.delete_job(row.id));
            }
            Write::InsertJobs(rows) => {
                for (key, row) in rows {
                    self.last_id += 1;
                    let row = Row { id: Some(self.last_id), ..row.clone() };
                    assert!(self.rows.insert((*key).clone(), row).is_none(), "a key has two jobs");
                }
            }
            Write::UpdateJobs(rows) => {
                for (old, new) in rows {
                    let row = self.by_id(old.id);
                    *row = Row {
                        spec: row.spec.clone(),
                        payload: row.payload.take(),
                        successor: row.successor.take(),
                        ..new.clone()
                    };
                }
            }
            Write::Redefine(jobs) => {
                for job in jobs {
                    let row = self.by_id(Some(job.id));
                    (row.spec, row.successor) = (job.spec.clone(), job.successor.clone());
                    row.payload = job.payload.clone().or(row.payload.take());
                }
            }
            Write::RenameJobs(jobs) => {
                for (job, key) in jobs {
                    let row = self.rows.remove(job).unwrap();
                    self.rows.insert(JobKey { name: job.name.clone(), key: key.clone() }, row);
                }
            }
            Write::AddSignals(added) => {
                added
                    .iter()
                    .for_each(|(job, it)| self.saved.add_signal(self.rows[job].id.unwrap(), it));
            }
            Write::ReturnSignals(jobs) => {
                for &(id, job) in jobs {
                    self.saved
                        .return_signals(id)
                        .into_iter()
                        .for_each(|it| _ = self.send(job.clone(), it));
                }
            }
            Write::SendMessages(sent) => {
                sent.iter().for_each(|(job, body)| _ = self.send(job.clone(), body.clone()));
            }
            Write::DeleteSteps(_)
            | Write::SaveSteps(_)
            | Write::TakeSignals(_)
            | Write::DropTopics(_) => {
                self.saved.write(write);
            }
            Write::AddHistory(_) | Write::RefuseMessages(_) => {}
            Write::AddTurns(turns) => self.turns.get_mut().extend(turns.iter().cloned()),
            Write::EnsureTurns(needed) => needed.iter().for_each(|it| self.ensure_turn(it)),
            Write::SpendRates(rates) => {
                for (name, debt) in rates {
                    self.controls.get_mut(&Scope::of(name, None)).unwrap().debt = Some(*debt);
                }
            }
            Write::DeleteMessages(ids) => self.inbox.retain(|id, _| !ids.contains(id)),
        }
    }

    fn ensure_turn(&mut self, NeededTurn { of, by, has_freed }: &NeededTurn) {
        let turns = self.turns.get_mut();
        if !turns.iter().any(|turn| turn.of == *of && turn.wake_at.is_some_and(|own| own <= *by)) {
            turns.push(GroupTurn {
                of: of.clone(),
                wake_at: Some(*by),
                is_blocked: false,
                debt: None,
            });
        }
        for turn in
            turns.iter_mut().filter(|it| *has_freed && it.is_blocked && it.of.scope() == of.scope())
        {
            turn.wake_at = turn.wake_at.map(|at| at.min(self.now));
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
                .filter(|turn| turn.is_blocked && is_within(turn.of.scope()))
            {
                (turn.wake_at, turn.is_blocked) = (Some(self.now), false);
            }
            self.controls.remove(&scope);
            self.controls.extend(control.map(|control| (scope, control)));
        }
    }
}

impl Tables for Open<'_> {
    async fn begin(&self) -> Result<Snapshot, Infallible> {
        let table = self.0.borrow();
        Ok(Snapshot { now: table.now, seed: table.seed, ..Snapshot::default() })
    }

    /// It has room for only a few in each transaction.
    async fn messages(&self, jobs: &[&JobKey]) -> Result<Vec<Result<Message, JobKey>>, Infallible> {
        let table = self.0.borrow();
        let listed =
            jobs.iter().flat_map(|&job| table.inbox.values().filter(move |it| it.job == *job));
        let lock = |(it, n): (&Message, _)| match n < 3 && !table.locked.contains(&it.job) {
            true => Ok(it.clone()),
            false => Err(it.job.clone()),
        };
        Ok(listed.zip(0..).map(lock).collect())
    }

    async fn write(&self, write: &Write<'_>, _: Micros) -> Result<(), Infallible> {
        self.0.borrow_mut().write(write);
        Ok(())
    }

    async fn heads(
        &self,
        queues: &[(QueueId, Micros)],
        _: bool,
        _: Micros,
    ) -> Result<Vec<Head>, Infallible> {
        Ok(queues.iter().map(|(queue, since)| self.0.borrow().head(queue, *since)).collect())
    }

    async fn steps(&self, runs: &[(i64, RunKey)]) -> Result<Vec<StepRows>, Infallible> {
        let steps =
            |run| self.0.borrow().saved.steps.get(run).cloned().into_iter().flatten().collect();
        Ok(runs.iter().map(steps).collect())
    }

    async fn signals(&self, jobs: &[&JobKey]) -> Result<Vec<Vec<StoredSignal>>, Infallible> {
        let table = self.0.borrow();
        Ok(jobs.iter().map(|job| table.saved.pending(table.rows[job].id.unwrap())).collect())
    }

    async fn has_signals(&self, ids: &[SignalId]) -> Result<Vec<bool>, Infallible> {
        Ok(ids.iter().map(|id| self.0.borrow().saved.ids.contains(id)).collect())
    }

    async fn commit(&self, news: Vec<Announcement>) -> Result<(), Infallible> {
        self.0.borrow().news.replace(news);
        Ok(())
    }
}

impl ClaimReader for Open<'_> {
    type Error = Infallible;

    async fn controls(&self, scopes: &[Scope]) -> Result<Vec<(Scope, Control)>, Infallible> {
        let table = self.0.borrow();
        Ok(scopes
            .iter()
            .filter_map(|it| Some((it.clone(), table.controls.get(it)?.clone())))
            .collect())
    }

    async fn has_group_controls(&self, names: &[&str]) -> Result<bool, Infallible> {
        let table = self.0.borrow();
        let mut scopes = table.controls.keys();
        Ok(scopes
            .any(|it| it.group.is_some() && it.job_name().is_none_or(|own| names.contains(&own))))
    }

    /// While rows are locked, so is a name now and then.
    async fn lock_names(&self, names: &[Arc<str>]) -> Result<Vec<(Arc<str>, Micros)>, Infallible> {
        let table = self.0.borrow();
        Ok(if !table.locked.is_empty() && table.seed.is_multiple_of(3) {
            Vec::new()
        } else {
            names.iter().map(|name| (name.clone(), table.now)).collect()
        })
    }

    async fn lock(&self, keys: &[(&JobKey, bool)]) -> Result<LockedJobs, Infallible> {
        let (table, mut found) = (self.0.borrow(), LockedJobs::default());
        for &(key, with_payload) in keys {
            match (table.rows.contains_key(key), table.locked.contains(key)) {
                (true, true) => found.busy.push(key.clone()),
                (true, false) => found.locked.push(table.read(key, with_payload)),
                (false, _) => {
                    found.only_messages.extend(table.has_messages(key).then(|| key.clone()))
                }
            }
        }
        Ok(found)
    }

    async fn leased(&self, scopes: &[Scope]) -> Result<Vec<Leased>, Infallible> {
        let table = self.0.borrow();
        let leased = table.rows.iter().filter(|(_, row)| {
            matches!(row.stage, Stage::Running | Stage::Cancelled) && !table.hides_leases
        });
        let is_within = |key: &JobKey, row: &Row| {
            [None, row.group.as_ref()]
                .iter()
                .any(|group| scopes.contains(&Scope::of(&key.name, *group)))
        };
        Ok(leased
            .filter(|(key, row)| is_within(key, row))
            .map(|(key, row)| Leased::new(key.clone(), row.group.clone(), row.progress.as_deref()))
            .collect())
    }

    async fn due(
        &self,
        reads: &[QueueRead<'_>],
        most: usize,
        _: usize,
        _: Micros,
    ) -> Result<Rows, Infallible> {
        let table = self.0.borrow();
        let jobs = reads.iter().flat_map(|read| {
            let keys =
                table.due(read, false).map(|(_, key)| JobKey { name: read.name.clone(), key });
            keys.filter(|key| !table.locked.contains(key)).skip(read.skip).take(read.most)
        });
        Ok(jobs.take(most).map(|key| table.read(&key, true)).collect())
    }

    async fn turns(
        &self,
        reads: &[QueueRead<'_>],
        _: Micros,
    ) -> Result<Vec<(GroupId, Micros)>, Infallible> {
        let table = self.0.borrow();
        let turns = reads.iter().flat_map(|read| {
            let of = |group| GroupId { name: read.name.clone(), group, priority: read.priority };
            table.due(read, true).take(read.most).map(move |(at, group)| (of(group), at))
        });
        Ok(turns.collect())
    }

    async fn rates(&self, scopes: &[Scope]) -> Result<Vec<(Scope, RateDebt)>, Infallible> {
        let table = self.0.borrow();
        let turns = table.turns.borrow();
        Ok(turns
            .iter()
            .filter_map(|turn| Some((turn.of.scope(), turn.debt?)))
            .filter(|it| scopes.contains(&it.0))
            .collect())
    }

    async fn take_turns(&self, groups: &[GroupId], _: Micros) -> Result<(), Infallible> {
        let table = self.0.borrow();
        table.turns.borrow_mut().retain(|turn| !groups.contains(&turn.of));
        Ok(())
    }

    async fn fronts(
        &self,
        groups: &[GroupId],
        most: usize,
    ) -> Result<Vec<Vec<FrontJob>>, Infallible> {
        let table = self.0.borrow();
        let front = |of: &GroupId| {
            let is_own = |it: &&Message| {
                let group = it.body.as_ref().ok().and_then(|it| it.job_group.as_deref());
                it.job.name == of.name && group == Some(&*of.group)
            };
            let sent = table.inbox.values().filter(is_own).map(|it| it.ticket).min();
            table
                .group(of)
                .into_iter()
                .take(most)
                .filter_map(|(job, row)| {
                    let follows_message = sent.is_some() && sent < row.ticket;
                    Some(FrontJob { key: job.key, ready_at: row.ready_at?, follows_message })
                })
                .collect()
        };
        Ok(groups.iter().map(front).collect())
    }

    async fn due_in_groups(
        &self,
        turns: &[&TakenTurn],
        _: usize,
        _: Micros,
    ) -> Result<Rows, Infallible> {
        let table = self.0.borrow();
        let is_due = |(key, row): &(JobKey, Row)| {
            row.ready_at <= Some(table.now) && !table.locked.contains(key)
        };
        Ok(turns
            .iter()
            .flat_map(|it| table.group(&it.of).into_iter().filter(is_due).take(it.dealt))
            .collect())
    }
}
