use std::sync::Arc;

use actix_chime::*;

use crate::rig::*;

#[actix::test]
async fn reschedule_moves_either_way_and_postpone_never_shortens() {
    let rig = Rig::new();
    let seen = rig.listen().await;
    let earlier = rig.set(Schedule::after(ms(200)), 1).await;
    let later = rig.set(Schedule::after(ms(10)), 2).await;
    rig.ask(Reschedule::new(earlier, ms(5))).await.unwrap();
    rig.ask(Postpone::new(later, ms(300))).await.unwrap();
    rig.ask(Postpone::new(later, ms(20))).await.unwrap();
    rig.advance(secs(1)).await;
    assert_eq!(seen.take_as(|seen| (seen.payload, seen.at)), [(1, ms(5)), (2, ms(300))]);
    assert_eq!(rig.ask(Postpone::new(later, ms(1))).await, Err(Error::Gone));
}

#[actix::test]
async fn a_stale_id_touches_no_other_timer_here_or_in_another_actor() {
    let (rig, other) = (Rig::new(), Rig::new());
    let seen = rig.listen().await;
    let a = rig.set(Schedule::after(ms(1)), 1).await;
    other.set(Schedule::after(ms(1)), 1).await;
    assert_eq!(other.ask(Cancel::new(a)).await, CancelOutcome::Gone);
    rig.advance(ms(1)).await;
    rig.set(Schedule::after(ms(1)), 2).await;
    assert_eq!(
        [rig.ask(Cancel::new(a)).await, rig.ask(Cancel::new(a)).await],
        [CancelOutcome::Gone; 2]
    );
    rig.advance(ms(1)).await;
    assert_eq!(seen.payloads(), [1, 2]);
}

#[actix::test]
async fn a_key_replaces_within_its_own_topic_or_actor() {
    let rig = Rig::new();
    let other = Topic::new("other");
    let (seen, seen_other, (actor, seen_direct)) =
        (rig.listen().await, rig.listen_to(&other).await, rig.recorder());
    rig.timers.do_send(Schedule::after(ms(1)).to(&rig.topic, 1).key("k"));
    rig.timers.do_send(Schedule::after(ms(1)).to(&other, 2).key("k"));
    rig.timers.do_send(Schedule::after(ms(1)).to_actor(&actor, 3).key("k"));
    let successor =
        rig.ask(Schedule::after(ms(2)).to(&rig.topic, 4).key(String::from("k"))).await.unwrap();
    rig.timers.do_send(Postpone::key(&actor, "k", ms(7)));
    rig.timers.do_send(Reschedule::key(&other, "k", ms(5)));
    rig.advance(secs(1)).await;
    assert_eq!(seen.take_as(|seen| (seen.payload, seen.id)), [(4, successor)]);
    assert_eq!((seen_other.times(), seen_direct.times()), (vec![ms(5)], vec![ms(7)]));
}

#[actix::test]
async fn a_fire_carries_its_typed_key() {
    #[derive(Debug, Clone, PartialEq, Eq, Hash)]
    struct Session([u8; 40]);

    let rig = Rig::new();
    let keys = Log::default();
    let log = keys.clone();
    let actor = probe(move |fired: Fired<()>, _| {
        log.push((fired.key::<Session>().cloned(), fired.key::<u64>().copied()))
    });
    rig.timers.do_send(Schedule::after(ms(1)).to_actor(&actor, ()).key(Session([7; 40])));
    assert_eq!(rig.ask(Cancel::key(&actor, 7u64)).await, CancelOutcome::WrongKeyType);
    rig.advance(ms(1)).await;
    assert_eq!(keys.take(), [(Some(Session([7; 40])), None)]);
}

