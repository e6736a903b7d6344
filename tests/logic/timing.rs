use std::time::Duration;

use actix::prelude::*;
use actix_chime::*;

use crate::rig::*;

#[actix::test]
async fn one_shots_fire_at_their_deadline_and_past_ones_at_once() {
    let rig = Rig::new();
    let seen = rig.listen().await;
    rig.set(Schedule::after(ms(30)), 3).await;
    rig.set(Schedule::at(rig.start + ms(20)), 2).await;
    rig.set(Schedule::at(rig.start - secs(5)), 1).await;
    rig.advance(secs(1)).await;
    assert_eq!(
        seen.take_as(|seen| (seen.payload, seen.at)),
        [(1, ms(0)), (2, ms(20)), (3, ms(30))]
    );
    assert_eq!(rig.counts().await, [0, 3, 0, 0]);
}

#[actix::test]
async fn deadlines_round_up_to_the_resolution_without_drift() {
    let rig = Rig::with(TimerActor::builder().resolution(ms(10)));
    let seen = rig.listen().await;
    rig.set(Schedule::every(ms(25)).limit(4), 0).await;
    rig.advance(secs(1)).await;
    assert_eq!(
        seen.take_as(|seen| (seen.due.as_millis(), seen.at.as_millis())),
        [(25, 30), (50, 50), (75, 80), (100, 100)]
    );
}

#[actix::test]
async fn fires_go_by_priority_then_deadline_then_order() {
    let rig = Rig::new();
    let seen = rig.listen().await;
    let moved = rig.set(Schedule::after(ms(1)), 4).await;
    rig.set(Schedule::after(ms(5)), 3).await;
    rig.set(Schedule::after(ms(2)).priority(1), 5).await;
    rig.set(Schedule::after(ms(4)), 2).await;
    rig.set(Schedule::after(ms(9)).priority(-1), 1).await;
    rig.ask(Postpone::new(moved, ms(5))).await.unwrap();
    rig.clock.jump(ms(10)).await;
    assert_eq!(seen.payloads(), [1, 2, 3, 4, 5]);
}

#[actix::test]
async fn order_holds_in_a_herd_that_takes_many_turns() {
    let rig = Rig::new();
    let seen = rig.listen().await;
    (0..20_000).for_each(|n| {
        rig.timers.do_send(Schedule::after(secs(1)).priority((n % 2) as i8).to(&rig.topic, n))
    });
    rig.advance(secs(1)).await;
    assert!(seen.payloads().into_iter().eq((0..20_000).step_by(2).chain((1..20_000).step_by(2))));
}

#[actix::test]
async fn a_short_timer_is_exact_before_each_level_boundary() {
    let rig = Rig::new();
    let seen = rig.listen().await;
    rig.set(Schedule::after(secs(100 * 365 * 86_400)), 0).await;
    // The clock starts ten years after tick 0.
    let micros = |rig: &Rig| (rig.clock.now() - rig.start + secs(3650 * 86_400)).as_micros() as u64;
    for level in 1..=6 {
        let slot = 1u64 << (8 * level);
        rig.advance(Duration::from_micros(
            (micros(&rig) + 1).next_multiple_of(slot) - 1 - micros(&rig),
        ))
        .await;
        let expected = rig.clock.now() - rig.start + ms(333);
        rig.set(Schedule::after(ms(333)), level).await;
        rig.advance(ms(334)).await;
        assert_eq!(seen.times(), [expected], "level {level}");
    }
}

#[actix::test]
async fn a_repeating_timer_takes_a_first_delay_a_limit_and_an_end() {
    let rig = Rig::new();
    let seen = rig.listen().await;
    rig.set(Schedule::every(secs(10)).first(secs(0)).limit(3), 0).await;
    rig.advance(secs(100)).await;
    assert_eq!(seen.times(), [0, 10, 20].map(secs));
    rig.set(Schedule::every(secs(10)).until(secs(30)), 0).await;
    rig.advance(secs(100)).await;
    assert_eq!(seen.times(), [110, 120, 130].map(secs));
    assert_eq!(rig.counts().await, [0, 2, 0, 0]);
}

