use std::future::pending;

use actix_chime::*;
use futures::{FutureExt, StreamExt};

use crate::rig::*;

#[actix::test]
async fn a_sleep_counts_from_its_creation_and_is_cancelled_when_dropped() {
    let rig = Rig::new();
    let (mut kept, mut dropped) = (rig.timers.sleep(secs(10)), rig.timers.sleep(secs(10)));
    rig.advance(secs(4)).await;
    assert_eq!(((&mut kept).now_or_never(), (&mut dropped).now_or_never()), (None, None));
    drop(dropped);
    rig.advance(secs(6) - ms(1)).await;
    assert_eq!((&mut kept).now_or_never(), None);
    rig.advance(ms(1)).await;
    assert_eq!(kept.now_or_never(), Some(Ok(())));
    assert_eq!(rig.counts().await, [0, 1, 1, 0]);
}

#[actix::test]
async fn advance_follows_a_task_from_sleep_to_sleep() {
    let rig = Rig::new();
    let (timers, wakes) = (rig.timers.clone(), Log::default());
    let log = wakes.clone();
    actix::spawn(async move {
        while timers.sleep(secs(60)).await.is_ok() {
            log.push(());
        }
    });
    rig.advance(secs(86_400)).await;
    assert_eq!(wakes.take().len(), 1440);
}

#[actix::test]
async fn a_timeout_gives_the_output_or_says_why_not() {
    let rig = Rig::with(TimerActor::builder().max_timers(3));
    let timers = &rig.timers;
    assert_eq!(timers.timeout(secs(0), async { 7 }).await, Ok(7));
    let in_time = actix::spawn(timers.timeout(secs(2), timers.sleep(secs(1))));
    let late = actix::spawn(timers.timeout(secs(2), pending::<()>()));
    rig.settle().await;
    assert_eq!(
        timers.timeout(secs(2), pending::<()>()).await,
        Err(TimeoutError::Refused(Error::Full(3)))
    );
    rig.advance(secs(2)).await;
    assert_eq!(
        (in_time.await.unwrap(), late.await.unwrap()),
        (Ok(Ok(())), Err(TimeoutError::Elapsed))
    );
    assert_eq!(rig.counts().await, [0, 2, 1, 0]);
}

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
    let sleeper = actix::spawn(rig.timers.sleep(secs(60)));
    rig.advance(secs(10)).await;
    assert_eq!(limited.await.unwrap(), 3);
    rig.ask(Shutdown).await;
    assert_eq!((endless.await.unwrap(), sleeper.await.unwrap()), (10, Err(Error::ShutDown)));
}
