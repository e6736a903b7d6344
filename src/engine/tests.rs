//! The engine beside a slow and obvious model of one topic with one subscriber.

use std::{
    cell::RefCell,
    collections::VecDeque,
    rc::Rc,
    time::{Duration, Instant},
};

use proptest::prelude::*;

use super::*;
use crate::{
    actor::Schedule,
    id::{Key, Name, TimerId},
    schedule::{Base, Deadline},
};

/// A timer's number, the time the fire was due, and its missed count.
type Seen = (usize, u64, u64);

#[derive(Default)]
struct Mailbox {
    fires: Vec<Seen>,
    unanswered: VecDeque<(ReceiverId, TimerId)>,
    now: Option<Now>,
}

struct Recorder(Rc<RefCell<Mailbox>>, ReceiverId);

impl Sink for Recorder {
    fn send(&mut self, fire: Fire, payloads: &mut (dyn Payloads + 'static)) -> Sent {
        let mut mailbox = self.0.borrow_mut();
        let now = mailbox.now.unwrap();
        let due = now.on(Base::Monotonic) - (now.instant - fire.due).as_nanos() as u64;
        let number = *payloads.typed::<usize>().get(fire.id.index).unwrap();
        mailbox.fires.push((number, due, fire.detail.map_or(0, |detail| detail.missed)));
        mailbox.unanswered.push_back((self.1, fire.id));
        Ok(())
    }

    fn status(&self) -> Status {
        Status::Alive
    }

    fn has_room(&mut self, _: u32) -> bool {
        true
    }
}

#[derive(Debug, Default)]
struct ModelTimer {
    live: bool,
    key: Option<u8>,
    priority: i8,
    order: u64,
    period: Option<u64>,
    next: Option<u64>,
    /// Its place in line, then when it was due and its missed count.
    waiting: Option<((i8, u64, u64), u64, u64)>,
    out: usize,
}

#[derive(Default)]
struct Model {
    timers: Vec<ModelTimer>,
    fires: Vec<Seen>,
    unanswered: VecDeque<usize>,
    order: u64,
}

impl Model {
    fn cancel(&mut self, number: usize) -> CancelOutcome {
        match std::mem::take(&mut self.timers[number]) {
            ModelTimer { live: false, .. } => CancelOutcome::Gone,
            ModelTimer { out: 0, .. } => CancelOutcome::Cancelled,
            _ => CancelOutcome::FireSent,
        }
    }

    fn change(&mut self, number: usize, to: u64, only_later: bool) -> Result<(), Error> {
        let timer = &mut self.timers[number];
        let one_shot = timer.period.is_none();
        let current = timer
            .next
            .or(timer.waiting.filter(|_| one_shot).map(|waiting| waiting.1))
            .ok_or(Error::Gone)?;
        if !only_later || to > current {
            self.order += 1;
            (timer.next, timer.order) = (Some(to), self.order);
            timer.waiting.take_if(|_| one_shot);
        }
        Ok(())
    }

    fn run(&mut self, now: u64, window: usize) {
        for timer in &mut self.timers {
            let Some(first) = timer.next.filter(|&next| next <= now) else { continue };
            let passed = timer.period.map_or(0, |period| (now - first) / period);
            let due = first + passed * timer.period.unwrap_or(0);
            timer.next = timer
                .period
                .and_then(|period| due.checked_add(period))
                .filter(|&next| next < u64::MAX);
            timer.waiting = Some(match timer.waiting {
                Some((rank, _, missed)) => (rank, due, missed + 1 + passed),
                None => ((timer.priority, first, timer.order), due, passed),
            });
        }
        while self.unanswered.len() < window {
            let waiting = self
                .timers
                .iter()
                .enumerate()
                .filter_map(|(number, timer)| Some((timer.waiting?, number)));
            let Some(((_, due, missed), number)) = waiting.min() else { break };
            (self.timers[number].waiting, self.timers[number].out) =
                (None, self.timers[number].out + 1);
            self.fires.push((number, due, missed));
            self.unanswered.push_back(number);
        }
    }

