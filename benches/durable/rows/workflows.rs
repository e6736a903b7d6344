//! The rows of workflows, against DBOS and durare. Each side has a new process and a new server, and default settings
//! but for our number of workers.

use std::{env, process::Command, sync::atomic::Ordering::Relaxed, time::Duration};

use actix_chime::{
    JobResult, Pool, Schedule, TimerActor,
    durable::{JobName, JobState, Jobs, Query, Run, Signal, SignalName},
};

use super::{
    MONTH, Place,
    compare::{print, rounds, verdict},
    flows::{self, DAY, DROWSY, Engine, HEARD, STEPS, UNDER_WAY},
    peers,
    server::Server,
    store,
};

/// Tells a new process to do our side of a row. It holds the row, a count and a store.
pub const SIDE: &str = "DURABLE_BENCH_WORKFLOWS";

const COUNT_UP: JobName<usize, usize> = JobName::new("count_up").with_output();
const LISTEN: JobName<usize> = JobName::new("listen");
const CHILD: JobName<usize, usize> = JobName::new("child").with_output();
const FAN_OUT: JobName<usize, usize> = JobName::new("fan_out").with_output();
const DOZE: JobName<usize> = JobName::new("doze");
const GO: SignalName<()> = SignalName::new("go");

/// Each row, with how many we and the peers do, and our target as a ratio to the best peer.
pub const ROWS: [(&str, [usize; 2], f64); 5] = [
    ("steps", [30_000, 4000], 8.0),
    ("one", [500, 500], 1.0),
    ("signal", [200, 200], 1.0),
    ("children", [2000, 2000], 0.15),
    ("memory", [1_000_000, 20_000], 0.01),
];

async fn count_up(run: Run<usize>) -> JobResult<usize> {
    let mut number = *run.payload();
    for name in STEPS {
        number = run.step(name, async |_| Ok(number + 1)).await?;
    }
    Ok(number)
}

async fn listen(run: Run<usize>) -> JobResult {
    run.wait("go", GO).timeout(DAY).await;
    HEARD.notify_one();
    Ok(())
}

async fn fan_out(run: Run<usize>) -> JobResult<usize> {
    let children = run.start_all("children", CHILD, 0..*run.payload()).await;
    run.wait("all", children.all()).await.into_iter().sum()
}

async fn doze(run: Run<usize>) -> JobResult {
    DROWSY.fetch_add(1, Relaxed);
    run.sleep("day", DAY).await;
    Ok(())
}

struct Chime(Jobs);

impl Chime {
    async fn start<O>(&self, name: JobName<usize, O>, key: &str, number: usize) {
        self.0.schedule(name, key, Schedule::after(Duration::ZERO), &number).await.unwrap();
    }

    async fn run(&self, name: JobName<usize, usize>, number: usize) -> usize {
        let key = format!("flow-{number}");
        self.start(name, &key, number).await;
        self.0.await_result(name, &key, DAY).await.unwrap()
    }
}

impl Engine for Chime {
    async fn count_up(&self, number: usize) -> usize {
        self.run(COUNT_UP, number).await
    }

    async fn listen(&self, key: &str) {
        self.start(LISTEN, key, 0).await;
    }

    async fn signal(&self, key: &str) {
        self.0.signal(&Signal::new(LISTEN, key, GO, &()).unwrap()).await.unwrap();
    }

    async fn fan_out(&self, children: usize) -> usize {
        self.run(FAN_OUT, children).await
    }

    async fn doze(&self, number: usize) {
        self.start(DOZE, &format!("flow-{number}"), number).await;
    }
}

pub async fn our_side(task: &str) {
    let [row, count, location] = Vec::from_iter(task.splitn(3, ' '))[..] else { panic!("{task}") };
    let timers = TimerActor::builder().start().unwrap();
    // The peers run as many at once as they are given.
    let pool = Pool::builder().workers(UNDER_WAY).start_tasks(&timers, "flows").await.unwrap();
    let jobs = Jobs::builder(&timers, store(location))
        .pool(&pool)
        .handler(COUNT_UP, count_up)
        .handler(LISTEN, listen)
        .handler(CHILD, async |run| run.step("one", async |_| Ok(*run.payload())).await)
        .handler(FAN_OUT, fan_out)
        .handler(DOZE, doze);
    let engine = Chime(jobs.start().await.unwrap());
    println!("{}", flows::measure(&engine, row, count.parse().unwrap()).await);
    let asleep = engine.0.count(Query::in_state(JobState::Waiting).name(DOZE)).await;
    assert_eq!(asleep, Ok(DROWSY.load(Relaxed) as u64));
    engine.0.shutdown(MONTH).await;
}

async fn figure(side: &str, row: &str, count: usize, is_postgres: bool) -> [f64; 3] {
    let server = is_postgres.then(|| Server::start("", &[]));
    let place = Place::empty(server.as_ref()).await;
    if side != "ours" {
        return [peers::step(side, row, &place.location, count).await[0], 0.0, 0.0];
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.env(SIDE, format!("{row} {count} {}", place.location));
    let printed = tokio::task::spawn_blocking(move || peers::output(&mut command));
    [printed.await.unwrap().trim().parse().unwrap(), 0.0, 0.0]
}

pub async fn compare((row, [own, theirs], target): (&str, [usize; 2], f64), is_postgres: bool) {
    let mut sides = vec![("ours", own, Vec::new())];
    if is_postgres && env::var_os("CHIME_ALONE").is_none() {
        peers::install();
        sides.extend(["dbos", "durare"].map(|peer| (peer, theirs, Vec::new())));
    }
    for _ in 0..if row == "memory" { 1 } else { rounds() } {
        for (side, count, figures) in &mut sides {
            figures.push(figure(side, row, *count, is_postgres).await);
        }
    }
    let medians = Vec::from_iter(sides.iter().map(|(side, _, figures)| print(side, figures)));
    let is_rate = row == "steps";
    if let Some(best) =
        medians[1..].iter().copied().reduce(if is_rate { f64::max } else { f64::min })
    {
        verdict(medians[0] / best, "the best peer", target, is_rate);
    }
}
