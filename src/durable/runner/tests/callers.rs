//! What callers do in a simulation, and what they are promised for it.

use std::time::Duration;

use fastrand::Rng;

use super::ledger::{Ledger, Promise};
use crate::{
    durable::{
        format::{Filter, JobKey, Limit, LimitFor, MessageBody, Micros, Scope},
        model::{Coalesce, ControlChange, Mode, SentSignal},
        transaction::{
            Op,
            tests::{SECOND, storing},
        },
    },
    job::Action,
    schedule::{Cadence, Missed, Once, Overlap, Plan, Retry, When},
};

pub(super) enum Change {
    Job(JobKey, Op),
    /// From the application's transaction.
    Message(JobKey, MessageBody),
    Control(ControlChange),
}

struct Callers<'a> {
    random: &'a mut Rng,
    ledger: &'a mut Ledger,
    busy: Duration,
    /// Only where no fault can delay that until the job has been forgotten.
    resends: bool,
    changes: Vec<(Duration, Change)>,
}

pub(super) fn plan(
    random: &mut Rng,
    ledger: &mut Ledger,
    busy: Duration,
    (has_poison, resends): (bool, bool),
) -> Vec<(Duration, Change)> {
    let mut callers = Callers { random, ledger, busy, resends, changes: Vec::new() };
    callers.limit();
    (0..25).for_each(|number| callers.job(number));
    let (backlog, soon) = (callers.up_to(busy), || When::once(SECOND.into()));
    for number in 100..callers.random.u32(100..250) {
        callers.store(backlog, ("a", number), soon().plan, "s0", Promise::Succeeds);
    }
    if has_poison {
        callers.store(backlog, ("a", 999), soon().plan, "k3", Promise::IsGivenUp);
    }
    for number in 300..callers.random.u32(300..360) {
        let takes = callers.random.choice(["s0", "s3", "s400"]).unwrap();
        callers.store(
            backlog,
            ("hook", number),
            soon().group("noisy").plan,
            takes,
            Promise::Succeeds,
        );
    }
    (0..3).for_each(|_| callers.pause());
    (400..404).for_each(|number| callers.workflow(number));
    (410..414).for_each(|number| callers.completing(number));
    (0..20).for_each(|item| callers.gather(item));
    callers.changes
}

