use std::collections::BTreeSet;

use proptest::prelude::*;

use super::*;

/// A deadline and a place for each entry.
#[derive(Default)]
struct Plain(Vec<(u64, u32)>);

impl Entries for Plain {
    fn deadline(&self, index: u32) -> u64 {
        self.0[index as usize].0
    }

    fn set_place(&mut self, index: u32, place: u32) {
        self.0[index as usize].1 = place;
    }

    fn prefetch(&self, _: u32) {}
}

/// A wheel beside its model, which is just the set of live entries.
struct Rig {
    wheel: Wheel,
    entries: Plain,
    live: BTreeSet<u32>,
    now: u64,
    /// The time that `expire` is called with. A lane keeps it while it collects.
    until: u64,
}

impl Rig {
    fn new(resolution: u64, bits: u32, now: u64) -> Self {
        let wheel = Wheel::new(Geometry { resolution, bits });
        Rig { wheel, entries: Plain::default(), live: BTreeSet::new(), now, until: now }
    }

    fn insert(&mut self, deadline: u64) {
        let index = self.entries.0.len() as u32;
        self.entries.0.push((deadline, self.wheel.insert(index, deadline, self.now)));
        self.live.insert(index);
    }

    fn pick(&self, choice: usize) -> Option<u32> {
        self.live.iter().nth(choice % self.live.len().max(1)).copied()
    }

    fn rounded(&self, index: u32) -> u64 {
        self.wheel
            .tick_of(self.entries.deadline(index))
            .saturating_mul(self.wheel.geometry.resolution)
    }

    /// Returns whether it finished, and how many expired.
    fn expire(&mut self, budget: usize) -> (bool, usize) {
        self.until = self.now;
        self.go_on(budget)
    }

    fn go_on(&mut self, mut budget: usize) -> (bool, usize) {
        let mut expired = Vec::new();
        let done = self.wheel.expire(self.until, &mut budget, &mut self.entries, &mut expired);
        for index in &expired {
            assert!(self.entries.deadline(*index) <= self.now, "early");
            assert!(self.live.remove(index), "twice, or after removal");
        }
        if done {
            assert!(self.live.iter().all(|&index| self.rounded(index) > self.until), "left behind");
            self.wheel.prepare(&mut budget, &mut self.entries);
        }
        (done, expired.len())
    }

    /// Sleeps from wake-up to wake-up until the wheel is empty. Returns how many it took.
    fn run_out(&mut self) -> usize {
        let mut wakes = 0;
        while let Some(wake) = self.wheel.wake() {
            self.check_wake();
            self.now = self.now.max(wake);
            self.expire(usize::MAX);
            wakes += 1;
            assert!(wakes < 100_000, "no progress");
        }
        assert!(self.live.is_empty());
        wakes
    }

    fn check_wake(&self) {
        let first = self.live.iter().map(|&index| self.rounded(index)).min();
        assert_eq!(self.wheel.wake().is_some(), first.is_some());
        assert!(self.wheel.wake() <= first, "would oversleep");
    }
}

#[derive(Debug, Clone)]
enum Step {
    Insert { ahead: u64, copies: u64 },
    InsertPast(u64),
    Remove(usize),
    Postpone(usize, u64),
    Pass { time: u64, budget: usize },
    PassUnseen(u64),
    GoOn(usize),
}

fn span() -> impl Strategy<Value = u64> {
    prop_oneof![4 => 0..40u64, 2 => 0..5000u64, 1 => (any::<u64>(), 0..64u32).prop_map(|(n, cut)| n >> cut)]
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => (span(), prop_oneof![Just(1), 1..40u64]).prop_map(|(ahead, copies)| Step::Insert { ahead, copies }),
        2 => span().prop_map(Step::InsertPast),
        2 => span().prop_map(Step::PassUnseen),
        2 => (1..30usize).prop_map(Step::GoOn),
        2 => any::<usize>().prop_map(Step::Remove),
        2 => (any::<usize>(), span()).prop_map(|(choice, by)| Step::Postpone(choice, by)),
        4 => (span(), prop_oneof![1..30usize, Just(usize::MAX)]).prop_map(|(time, budget)| Step::Pass { time, budget }),
    ]
}

proptest! {
    #![proptest_config(crate::seeded(600))]

    #[test]
    fn agrees_with_a_set(
        resolution in prop_oneof![Just(1u64), Just(3), Just(1000)],
        bits in prop_oneof![1..4u32, Just(8), Just(12)],
        start in prop_oneof![Just(0), any::<u64>(), span().prop_map(|left| u64::MAX - left)],
        steps in prop::collection::vec(step(), 1..80),
    ) {
        let mut rig = Rig::new(resolution, bits, start);
        for step in steps {
            match step {
                Step::Insert { ahead, copies } => {
                    (0..copies).for_each(|n| rig.insert(rig.now.saturating_add(ahead).saturating_add(n / 8)));
                }
                Step::InsertPast(ago) => rig.insert(rig.now.saturating_sub(ago)),
                Step::Remove(choice) => if let Some(index) = rig.pick(choice) {
                    rig.wheel.remove(rig.entries.0[index as usize].1, &mut rig.entries);
                    rig.live.remove(&index);
                },
                Step::Postpone(choice, by) => if let Some(index) = rig.pick(choice) {
                    rig.entries.0[index as usize].0 = rig.entries.deadline(index).saturating_add(by);
                },
                Step::PassUnseen(time) => rig.now = rig.now.saturating_add(time),
                Step::GoOn(budget) => _ = rig.go_on(budget),
                Step::Pass { time, budget } => {
                    rig.now = rig.now.saturating_add(time);
                    rig.expire(budget);
                }
            }
            rig.check_wake();
        }
        rig.run_out();
    }
}

#[test]
fn a_lone_distant_timer_takes_one_wake_up() {
    let mut rig = Rig::new(1000, 8, 0);
    rig.insert(100 * 365 * 86_400 * 1_000_000_000);
    assert_eq!(rig.run_out(), 1);
}

#[test]
fn a_large_slot_is_moved_down_before_it_is_due() {
    let mut rig = Rig::new(1, 8, 0);
    let deadline = 10_000_000;
    (0..50_000).for_each(|n| rig.insert(deadline + 1 + n % 1000));
    rig.insert(deadline);
    while let Some(wake) = rig.wheel.wake().filter(|&wake| wake < deadline) {
        rig.now = rig.now.max(wake);
        assert_eq!(rig.expire(500), (true, 0));
    }
    rig.now = deadline;
    assert_eq!(rig.expire(14), (true, 1));
}

#[test]
fn a_crowded_wheel_catches_up_in_deadline_order() {
    let (mut rig, mut random) = (Rig::new(1, 4, 0), fastrand::Rng::with_seed(1));
    (0..100_000).for_each(|_| rig.insert(random.u64(1..20_000)));
    let mut expired = Vec::new();
    while !rig.wheel.expire(1 << 40, &mut 500, &mut rig.entries, &mut expired) {}
    assert_eq!(expired.len(), 100_000);
    assert!(expired.iter().map(|&index| rig.entries.deadline(index) / 16).is_sorted());
}
