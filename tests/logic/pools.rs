use std::{
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use actix::prelude::*;
use actix_chime::*;

use crate::rig::*;

fn one_worker() -> PoolBuilder {
    Pool::builder().workers(1)
}

fn failing(rig: &Rig, attempts: &Log<(u32, Duration)>, error: fn() -> JobError) -> Task {
    let (log, clock, start) = (attempts.clone(), rig.clock.clone(), rig.start);
    Task::blocking(move |job| {
        log.push((job.attempt(), clock.now() - start));
        Err(error())
    })
}

/// Payload 2 goes wrong in the way given.
struct Fragile(&'static str, Log<u64>);

impl Actor for Fragile {
    type Context = Context<Self>;
}

impl Handler<Fired<u64, JobResult<u64>>> for Fragile {
    type Result = ResponseActFuture<Self, JobResult<u64>>;

    fn handle(&mut self, job: Fired<u64, JobResult<u64>>, ctx: &mut Context<Self>) -> Self::Result {
        let fault = if *job.payload() == 2 { self.0 } else { "" };
        if fault == "handler" {
            blow_up(fault);
        }
        if fault == "the worker stopped" {
            ctx.stop();
            return Box::pin(fut::wrap_future(std::future::pending()));
        }
        Box::pin(tokio::task::yield_now().into_actor(self).map(move |(), worker, _| {
            if fault == "future" {
                blow_up(fault);
            }
            worker.1.push(*job.payload());
            Ok(job.payload() * 10)
        }))
    }
}

#[actix::test]
async fn a_worker_that_panics_or_stops_is_replaced_and_the_queue_goes_on() {
    for fault in ["handler", "future", "the worker stopped"] {
        let (rig, ran, built) = (Rig::new(), Log::default(), Log::default());
        let (log, count) = (ran.clone(), built.clone());
        let factory = move || {
            count.push(());
            Fragile(fault, log.clone())
        };
        let pool = one_worker().start(&rig.timers, &rig.topic, factory).await.unwrap();
        let (recipient, events) = hoarder();
        pool.subscribe_events(recipient);
        (1..=5).for_each(|n| rig.timers.do_send(Schedule::after(ms(1)).to(&rig.topic, n).key(n)));
        rig.advance(secs(1)).await;
        assert_eq!((ran.take(), built.take().len()), (vec![1, 3, 4, 5], 2), "{fault}");
        let events = events.take();
        assert!(matches!(events[1].kind(), EventKind::Failed(error) if error.to_string() == fault));
        assert_eq!(events[1].key().unwrap().get(), Some(&2u64));
        assert!(matches!(events[2].kind(), EventKind::WorkerRestarted { .. }));
        assert_eq!(pool.post(7).await.unwrap().await.unwrap(), 70);
    }
}

#[actix::test]
async fn a_factory_that_keeps_panicking_is_slowed_but_never_given_up() {
    let (rig, calls) = (Rig::new(), AtomicU32::new(0));
    let factory = move || {
        if calls.fetch_add(1, Ordering::Relaxed) < 5 {
            blow_up("factory")
        } else {
            Fragile("", Log::default())
        }
    };
    let builder = one_worker().restart_backoff(secs(1), secs(100)).restart_limit(3, secs(60));
    let pool = builder.start_blocking(&rig.timers, &rig.topic, factory).await.unwrap();
    rig.settle().await;
    let (recipient, events) = hoarder();
    pool.subscribe_events(recipient);
    let posted = pool.post(1).await.unwrap();
    rig.advance(secs(60)).await;
    assert_eq!(
        events.kinds(),
        ["WorkerRestarted", "WorkerRestarted", "RestartsSlowed", "WorkerRestarted"]
    );
    rig.advance(secs(100)).await;
    assert_eq!((posted.await.unwrap(), pool.stats().restarts()), (10, 5));
}

#[actix::test]
async fn waiting_jobs_go_by_priority_then_in_order_across_closures_and_posts() {
    let rig = Rig::new();
    let ((pool, _), order) = (rig.pool(one_worker()).await, Log::default());
    let note = |n: u64| {
        let order = order.clone();
        Task::blocking(move |_| {
            order.push(n);
            Ok(())
        })
    };
    pool.post(rig.job(secs(10), &Log::default())).detach().unwrap();
    rig.settle().await;
    pool.post(note(4)).priority(1).detach().unwrap();
    pool.post(note(2)).detach().unwrap();
    rig.timers.do_send(Schedule::after(secs(1)).to(pool.topic(), note(3)));
    rig.timers.do_send(Schedule::after(secs(2)).priority(-1).to(pool.topic(), note(1)));
    rig.advance(secs(10)).await;
    assert_eq!(order.take(), [1, 2, 3, 4]);
}

#[actix::test]
async fn each_fire_goes_to_one_worker_and_to_every_subscriber() {
    let (rig, ran) = (Rig::new(), Log::default());
    let (seen, log) = (rig.listen().await, ran.clone());
    let start = || {
        Pool::builder().workers(5).start(&rig.timers, &rig.topic, {
            let log = log.clone();
            move || Fragile("", log.clone())
        })
    };
    let _pool = start().await.unwrap();
    assert!(matches!(start().await, Err(StartError::Refused(Error::PoolExists))));
    (0..100).for_each(|n| rig.timers.do_send(Schedule::after(ms(1)).to(&rig.topic, n)));
    rig.advance(ms(1)).await;
    let mut ran = ran.take();
    ran.sort();
    assert!(ran.into_iter().eq(0..100) && seen.payloads().into_iter().eq(0..100));
    assert_eq!(rig.counts().await, [0, 100, 0, 0]);
}

#[actix::test]
async fn overlap_and_fixed_delay_decide_when_a_long_job_starts() {
    let every = || Schedule::every(secs(10));
    for (when, expected, skipped) in [
        (every(), vec![10, 40], 3),
        (every().overlap(Overlap::QueueOne), vec![10, 35], 2),
        (every().overlap(Overlap::Allow), vec![10, 20, 30, 40, 50], 0),
        (Schedule::fixed_delay(secs(10)), vec![10, 45], 0),
    ] {
        let (rig, starts) = (Rig::new(), Log::default());
        let (pool, events) = rig.pool(Pool::builder().workers(4)).await;
        rig.timers.do_send(when.to(pool.topic(), rig.job(secs(25), &starts)));
        rig.advance(secs(55)).await;
        assert_eq!(starts.take_as(|start| start.as_secs()), expected);
        assert_eq!(events.kinds().iter().filter(|kind| *kind == "Skipped").count(), skipped);
    }
}

#[actix::test]
async fn a_burst_runs_each_occurrence_in_turn() {
    let (rig, starts) = (Rig::new(), Log::default());
    let (pool, _) = rig.pool(Pool::builder().workers(4)).await;
    rig.timers.do_send(
        Schedule::every(secs(100))
            .missed(Missed::Burst(5))
            .to(pool.topic(), rig.job(secs(1), &starts)),
    );
    rig.clock.jump(secs(300)).await;
    rig.advance(secs(10)).await;
    assert_eq!(starts.take(), [300, 301, 302].map(secs));
}

#[actix::test]
async fn retries_back_off_unless_the_job_says_otherwise() {
    type Failure = fn() -> JobError;
    let cases: [(Failure, &[u64]); 4] = [
        (|| JobError::new("down"), &[0, 1, 3, 6]),
        (|| JobError::new("busy").retry_after(secs(20)), &[0, 20, 40, 60]),
        (|| JobError::new("forever").retry_after(Duration::MAX), &[0]),
        (|| JobError::permanent("declined"), &[0]),
    ];
    for (error, expected) in cases {
        let (rig, attempts) = (Rig::new(), Log::default());
        let (pool, events) = rig
            .pool(one_worker().retry(Retry::attempts(4).backoff(secs(1), secs(3)).without_jitter()))
            .await;
        let posted = pool.post(failing(&rig, &attempts, error)).await.unwrap();
        rig.advance(secs(100)).await;
        assert_eq!(
            attempts.take(),
            (1..).zip(expected.iter().copied().map(secs)).collect::<Vec<_>>()
        );
        assert_eq!(events.kinds(), [vec!["Retrying"; expected.len() - 1], vec!["Failed"]].concat());
        assert_eq!(posted.await.unwrap_err().to_string(), error().to_string());
    }
}

#[actix::test]
async fn a_schedule_goes_on_after_a_failure_unless_told_to_stop() {
    for (when, runs) in
        [(Schedule::every(secs(10)), 3), (Schedule::every(secs(10)).stop_on_failure(), 1)]
    {
        let (rig, attempts) = (Rig::new(), Log::default());
        let (pool, _) = rig.pool(one_worker()).await;
        rig.timers.do_send(
            when.retry(Retry::attempts(2))
                .to(pool.topic(), failing(&rig, &attempts, || JobError::new("down"))),
        );
        rig.advance(secs(35)).await;
        assert_eq!(attempts.take_as(|attempt| attempt.0), [1, 2].repeat(runs));
        assert_eq!(rig.counts().await[0], u64::from(runs > 1));
    }
}

#[actix::test]
async fn an_async_attempt_that_times_out_is_dropped_and_retried() {
    let (rig, starts) = (Rig::new(), Log::default());
    let (pool, events) = rig.pool(one_worker().timeout(secs(60))).await;
    let posted = pool
        .post(rig.job(secs(3600), &starts))
        .timeout(secs(5))
        .retry(Retry::attempts(2).without_jitter())
        .await
        .unwrap();
    rig.advance(secs(11)).await;
    assert_eq!(starts.take(), [secs(0), secs(6)]);
    assert_eq!(events.kinds(), ["TimedOut", "Retrying", "TimedOut", "Failed"]);
    assert_eq!(posted.await.unwrap_err().kind(), JobFailureKind::TimedOut);
    assert_eq!(rig.counts().await[0], 0);
}

#[actix::test]
async fn a_blocking_attempt_that_times_out_is_told_and_holds_its_worker() {
    let rig = Rig::on(ManualClock::new().patience(ms(100)), TimerActor::builder());
    let (pool, _) = rig.pool(one_worker().timeout(secs(5))).await;
    let ((say, mut said), (release, released)) =
        (tokio::sync::mpsc::unbounded_channel(), std::sync::mpsc::channel::<()>());
    let released = std::sync::Mutex::new(released);
    let stubborn = Task::blocking(move |job| {
        say.send(job.is_cancelled())?;
        released.lock().unwrap().recv()?;
        say.send(job.is_cancelled())?;
        Err(JobError::new("gave up"))
    });
    let posted = pool.post(stubborn).await.unwrap();
    assert_eq!(said.recv().await, Some(false));
    pool.post(Task::blocking(|_| Ok(()))).detach().unwrap();
    rig.advance(secs(60)).await;
    assert_eq!((pool.stats().running(), pool.stats().queued()), (1, 1));
    release.send(()).unwrap();
    assert_eq!(said.recv().await, Some(true));
    assert_eq!(posted.await.unwrap_err().kind(), JobFailureKind::TimedOut);
}

#[actix::test]
async fn cancel_removes_queued_runs_and_retries_and_says_if_one_is_running() {
    let (rig, starts, attempts) = (Rig::new(), Log::default(), Log::default());
    let (pool, events) =
        rig.pool(one_worker().retry(Retry::attempts(5).backoff(secs(20), secs(20)))).await;
    let tasks = [
        failing(&rig, &attempts, || JobError::new("down")),
        rig.job(secs(5), &starts),
        rig.job(secs(5), &starts),
    ];
    let ids = rig
        .ask(Batch::new(tasks.map(|task| Schedule::after(secs(1)).to(pool.topic(), task))))
        .await
        .unwrap();
    rig.advance(secs(2)).await;
    let outcomes = rig.ask(Batch::new(ids.into_iter().flatten().map(Cancel::new))).await.unwrap();
    assert_eq!(
        outcomes,
        [CancelOutcome::Cancelled, CancelOutcome::Running, CancelOutcome::Cancelled]
    );
    rig.advance(secs(100)).await;
    assert_eq!((attempts.take().len(), starts.take().len()), (1, 1));
    assert_eq!(events.kinds(), ["Retrying", "Dropped", "Dropped", "Finished"]);
}

#[actix::test]
async fn a_cancelled_run_that_hangs_still_times_out() {
    let rig = Rig::new();
    let (pool, events) = rig.pool(one_worker().timeout(secs(5)).retry(Retry::attempts(3))).await;
    let hung = Schedule::after(secs(0)).to(pool.topic(), rig.job(secs(3600), &Log::default()));
    let id = rig.ask(hung).await.unwrap();
    rig.settle().await;
    assert_eq!(rig.ask(Cancel::new(id)).await, CancelOutcome::Running);
    rig.advance(secs(60)).await;
    assert_eq!(events.kinds(), ["TimedOut", "Failed"]);
}

#[actix::test]
async fn a_full_queue_waits_refuses_or_drops() {
    for (when_full, runs, reported) in [
        (WhenFull::Wait, 5, None),
        (WhenFull::Refuse, 2, Some("Refused")),
        (WhenFull::Drop, 2, Some("Dropped")),
    ] {
        let (rig, starts) = (Rig::new(), Log::default());
        let (pool, events) = rig.pool(one_worker().queue(1).when_full(when_full)).await;
        let job = rig.job(secs(10), &starts);
        (1..=4).for_each(|n| {
            rig.timers.do_send(Schedule::after(secs(n)).to(pool.topic(), job.clone()))
        });
        rig.advance(secs(5)).await;
        assert_eq!(pool.stats().queued(), 1);
        assert_eq!(events.kinds(), Vec::from_iter(reported).repeat(2));
        let poster = pool.clone();
        let post = actix::spawn(async move {
            Ok::<_, Error>(poster.post(job).await?.await.map_err(|error| error.kind()))
        });
        rig.advance(secs(100)).await;
        let expected = match when_full {
            WhenFull::Wait => Ok(Ok(())),
            WhenFull::Refuse => Err(Error::QueueFull(1)),
            _ => Ok(Err(JobFailureKind::Dropped)),
        };
        assert_eq!((post.await.unwrap(), starts.take().len()), (expected, runs));
    }
}

#[actix::test]
async fn bad_settings_are_refused() {
    let rig = Rig::new();
    for builder in [
        Pool::builder().workers(0),
        one_worker().queue(0),
        one_worker().timeout(Duration::MAX),
        one_worker().retry(Retry::attempts(0)),
    ] {
        assert!(builder.start_tasks(&rig.timers, "jobs").await.is_err());
    }
    let (pool, _) = rig.pool(one_worker()).await;
    let refused = pool.post(Task::blocking(|_| Ok(()))).timeout(Duration::MAX).await.unwrap_err();
    assert_eq!(refused.error(), &Error::Overflow("timeout"));
}