#[actix::test]
async fn a_late_cancel_says_that_a_fire_was_sent() {
    let rig = Rig::impatient(TimerActor::builder());
    let (recipient, held) = hoarder::<Fired<u64>>();
    rig.ask(Subscribe::new(&rig.topic, recipient.clone()).window(2)).await.unwrap();
    let one_shot = rig.set(Schedule::after(ms(1)), 1).await;
    let periodic = rig.set(Schedule::every(ms(2)), 2).await;
    let unsent = rig.set(Schedule::after(ms(3)), 3).await;
    let direct = rig.ask(Schedule::after(ms(3)).to_actor(&recipient, 4)).await.unwrap();
    rig.advance(ms(10)).await;
    assert_eq!(rig.ask(Reschedule::new(one_shot, ms(1))).await, Err(Error::Gone));
    let outcomes =
        rig.ask(Batch::new([one_shot, periodic, unsent, direct].map(Cancel::new))).await.unwrap();
    use CancelOutcome::*;
    assert_eq!(outcomes, [FireSent, FireSent, Cancelled, FireSent]);
    assert_eq!(held.take_as(Fired::into_payload), [1, 2, 4]);
    rig.advance(ms(10)).await;
    assert!(held.take().is_empty());
}

#[actix::test]
async fn a_one_shot_that_one_receiver_has_handled_is_never_called_cancelled() {
    let rig = Rig::impatient(TimerActor::builder());
    let ((slow, held), seen) = (hoarder::<Fired<u64>>(), rig.listen().await);
    rig.ask(Subscribe::new(&rig.topic, slow).window(1)).await.unwrap();
    rig.set(Schedule::after(ms(1)), 0).await;
    let plain = rig.set(Schedule::after(ms(2)), 1).await;
    let with_options = rig.set(Schedule::after(ms(3)).jitter(ms(1)), 2).await;
    rig.advance(ms(10)).await;
    assert_eq!(seen.payloads(), [0, 1, 2]);
    let outcomes = rig.ask(Batch::new([plain, with_options].map(Cancel::new))).await.unwrap();
    assert_eq!(outcomes, [CancelOutcome::FireSent; 2]);
    assert_eq!(held.take_as(Fired::into_payload), [0]);
}

#[actix::test]
async fn cancelling_from_a_handler_counts_each_timer_once() {
    let rig = Rig::with(TimerActor::builder().max_timers(11));
    let (timers, topic) = (rig.timers.clone(), rig.topic.clone());
    let canceller = probe(move |_: Fired<u64>, _| {
        (1..11u64).for_each(|n| timers.do_send(Cancel::key(&topic, n)))
    });
    rig.ask(Subscribe::new(&rig.topic, canceller.recipient()).window(1)).await.unwrap();
    (0..11u64).for_each(|n| rig.timers.do_send(Schedule::after(ms(1)).to(&rig.topic, n).key(n)));
    rig.advance(ms(1)).await;
    assert_eq!(rig.counts().await, [0, 1, 10, 0]);
    let answers = rig
        .ask(Batch::new((0..12).map(|n| Schedule::after(ms(1)).to(&rig.topic, n))))
        .await
        .unwrap();
    assert_eq!(answers.iter().filter(|answer| answer.is_ok()).count(), 11);
}

#[actix::test]
async fn cancelling_drops_payloads_one_by_one_or_for_a_whole_topic() {
    let rig = Rig::new();
    let (topic, payload, seen) = (Topic::new("payloads"), Arc::new(()), rig.listen().await);
    (0..10_000u32).for_each(|n| {
        rig.timers.do_send(Schedule::after(secs(1)).to(&topic, payload.clone()).key(n))
    });
    let id = rig.ask(Schedule::every(secs(1)).to(&topic, payload.clone())).await.unwrap();
    rig.ask(Cancel::key(&topic, 0u32)).await;
    assert_eq!(Arc::strong_count(&payload), 10_001);
    rig.set(Schedule::after(secs(1)), 7).await;
    assert_eq!(rig.ask(CancelTopic::new(&topic)).await, 10_000);
    assert_eq!(rig.ask(Cancel::new(id)).await, CancelOutcome::Gone);
    rig.advance(secs(2)).await;
    assert_eq!((Arc::strong_count(&payload), seen.payloads()), (1, vec![7]));
    assert_eq!(rig.counts().await, [0, 1, 10_001, 0]);
}

