//! How an application tests itself: on a manual clock, over simulated days.

use actix_chime::{
    JobResult, TimerActor,
    durable::{Enqueue, JobName, JobState, Jobs, Run, SignalName, Store, TestRun},
};
use futures::executor::block_on;

use crate::{
    place::{Kind, Place},
    trail::*,
    world::*,
};

on_both_stores![
    a_transaction_enqueues_over_simulated_days,
    a_week_with_a_job_running_takes_a_few_dozen_commits,
    a_manual_clock_is_refused_beside_a_replica_in_real_time,
];

const JOB: JobName<u64> = JobName::new("job").timeout(secs(30 * DAY));

async fn work(run: Run<u64>) -> JobResult {
    toil(&run, *run.payload()).await;
    say(&run, run.key());
    Ok(())
}

async fn a_transaction_enqueues_over_simulated_days(kind: Kind) {
    let world = World::new(kind).await;
    let _jobs = world.running(JOB, work).await;
    for day in 0..3 {
        world.sql.execute("BEGIN").await;
        world
            .sql
            .send(&Enqueue::new(JOB, &format!("day-{day}"), after(2 * DAY), &0).unwrap())
            .await;
        world.sql.execute(if day == 1 { "ROLLBACK" } else { "COMMIT" }).await;
        assert_eq!(world.advance(DAY - 1).await, [""; 0]);
        assert_eq!(world.advance(1).await.len(), usize::from(day == 1));
    }
    assert_eq!(world.advance(7 * DAY).await, [format!("{} day-2", 4 * DAY)]);
}

async fn a_week_with_a_job_running_takes_a_few_dozen_commits(kind: Kind) {
    let world = World::new(kind).await;
    world.sql.execute("CREATE TABLE writes (n INTEGER)").await;
    world.sql.execute(match kind {
        Kind::Sqlite => "CREATE TRIGGER w AFTER UPDATE ON jobs BEGIN INSERT INTO writes VALUES (1); END",
        Kind::Postgres => "CREATE FUNCTION w() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO chime.writes VALUES (1); RETURN NULL; END $$;
                           CREATE TRIGGER w AFTER UPDATE ON jobs FOR EACH ROW EXECUTE FUNCTION w()",
    })
    .await;
    let jobs = world.running(JOB, work).await;
    begin(&jobs, JOB, 7 * DAY).await;
    assert_eq!(world.advance(7 * DAY).await, [format!("{} a", 7 * DAY)]);
    let writes = world.sql.number("SELECT count(*) FROM writes").await;
    assert!((2..50).contains(&writes), "{writes}");
}

async fn a_manual_clock_is_refused_beside_a_replica_in_real_time(kind: Kind) {
    let (place, real) = (Place::new(kind).await, TimerActor::builder().start().unwrap());
    let live = Jobs::builder(&real, place.store()).handler(JOB, work).start().await.unwrap();
    let (_clock, manual) = manual_timers(START).await;
    let start = || Jobs::builder(&manual, place.store()).handler(JOB, work).start();
    let refused = start().await.unwrap_err().to_string();
    assert!(refused.contains("ManualClock"), "{refused}");
    live.shutdown_now().await;
    start().await.unwrap();
}

#[actix::test]
async fn clones_of_a_store_in_memory_are_one_store() {
    let ((clock, timers), store) = (manual_timers(START).await, Store::memory());
    let trail = Trail::new(&timers);
    let start =
        |store| Jobs::builder(&timers, store).state(trail.clone()).handler(JOB, work).start();
    let first = start(store.clone()).await.unwrap();
    begin(&first, JOB, 10).await;
    clock.advance(secs(5)).await;
    first.shutdown_now().await;
    drop(first);
    let (second, other) = (start(store).await.unwrap(), start(Store::memory()).await.unwrap());
    clock.advance(secs(10)).await;
    assert_eq!(
        (trail.take(), job_a(&second, JOB).await.state()),
        (vec!["15 a".into()], JobState::Finished)
    );
    assert_eq!(other.get(JOB, "a").await, Ok(None));
}

#[test]
fn a_workflow_is_called_with_a_made_up_run_and_no_runtime() {
    const ORDER: JobName<u32, String> = JobName::new("order").with_output();
    const SHIPPED: SignalName<String> = SignalName::new("shipped");
    async fn order(run: Run<u32>) -> JobResult<String> {
        let charged = run.step("charge", async |_| Ok(100 / run.payload())).await;
        run.sleep("cool off", secs(DAY)).await;
        let parcel = run.wait("warehouse", SHIPPED).timeout(secs(DAY)).await;
        Ok(format!("{:?} {parcel:?}", charged.ok()))
    }
    let shipped = TestRun::new(ORDER, "a", 4).signal(SHIPPED, &"parcel".into());
    assert_eq!(block_on(order(shipped.build())).unwrap(), r#"Some(25) Some("parcel")"#);
    assert_eq!(block_on(order(TestRun::new(ORDER, "a", 0).build())).unwrap(), "None None");
}
