//! Completing in the application's transaction, in real processes that are killed and frozen.

use std::time::Duration;

use actix_chime::{
    JobResult, Pool, Retry, TimerActor,
    durable::{Completion, JobName, Jobs, Query, Run},
};
use futures::{executor::block_on, future::try_join_all};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{
    child::Child,
    place::{Kind, Place, Sql, eventually, store},
    processes::{all, drained},
    trail::after,
    world::{pool, secs},
};

on_both_stores![
    each_effect_happens_once_wherever_its_process_dies_or_freezes,
    each_effect_happens_once_through_kills_and_freezes_at_random,
];

/// The payload is a fault and where the first attempt meets it, such as `SIGKILL committed`.
const CREDIT: JobName<String> = JobName::new("credit").retry(RETRY);

/// The same, in a step.
const FLOW: JobName<String> = JobName::new("flow").retry(RETRY);

const RETRY: Retry =
    Retry::attempts(1000).backoff(Duration::from_millis(50), Duration::from_millis(50));

const MOMENTS: [&str; 4] = ["began", "written", "completed", "committed"];

/// One replica. Each transaction has its own thread, since it may wait for a process that is frozen.
pub async fn creditor(location: &str) {
    let timers = TimerActor::builder().start().unwrap();
    let jobs = Jobs::builder(&timers, store(location))
        .pool(&pool(&timers, Pool::builder().workers(4)).await)
        .lease(secs(1))
        .max_takeovers(1000)
        .poll(Duration::from_millis(100))
        .state(Place::at(location))
        .handler(CREDIT, async |run| credit(run.clone(), run.completion(&())?).await)
        .handler(FLOW, async |run| {
            run.step("credit", async |step| credit(run.clone(), step.completion(&())?).await).await
        });
    let _jobs = jobs.start().await.unwrap();
    std::future::pending().await
}

async fn credit(run: Run<String>, done: Completion) -> JobResult {
    let runtime = tokio::runtime::Handle::current();
    let transaction = move || {
        let _context = runtime.enter();
        block_on(transact(&run, &done)).inspect_err(|error| println!("refused {error}"))
    };
    Ok(tokio::task::spawn_blocking(transaction).await??)
}

async fn transact(run: &Run<String>, done: &Completion) -> Result<(), String> {
    let sql = run.state::<Place>().unwrap().sql().await;
    let reach = |moment: &str| {
        println!("{moment} {}", run.key());
        if let Some((signal, at)) = run.payload().split_once(' ')
            && (at, run.attempt()) == (moment, 1)
        {
            kill(Pid::this(), signal.parse::<Signal>().unwrap()).unwrap();
            // The signal may be for another thread to take.
            std::thread::sleep(Duration::from_millis(100));
        }
    };
    reach("began");
    sql.try_execute(&format!("BEGIN; INSERT INTO credits VALUES ('{}')", run.key())).await?;
    reach("written");
    sql.complete(done).await?;
    reach("completed");
    sql.try_execute("COMMIT").await?;
    reach("committed");
    Ok(())
}

async fn prepare(kind: Kind) -> (Place, Jobs, Sql) {
    let (place, timers) = (Place::new(kind).await, TimerActor::builder().start().unwrap());
    let jobs = Jobs::builder(&timers, place.store()).start().await.unwrap();
    let sql = place.sql().await;
    sql.execute("CREATE TABLE credits (key TEXT)").await;
    (place, jobs, sql)
}

async fn check(jobs: &Jobs, sql: &Sql) {
    drained(sql).await;
    let stored = jobs.count(Query::all()).await.unwrap() as i64;
    for count in ["count(*)", "count(DISTINCT key)"] {
        assert_eq!(sql.number(&format!("SELECT {count} FROM credits")).await, stored, "{count}");
    }
}

async fn each_effect_happens_once_wherever_its_process_dies_or_freezes(kind: Kind) {
    let case = async |name: JobName<String>, signal: &str, moment: &str| {
        let (place, jobs, sql) = prepare(kind).await;
        jobs.schedule(name, "a", after(0), &format!("{signal} {moment}")).await.unwrap();
        let first = Child::start("creditor", &place.location);
        first.awaits(moment).await;
        let mut both = [first, Child::start("creditor", &place.location)];
        if signal == "SIGSTOP" {
            // A frozen transaction has SQLite's one write lock, so there nothing goes on without it.
            match (kind, moment) {
                (Kind::Sqlite, "written" | "completed") => tokio::time::sleep(secs(2)).await,
                (Kind::Postgres, "completed") => both[1].awaits("written").await,
                _ => drained(&sql).await,
            }
            both[0].signal(Signal::SIGCONT);
            let has_ended =
                || !(both[0].said("refused").is_empty() && both[0].said("committed").is_empty());
            eventually("the frozen transaction has ended", async || has_ended()).await;
        }
        check(&jobs, &sql).await;
        both[1].kill().await;
        // On a busy machine an earlier attempt can lose its short lease, and be refused.
        let accepted = all(&both, "began").len() - all(&both, "refused").len();
        let has_rerun = accepted != 1 || !both[1].said("began").is_empty();
        assert!(moment != "committed" || !has_rerun, "{name} {signal}");
    };
    for name in [CREDIT, FLOW] {
        for signal in ["SIGKILL", "SIGSTOP"] {
            futures::future::join_all(MOMENTS.map(|moment| case(name, signal, moment))).await;
        }
    }
}

async fn each_effect_happens_once_through_kills_and_freezes_at_random(kind: Kind) {
    let ((place, jobs, sql), mut rng) = (prepare(kind).await, fastrand::Rng::with_seed(29));
    let mut pair = [(); 2].map(|()| Child::start("creditor", &place.location));
    for round in 0..10 {
        let (names, none) = ([CREDIT, FLOW].into_iter().cycle(), String::new());
        let stored = names
            .zip(0..30)
            .map(|(name, n)| jobs.schedule(name, &format!("{round}-{n}"), after(0), &none));
        try_join_all(stored).await.unwrap();
        let prefix = format!("{} {round}-", MOMENTS[rng.usize(..3)]);
        eventually("a transaction is under way", async || !all(&pair, &prefix).is_empty()).await;
        let victim = pair.iter_mut().find(|child| !child.said(&prefix).is_empty()).unwrap();
        if round % 3 == 0 {
            victim.signal(Signal::SIGSTOP);
            tokio::time::sleep(Duration::from_millis(1500)).await;
            victim.signal(Signal::SIGCONT);
        } else {
            victim.kill().await;
            *victim = Child::start("creditor", &place.location);
        }
    }
    check(&jobs, &sql).await;
}
