//! Pools where two things meet: retries and the queue's limit, a stop and the next job.

use std::sync::{Arc, Mutex, OnceLock, mpsc};

use actix::prelude::*;
use actix_chime::*;

use crate::rig::*;

#[actix::test]
async fn retries_count_against_the_queue_limit() {
    let (rig, retry) = (Rig::new(), Retry::attempts(3).backoff(secs(3600), secs(3600)));
    let (pool, _) = rig.pool(Pool::builder().workers(1).queue(2).retry(retry)).await;
    let often = Schedule::every(secs(1)).overlap(Overlap::Allow);
    rig.ask(often.run(&pool, |_| async { Err(JobError::new("down")) })).await.unwrap();
    rig.advance(secs(200)).await;
    assert!((2..=3).contains(&pool.stats().retrying()), "{:?}", pool.stats());
}

/// Stops itself at the end of each job.
struct Quitter(Timers);

impl Actor for Quitter {
    type Context = Context<Self>;
}

impl Handler<Fired<u64, JobResult>> for Quitter {
    type Result = ResponseActFuture<Self, JobResult>;

    fn handle(&mut self, _: Fired<u64, JobResult>, _: &mut Context<Self>) -> Self::Result {
        Box::pin(self.0.sleep(secs(1)).into_actor(self).map(|(), _, ctx| {
            ctx.stop();
            Ok(())
        }))
    }
}

#[actix::test]
async fn a_worker_that_stopped_takes_no_further_job() {
    let rig = Rig::new();
    let timers = rig.timers.clone();
    let factory = move || Quitter(timers.clone());
    let pool = Pool::builder().workers(1).start(&rig.timers, &rig.topic, factory).await.unwrap();
    let (first, second) = (pool.post(0).await.unwrap(), pool.post(1).await.unwrap());
    rig.advance(secs(60)).await;
    first.await.unwrap();
    second.await.unwrap();
}

/// Does as its payload says, keeps the fire, and answers on the spot.
struct Prompt(Timers, Log<(u64, bool)>, Log<Fired<u64, JobResult>>);

impl Actor for Prompt {
    type Context = Context<Self>;
}

impl Handler<Fired<u64, JobResult>> for Prompt {
    type Result = JobResult;

    fn handle(&mut self, job: Fired<u64, JobResult>, ctx: &mut Context<Self>) -> JobResult {
        match job.payload() {
            1 => ctx.stop(),
            2 => ctx.wait(
                tokio::task::yield_now().into_actor(self).map(|(), it, _| it.1.push((9, false))),
            ),
            3 => _ = futures::executor::block_on(self.0.send(Cancel::new(job.id()))),
            _ => {}
        }
        self.1.push((*job.payload(), job.is_cancelled()));
        self.2.push(job);
        Ok(())
    }
}

#[actix::test]
async fn jobs_that_follow_each_other_at_once_still_respect_a_stop_a_wait_and_their_own_signal() {
    let (rig, log, kept) = (Rig::new(), Log::default(), Log::default());
    let (timers, runs, fires) = (rig.timers.clone(), log.clone(), kept.clone());
    let factory = move || Prompt(timers.clone(), runs.clone(), fires.clone());
    let pool = Pool::builder().workers(1).start(&rig.timers, &rig.topic, factory).await.unwrap();
    for job in [0, 1, 2, 0, 3, 0] {
        rig.set(Schedule::after(secs(1)), job).await;
    }
    rig.advance(secs(60)).await;
    assert_eq!(log.take(), [0, 1, 2, 9, 0, 3, 0].map(|step| (step, step == 3)));
    assert_eq!(kept.take_as(|job| job.is_cancelled()), [false, false, false, false, true, false]);
    assert_eq!(pool.stats().restarts(), 1);
    assert_eq!((pool.stats().finished(), pool.stats().failed()), (6, 0));
}

#[actix::test]
async fn postponing_a_fixed_delay_while_it_runs_never_shortens_it() {
    let (rig, starts) = (Rig::new(), Log::default());
    let (pool, _) = rig.pool(Pool::builder().workers(2)).await;
    let when = Schedule::fixed_delay(secs(60)).first(secs(0));
    let id = rig.ask(when.to(pool.topic(), rig.job(secs(10), &starts))).await.unwrap();
    rig.advance(secs(5)).await;
    rig.ask(Postpone::new(id, secs(6))).await.unwrap();
    rig.advance(secs(70)).await;
    assert_eq!(starts.take(), [secs(0), secs(70)]);
}

