use std::{
    cell::RefCell,
    future::{pending, poll_fn},
    rc::Rc,
    time::Duration,
};

use actix_chime::*;
use futures::{FutureExt, StreamExt, future::FusedFuture};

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
    assert_eq!(kept.now_or_never(), Some(()));
    assert_eq!(rig.counts().await, [0, 1, 1, 0]);
}

#[actix::test]
async fn advance_follows_a_task_from_sleep_to_sleep() {
    let rig = Rig::new();
    let (timers, wakes) = (rig.timers.clone(), Log::default());
    let log = wakes.clone();
    actix::spawn(async move {
        loop {
            timers.sleep(secs(60)).await;
            log.push(());
        }
    });
    rig.advance(secs(86_400)).await;
    assert_eq!(wakes.take().len(), 1440);
}

#[actix::test]
async fn a_timeout_gives_the_output_or_says_that_its_time_is_up() {
    let rig = Rig::new();
    let timers = &rig.timers;
    assert_eq!(timers.timeout(secs(0), async { 7 }).await, Ok(7));
    let in_time = actix::spawn(timers.timeout(secs(2), timers.sleep(secs(1))));
    let late = actix::spawn(timers.timeout(secs(2), pending::<()>()));
    rig.advance(secs(2)).await;
    assert!(in_time.await.unwrap().is_ok() && late.await.unwrap().is_err());
    assert_eq!(rig.counts().await, [0, 2, 1, 0]);
}

#[actix::test]
async fn a_wait_whose_deadline_has_passed_is_ready_at_its_first_poll() {
    let rig = Rig::new();
    let (timers, wall) = (&rig.timers, rig.clock.wall_time());
    let (sleeps, timeout) = (
        [timers.sleep(secs(1)), timers.sleep(wall + secs(1))],
        timers.timeout(secs(1), pending::<()>()),
    );
    let mut ticks = timers.interval(secs(1)).unwrap();
    assert!(ticks.tick().now_or_never().is_some());
    rig.advance(secs(1)).await;
    assert_eq!(sleeps.map(FutureExt::now_or_never), [Some(()); 2]);
    assert!(timeout.now_or_never().unwrap().is_err() && ticks.tick().now_or_never().is_some());

    let mut moved = timers.sleep(secs(9));
    assert_eq!((&mut moved).now_or_never(), None);
    moved.reset(rig.start);
    assert_eq!(moved.now_or_never(), Some(()));
}

#[actix::test]
async fn a_select_loop_with_a_backlog_leaves_at_its_deadline() {
    let (rig, (sender, mut backlog)) = (Rig::new(), tokio::sync::mpsc::unbounded_channel());
    (0..10_000).for_each(|n| sender.send(n).unwrap());
    let deadline = rig.start + secs(100);
    loop {
        tokio::select! {
            biased;
            _ = rig.timers.sleep(deadline) => break,
            Some(_) = backlog.recv() => rig.advance(secs(1)).await,
        }
    }
    assert_eq!((rig.clock.now(), backlog.len()), (deadline, 9900));
}

#[actix::test]
async fn a_loop_of_waits_that_are_ready_lets_other_tasks_run() {
    let (rig, other) = (Rig::new(), actix::spawn(async {}));
    for _ in 0..1000 {
        rig.timers.sleep(secs(0)).await;
    }
    assert!(other.is_finished());
}

#[actix::test]
async fn after_a_shutdown_each_wait_ends_at_its_own_time() {
    let (rig, ended) = (Rig::new(), Log::default());
    let spawn = |name: &'static str, wait: futures::future::LocalBoxFuture<'static, ()>| {
        let (ended, clock, start) = (ended.clone(), rig.clock.clone(), rig.start);
        actix::spawn(wait.map(move |()| ended.push((name, (clock.now() - start).as_secs()))));
    };
    let (timers, mut ticks) = (&rig.timers, rig.timers.interval(secs(2)).unwrap());
    ticks.reset();
    spawn("answered", timers.timeout(secs(9), timers.sleep(secs(3))).map(Result::unwrap).boxed());
    spawn(
        "timed out",
        timers.timeout(secs(4), pending::<()>()).map(|it| _ = it.unwrap_err()).boxed(),
    );
    spawn("wall", timers.sleep(rig.clock.wall_time() + secs(5)).boxed());
    spawn("ticked", ticks.take(3).count().map(drop).boxed());
    spawn("never", timers.sleep(Deadline::NEVER).boxed());
    rig.advance(secs(1)).await;
    rig.ask(Shutdown).await;
    spawn("made later", timers.sleep(secs(6)).boxed());
    rig.advance(secs(60)).await;
    assert_eq!(
        ended.take(),
        [("answered", 3), ("timed out", 4), ("wall", 5), ("ticked", 6), ("made later", 7)]
    );
}

