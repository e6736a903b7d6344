//! Who gets a worker or a place in the queue, and what that costs when there are many.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use actix::prelude::*;
use actix_chime::*;
use futures::{FutureExt, future::poll_fn};

use crate::rig::*;

#[actix::test]
async fn a_closure_that_panics_fails_its_attempt_and_costs_no_worker() {
    let rig = Rig::new();
    let (pool, events) = rig.pool(Pool::builder().workers(2)).await;
    let tasks = [
        Task::new(|_| -> std::future::Ready<JobResult> { blow_up("bang") }),
        Task::new(|_| async { blow_up("bang") }),
        Task::blocking(|_| blow_up("bang")),
    ];
    for task in tasks.iter().cycle().take(300) {
        pool.post(task.clone()).detach().unwrap();
    }
    let starts = Log::default();
    pool.post(rig.job(secs(0), &starts)).detach().unwrap();
    rig.advance(secs(1)).await;
    assert_eq!((starts.take(), pool.stats().restarts()), (vec![secs(0)], 0));
    let panics = events.take().into_iter().filter(|event| {
        matches!(event.kind(), EventKind::Failed(error)
            if error.kind() == JobFailureKind::Panicked && error.to_string() == "bang")
    });
    assert_eq!(panics.count(), 300);
}

/// Job 0 has its worker wait for 2 s once it has answered.
struct Napper(Timers);

impl Actor for Napper {
    type Context = Context<Self>;
}

impl Handler<Fired<u64, JobResult>> for Napper {
    type Result = JobResult;

    fn handle(&mut self, job: Fired<u64, JobResult>, ctx: &mut Context<Self>) -> JobResult {
        if *job.payload() == 0 {
            let nap = |worker: &mut Self, ctx: &mut Context<Self>| {
                ctx.wait(worker.0.sleep(secs(2)).map(drop).into_actor(worker));
            };
            ctx.spawn(self.0.sleep(secs(1)).into_actor(self).map(move |_, it, ctx| nap(it, ctx)));
        }
        Ok(())
    }
}

#[actix::test]
async fn a_job_goes_to_a_worker_that_is_not_in_a_wait() {
    let rig = Rig::on(ManualClock::new(), TimerActor::builder());
    let timers = rig.timers.clone();
    let pool =
        Pool::builder().workers(2).start(&rig.timers, &rig.topic, move || Napper(timers.clone()));
    let pool = pool.await.unwrap();
    rig.settle().await;
    for job in [0, 1, 0] {
        let finished = pool.stats().finished();
        pool.post(job).detach().unwrap();
        rig.settle().await;
        assert_eq!(pool.stats().finished(), finished + 1);
        rig.advance(ms(1100 - 1000 * job)).await;
    }
    // Both wait now, and the first to be back takes this.
    pool.post(1).detach().unwrap();
    rig.advance(ms(699)).await;
    assert_eq!(pool.stats().queued(), 1);
    rig.advance(ms(1)).await;
    assert_eq!(pool.stats().finished(), 4);
}

#[actix::test]
async fn each_free_place_wakes_one_waiting_poster_in_order() {
    const POSTERS: usize = 400;
    let rig = Rig::new();
    let (pool, _) = rig.pool(Pool::builder().workers(1).queue(1)).await;
    let (job, accepted) = (rig.job(secs(1), &Log::default()), Log::default());
    let polls = Arc::new(AtomicUsize::new(0));
    for poster in 0..POSTERS {
        let (pool, job, accepted, polls) =
            (pool.clone(), job.clone(), accepted.clone(), polls.clone());
        actix::spawn(async move {
            let mut post = pin!(pool.post(job).into_future());
            let counted = poll_fn(|cx| {
                polls.fetch_add(1, SeqCst);
                post.poll_unpin(cx)
            });
            counted.await.unwrap();
            accepted.push(poster);
        });
    }
    rig.advance(secs(2 * POSTERS as u64)).await;
    assert!(accepted.take().into_iter().eq(0..POSTERS));
    assert!(polls.load(SeqCst) <= 2 * POSTERS, "{polls:?} polls");
}