#[actix::test]
async fn jitter_delays_single_fires_and_misses_none() {
    let rig = Rig::new();
    let seen = rig.listen().await;
    rig.set(Schedule::every(secs(1)).jitter(ms(2500)).limit(200), 0).await;
    rig.advance(secs(300)).await;
    let seen = seen.take();
    assert!(seen.iter().map(|seen| (seen.due, seen.missed)).eq((1..=200).map(|n| (secs(n), 0))));
    assert!(seen.iter().all(|seen| seen.at - seen.due <= ms(2501)));
    assert!(seen.iter().any(|seen| seen.at - seen.due > secs(1)));
}

#[actix::test]
async fn falling_behind_gives_one_fire_with_the_missed_count() {
    let rig = Rig::new();
    let seen = rig.listen().await;
    rig.set(Schedule::every(secs(30)), 0).await;
    rig.clock.jump(secs(95)).await;
    rig.advance(secs(60)).await;
    assert_eq!(
        seen.take_as(|seen| (seen.due.as_secs(), seen.missed)),
        [(90, 2), (120, 0), (150, 0)]
    );
}

#[actix::test]
async fn each_policy_catches_up_in_its_own_way() {
    for (missed, dues, first_missed, next) in [
        (Missed::Burst(100), (1..=10).collect(), 0, 11_000),
        (Missed::Burst(3), vec![8, 9, 10], 7, 11_000),
        (Missed::Fold, vec![10], 9, 11_000),
        (Missed::Restart, vec![10], 9, 11_500),
        (Missed::SkipAfter(ms(500)), vec![10], 9, 11_000),
        (Missed::SkipAfter(ms(499)), vec![], 10, 11_000),
    ] {
        let rig = Rig::new();
        let seen = rig.listen().await;
        rig.set(Schedule::every(secs(1)).missed(missed), 0).await;
        rig.clock.jump(ms(10_500)).await;
        rig.advance(secs(1)).await;
        let mut seen = seen.take();
        assert_eq!(seen[0].missed, first_missed, "{missed:?}");
        assert_eq!(seen.pop().unwrap().at, ms(next), "{missed:?}");
        assert_eq!(
            seen.iter().map(|seen| seen.due.as_secs()).collect::<Vec<_>>(),
            dues,
            "{missed:?}"
        );
    }
}

#[actix::test]
async fn a_fixed_delay_counts_from_when_the_fire_was_dealt_with() {
    let rig = Rig::impatient(TimerActor::builder());
    let (recipient, held) = hoarder::<Fired<u64>>();
    rig.ask(Schedule::fixed_delay(secs(10)).to_actor(&recipient, 0)).await.unwrap();
    rig.advance(secs(37)).await;
    assert_eq!(held.take_as(|fired| fired.due() - rig.start), [secs(10)]);
    rig.advance(secs(37)).await;
    assert_eq!(held.take_as(|fired| fired.due() - rig.start), [secs(47)]);
}

#[actix::test]
async fn advance_follows_timers_that_handlers_on_other_threads_schedule() {
    let clock = ManualClock::new().patience(secs(20));
    let timers = TimerActor::builder().clock(&clock).start_on_thread("timers").unwrap();
    let (topic, hops, arbiter) = (Topic::<u64>::new("relay"), Log::default(), Arbiter::new());
    let (relay, to, log) = (timers.clone(), topic.clone(), hops.clone());
    let (started, ready) = tokio::sync::oneshot::channel();
    arbiter.spawn_fn(move || {
        let actor = probe(move |fired: Fired<u64>, _| {
            let hop = fired.into_payload();
            log.push(hop);
            relay.do_send(Schedule::after(secs(3600)).to(&to, hop + 1));
        });
        started.send(actor.recipient()).unwrap();
    });
    timers.do_send(Subscribe::new(&topic, ready.await.unwrap()));
    timers.do_send(Schedule::after(secs(3600)).to(&topic, 1));
    clock.advance(secs(7 * 86_400)).await;
    assert!(hops.take().into_iter().eq(1..=168));
    arbiter.stop();
}

#[actix::test]
async fn spare_ticks_are_harmless_and_a_distant_timer_takes_one_wake_up() {
    let rig = Rig::new();
    let seen = rig.listen().await;
    rig.set(Schedule::after(secs(86_400)), 0).await;
    (0..100).for_each(|_| rig.timers.do_send(Tick));
    rig.advance(secs(30 * 86_400)).await;
    assert_eq!(seen.times(), [secs(86_400)]);
    assert_eq!(rig.ask(GetStats).await.wake_ups(), 1);
}