#[actix::test]
async fn a_sleep_is_reset_either_way_while_it_is_awaited_and_after_it_has_ended() {
    let rig = Rig::new();
    let sleep = Rc::new(RefCell::new(rig.timers.sleep(secs(10))));
    for (wait, reset_to, ends) in [(4, 20, 24), (4, 1, 29), (0, 0, 29)] {
        sleep.borrow_mut().reset(secs(10));
        let shared = sleep.clone();
        let task = actix::spawn(poll_fn(move |cx| shared.borrow_mut().poll_unpin(cx)));
        rig.advance(secs(wait)).await;
        sleep.borrow_mut().reset(secs(reset_to));
        assert_eq!(sleep.borrow().deadline(), (rig.start + secs(ends)).into());
        if reset_to > 0 {
            rig.advance(secs(reset_to) - ms(1)).await;
            assert!(
                !task.is_finished()
                    && !sleep.borrow().is_elapsed()
                    && !sleep.borrow().is_terminated()
            );
        }
        rig.advance(ms(reset_to.min(1))).await;
        assert!(
            task.is_finished() && sleep.borrow().is_elapsed() && sleep.borrow().is_terminated()
        );
    }
    // A reset to a time that has come needs nothing of the actor.
    assert_eq!(rig.counts().await, [0, 2, 1, 0]);
}

#[actix::test]
async fn a_deadline_that_is_too_far_away_never_comes() {
    let rig = Rig::new();
    let unlimited = actix::spawn(rig.timers.timeout(None, pending::<()>()));
    let far: [Deadline; 4] = [
        Deadline::NEVER,
        Duration::MAX.into(),
        (rig.start + secs(1 << 40)).into(),
        jiff::Timestamp::MAX.into(),
    ];
    let mut sleeps = far.map(|far| rig.timers.sleep(far));
    for _ in 0..2 {
        assert!(sleeps.iter_mut().all(|it| it.now_or_never().is_none() && !it.is_elapsed()));
        rig.advance(secs(200 * 365 * 86_400)).await;
    }
    assert!(!unlimited.is_finished());

    let [mut sleep, ..] = sleeps;
    sleep.reset(tokio::time::Instant::from(rig.clock.now()));
    sleep.await;
    let refused = rig.ask(Schedule::at(Deadline::NEVER).to(&rig.topic, 0)).await.unwrap_err();
    assert!(matches!(refused.error(), Error::Invalid(_)));
}

#[actix::test]
async fn waits_end_by_deadline_and_then_in_the_order_they_were_set() {
    let (rig, log) = (Rig::new(), Log::default());
    // The second round is in the first one's cells.
    for _ in 0..2 {
        for n in 0..5000u64 {
            let (sleep, log) = (rig.timers.sleep(secs(2 - n % 2)), log.clone());
            actix::spawn(sleep.map(move |_| log.push(n)));
        }
        while rig.counts().await[0] < 5000 {}
        rig.clock.jump(secs(2)).await;
        while rig.counts().await[0] > 0 {}
        rig.settle().await;
        assert!(log.take().into_iter().eq((1..5000).step_by(2).chain((0..5000).step_by(2))));
    }
}