impl Callers<'_> {
    fn up_to(&mut self, most: Duration) -> Duration {
        most.mul_f64(self.random.f64())
    }

    fn group(&mut self) -> Option<&'static str> {
        self.random.choice([None, None, Some("noisy"), Some("quiet"), Some("other")]).unwrap()
    }

    fn store(
        &mut self,
        at: Duration,
        (name, number): (&str, u32),
        plan: Plan,
        script: &str,
        promise: Promise,
    ) -> (JobKey, Op) {
        let mode = if plan.first.is_none() { Mode::Declare { revision: 0 } } else { Mode::Replace };
        let job = JobKey::new(name, &number.to_string()).unwrap();
        let call = || storing(plan.clone(), &format!("{script:?}"), mode);
        self.ledger.promises.insert(job.clone(), promise);
        let first = call();
        // The answer to its commit is lost, and it is sent again.
        let resent =
            (self.resends && self.random.u8(..8) == 0).then(|| (at + SECOND / 2, first.clone()));
        match resent {
            Some((again, op)) => {
                let sent = [(at, first), (again, op)];
                self.changes.extend(sent.map(|(at, op)| (at, Change::Job(job.clone(), op))));
            }
            None => self.send(at, &job, first),
        }
        (job, call())
    }

    /// It is sent two signals, and each of them twice.
    fn workflow(&mut self, number: u32) {
        let (mut at, plan) = (self.up_to(self.busy), self.grouped(When::once(SECOND.into())));
        let (job, _) = self.store(at, ("b", number), plan, "w0", Promise::Succeeds);
        for value in ["1", "1", "2", "2"] {
            at += self.up_to(2 * SECOND);
            self.send(
                at,
                &job,
                Op::Signal(SentSignal::new("news", Some(value), value).unwrap().into()),
            );
        }
        self.ledger.effects.workflows.push(job);
    }

    fn completing(&mut self, number: u32) {
        let (at, script) =
            (self.up_to(self.busy), self.random.choice(["x3", "x2500", "x9000"]).unwrap());
        let (job, _) = self.store(
            at,
            ("a", number),
            When::once(SECOND.into()).plan,
            script,
            Promise::Succeeds,
        );
        self.ledger.effects.completions.insert(job, 0);
    }

    fn gather(&mut self, item: u32) {
        let (at, job) = (self.up_to(self.busy / 4), JobKey::new("a", "digest").unwrap());
        let call = storing(
            When::once((SECOND / 2).into()).plan,
            &format!("[{item}]"),
            Mode::Coalesce(Coalesce::Gather),
        );
        self.send(at, &job, call);
        self.ledger.effects.gathered.push(item);
    }

    fn limit(&mut self) {
        for of in [LimitFor::Name, LimitFor::EachGroup, LimitFor::Group("other".into())] {
            let (concurrency, rate) = (self.random.u32(1..4), 1.5 + 20.0 * self.random.f64());
            let limits = [Limit::none(), Limit::none().concurrency(concurrency)];
            let limit = self.random.choice(limits).unwrap();
            let limit =
                if self.random.bool() { limit.rate(rate, self.random.u32(1..5)) } else { limit };
            self.changes.push((
                Duration::ZERO,
                Change::Control(ControlChange::SetLimit("hook".into(), of, Some(limit))),
            ));
        }
    }

    fn pause(&mut self) {
        let name = self.random.choice([None, Some("a"), Some("hook")]).unwrap();
        let scope = Scope { name: name.map(Into::into), group: self.group().map(Into::into) };
        let (at, span) = (self.up_to(self.busy), self.up_to(10 * SECOND));
        self.changes.push((at, Change::Control(ControlChange::Pause(scope.clone()))));
        self.changes.push((at + span, Change::Control(ControlChange::Resume(scope))));
    }

    fn grouped<K>(&mut self, when: When<K>) -> Plan {
        self.group().into_iter().fold(when, When::group).plan
    }

    fn job(&mut self, number: u32) {
        let (at, name) = (self.up_to(self.busy), self.random.choice(["a", "b", "hook"]).unwrap());
        let once =
            When::<Once>::once(self.up_to(5 * SECOND).into()).priority(self.random.i8(-1..2));
        let takes = self.random.choice([0, 3, 400, 2500, 9000]).unwrap();
        let (name, plan, kind, promise) = match self.random.u8(..12) {
            0 => ("unknown", self.grouped(once), 's', Promise::HasNoHandler),
            1 | 2 => (name, self.grouped(once.retry(Retry::attempts(3))), 'f', Promise::Fails(3)),
            3 | 4 => {
                let overlap =
                    self.random.choice([Overlap::Skip, Overlap::QueueOne, Overlap::Allow]).unwrap();
                let missed = self
                    .random
                    .choice([Missed::Fold, Missed::Burst(3), Missed::SkipAfter(SECOND)])
                    .unwrap();
                let when =
                    When::repeating(Cadence::Rate(3 * SECOND)).until(16 * SECOND).overlap(overlap);
                let promise =
                    Promise::Repeats { occurrences: 5, may_overlap: overlap == Overlap::Allow };
                (name, self.grouped(when.missed(missed)), 's', promise)
            }
            5 => (name, self.grouped(once), 'z', Promise::Succeeds),
            _ => (name, self.grouped(once), 's', Promise::Succeeds),
        };
        let (job, again) = self.store(at, (name, number), plan, &format!("{kind}{takes}"), promise);
        let (later, span) = (at + self.up_to(8 * SECOND), self.up_to(8 * SECOND));
        let (act, time) =
            (|action| Op::Act(action, Filter::All), |at| Micros(1 << 50).plus(at).timestamp());
        let (ops, keeps_promise) = match self.random.u8(..16) {
            0 => (vec![again], false),
            1 => (vec![act(Action::Cancel)], false),
            2 => (vec![act(Action::RunNow); 2], false),
            3 => (
                vec![act(Action::Backfill {
                    from: time(at) - 12 * SECOND,
                    to: time(at),
                    pace: SECOND,
                })],
                false,
            ),
            4 => (vec![Op::Retire { revision: 1 }], false),
            5 => (
                vec![act(Action::Reschedule(time(later + span)))],
                matches!(promise, Promise::Succeeds | Promise::Fails(_)),
            ),
            6 => (vec![act(Action::SetPriority(self.random.i8(-2..3)))], true),
            7 | 8 if name != "unknown" => (vec![act(Action::Pause), act(Action::Resume)], true),
            _ => (Vec::new(), true),
        };
        if !keeps_promise {
            self.ledger.promises.remove(&job);
        }
        [later, later + span].into_iter().zip(ops).for_each(|(at, op)| self.send(at, &job, op));
    }

    /// As a call, or often as a message if there is one for it.
    fn send(&mut self, at: Duration, job: &JobKey, op: Op) {
        let message = match &op {
            Op::Put(definition, Mode::Replace) => Some(definition.to_message()),
            Op::Put(definition, Mode::Coalesce(_)) => {
                Some(MessageBody { action: MessageBody::GATHER.into(), ..definition.to_message() })
            }
            Op::Act(Action::Cancel, _) => Some(MessageBody::of(MessageBody::CANCEL)),
            Op::Signal(signal) => Some(signal.to_message(MessageBody::SIGNAL)),
            _ => None,
        };
        let Some(message) = message.filter(|_| self.random.bool()) else {
            return self.changes.push((at, Change::Job(job.clone(), op)));
        };
        self.changes.push((at, Change::Message(job.clone(), message)));
        // Messages that the model refuses change nothing, whenever they come.
        for _ in 0..self.random.u8(..4) {
            let later = at + self.up_to(5 * SECOND);
            self.changes.push((later, Change::Message(job.clone(), MessageBody::default())));
        }
    }
}