    fn answer(&mut self) {
        if let Some(timer) = self
            .unanswered
            .pop_front()
            .map(|number| &mut self.timers[number])
            .filter(|timer| timer.live)
        {
            timer.out -= 1;
            timer.live = timer.out > 0 || timer.next.is_some() || timer.waiting.is_some();
        }
    }
}

#[derive(Debug, Clone)]
enum Step {
    Schedule { offset: i64, period: Option<u64>, priority: i8, key: Option<u8> },
    Cancel(usize),
    CancelKey(u8),
    CancelTopic,
    Change { choice: usize, offset: i64, only_later: bool },
    Pass(u64),
    Answer(usize),
}

fn step() -> impl Strategy<Value = Step> {
    let offset = || prop_oneof![4 => -3..30i64, 2 => 0..3000i64, 1 => 0..i64::MAX / 4];
    let timer =
        (offset(), prop::option::weighted(0.2, 1..50u64), -1..2i8, prop::option::of(0..6u8));
    prop_oneof![
        30 => timer.prop_map(|(offset, period, priority, key)| Step::Schedule { offset, period, priority, key }),
        6 => any::<usize>().prop_map(Step::Cancel),
        3 => (0..6u8).prop_map(Step::CancelKey),
        1 => Just(Step::CancelTopic),
        12 => (any::<usize>(), offset(), any::<bool>()).prop_map(|(choice, offset, only_later)| Step::Change { choice, offset, only_later }),
        15 => offset().prop_map(|time| Step::Pass(time.unsigned_abs())),
        15 => (1..6usize).prop_map(Step::Answer),
    ]
}

const LIMIT: usize = 24;

struct Rig {
    engine: Engine,
    model: Model,
    mailbox: Rc<RefCell<Mailbox>>,
    topic: Name,
    ids: Vec<TimerId>,
    now: Now,
    window: usize,
}

impl Rig {
    fn new(bits: u32, start: u64, window: usize) -> Self {
        let geometry = Geometry { resolution: 1, bits };
        let limits =
            Limits { geometry, timers: LIMIT, per_topic: usize::MAX, record_lateness: false };
        let (mut engine, topic, mailbox) =
            (Engine::new::<()>(limits), Name::from("topic"), Rc::<RefCell<Mailbox>>::default());
        let subscription =
            Subscription { identity: 1, window: window as u32, paces: false, recalls: false };
        engine
            .subscribe::<usize>(&topic, subscription, |receiver| {
                Box::new(Recorder(mailbox.clone(), receiver))
            })
            .unwrap();
        let now = Now { nanos: [start; 3], instant: Instant::now(), delays: Base::Monotonic };
        Rig { engine, model: Model::default(), mailbox, topic, ids: Vec::new(), now, window }
    }

    fn at(&self, offset: i64) -> (u64, Deadline) {
        let at = self.now.nanos[0].saturating_add_signed(offset).min(u64::MAX - 1);
        (at, self.now.instant_of(at).into())
    }

    fn cancel(&mut self, target: &Target) -> CancelOutcome {
        crate::error::unless_gone(self.engine.cancel(target))
            .unwrap()
            .unwrap_or(CancelOutcome::Gone)
    }

    fn keyed(&self, key: u8) -> Option<usize> {
        self.model.timers.iter().position(|timer| timer.live && timer.key == Some(key))
    }

    fn schedule(&mut self, offset: i64, period: Option<u64>, priority: i8, key: Option<u8>) {
        let ((at, deadline), mut engine_key) = (self.at(offset), key.map(Key::new));
        let plan = match period {
            Some(period) => {
                Schedule::every(Duration::from_nanos(period))
                    .first(deadline)
                    .priority(priority)
                    .plan
            }
            None => Schedule::at(deadline).priority(priority).plan,
        };
        let replaced = key.and_then(|key| self.keyed(key));
        let timer = NewTimer { plan, key: &mut engine_key, group: None };
        let admission = self.engine.admit::<usize>(&self.topic, timer, &self.now);
        if replaced.is_none()
            && self.model.timers.iter().filter(|timer| timer.live).count() == LIMIT
        {
            return assert_eq!(admission.err(), Some(Error::Full(LIMIT)));
        }
        self.ids.push(self.engine.fill(admission.unwrap(), self.ids.len()));
        replaced.map(|old| self.model.cancel(old));
        self.model.order += 1;
        let order = self.model.order;
        self.model.timers.push(ModelTimer {
            live: true,
            key,
            priority,
            order,
            period,
            next: Some(at),
            waiting: None,
            out: 0,
        });
    }

