//! Work, counted in reads of a table or in fires, when there are many subscribers or topics.

use std::{
    cell::RefCell,
    rc::Rc,
    time::{Duration, Instant},
};

use super::*;
use crate::{
    schedule::{Base, Cadence, Plan, When},
    wheel::READS,
};

const MS: Duration = Duration::from_millis(1);

type Fired = Rc<RefCell<Vec<(ReceiverId, TimerId)>>>;

struct Collector(Fired, ReceiverId);

impl Sink for Collector {
    fn send(&mut self, fire: Fire, _: &mut (dyn Payloads + 'static)) -> Sent {
        self.0.borrow_mut().push((self.1, fire.id));
        Ok(())
    }

    fn status(&self) -> Status {
        Status::Alive
    }

    fn has_room(&mut self, _: u32) -> bool {
        true
    }
}

struct Bench {
    engine: Engine,
    fired: Fired,
    now: Now,
}

impl Bench {
    fn new() -> Self {
        let limits = Limits {
            geometry: Geometry { resolution: 1000, bits: 8 },
            timers: usize::MAX,
            per_topic: usize::MAX,
            record_lateness: false,
        };
        let now = Now {
            nanos: [1_000_000_000_000_000; 3],
            instant: Instant::now(),
            delays: Base::Monotonic,
        };
        Bench { engine: Engine::new::<()>(limits), fired: Fired::default(), now }
    }

    fn subscribe(&mut self, topic: &Name, identity: usize) {
        let subscription = Subscription { identity, window: 240, paces: false, recalls: false };
        let sink = |receiver| Box::new(Collector(self.fired.clone(), receiver)) as _;
        self.engine.subscribe::<()>(topic, subscription, sink).unwrap();
    }

    fn schedule(&mut self, topic: &Name, plan: Plan) -> TimerId {
        self.schedule_with(topic, plan, ())
    }

    fn schedule_with<T: 'static>(&mut self, topic: &Name, plan: Plan, payload: T) -> TimerId {
        let timer = NewTimer { plan, key: &mut None, group: None };
        let id = self.engine.admit::<T>(topic, timer, &self.now).unwrap();
        self.engine.fill(id, payload)
    }

    fn pass(&mut self, time: Duration) {
        self.now.nanos = self.now.nanos.map(|nanos| nanos + time.as_nanos() as u64);
        self.engine.tick(&self.now);
    }

    /// Takes a turn and answers its fires. `None` if there was nothing to do.
    fn turn(&mut self) -> Option<Vec<TimerId>> {
        let more = self.engine.turn(&self.now) || self.engine.has_sent();
        let fired = self.fired.take();
        for &(receiver, id) in &fired {
            self.engine.signal(receiver.done(id, Ack::Handled), &self.now);
        }
        more.then(|| fired.into_iter().map(|(_, id)| id).collect())
    }
}

#[test]
fn subscribing_firing_and_leaving_take_the_same_work_for_each_subscriber() {
    let reads_for_each = |subscribers: usize| {
        let (mut bench, topic, before) = (Bench::new(), Name::from("topic"), READS.get());
        (1..=subscribers).for_each(|identity| bench.subscribe(&topic, identity));
        bench.schedule(&topic, When::repeating(Cadence::Rate(MS)).one_at_a_time().plan);
        bench.pass(MS);
        assert_eq!(std::iter::from_fn(|| bench.turn()).flatten().count(), subscribers);
        assert!((1..=subscribers).all(|identity| bench.engine.unsubscribe(&topic, identity)));
        while bench.turn().is_some() {}
        (READS.get() - before) / subscribers as u64
    };
    let (few, many) = (reads_for_each(100), reads_for_each(10_000));
    assert!(0 < many && many <= few + 2, "{few} reads for each of few, and {many} of many");
}

#[test]
fn a_heartbeat_goes_on_while_many_topics_are_due() {
    for (topics, timers) in [(20_000, 1), (500, 200)] {
        let (mut bench, topic) = (Bench::new(), Name::from("heartbeat"));
        bench.subscribe(&topic, 1);
        let heartbeat = bench.schedule(&topic, When::repeating(Cadence::Rate(MS)).plan);
        for number in 0..topics {
            let topic = Name::from(&*number.to_string());
            bench.subscribe(&topic, 1);
            (0..timers).for_each(|_| _ = bench.schedule(&topic, Plan::once((5 * MS).into())));
        }
        while bench.turn().is_some() {}
        let mut others = 0;
        while others < topics * timers {
            bench.pass(MS);
            // Each turn sends a few hundred fires at most.
            let fired = Vec::from_iter((0..3).filter_map(|_| bench.turn()).flatten());
            assert!(fired.contains(&heartbeat), "a beat was lost after {others} other fires");
            others += fired.len() - 1;
        }
    }
}

#[test]
fn a_cancelled_topic_is_freed_a_slice_in_each_turn() {
    for (timers, is_due) in [(100, false), (50_000, false), (50_000, true)] {
        let (mut bench, topic, payload) = (Bench::new(), Name::from("topic"), Rc::new(()));
        for _ in 0..timers {
            bench.schedule_with(&topic, Plan::once(MS.into()), payload.clone());
        }
        if is_due {
            bench.pass(MS);
            while bench.turn().is_some() {}
        }
        assert_eq!(bench.engine.cancel_topic(&topic), timers as u64);
        let mut left = vec![Rc::strong_count(&payload) - 1];
        assert_eq!(left[0], if timers == 100 { 0 } else { timers });
        while left.len() < 100 && bench.turn().is_some() {
            left.push(Rc::strong_count(&payload) - 1);
        }
        assert!(left.len() < 100 && left.last() == Some(&0), "{left:?}");
        assert!(left.windows(2).all(|pair| pair[0] - pair[1] <= 4096), "{left:?}");
    }
}
