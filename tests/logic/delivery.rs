use actix::prelude::*;
use actix_chime::*;

use crate::rig::*;

#[actix::test]
async fn a_slow_subscriber_loses_nothing_and_holds_up_nobody() {
    let rig = Rig::impatient(TimerActor::builder());
    let (slow, held) = hoarder::<Fired<u64>>();
    rig.ask(Subscribe::new(&rig.topic, slow).window(500)).await.unwrap();
    let healthy = rig.listen().await;
    (0..10_000).for_each(|n| rig.timers.do_send(Schedule::after(ms(1)).to(&rig.topic, n)));
    rig.advance(ms(1)).await;
    assert!(healthy.payloads().into_iter().eq(0..10_000));
    for round in 0..20 {
        assert!(held.take_as(Fired::into_payload).into_iter().eq(round * 500..round * 500 + 500));
        rig.settle().await;
    }
    assert_eq!(rig.counts().await, [0, 10_000, 0, 0]);
}

#[actix::test]
async fn a_slow_subscribers_periodic_fires_are_folded() {
    let rig = Rig::impatient(TimerActor::builder());
    let (slow, held) = hoarder::<Fired<u64>>();
    rig.ask(Subscribe::new(&rig.topic, slow).window(1)).await.unwrap();
    let healthy = rig.listen().await;
    rig.set(Schedule::every(secs(1)), 0).await;
    rig.advance(secs(10)).await;
    assert_eq!(healthy.take_as(|seen| seen.missed), [0; 10]);
    assert_eq!(held.take().len(), 1);
    rig.settle().await;
    let folded =
        held.take_as(|fired| (fired.due() - rig.start, fired.missed(), fired.first_missed()));
    assert_eq!(folded, [(secs(10), 8, Some(rig.start + secs(2)))]);
}

#[actix::test]
async fn a_stuck_subscriber_fills_only_its_own_topic() {
    let rig = Rig::impatient(TimerActor::builder().max_timers_per_topic(5));
    let ((stuck, _held), other) = (hoarder::<Fired<u64>>(), Topic::new("other"));
    rig.ask(Subscribe::new(&rig.topic, stuck).window(2)).await.unwrap();
    (0..5).for_each(|n| rig.timers.do_send(Schedule::after(ms(1)).to(&rig.topic, n)));
    rig.advance(ms(1)).await;
    let refused = rig.ask(Schedule::after(ms(1)).to(&rig.topic, 5)).await.unwrap_err();
    assert_eq!(refused.error(), &Error::TopicFull(5));
    assert!(rig.ask(Schedule::after(ms(1)).to(&other, 5)).await.is_ok());
}

#[actix::test]
async fn a_topic_keeps_its_fires_for_its_first_subscriber() {
    let rig = Rig::new();
    rig.set(Schedule::after(secs(1)), 1).await;
    rig.set(Schedule::every(secs(2)), 2).await;
    rig.advance(secs(7)).await;
    let seen = rig.listen().await;
    rig.settle().await;
    assert_eq!(seen.take_as(|seen| (seen.payload, seen.missed)), [(1, 0), (2, 2)]);
}

#[actix::test]
async fn a_dead_subscriber_is_removed_and_what_it_lost_is_reported() {
    for panics in [false, true] {
        let rig = Rig::new();
        let events = rig.events().await;
        let dying =
            probe(move |_: Fired<u64>, ctx| if panics { blow_up("handler") } else { ctx.stop() });
        rig.ask(Subscribe::new(&rig.topic, dying.recipient()).window(2)).await.unwrap();
        (0..4).for_each(|n| rig.timers.do_send(Schedule::after(ms(1)).to(&rig.topic, n)));
        rig.set(Schedule::after(ms(2)), 4).await;
        rig.set(Schedule::every(ms(3)), 5).await;
        rig.advance(ms(6)).await;
        assert_eq!(rig.counts().await, [1, 1, 0, 4]);
        let mut kinds = events.kinds();
        kinds.sort();
        assert_eq!(
            kinds,
            [
                "SubscriberStopped",
                "Undeliverable",
                "Undeliverable",
                "Undeliverable",
                "Undeliverable"
            ]
        );
        let successor = rig.listen().await;
        rig.settle().await;
        assert_eq!(successor.take_as(|seen| (seen.payload, seen.missed)), [(5, 1)]);
    }
}

