//! A seeded simulation: real runners and the real model, on a store that is a map, with simulated
//! pools, time and faults. `CHIME_SEEDS=1000..9000` chooses the seeds.

mod callers;
mod effects;
mod flow;
mod ledger;
mod progress;
mod replica;
mod world;

use std::{ops::Range, panic::catch_unwind, time::Duration};

use fastrand::Rng;

use super::protocol::{CallSlot, Command, Input, StoreCall, StoreReply};
use crate::durable::{
    claim::Head,
    format::{Micros, QueueId},
    store::Outlook,
    transaction::{
        Announcement,
        tests::{SECOND, rules},
    },
};
use replica::Replica;
use world::{Faults, World};

fn seeds(usual: u64) -> Range<u64> {
    let Ok(range) = std::env::var("CHIME_SEEDS") else { return 0..usual };
    let (first, end) = range.split_once("..").expect("CHIME_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

fn simulate(seeds: Range<u64>, faults: Faults) -> usize {
    let run = |seed| {
        let result = catch_unwind(|| World::new(seed, faults).run());
        result.unwrap_or_else(|_| panic!("seed {seed} failed, with {faults:?}"))
    };
    seeds.map(run).sum()
}

#[test]
fn with_no_fault_and_no_poll_each_job_runs_exactly_once() {
    assert_eq!(simulate(seeds(20), Faults::None), 0);
}

#[test]
fn the_promises_hold_through_crashes_freezes_lost_answers_and_skew() {
    assert!(simulate(seeds(60), Faults::All) > 0, "no run was ever taken over");
}

#[test]
fn a_job_that_kills_its_process_is_the_only_one_given_up() {
    assert!(simulate(seeds(20), Faults::Poison) > 0);
}

fn first_failure(faults: Faults) -> String {
    let mut failures =
        (0..60).filter_map(|seed| catch_unwind(|| World::new(seed, faults).run()).err());
    crate::panic::panic_message(&*failures.next().expect("no seed found the fault"))
}

#[test]
fn a_store_that_accepts_a_late_finisher_is_found_out() {
    assert!(first_failure(Faults::NoFencing).contains("a late finisher was accepted"));
}

#[test]
fn a_store_that_does_not_count_leases_is_found_out() {
    assert!(first_failure(Faults::NoCounting).contains("too many run"));
}

#[test]
fn a_store_that_claims_a_job_before_its_messages_is_found_out() {
    assert!(first_failure(Faults::NoMessageCheck).contains("claimed before its messages"));
}

#[test]
fn a_store_that_tells_nobody_of_its_commits_is_found_out() {
    assert!(first_failure(Faults::NoNews).contains("could start"));
}

#[test]
fn a_name_without_a_handler_is_not_reported_again_after_a_look_that_was_too_early_to_see_it() {
    let mut replica =
        Replica::new(rules(), Some(SECOND), 1000, &mut Rng::with_seed(0), Duration::ZERO);
    let (queue, mut reports) =
        (QueueId { priority: 0, name: "unknown".into(), of_groups: false }, 0);
    let news = Announcement::Due { queue: queue.clone(), at: Micros(0), now: Micros(0) };
    let head = Head { first: Some(Micros(0)), next: None };
    for (second, news, queues) in [(0, Some(news), Vec::new()), (1, None, vec![(queue, head)])] {
        let now = replica.instant(second * SECOND);
        assert!(matches!(
            replica.runner.poll(&mut replica.pool, now),
            Some(Command::Call(StoreCall::Poll, _))
        ));
        let outlook = StoreReply::Outlook(Outlook {
            now: Micros(0),
            queues,
            forget_at: None,
            has_messages: false,
        });
        for input in news
            .map(Input::Announced)
            .into_iter()
            .chain([Input::Answered(Ok(outlook), CallSlot::Main)])
        {
            replica.runner.handle(input, now);
        }
        reports += std::iter::from_fn(|| replica.runner.poll(&mut replica.pool, now)).count();
    }
    assert_eq!(reports, 1);
}