#[actix::test]
async fn a_poster_that_gives_up_passes_its_place_on() {
    let rig = Rig::new();
    let (pool, _) = rig.pool(Pool::builder().workers(1).queue(1)).await;
    let post = || pool.post(rig.job(secs(1), &Log::default()));
    for _ in 0..2 {
        post().await.unwrap();
        rig.settle().await;
    }
    let mut waiting = [(); 4].map(|()| Some(post().into_future()));
    assert!(waiting.iter_mut().flatten().all(|post| post.now_or_never().is_none()));
    waiting[1] = None;
    rig.advance(secs(1)).await;
    assert!(post().detach().is_err(), "it overtook those that wait");
    waiting[0] = None;
    assert!(waiting[3].as_mut().unwrap().now_or_never().is_none());
    assert!(waiting[2].take().unwrap().now_or_never().unwrap().is_ok());

    pool.shutdown_now();
    assert_eq!(waiting[3].take().unwrap().await.unwrap_err().error(), &Error::ShutDown);
}

#[actix::test]
async fn cancelling_a_topic_drops_its_queued_jobs_a_slice_at_a_time() {
    const FIRES: usize = 20_000;
    let rig = Rig::new();
    let (pool, _) = rig.pool(Pool::builder().workers(1).queue(2 * FIRES)).await;
    pool.post(rig.job(secs(10), &Log::default())).detach().unwrap();
    let (held, order) = (Arc::new(()), Log::default());
    for round in 0..20 {
        let holder =
            |held: Arc<()>| Task::blocking(move |_| Err(JobError::new(format!("{held:?} ran"))));
        let fires = (0..FIRES / 20)
            .map(|_| Schedule::after(secs(0)).to(pool.topic(), holder(held.clone())));
        rig.ask(Batch::new(fires)).await.unwrap();
        rig.settle().await;
        let order = order.clone();
        pool.post(Task::blocking(move |_| {
            order.push(round);
            Ok(())
        }))
        .detach()
        .unwrap();
    }
    // A task beside the actor has a turn for each of its turns.
    let (cancel, left) = (rig.timers.send(CancelTopic::new(pool.topic())), Arc::downgrade(&held));
    let answered = actix::spawn(async move { (cancel.await.unwrap(), left.strong_count()) });
    let (cancelled, left) = answered.await.unwrap();
    assert_eq!(cancelled, FIRES as u64);
    assert!(left > FIRES * 3 / 4, "one turn dropped all but {left}");
    assert_eq!((pool.stats().queued(), pool.stats().dropped()), (20, FIRES as u64));
    rig.advance(secs(10)).await;
    assert_eq!(Arc::strong_count(&held), 1);
    assert!(order.take().into_iter().eq(0..20));
    assert_eq!((pool.stats().failed(), rig.ask(GetStats).await.total().outstanding()), (0, 0));
}

/// A runtime has 512 blocking threads unless it is told otherwise, and a pool a runtime for each CPU.
#[actix::test]
async fn every_blocking_worker_has_a_thread() {
    let timers = TimerActor::builder().start().unwrap();
    let workers = (512 * std::thread::available_parallelism().unwrap().get() + 200).min(5000);
    let pool = Pool::builder().workers(workers).start_tasks(&timers, "many").await.unwrap();
    let (started, gate) = (Arc::new(AtomicUsize::new(0)), Arc::new(std::sync::RwLock::new(())));
    let (count, opened) = (started.clone(), gate.clone());
    let task = Task::blocking(move |_| {
        count.fetch_add(1, SeqCst);
        drop(opened.read());
        Ok(())
    });
    let (_closed, began) = (gate.write(), std::time::Instant::now());
    (0..workers).for_each(|_| _ = pool.post(task.clone()).detach().unwrap());
    while started.load(SeqCst) < workers && began.elapsed() < secs(60) {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    assert_eq!(started.load(SeqCst), workers);
}