#[actix::test]
async fn unsubscribing_releases_the_backlog_and_frees_the_topic() {
    let rig = Rig::impatient(TimerActor::builder());
    let ((slow, held), (healthy, seen)) = (hoarder::<Fired<u64>>(), rig.recorder());
    rig.ask(Subscribe::new(&rig.topic, slow.clone()).window(1)).await.unwrap();
    for _ in 0..2 {
        rig.ask(Subscribe::new(&rig.topic, healthy.clone())).await.unwrap();
    }
    (0..1000).for_each(|n| rig.timers.do_send(Schedule::after(ms(1)).to(&rig.topic, n)));
    rig.advance(ms(1)).await;
    assert!(rig.ask(Unsubscribe::new(&rig.topic, slow.clone())).await);
    assert!(!rig.ask(Unsubscribe::new(&rig.topic, slow)).await);
    assert_eq!((held.take().len(), seen.take().len()), (1, 1000));
    rig.ask(Unsubscribe::new(&rig.topic, healthy)).await;
    rig.settle().await;
    assert_eq!(rig.counts().await, [0, 1000, 0, 0]);
    assert_eq!(rig.ask(GetStats).await.topics().count(), 0);
}

#[actix::test]
async fn a_direct_one_shot_moves_a_payload_that_is_not_clone() {
    let rig = Rig::new();
    let actor = probe(|fired: Fired<tokio::sync::oneshot::Sender<u8>>, _| {
        fired.into_payload().send(7).unwrap()
    });
    for when in [Schedule::after(ms(1)), Schedule::at(rig.clock.wall_time()).jitter(ms(1))] {
        let (sender, mut reply) = tokio::sync::oneshot::channel();
        rig.timers.do_send(when.to_actor(&actor, sender));
        rig.advance(ms(2)).await;
        assert_eq!(reply.try_recv(), Ok(7));
    }
    assert_eq!(rig.ask(GetStats).await.topics().count(), 0);
}

#[actix::test]
async fn direct_timers_end_with_their_actor_and_do_not_keep_it() {
    let rig = Rig::new();
    let (actor, seen) = rig.recorder();
    rig.timers.do_send(Schedule::every(ms(1)).to_actor(&actor, 1));
    rig.timers.do_send(Schedule::after(secs(3600)).to_actor(&actor, 2));
    rig.advance(ms(2)).await;
    drop(actor);
    rig.advance(ms(2)).await;
    assert_eq!(seen.payloads(), [1, 1]);
    assert_eq!(rig.counts().await, [0, 0, 0, 2]);
}

#[actix::test]
async fn distant_timers_of_dead_actors_do_not_pile_up() {
    let rig = Rig::new();
    for n in 0..2000 {
        let (actor, _) = rig.recorder();
        rig.ask(Schedule::after(secs(3600)).to_actor(&actor, n)).await.unwrap();
    }
    assert!(rig.counts().await[0] < 50);
}

#[actix::test]
async fn two_hundred_thousand_actors_each_get_their_direct_timer() {
    let rig = Rig::new();
    let matches = Log::default();
    let start = |n: u64| {
        let matches = matches.clone();
        let actor = probe(move |fired: Fired<u64>, _| matches.push(*fired.payload() == n));
        rig.timers.do_send(Schedule::after(ms(n % 5)).to_actor(&actor, n));
        actor
    };
    let _actors: Vec<_> = (0..200_000).map(start).collect();
    rig.advance(ms(5)).await;
    let matches = matches.take();
    assert_eq!((matches.len(), matches.contains(&false)), (200_000, false));
    assert_eq!(rig.ask(GetStats).await.direct().receivers(), 0);
}

#[actix::test]
async fn without_an_address_the_actor_lives_as_long_as_a_timer_has_a_receiver() {
    let rig = Rig::new();
    let seen = rig.listen().await;
    (0..1000).for_each(|n| rig.timers.do_send(Schedule::after(secs(1)).to(&rig.topic, n)));
    rig.timers.do_send(Schedule::every(secs(1)).to(&Topic::new("unheard"), ()));
    let Rig { clock, timers, .. } = rig;
    let weak = timers.downgrade();
    drop(timers);
    clock.advance(ms(999)).await;
    assert!(weak.upgrade().is_some());
    clock.advance(ms(1)).await;
    assert_eq!(seen.take().len(), 1000);
    assert!(weak.upgrade().is_none());
}

#[actix::test]
async fn a_stuck_subscriber_does_not_stop_anothers_fixed_delay() {
    let rig = Rig::impatient(TimerActor::builder());
    let (r, _held) = hoarder::<Fired<u64>>();
    rig.ask(Subscribe::new(&rig.topic, r)).await.unwrap();
    let seen = rig.listen().await;
    rig.set(Schedule::fixed_delay(secs(1)), 0).await;
    rig.advance(secs(5)).await;
    assert_eq!(seen.take().len(), 5);
}

