use actix_chime::*;
use futures::StreamExt;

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
async fn a_stale_fire_does_not_undo_a_change_to_its_stream() {
    let rig = Rig::new();
    let fires = rig.timers.stream(Schedule::every(secs(1)).missed(Missed::Restart)).await.unwrap();
    rig.advance(secs(3)).await;
    rig.ask(Postpone::new(fires.id(), secs(7))).await.unwrap();
    let seen = |it: Fired<()>| (it.due(), it.missed(), it.occurrence());
    let seen = actix::spawn(fires.take(2).map(seen).collect::<Vec<_>>());
    rig.advance(secs(7)).await;
    assert_eq!(seen.await.unwrap(), [(rig.start + secs(3), 2, 3), (rig.start + secs(10), 0, 4)]);
}

#[actix::test]
async fn a_stale_fire_takes_neither_a_fresh_one_along_nor_a_pause_away() {
    let rig = Rig::new();
    let every = || Schedule::every(secs(10)).one_at_a_time();
    let mut fires = rig.timers.stream(every().limit(2)).await.unwrap();
    rig.advance(secs(12)).await;
    rig.ask(Reschedule::new(fires.id(), secs(13))).await.unwrap();
    rig.advance(secs(13)).await;
    let fired = fires.next().await.unwrap();
    assert_eq!((fired.due() - rig.start, fired.missed()), (secs(25), 1));

    // At 19 s the second fire has mostly come, and with this jitter the first is not stale yet.
    let mut fires = rig.timers.stream(every().first(secs(0)).jitter(secs(10))).await.unwrap();
    rig.advance(ms(19_999)).await;
    rig.ask(Pause::new(fires.id())).await.unwrap();
    assert_eq!(fires.next().await.unwrap().occurrence(), 1);
    rig.advance(secs(100)).await;
    let next = actix::spawn(async move { fires.next().await });
    rig.advance(secs(100)).await;
    assert!(!next.is_finished());
}
