//! What callers are told when a replica stops running jobs, for whatever reason.

use std::{
    pin::pin,
    sync::{Arc, Mutex, OnceLock, mpsc},
    task::{Context, Wake, Waker},
    time::Duration,
};

use actix_chime::{
    Pool, Schedule, TimerActor,
    durable::{JobName, JobState, Jobs, Query, Store, WaitReason},
};

use crate::{
    place::{Kind, Place, eventually},
    world::*,
};

on_both_stores!(
    a_panic_of_the_stores_thread_is_no_clean_stop,
    a_name_whose_pool_has_shut_down_has_no_handler,
    leases_are_renewed_while_the_timers_thread_is_blocked,
);

struct Explosive;

impl Wake for Explosive {
    fn wake(self: Arc<Self>) {
        std::panic::resume_unwind(Box::new("bang"));
    }
}

async fn a_panic_of_the_stores_thread_is_no_clean_stop(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    jobs.schedule(WORK, "running", Schedule::after(secs(0)), &takes(60)).await.unwrap();
    world.settle().await;

    // That thread wakes a caller when it answers.
    world.sql.lock().await;
    let (mut call, waker) = (pin!(jobs.cancel(WORK, "other")), Waker::from(Arc::new(Explosive)));
    assert!(call.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    world.sql.execute("ROLLBACK").await;
    eventually("calls fail", async || jobs.get(WORK, "running").await.is_err()).await;

    let said = "the job store's thread has panicked: bang";
    assert_eq!(jobs.get(WORK, "running").await.unwrap_err().to_string(), said);
    assert!(!jobs.shutdown(secs(1)).await.is_empty());
    eventually("it is published", async || world.log.events() == [format!("StoreFailed: {said}")])
        .await;
    drop(call.await);
    world.pass(61).await;
    assert_eq!(world.log.ended(), [], "its attempt went on without a lease");
}

async fn a_name_whose_pool_has_shut_down_has_no_handler(kind: Kind) {
    let world = World::new(kind).await;
    let (pool, other) = (pool(&world.timers, Pool::builder()).await, JobName::<()>::new("other"));
    let builder = world.builder().handler(other, async |_| Ok(())).pool_for(WORK, &pool);
    let jobs = builder.start().await.unwrap();
    pool.shutdown_now();
    jobs.schedule(WORK, "key", Schedule::after(secs(0)), &note("")).await.unwrap();
    world.pass(1).await;
    assert_eq!(world.log.events(), ["work NoHandler"]);
    let advertised =
        async || jobs.replicas().await.unwrap().iter().flat_map(|it| it.handlers()).eq(["other"]);
    eventually("it says so", advertised).await;
    assert_eq!(jobs.why_waiting(WORK, "key").await, Ok(Some(WaitReason::NoHandler)));
}

async fn leases_are_renewed_while_the_timers_thread_is_blocked(kind: Kind) {
    let (place, timers) =
        (Place::new(kind).await, TimerActor::builder().start_on_thread("timers").unwrap());
    let jobs = Log::default().builder(&timers, place.store()).lease(secs(3)).start().await.unwrap();
    jobs.schedule(WORK, "key", Schedule::after(secs(0)), &takes(999)).await.unwrap();
    eventually("it runs", async || state(&jobs, "key").await == Some(JobState::Running)).await;

    /// The actor drops it, and is stuck there until the test ends.
    #[derive(Clone)]
    struct Stuck(Arc<Mutex<mpsc::Receiver<()>>>, mpsc::Sender<()>);
    impl Drop for Stuck {
        fn drop(&mut self) {
            self.1.send(()).ok();
            self.0.lock().unwrap().recv().ok();
        }
    }
    let ((_release, released), (stuck, is_stuck)) = (mpsc::channel(), mpsc::channel());
    let timer = Schedule::after(secs(999))
        .to(&actix_chime::Topic::new("stuck"), Stuck(Arc::new(released.into()), stuck));
    timers.do_send(actix_chime::Cancel::new(timers.send(timer).await.unwrap().unwrap()));
    is_stuck.recv().unwrap();

    let sql = place.sql().await;
    let count = "SELECT count(*) FROM jobs JOIN seen USING (progress)";
    for _ in 0..3 {
        sql.execute(
            "DROP TABLE IF EXISTS seen; CREATE TEMP TABLE seen AS SELECT progress FROM jobs",
        )
        .await;
        eventually("its lease is renewed", async || sql.number(count).await == 0).await;
    }
}

#[actix::test]
async fn a_job_that_awaits_the_shutdown_ends_and_is_not_run_again() {
    let (clock, timers) = manual_timers(START).await;
    let (name, cell) = (JobName::<()>::new("stop"), Arc::new(OnceLock::<Jobs>::new()));
    let (jobs, (ended, has_ended)) = (cell.clone(), mpsc::channel());
    let stop = move |_| {
        let (stopped, ended) = (jobs.get().unwrap().shutdown(Duration::MAX), ended.clone());
        async move { Ok(ended.send(stopped.await.running())?) }
    };
    let jobs = Jobs::builder(&timers, Store::memory()).handler(name, stop).start().await.unwrap();
    cell.set(jobs.clone()).unwrap();
    jobs.schedule(name, "key", Schedule::after(secs(1)), &()).await.unwrap();
    assert_eq!(jobs.count(Query::all()).await, Ok(1));
    clock.jump(secs(1)).await;
    assert_eq!(has_ended.try_recv(), Ok(1));
    assert!(jobs.shutdown_now().await.is_empty());
}