#[actix::test]
async fn batches_keep_the_order_and_the_window() {
    let rig = Rig::impatient(TimerActor::builder());
    let (batched, held) = hoarder::<FiredBatch<u64>>();
    rig.ask(Subscribe::batched(&rig.topic, batched.clone()).window(100)).await.unwrap();
    let single = rig.listen().await;
    (0..250).for_each(|n| {
        rig.timers.do_send(Schedule::after(ms(1)).priority((n % 2) as i8).to(&rig.topic, n))
    });
    rig.advance(ms(1)).await;
    let mut payloads = Vec::new();
    for expected in [100, 100, 50] {
        let [batch] = <[_; 1]>::try_from(held.take()).unwrap();
        assert_eq!(batch.len(), expected);
        payloads.extend(batch.iter().map(|fired| *fired.payload()));
        drop(batch);
        rig.settle().await;
    }
    assert_eq!((payloads, rig.counts().await), (single.payloads(), [0, 250, 0, 0]));

    (0..2).for_each(|n| rig.timers.do_send(Schedule::after(ms(1)).to(&rig.topic, n)));
    rig.advance(ms(1)).await;
    let _kept = held.take().into_iter().flatten().next();
    assert_eq!(rig.counts().await[0], 1);
    assert!(rig.ask(Unsubscribe::batched(&rig.topic, batched)).await);
}

#[actix::test]
async fn a_timer_can_have_one_fire_outstanding_for_each_receiver() {
    for is_direct in [false, true] {
        let rig = Rig::impatient(TimerActor::builder());
        let ((slow, held), healthy) = (hoarder::<Fired<u64>>(), rig.listen().await);
        rig.ask(Subscribe::new(&rig.topic, slow.clone())).await.unwrap();
        let when = Schedule::every(secs(1)).one_at_a_time().until(secs(12));
        rig.timers.do_send(if is_direct {
            when.to_actor(&slow, 0)
        } else {
            when.to(&rig.topic, 0)
        });
        for (wait, expected) in [(10, (1, 0)), (0, (10, 8)), (5, (11, 0)), (0, (12, 0))] {
            rig.advance(secs(wait)).await;
            assert_eq!(held.take_as(|fired| (fired.occurrence(), fired.missed())), [expected]);
        }
        assert_eq!(healthy.take().len(), if is_direct { 0 } else { 12 });
        assert_eq!(rig.counts().await, [0, 1, 0, 0]);
    }
}

#[actix::test]
async fn a_fire_that_is_held_back_for_a_subscriber_ends_with_it() {
    let rig = Rig::impatient(TimerActor::builder());
    let (slow, held) = hoarder::<Fired<u64>>();
    rig.ask(Subscribe::new(&rig.topic, slow.clone())).await.unwrap();
    rig.set(Schedule::every(secs(1)).one_at_a_time().limit(2), 0).await;
    rig.advance(secs(5)).await;
    rig.ask(Unsubscribe::new(&rig.topic, slow)).await;
    assert_eq!(held.take().len(), 1);
    rig.settle().await;
    assert_eq!((held.take().len(), rig.counts().await), (0, [0, 1, 0, 0]));
}

#[actix::test]
async fn fires_and_jobs_say_which_occurrence_they_are() {
    let (rig, numbers) = (Rig::new(), Log::default());
    let ((pool, _), log) = (rig.pool(Pool::builder()).await, numbers.clone());
    let job = move |job: Fired<(), JobResult>| {
        log.push(job.occurrence());
        Ok(())
    };
    rig.timers.do_send(Schedule::every(secs(1)).missed(Missed::Burst(2)).run_blocking(&pool, job));
    rig.advance(secs(2)).await;
    rig.clock.jump(secs(5)).await;
    rig.advance(secs(1)).await;
    assert_eq!(numbers.take(), [1, 2, 6, 7, 8]);
}

#[actix::test]
async fn a_topic_that_was_empty_when_its_subscriber_left_does_not_wait_for_a_first_one() {
    let rig = Rig::new();
    let ((recipient, _), events) = (rig.recorder(), rig.events().await);
    rig.ask(Subscribe::new(&rig.topic, recipient.clone())).await.unwrap();
    rig.ask(Unsubscribe::new(&rig.topic, recipient)).await;
    for round in 1..=2 {
        rig.settle().await;
        assert_eq!(rig.ask(GetStats).await.topics().count(), 0);
        (0..100).for_each(|n| rig.timers.do_send(Schedule::after(secs(1)).to(&rig.topic, n)));
        rig.advance(secs(1)).await;
        assert_eq!((rig.counts().await, events.kinds().len()), ([0, 0, 0, 100 * round], 100));
    }
}
