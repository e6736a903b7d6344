//! Keys that coalesce. Each case is run through calls, and again through the application's transaction.

use actix_chime::{
    JobError, JobResult, Retry, Schedule,
    durable::{Action, Enqueue, JobName, JobState, Jobs, MAX_PAYLOAD, Query, Run, StoreError},
};
use futures::future::join_all;

use crate::{place::Kind, trail::*, world::*};

on_both_stores![
    only_a_job_that_has_yet_to_begin_swallows_a_new_one,
    a_debounce_waits_for_a_pause_but_not_past_its_longest_wait,
    items_that_come_during_a_run_are_for_the_next,
    the_items_of_a_failed_run_are_kept_beside_later_ones,
    items_from_several_processes_are_each_in_one_run,
    items_that_fill_the_next_run_too_get_further_jobs,
    thousands_of_items_come_in_one_transaction_during_a_run,
    a_pause_holds_for_the_run_that_follows,
    a_repeating_job_is_not_coalesced_with,
];

const JOB: JobName<Vec<u32>> = JobName::new("job").retry(Retry::never());

/// It takes 5 s, and fails if it has the item 0.
async fn work(run: Run<Vec<u32>>) -> JobResult {
    say(&run, format_args!("{:?}", run.payload()));
    toil(&run, 5).await;
    assert!(!run.is_cancelled());
    if run.payload().contains(&0) { Err(JobError::new("zero")) } else { Ok(()) }
}

struct Sender {
    world: World,
    jobs: Jobs,
    is_sql: bool,
}

impl Sender {
    async fn both(kind: Kind) -> [Sender; 2] {
        let new = async |is_sql| {
            let world = World::new(kind).await;
            Sender { jobs: world.running(JOB, work).await, world, is_sql }
        };
        [new(false).await, new(true).await]
    }

    async fn send<T>(
        &self,
        call: impl Future<Output = Result<T, StoreError>>,
        sql: Result<Enqueue, StoreError>,
    ) {
        if self.is_sql { self.world.sql.send(&sql.unwrap()).await } else { _ = call.await.unwrap() }
    }

    async fn unless_waiting(&self, delay: u64, item: u32) {
        let call = self.jobs.schedule_unless_waiting(JOB, "a", after(delay), &vec![item]);
        self.send(call, Enqueue::unless_waiting(JOB, "a", after(delay), &vec![item])).await;
    }

    async fn debounce(&self, item: u32) {
        let call = self.jobs.debounce(JOB, "a", after(10), secs(25), &vec![item]);
        self.send(call, Enqueue::debounce(JOB, "a", after(10), secs(25), &vec![item])).await;
    }

    async fn gather(&self, item: u32) {
        let call = self.jobs.gather(JOB, "a", after(10), &item);
        self.send(call, Enqueue::gather(JOB, "a", after(10), &item)).await;
    }
}

async fn only_a_job_that_has_yet_to_begin_swallows_a_new_one(kind: Kind) {
    for it in Sender::both(kind).await {
        it.unless_waiting(10, 1).await;
        it.unless_waiting(2, 2).await;
        assert_eq!(it.world.advance(11).await, ["10 [1]"]);
        // It runs, and so the next waits behind it.
        it.unless_waiting(0, 3).await;
        it.unless_waiting(0, 4).await;
        assert_eq!(it.world.advance(19).await, ["15 [3]"]);
        it.unless_waiting(0, 0).await;
        assert_eq!(it.world.advance(10).await, ["30 [0]"]);
        assert_eq!(job_a(&it.jobs, JOB).await.state(), JobState::Failed);
        it.unless_waiting(0, 5).await;
        assert_eq!(it.world.advance(10).await, ["40 [5]"]);
        assert_eq!(it.world.sql.rows().await, 1);
    }
}

async fn a_debounce_waits_for_a_pause_but_not_past_its_longest_wait(kind: Kind) {
    for it in Sender::both(kind).await {
        let mut said = Vec::new();
        // The calls come at 0, 9, 18, 27 and 36.
        for item in 1..=5 {
            it.debounce(item).await;
            said.extend(it.world.advance(9).await);
        }
        said.extend(it.world.advance(60).await);
        assert_eq!(said, ["25 [3]", "46 [5]"]);
    }
}

async fn items_that_come_during_a_run_are_for_the_next(kind: Kind) {
    for it in Sender::both(kind).await {
        let mut said = Vec::new();
        for item in 1..=8 {
            it.gather(item).await;
            said.extend(it.world.advance(4).await);
        }
        said.extend(it.world.advance(60).await);
        assert_eq!(said, ["10 [1, 2, 3]", "22 [4, 5, 6]", "34 [7, 8]"]);
    }
}

