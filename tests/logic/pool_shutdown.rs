use actix_chime::*;

use crate::rig::*;

#[actix::test]
async fn a_graceful_shutdown_finishes_the_queue_and_then_runs_the_last_jobs() {
    let (rig, starts) = (Rig::new(), Log::default());
    let (pool, _) = rig.pool(Pool::builder().workers(2)).await;
    let job = rig.job(secs(10), &starts);
    pool.on_shutdown(job.clone()).unwrap();
    (0..3).for_each(|_| _ = pool.post(job.clone()).detach().unwrap());
    rig.timers.do_send(Schedule::after(secs(1)).to(pool.topic(), job.clone()));
    let (first, second) =
        (actix::spawn(pool.shutdown(secs(60))), actix::spawn(pool.shutdown(secs(60))));
    assert_eq!(pool.post(job.clone()).await.unwrap_err().error(), &Error::ShutDown);
    assert!(pool.on_shutdown(job).is_err());
    let refused =
        rig.ask(Schedule::after(secs(1)).run_blocking(&pool, |_| Ok(()))).await.unwrap_err();
    assert_eq!(refused.error(), &Error::ShutDown);
    rig.advance(secs(30)).await;
    let left = first.await.unwrap();
    assert_eq!((left.finished(), left.left_waiting(), left.interrupted()), (4, 0, 0));
    assert_eq!((second.await.unwrap(), starts.take()), (left, [0, 0, 10, 20].map(secs).to_vec()));
    assert_eq!(rig.counts().await[3], 1, "the fire that came too late");
}

#[actix::test]
async fn at_the_deadline_what_is_left_is_given_up_and_reported() {
    let (rig, starts) = (Rig::new(), Log::default());
    let (pool, events) = rig.pool(Pool::builder().workers(1)).await;
    pool.on_shutdown(rig.job(secs(1), &starts)).unwrap();
    (0..3).for_each(|_| _ = pool.post(rig.job(secs(3600), &starts)).detach().unwrap());
    let shutdown = actix::spawn(pool.shutdown(secs(5)));
    rig.advance(secs(6)).await;
    let left = shutdown.await.unwrap();
    assert_eq!(
        (left.left_waiting(), left.interrupted(), starts.take()),
        (2, 1, vec![secs(0), secs(5)])
    );
    assert_eq!(events.kinds(), ["Dropped", "Dropped", "Dropped", "Finished"]);
}

#[actix::test]
async fn an_immediate_shutdown_waits_for_nothing_and_frees_the_topic() {
    let (rig, starts) = (Rig::new(), Log::default());
    let (pool, _) = rig.pool(Pool::builder().workers(1)).await;
    pool.on_shutdown(rig.job(secs(1), &starts)).unwrap();
    let running = pool.post(rig.job(secs(3600), &starts)).await.unwrap();
    rig.settle().await;
    for _ in 0..2 {
        let left = pool.shutdown_now();
        assert_eq!((left.left_waiting(), left.interrupted()), (1, 1));
    }
    assert_eq!(running.await.unwrap_err().kind(), JobFailureKind::Dropped);
    let (successor, _) = rig.pool(Pool::builder()).await;
    assert!(successor.post(Task::blocking(|_| Ok(()))).await.unwrap().await.is_ok());
}

#[actix::test]
async fn a_job_can_shut_its_own_pool_down() {
    let tasks: [fn(Pool) -> Task; 3] = [
        |pool| Task::new(move |_| futures::FutureExt::map(pool.shutdown(secs(60)), |_| Ok(()))),
        |pool| {
            Task::blocking(move |_| {
                (futures::executor::block_on(pool.shutdown(secs(60))).running() == 1)
                    .then_some(())
                    .ok_or(JobError::new("not running"))
            })
        },
        |pool| {
            Task::blocking(move |_| {
                (pool.shutdown_now().interrupted() == 1)
                    .then_some(())
                    .ok_or(JobError::new("not running"))
            })
        },
    ];
    for task in tasks {
        let rig = Rig::new();
        let (pool, _) = rig.pool(Pool::builder().workers(1)).await;
        pool.post(task(pool.clone())).await.unwrap().await.unwrap();
        assert_eq!(pool.shutdown(secs(60)).await.finished(), 1);
    }
}

#[actix::test]
async fn a_pool_whose_timer_actor_stops_first_still_keeps_its_deadline() {
    let rig = Rig::new();
    let (pool, _) = rig.pool(Pool::builder().workers(1)).await;
    let hung = pool.post(Task::new(|_| std::future::pending())).await.unwrap();
    rig.ask(Shutdown).await;
    assert!(pool.post(Task::blocking(|_| Ok(()))).detach().is_err());
    let left = pool.shutdown(ms(10)).await;
    assert_eq!(left.interrupted() + left.left_waiting(), 1);
    assert_eq!(hung.await.unwrap_err().kind(), JobFailureKind::Dropped);
}