#[actix::test]
async fn messages_apply_in_order_even_if_a_reply_is_not_awaited() {
    let rig = Rig::new();
    for n in 0..1000u64 {
        drop(rig.timers.send(Schedule::after(secs(1)).to(&rig.topic, n).key(n)));
        rig.timers.do_send(Cancel::key(&rig.topic, n));
    }
    assert_eq!(rig.counts().await, [0, 0, 1000, 0]);
}

#[actix::test]
async fn a_paused_timer_keeps_the_time_that_remains() {
    let rig = Rig::new();
    let seen = rig.listen().await;
    let ids = [
        rig.set(Schedule::after(secs(10)), 1).await,
        rig.set(Schedule::every(secs(11)).limit(2), 2).await,
        rig.set(Schedule::fixed_delay(secs(12)).limit(1), 3).await,
    ];
    rig.advance(secs(4)).await;
    for _ in 0..2 {
        assert!(rig.ask(Batch::new(ids.map(Pause::new))).await.unwrap().iter().all(Result::is_ok));
        rig.advance(secs(50)).await;
    }
    let info = rig.ask(Lookup::new(ids[0])).await.unwrap();
    assert_eq!((info.state(), info.remaining()), (TimerState::Paused, Some(secs(6))));
    rig.timers.do_send(Batch::new(ids.map(Resume::new)));
    rig.advance(secs(100)).await;
    assert_eq!(
        seen.take_as(|seen| (seen.payload, seen.at.as_secs(), seen.missed)),
        [(1, 110, 0), (2, 111, 0), (3, 112, 0), (2, 122, 0)]
    );
}

#[actix::test]
async fn a_paused_topic_stands_still_while_others_go_on() {
    let rig = Rig::new();
    let other = Topic::new("other");
    let (seen, seen_other) = (rig.listen().await, rig.listen_to(&other).await);
    rig.set(Schedule::after(secs(10)), 1).await;
    rig.timers.do_send(Schedule::after(secs(10)).to(&other, 1));
    rig.advance(secs(4)).await;
    rig.ask(PauseTopic::new(&rig.topic)).await.unwrap();
    rig.advance(secs(50)).await;
    rig.set(Schedule::after(secs(7)), 2).await;
    rig.advance(secs(50)).await;
    rig.ask(ResumeTopic::new(&rig.topic)).await.unwrap();
    rig.set(Schedule::at(rig.start + secs(120)), 3).await;
    rig.advance(secs(100)).await;
    assert_eq!(
        seen.take_as(|seen| (seen.at.as_secs(), seen.due.as_secs())),
        [(110, 110), (111, 111), (120, 120)]
    );
    assert_eq!(seen_other.times(), [secs(10)]);
}

#[actix::test]
async fn pausing_does_not_make_jitter_permanent() {
    let rig = Rig::new();
    let seen = rig.listen().await;
    let id = rig.set(Schedule::every(secs(100)).jitter(secs(50)), 0).await;
    rig.ask(Pause::new(id)).await.unwrap();
    rig.advance(secs(10)).await;
    rig.ask(Resume::new(id)).await.unwrap();
    rig.advance(secs(345)).await;
    assert_eq!(seen.take_as(|s| s.due)[..2], [secs(110), secs(210)]);
}

#[actix::test]
async fn a_timer_that_is_resumed_past_its_end_does_not_fire() {
    let rig = Rig::new();
    let seen = rig.listen().await;
    let id = rig.set(Schedule::every(secs(10)).until(rig.start + secs(30)), 0).await;
    rig.ask(Pause::new(id)).await.unwrap();
    rig.advance(secs(1000)).await;
    rig.ask(Resume::new(id)).await.unwrap();
    rig.advance(secs(100)).await;
    assert_eq!((seen.take().len(), rig.counts().await), (0, [0, 1, 0, 0]));
}

#[actix::test]
async fn a_topic_that_is_cancelled_over_and_over_holds_nothing_back() {
    let (rig, topic, payload) = (Rig::new(), Topic::new("often"), Arc::new(()));
    for _ in 0..10_000 {
        rig.timers.do_send(Schedule::after(secs(99)).to(&topic, payload.clone()));
        rig.timers.do_send(CancelTopic::new(&topic));
    }
    rig.ask(Tick).await;
    assert_eq!(Arc::strong_count(&payload), 1);
}

