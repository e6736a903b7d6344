//! A batch has a short way through the engine, which must lead where the long one does.

use actix_chime::*;

use crate::rig::{Rig, ms, secs};

/// Everything that a seeded run of requests is answered and sent, as text.
async fn story(seed: u64, batched: bool) -> Vec<String> {
    let rig = Rig::with(TimerActor::builder().max_timers(150).max_timers_per_topic(100));
    // The first two are one topic, and the last holds another type.
    let topics = [rig.topic.clone(), Topic::named("test"), Topic::new("b"), Topic::new("text")];
    let seen = [rig.listen().await, rig.listen_to(&topics[2]).await];
    rig.ask(Schedule::after(ms(1)).to(&Topic::new("text"), "")).await.unwrap();
    let (mut random, mut ids, mut story) = (fastrand::Rng::with_seed(seed), vec![], vec![]);

    macro_rules! ask_all {
        ($messages:expr) => {{
            let messages: Vec<_> = $messages.collect();
            match batched {
                true => rig.ask(Batch::new(messages)).await.unwrap(),
                false => {
                    futures::future::join_all(messages.into_iter().map(|it| rig.ask(it))).await
                }
            }
        }};
    }

    for round in 0..30 {
        let schedules = (0..random.u64(..70)).map(|n| {
            let delay = ms(random.u64(..40));
            let when = match random.u8(..8) {
                0 => Schedule::at(rig.timers.wall_time() + delay),
                1 => Schedule::at(rig.start + delay * round),
                2 => Schedule::after(delay.saturating_mul(u32::MAX).saturating_mul(u32::MAX)),
                _ => Schedule::after(delay).priority(random.i8(-1..=1)),
            };
            let schedule = when.to(&topics[random.usize(..4)], u64::from(round) * 100 + n);
            if random.u8(..8) == 0 { schedule.key(random.u8(..4)) } else { schedule }
        });
        for answer in ask_all!(schedules) {
            let answer = answer.map(|id| ids.push(id));
            story.push(format!("{:?}", answer.map_err(|it| (it.to_string(), it.into_payload()))));
        }
        let recent = &ids[ids.len().saturating_sub(40)..];
        let moves = recent.iter().step_by(3).map(|&id| Postpone::new(id, ms(random.u64(..40))));
        story.push(format!("{:?}", ask_all!(moves)));
        story.push(format!("{:?}", ask_all!(recent.iter().step_by(7).copied().map(Cancel::new))));
        match random.u8(..8) {
            0 => rig.ask(PauseTopic::new(&topics[2])).await.unwrap(),
            1 | 2 => rig.ask(ResumeTopic::new(&topics[2])).await.unwrap(),
            3 => rig.clock.set_wall_time(rig.timers.wall_time() + ms(10)).await,
            _ => rig.advance(ms(5)).await,
        }
        let fires = seen.each_ref().map(|log| log.take_as(|seen| (seen.payload, seen.at)));
        story.push(format!("{fires:?} {:?}", rig.counts().await));
    }
    story
}

#[actix::test]
async fn a_batch_does_what_its_messages_would_do_alone() {
    let mut all = String::new();
    for seed in 0..20 {
        let (batched, alone) = (story(seed, true).await, story(seed, false).await);
        assert_eq!(batched, alone, "seed {seed}");
        all += &alone.concat();
    }
    for refusal in ["limit of 150", "limit of 100", "payload type", "too far"] {
        assert!(all.contains(refusal), "no request met the refusal {refusal:?}");
    }
}

#[actix::test]
async fn submit_waits_for_room_and_keeps_the_order() {
    use futures::FutureExt;

    let rig = Rig::new();
    let (events, set) =
        (rig.events().await, |n: u64| Schedule::after(secs(1)).to(&rig.topic, n).key(n));
    // The actor shares this thread, and gets no turn.
    fn has_room(submit: impl Future<Output = Result<(), Error>>) -> bool {
        tokio::task::coop::unconstrained(submit).now_or_never().map(Result::unwrap).is_some()
    }
    assert!(has_room(rig.timers.submit(Batch::new((0..4000).map(set)))));
    let singles = (4000..100_000).take_while(|&n| has_room(rig.timers.submit(set(n)))).count();
    assert_eq!(4000 + singles, 8192);

    for n in 0..20_000 {
        rig.timers.submit(set(n)).await.unwrap();
        rig.timers.submit(Cancel::key(&rig.topic, n)).await.unwrap();
    }
    rig.timers.submit(Schedule::every(secs(0)).to(&rig.topic, 0)).await.unwrap();
    assert_eq!(rig.counts().await, [0, 0, 28_192, 0]);
    rig.settle().await;
    assert_eq!(events.kinds(), ["Refused"]);
    rig.ask(Shutdown).await;
    assert_eq!(rig.timers.submit(set(0)).await, Err(Error::ShutDown));
}