    fn apply(&mut self, step: Step) {
        let count = self.ids.len();
        match step {
            Step::Schedule { offset, period, priority, key } => {
                self.schedule(offset, period, priority, key)
            }
            Step::Cancel(choice) if count > 0 => {
                assert_eq!(
                    self.cancel(&Target::Id(self.ids[choice % count])),
                    self.model.cancel(choice % count)
                );
            }
            Step::CancelKey(key) => {
                let expected =
                    self.keyed(key).map_or(CancelOutcome::Gone, |number| self.model.cancel(number));
                assert_eq!(
                    self.cancel(&Target::Key(KeySpace::Topic(self.topic.clone()), Key::new(key))),
                    expected
                );
            }
            Step::CancelTopic => {
                let expected = (0..count)
                    .filter(|&number| self.model.cancel(number) != CancelOutcome::Gone)
                    .count();
                assert_eq!(self.engine.cancel_topic(&self.topic), expected as u64);
            }
            Step::Change { choice, offset, only_later } if count > 0 => {
                let (at, deadline) = self.at(offset);
                let change = if only_later {
                    Change::Postpone(deadline)
                } else {
                    Change::Reschedule(deadline)
                };
                let result =
                    self.engine.change(&Target::Id(self.ids[choice % count]), change, &self.now);
                assert_eq!(result, self.model.change(choice % count, at, only_later));
            }
            Step::Pass(time) => {
                self.now.nanos = [self.now.nanos[0].saturating_add(time).min(u64::MAX - 1); 3];
                self.run();
            }
            Step::Answer(fires) => {
                for _ in 0..fires {
                    let answered = self.mailbox.borrow_mut().unanswered.pop_front();
                    answered.inspect(|&(receiver, id)| {
                        self.engine.signal(receiver.done(id, Ack::Handled), &self.now)
                    });
                    self.model.answer();
                }
                self.run();
            }
            Step::Cancel(_) | Step::Change { .. } => {}
        }
    }

    fn run(&mut self) {
        self.mailbox.borrow_mut().now = Some(self.now);
        self.engine.tick(&self.now);
        while self.engine.turn(&self.now) {}
        self.model.run(self.now.nanos[0], self.window);
        assert_eq!(self.mailbox.borrow().fires, self.model.fires);
        let first = self.model.timers.iter().filter_map(|timer| timer.next).min();
        let wake = self.engine.wakes()[0];
        assert!(
            wake.is_some() == first.is_some() && wake <= first,
            "wakes at {wake:?} for {first:?}"
        );
    }
}

proptest! {
    #![proptest_config(crate::seeded(500))]

    #[test]
    fn agrees_with_the_model(
        bits in prop_oneof![1..4u32, Just(8)],
        start in prop_oneof![0..100u64, any::<u64>().prop_map(|time| time >> 1), (1..5000u64).prop_map(|left| u64::MAX - left)],
        window in prop_oneof![1..4usize, Just(100)],
        steps in prop::collection::vec(step(), 1..150),
    ) {
        let mut rig = Rig::new(bits, start, window);
        for step in steps {
            rig.apply(step);
            let counts = rig.engine.stats().total;
            prop_assert_eq!(counts.pending as usize, rig.model.timers.iter().filter(|timer| timer.live).count());
            prop_assert_eq!(counts.pending as usize, rig.engine.pending());
            prop_assert_eq!(counts.accepted, counts.pending + counts.completed + counts.cancelled);
        }
    }
}