#[actix::test]
async fn jitter_is_drawn_again_when_a_timer_is_rescheduled_or_postponed() {
    for postpones in [false, true] {
        let rig = Rig::new();
        let seen = rig.listen().await;
        let election = |n| Schedule::after(ms(150)).jitter(ms(150)).to(&rig.topic, n).key(n);
        rig.ask(Batch::new((0..100u64).map(election))).await.unwrap();
        rig.advance(ms(100)).await;
        for n in 0..100u64 {
            let remaining =
                async || rig.ask(Lookup::key(&rig.topic, n)).await.unwrap().unwrap().remaining();
            let before = remaining().await;
            match postpones {
                true => rig.ask(Postpone::key(&rig.topic, n, ms(150))).await.unwrap(),
                false => rig.ask(Reschedule::key(&rig.topic, n, ms(150))).await.unwrap(),
            }
            assert!(!postpones || remaining().await >= before);
        }
        rig.advance(secs(1)).await;
        let seen = seen.take();
        assert!(
            seen.iter().all(|seen| seen.due == ms(250) && (ms(250)..=ms(401)).contains(&seen.at))
        );
        assert!(seen.len() == 100 && seen[5].at < ms(325) && seen[95].at > ms(325));
    }
}

#[actix::test]
async fn a_group_is_cancelled_within_its_topic_or_actor() {
    let rig = Rig::new();
    let other = Topic::new("other");
    let (seen, seen_other, (actor, seen_direct)) =
        (rig.listen().await, rig.listen_to(&other).await, rig.recorder());
    let soon = || Schedule::after(secs(2));
    (0..3000u64).for_each(|n| rig.timers.do_send(soon().to(&rig.topic, n).key(n).group(n % 3)));
    rig.timers.do_send(Schedule::every(secs(1)).to(&rig.topic, 9000).group(1u64));
    rig.timers.do_send(soon().to(&other, 1).group(1u64));
    rig.timers.do_send(soon().to_actor(&actor, 1).group(1u64));
    rig.timers.do_send(soon().to_actor(&actor, 2).group("second"));
    // A timer that replaces another has only its own group.
    rig.timers.do_send(soon().to(&rig.topic, 1).key(1u64));
    rig.advance(secs(1)).await;
    assert_eq!(seen.payloads(), [9000]);

    let cancelled = rig.timers.send(CancelGroup::new(&rig.topic, 1u64));
    rig.timers.do_send(soon().to(&rig.topic, 9001).group(1u64));
    assert_eq!(cancelled.await, Ok(Ok(1000)));
    assert_eq!(rig.ask(CancelGroup::new(&rig.topic, 3u32)).await, Ok(0));
    assert_eq!(rig.ask(CancelGroup::new(&actor, "second")).await, Ok(1));
    rig.advance(secs(2)).await;
    assert!(seen.payloads().into_iter().eq((0..3000).filter(|n| n % 3 != 1).chain([1, 9001])));
    assert_eq!((seen_other.payloads(), seen_direct.payloads()), (vec![1], vec![1]));
    assert_eq!(rig.ask(CancelGroup::new(&rig.topic, 0u64)).await, Ok(0));
    assert_eq!(rig.counts().await, [0, 2004, 1002, 0]);
}

#[actix::test]
async fn all_of_one_actors_direct_timers_are_cancelled() {
    let rig = Rig::new();
    let ((actor, seen), (other, seen_other)) = (rig.recorder(), rig.recorder());
    (0..600).for_each(|n| rig.timers.do_send(Schedule::every(secs(1)).to_actor(&actor, n)));
    rig.timers.do_send(Schedule::after(secs(1)).to_actor(&other, 1));
    assert_eq!(rig.ask(CancelActor::recipient(&actor)).await, 600);
    assert_eq!(rig.ask(CancelActor::recipient(&actor)).await, 0);
    rig.advance(secs(2)).await;
    assert_eq!((seen.payloads(), seen_other.payloads()), (vec![], vec![1]));
    assert_eq!(rig.ask(GetStats).await.direct().receivers(), 0);
}