#[actix::test]
async fn a_sleep_until_a_wall_time_follows_that_clock_and_is_listed() {
    let rig = Rig::with(TimerActor::builder().record_lateness(true));
    let wall = rig.clock.wall_time() + secs(60);
    let sleeps = [rig.timers.sleep(wall), rig.timers.sleep(secs(30))].map(actix::spawn);
    rig.set(Schedule::after(secs(90)), 0).await;
    rig.settle().await;
    let (mut next, mut listed) = (Some(Cursor::default()), Vec::new());
    while let Some(cursor) = next {
        let page = rig.ask(List::all().after(cursor).limit(1)).await;
        listed.extend(
            page.timers().iter().map(|it| (it.remaining().unwrap().as_secs(), it.due_time())),
        );
        next = page.next();
    }
    listed.sort();
    assert_eq!(listed, [(30, None), (60, Some(wall)), (90, None)]);
    rig.clock.set_wall_time(wall + secs(5)).await;
    assert_eq!(sleeps.each_ref().map(|sleep| sleep.is_finished()), [true, false]);
    let stats = rig.ask(GetStats).await;
    assert_eq!(
        (stats.direct().fired(), stats.direct().lateness().unwrap().max().as_secs()),
        (1, 5)
    );
}

#[actix::test]
async fn waits_neither_count_against_the_limit_nor_are_stopped_by_it() {
    let rig = Rig::with(TimerActor::builder().max_timers(1));
    let call = || actix::spawn(rig.timers.timeout(secs(3600), rig.timers.sleep(secs(5))));
    let before = call();
    rig.settle().await;
    rig.set(Schedule::after(secs(9)), 0).await;
    let after = call();
    rig.advance(secs(5)).await;
    assert_eq!((before.await.unwrap(), after.await.unwrap()), (Ok(()), Ok(())));
}

#[actix::test]
async fn an_interval_keeps_its_rate_folds_and_is_reset() {
    let rig = Rig::new();
    assert_eq!(rig.timers.interval(secs(0)).unwrap_err(), Error::ZeroPeriod);
    let mut interval = rig.timers.interval(secs(10)).unwrap();
    let next = async |interval: &mut Interval, after: u64| {
        let early = interval.tick().now_or_never();
        rig.advance(secs(after)).await;
        let tick = early.or_else(|| interval.tick().now_or_never());
        tick.map(|tick| (tick.into_std() - rig.start).as_secs())
    };
    assert_eq!(next(&mut interval, 0).await, Some(0));
    assert_eq!(next(&mut interval, 9).await, None);
    assert_eq!(next(&mut interval, 26).await, Some(30));
    assert_eq!(next(&mut interval, 7).await, Some(40));
    interval.reset();
    assert_eq!(next(&mut interval, 10).await, Some(52));
    interval.reset_after(Duration::MAX);
    assert_eq!(next(&mut interval, 48).await, None);
    interval.reset_at((rig.start + secs(101)).into());
    assert_eq!(next(&mut interval, 12).await, Some(111));
}

#[actix::test]
async fn timeouts_and_streams_are_fused() {
    let rig = Rig::new();
    let mut timeout = rig.timers.timeout(secs(1), std::future::ready(7));
    let mut fires = rig.timers.stream(Schedule::after(secs(0))).await.unwrap();
    let mut seen = 0;
    loop {
        futures::select_biased! {
            output = timeout => seen += output.unwrap(),
            fire = fires.next() => seen += i32::from(fire.is_some()),
            complete => break,
        }
    }
    assert_eq!(seen, 8);
}

/// Counts the seconds that it has slept, passing each through a channel to another task.
fn count_seconds(timers: Timers, count: Log<()>) {
    let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
    tokio::spawn(
        async move { while timers.sleep(secs(1)).then(|()| sender.send(())).await.is_ok() {} },
    );
    tokio::spawn(async move {
        while receiver.recv().await.is_some() {
            count.push(());
        }
    });
}

async fn advance_follows_tokio_tasks() {
    let (clock, count) = (ManualClock::new().patience(secs(20)), Log::default());
    let timers = TimerActor::builder().clock(&clock).start_on_thread("t").unwrap();
    (0..3).for_each(|_| count_seconds(timers.clone(), count.clone()));
    clock.advance(secs(20)).await;
    assert_eq!(count.take().len(), 60);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn advance_follows_sleeps_on_a_multi_threaded_runtime() {
    for _ in 0..10 {
        advance_follows_tokio_tasks().await;
        tokio::spawn(advance_follows_tokio_tasks()).await.unwrap();
    }
}

#[tokio::test]
async fn advance_follows_sleeps_on_a_single_threaded_runtime() {
    advance_follows_tokio_tasks().await;
}