#[derive(Debug, thiserror::Error)]
#[error("it looks at the pool when it is dropped")]
struct Nosy(Pool, Log<PoolStats>);

impl Drop for Nosy {
    fn drop(&mut self) {
        self.1.push(self.0.stats());
    }
}

#[actix::test]
async fn an_error_may_use_the_pool_when_it_is_dropped() {
    let (rig, looks) = (Rig::new(), Log::default());
    let builder = Pool::builder().workers(1).retry(Retry::attempts(2));
    let pool = builder.start_tasks(&rig.timers, "jobs").await.unwrap();
    let (inner, log) = (pool.clone(), looks.clone());
    let failing = Task::blocking(move |_| Err(Nosy(inner.clone(), log.clone()).into()));
    let posted = pool.post(failing).await.unwrap();
    rig.advance(secs(3600)).await;
    posted.await.unwrap_err();
    assert!(!looks.take().is_empty());
}

/// A worker, and the result it gives. When dropped, it notes how many jobs are running.
#[derive(Clone, Default)]
struct Witness(Arc<OnceLock<Pool<u64, Witness>>>, Log<u64>);

impl Drop for Witness {
    fn drop(&mut self) {
        self.0.get().into_iter().for_each(|pool| self.1.push(pool.stats().running()));
    }
}

impl Actor for Witness {
    type Context = Context<Self>;
}

impl Handler<Fired<u64, JobResult<Witness>>> for Witness {
    type Result = JobResult<Witness>;

    fn handle(&mut self, job: Fired<u64, Self::Result>, _: &mut Context<Self>) -> Self::Result {
        if *job.payload() == 0 {
            self.0.get().unwrap().post(1).detach().unwrap();
        }
        Ok(self.clone())
    }
}

#[actix::test]
async fn a_worker_takes_no_job_until_the_last_result_is_dropped() {
    let (rig, witness) = (Rig::new(), Witness::default());
    let worker = witness.clone();
    let pool = Pool::builder().workers(1).start(&rig.timers, &rig.topic, move || worker.clone());
    let pool = pool.await.unwrap();
    witness.0.get_or_init(|| pool).post(0).detach().unwrap();
    rig.settle().await;
    assert_eq!(witness.1.take(), [0, 0]);
}

#[actix::test]
async fn a_run_that_was_held_back_reaches_the_next_pool() {
    let rig = Rig::on(ManualClock::new().patience(ms(100)), TimerActor::builder());
    let (pool, _) = rig.pool(Pool::builder().workers(1)).await;
    let ((open, gate), (ran, runs)) = (mpsc::channel::<()>(), mpsc::channel());
    let gate = Arc::new(Mutex::new(gate));
    let twice = Schedule::every(secs(10)).limit(2).overlap(Overlap::QueueOne);
    let job = twice.run_blocking(&pool, move |_| {
        ran.send(())?;
        let _ = gate.lock().unwrap().recv();
        Ok(())
    });
    rig.ask(job).await.unwrap();
    rig.advance(secs(11)).await;
    runs.recv().unwrap();
    pool.shutdown_now();
    let _next = rig.pool(Pool::builder().workers(1)).await;
    rig.advance(secs(10)).await;
    drop(open);
    // The first pool has let go of its run, so the clock cannot wait for it.
    let start = std::time::Instant::now();
    while rig.counts().await[0] > 0 {
        assert!(start.elapsed() < secs(60), "the second run never came");
        rig.settle().await;
    }
    assert_eq!(runs.try_iter().count(), 1);
}

#[actix::test]
async fn any_error_can_fail_a_job_and_keeps_its_sources() {
    use anyhow::Context as _;
    let rig = Rig::new();
    let (pool, _) = rig.pool(Pool::builder().workers(1)).await;
    let fail = async |job| pool.post(job).await.unwrap().await.unwrap_err();
    let text = fail(Task::blocking(|_| Err(String::from("down"))?)).await;
    assert_eq!(format!("{text:#}"), "down");

    let layered = fail(Task::blocking(|_| Ok(Err(Error::Gone).context("no report")?))).await;
    assert_eq!(layered.to_string(), "no report");
    assert_eq!(format!("{layered:#}"), format!("no report: {}", Error::Gone));
    assert_eq!(anyhow::Error::from(layered).root_cause().downcast_ref(), Some(&Error::Gone));
}