async fn the_items_of_a_failed_run_are_kept_beside_later_ones(kind: Kind) {
    for it in Sender::both(kind).await {
        // The second item comes during the run that fails, and the last after one has failed.
        for (item, seconds) in [(0, 12), (1, 60), (0, 60), (2, 60)] {
            it.gather(item).await;
            it.world.advance(seconds).await;
        }
        let failed = it.jobs.list(Query::in_state(JobState::Failed)).await.unwrap();
        let payloads = Vec::from_iter(failed.jobs().iter().map(|job| job.payload_json()));
        assert_eq!(payloads, ["[0]", "[0]"]);
        let key = failed.jobs()[0].key();
        it.jobs.replace_payload(JOB, key, &vec![9]).await.unwrap();
        it.jobs.retry(JOB, key).await.unwrap();
        assert_eq!(it.world.advance(5).await, ["192 [9]"]);
    }
}

async fn items_from_several_processes_are_each_in_one_run(kind: Kind) {
    let world = World::new(kind).await;
    let replicas = [world.running(JOB, work).await, world.running(JOB, work).await];
    let mut said = Vec::new();
    for round in 0..20 {
        let items = (1..=10)
            .map(|n| replicas[n as usize % 2].gather(JOB, "a", after(1), &(11 * round + n)));
        let statement = Enqueue::gather(JOB, "a", after(1), &(11 * round + 11)).unwrap();
        let (stored, ()) = tokio::join!(join_all(items), world.sql.send(&statement));
        assert!(stored.iter().all(Result::is_ok));
        said.extend(world.advance(2).await);
    }
    said.extend(world.advance(60).await);
    let runs =
        said.iter().map(|line| serde_json::from_str::<Vec<u32>>(line.split_once(' ').unwrap().1));
    let mut items = Vec::from_iter(runs.flat_map(Result::unwrap));
    items.sort_unstable();
    assert_eq!(items, Vec::from_iter(1..=220));
}

async fn items_that_fill_the_next_run_too_get_further_jobs(kind: Kind) {
    const TEXTS: JobName<Vec<String>> = JobName::new("texts");
    let world = World::new(kind).await;
    let jobs = world.running(TEXTS, async |run| {
        let items = String::from_iter(run.payload().iter().map(|it| &it[..1]));
        say(&run, format_args!("{} {items}", run.key()));
        Ok(())
    });
    let jobs = jobs.await;
    for number in 0..9 {
        let item = number.to_string().repeat(MAX_PAYLOAD / 2 - 10);
        if number < 6 {
            jobs.gather(TEXTS, "a", after(10), &item).await.unwrap();
        } else {
            world.sql.send(&Enqueue::gather(TEXTS, "a", after(10), &item).unwrap()).await;
        }
    }
    let mut runs = world.advance(60).await;
    runs.sort();
    assert_eq!(runs, ["10 a 01", "10 a 23", "10 a 45", "10 a 67", "10 a 8"]);
    assert_eq!(jobs.refused_messages().await.unwrap().len(), 0);
}

async fn a_repeating_job_is_not_coalesced_with(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(JOB, work).await;
    jobs.declare(JOB, "a", 0, Schedule::every(secs(60)), &vec![1]).await.unwrap();
    let refused = jobs.gather(JOB, "a", after(0), &2).await;
    assert!(matches!(refused, Err(StoreError::CannotCoalesce { .. })), "{refused:?}");
    assert_eq!(world.advance(60).await, ["60 [1]"]);
}

async fn thousands_of_items_come_in_one_transaction_during_a_run(kind: Kind) {
    const TEXTS: JobName<Vec<String>> = JobName::new("texts");
    let world = World::new(kind).await;
    let jobs = world.running(TEXTS, async |run| {
        say(&run, run.payload().len());
        toil(&run, 5).await;
        Ok(())
    });
    let (jobs, item) = (jobs.await, "\"x".repeat(20));
    jobs.gather(TEXTS, "a", after(0), &item).await.unwrap();
    world.advance(1).await;
    world.sql.execute("BEGIN").await;
    for _ in 0..4000 {
        world.sql.send(&Enqueue::gather(TEXTS, "a", after(0), &item).unwrap()).await;
    }
    world.sql.execute("COMMIT").await;
    assert_eq!(world.advance(10).await, ["5 4000"]);
}

async fn a_pause_holds_for_the_run_that_follows(kind: Kind) {
    for it in Sender::both(kind).await {
        it.unless_waiting(0, 1).await;
        it.world.advance(1).await;
        it.unless_waiting(0, 2).await;
        it.jobs.act(JOB, "a", Action::Pause).await.unwrap();
        assert_eq!(it.world.advance(59).await, [""; 0]);
        it.jobs.act(JOB, "a", Action::Resume).await.unwrap();
        assert_eq!(it.world.advance(1).await, ["60 [2]"]);
    }
}
