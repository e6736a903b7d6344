use actix_chime::*;
use futures::{FutureExt, StreamExt};

use crate::rig::*;

#[actix::test]
async fn a_stream_folds_what_is_not_taken_and_cancels_when_dropped() {
    let rig = Rig::new();
    let mut beats = rig.timers.stream(Schedule::every(secs(1))).await.unwrap();
    rig.advance(secs(5)).await;
    let taken: Vec<_> = beats.by_ref().take(2).collect().await;
    assert_eq!(
        taken.iter().map(|beat| (beat.due() - rig.start, beat.missed())).collect::<Vec<_>>(),
        [(secs(1), 0), (secs(5), 3)]
    );
    drop(beats);
    assert_eq!(rig.counts().await, [0, 0, 1, 0]);
    assert_eq!(rig.timers.stream(Schedule::every(secs(0))).await.unwrap_err(), Error::ZeroPeriod);
}

#[actix::test]
async fn a_stream_ends_with_its_timer_or_its_actor() {
    let rig = Rig::new();
    let limited =
        actix::spawn(rig.timers.stream(Schedule::every(secs(1)).limit(3)).await.unwrap().count());
    let endless = actix::spawn(rig.timers.stream(Schedule::every(secs(1))).await.unwrap().count());
    rig.advance(secs(10)).await;
    assert_eq!(limited.await.unwrap(), 3);
    rig.ask(Shutdown).await;
    assert_eq!(endless.await.unwrap(), 10);
}

/// When a consumer that works for 3.5 s after each fire gets them: at, due, and missed.
async fn slowly(when: When<Repeating>) -> Vec<(u128, u128, u64)> {
    let (rig, log) = (Rig::new(), Log::default());
    let (mut fires, timers, start, seen) = (
        rig.timers.stream(when.limit(3)).await.unwrap(),
        rig.timers.clone(),
        rig.start,
        log.clone(),
    );
    let consumer = actix::spawn(async move {
        while let Some(fired) = fires.next().await {
            seen.push((
                (timers.now() - start).as_millis(),
                (fired.due() - start).as_millis(),
                fired.missed(),
            ));
            drop(fired);
            timers.sleep(ms(3500)).await;
        }
    });
    rig.advance(secs(60)).await;
    assert!(consumer.is_finished());
    assert_eq!(rig.counts().await, [0, 4, 0, 0]);
    log.take()
}

#[actix::test]
async fn a_streams_policy_holds_for_a_slow_consumer() {
    let every = || Schedule::every(secs(1));
    assert_eq!(
        slowly(every().missed(Missed::Restart)).await,
        [(1000, 1000, 0), (4500, 4000, 2), (8000, 7500, 2)]
    );
    assert_eq!(
        slowly(every().missed(Missed::SkipAfter(ms(100)))).await,
        [(1000, 1000, 0), (5000, 5000, 3), (9000, 9000, 3)]
    );
    assert_eq!(
        slowly(every().one_at_a_time()).await,
        [(1000, 1000, 0), (4500, 4000, 2), (8000, 8000, 3)]
    );
    assert_eq!(
        slowly(Schedule::fixed_delay(secs(1))).await,
        [(1000, 1000, 0), (5500, 5500, 0), (10_000, 10_000, 0)]
    );
    let cron = Schedule::cron("* * * * * *".parse().unwrap()).missed(Missed::SkipAfter(ms(600)));
    assert_eq!(slowly(cron).await, [(1000, 1000, 0), (4500, 4000, 2), (8000, 8000, 3)]);
}

#[actix::test]
async fn no_change_to_a_stream_is_followed_by_a_fire_from_before_it() {
    let every = || Schedule::every(secs(1)).limit(20);
    let policies =
        [Missed::default(), Missed::Restart, Missed::Burst(5), Missed::SkipAfter(secs(60))];
    let schedules = policies.map(|it| (every().missed(it), 3)).into_iter();
    let delay = (Schedule::fixed_delay(secs(1)).limit(20), 1);
    for (when, missed) in schedules.chain([(every().one_at_a_time(), 3), delay]) {
        for change in 0..3 {
            let rig = Rig::new();
            let mut fires = rig.timers.stream(when.clone()).await.unwrap();
            rig.advance(secs(3)).await;
            match change {
                0 => rig.ask(Postpone::new(fires.id(), secs(7))).await.unwrap(),
                1 => rig.ask(Reschedule::new(fires.id(), secs(7))).await.unwrap(),
                _ => rig.ask(Pause::new(fires.id())).await.unwrap(),
            }
            rig.advance(secs(6)).await;
            assert!(fires.next().now_or_never().is_none(), "{when:?} {change}");
            rig.ask(Resume::new(fires.id())).await.unwrap();

            let seen = |it: Fired<()>| (it.due(), it.missed(), it.occurrence());
            let seen = actix::spawn(fires.map(seen).collect::<Vec<_>>());
            rig.advance(secs(60)).await;
            let seen = seen.await.unwrap();
            assert_eq!(seen[0], (rig.start + secs(10), missed, missed + 1), "{when:?} {change}");
            assert_eq!((seen.len(), rig.counts().await), (20, [0, 1, 0, 0]));
            assert_eq!(rig.ask(GetStats).await.total().missed(), missed);
        }
    }
}

#[actix::test]
async fn a_cancel_takes_back_the_fire_that_a_stream_has_not_yielded() {
    let rig = Rig::new();
    let once = rig.timers.stream(Schedule::after(secs(1))).await.unwrap();
    let often = rig.timers.stream(Schedule::every(secs(1))).await.unwrap();
    rig.advance(secs(3)).await;
    for fires in [once, often] {
        assert_eq!(rig.ask(Cancel::new(fires.id())).await, CancelOutcome::Cancelled);
        assert_eq!(fires.count().await, 0);
    }
    assert_eq!(rig.counts().await, [0, 0, 2, 0]);
}

#[actix::test]
async fn a_fire_that_is_taken_back_is_missed_and_leaves_the_limit_to_the_next() {
    let rig = Rig::new();
    let mut fires =
        rig.timers.stream(Schedule::every(secs(10)).one_at_a_time().limit(2)).await.unwrap();
    rig.advance(secs(12)).await;
    rig.ask(Reschedule::new(fires.id(), secs(13))).await.unwrap();
    rig.advance(secs(13)).await;
    let fired = fires.next().await.unwrap();
    assert_eq!((fired.due() - rig.start, fired.missed()), (secs(25), 1));
    rig.advance(secs(10)).await;
    assert_eq!(fires.count().await, 1);
}
