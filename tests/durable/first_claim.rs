//! PostgreSQL claims new one-shots in one statement, which must do as the model does.

use actix_chime::{
    Pool, Retry, Schedule,
    durable::{JobState, Jobs},
};

use crate::{place::Kind, world::*};

/// Keeps each row as its first claim wrote it, and whether that was done in one statement.
const RECORD_CLAIMS: &str = "
    CREATE TABLE public.claims (key text, is_alone boolean, job jsonb);
    CREATE FUNCTION public.record() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO public.claims VALUES (new.key, current_query() LIKE '%is_usual%', to_jsonb(new));
        RETURN NULL;
    END $$;
    CREATE TRIGGER record AFTER UPDATE ON jobs FOR EACH ROW
        WHEN (old.state = 'scheduled' AND new.state = 'running') EXECUTE FUNCTION public.record()";

const ALONE: &str = "SELECT count(*) FROM public.claims WHERE is_alone";

/// A replica that has run the job `first`, at second 1.
async fn started(workers: usize) -> (World, Jobs) {
    let world = World::new(Kind::Postgres).await;
    world.sql.execute(RECORD_CLAIMS).await;
    let pool = pool(&world.timers, Pool::builder().workers(workers)).await;
    let jobs = world.builder().pool(&pool).replica_name("a \"b\" \\ ü").start().await.unwrap();
    store(&jobs, "first", 1).await;
    world.pass(1).await;
    (world, jobs)
}

async fn store(jobs: &Jobs, key: &str, seconds: u64) {
    jobs.schedule(WORK, key, Schedule::after(secs(seconds)), &note("é")).await.unwrap();
}

#[actix::test]
async fn it_writes_the_row_that_the_model_would() {
    let (world, jobs) = started(4).await;
    // The clock stands still, so that nothing but the random numbers may differ.
    store(&jobs, "second", 0).await;
    world.settle().await;
    let kinds = r#"
        SELECT count(DISTINCT regexp_replace(
            replace((job - 'key')::text, job ->> 'generation', 'generation'), 'token\\":-?\d+', 'token'))
        FROM public.claims"#;
    assert_eq!((world.sql.number(ALONE).await, world.sql.number(kinds).await), (1, 1));
    let seen = world.log.map(|seen| (seen.note, seen.attempt, seen.due, seen.at, seen.missed));
    assert_eq!(seen, vec![("é".into(), 1, 1, 1, 0); 2]);
    assert_eq!(past(&jobs, "second").await, ["1 finished"]);
}

#[actix::test]
async fn it_starts_jobs_in_order_and_each_once_whatever_their_generations() {
    let (world, jobs) = started(4).await;
    for (key, seconds) in [("c", 3), ("a", 1), ("b", 2), ("later", 9)] {
        store(&jobs, key, seconds).await;
    }
    world.sql.execute("UPDATE jobs SET generation = 1 WHERE state = 'scheduled'").await;
    world.jump(secs(3)).await;
    assert_eq!(world.sql.number(ALONE).await, 3);
    assert_eq!(world.sql.number("SELECT count(*) FROM jobs WHERE state = 'finished'").await, 4);
    world.pass(6).await;
    assert_eq!(world.log.map(|seen| (seen.key, seen.at)).last(), Some(&("later".into(), 10)));

    let (world, jobs) = started(1).await;
    for (key, seconds) in [("c", 4), ("d", 5), ("a", 2), ("b", 3), ("first 2", 1)] {
        store(&jobs, key, seconds).await;
    }
    world.jump(secs(5)).await;
    assert_eq!(world.log.keys()[2..], ["a", "b", "c", "d"]);
}

#[actix::test]
async fn it_leaves_any_other_job_to_the_model_with_those_that_are_due_beside_it() {
    let (world, jobs) = started(4).await;
    let other = Schedule::after(secs(1)).retry(Retry::attempts(2));
    jobs.schedule(WORK, "other spec", other, &note("")).await.unwrap();
    store(&jobs, "beside", 1).await;
    world.pass(1).await;
    jobs.schedule(WORK, "series", Schedule::every(secs(1)), &note("")).await.unwrap();
    world.pass(3).await;
    assert_eq!((world.log.keys().len(), world.sql.number(ALONE).await), (6, 0));
}

#[actix::test]
async fn it_claims_nothing_past_a_pause_a_limit_or_a_newer_format_that_nothing_announced() {
    let control = "INSERT INTO controls (name, job_group, paused_at, limits) VALUES";
    for (change, starts) in [
        (format!("{control} ('work', '', now(), NULL)"), 0),
        (format!("{control} ('', '', now(), NULL)"), 0),
        (format!(r#"{control} ('work', '', NULL, '{{"own":{{"set":{{"concurrency":1}}}}}}')"#), 1),
        ("UPDATE store_version SET version = 99".into(), 0),
    ] {
        let (world, jobs) = started(4).await;
        for key in ["a", "b"] {
            jobs.schedule(WORK, key, Schedule::after(secs(1)), &takes(9)).await.unwrap();
        }
        assert_eq!(state(&jobs, "a").await, Some(JobState::Scheduled));
        world.sql.execute(&change).await;
        world.pass(2).await;
        assert_eq!(
            (world.log.keys().len(), world.sql.number(ALONE).await),
            (1 + starts, 0),
            "{change}"
        );
    }
}
