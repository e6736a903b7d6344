//! What only PostgreSQL has: SQL functions, notifications, its own clock, and a server that fails.

use std::time::Duration;

use actix_chime::{
    CancelOutcome, Pool, Schedule, TimerActor,
    durable::{
        JobName, JobState, Jobs, MAX_KEY, MAX_NAME, MAX_PAYLOAD, Run, Store, StoreError, Stored,
    },
};
use jiff::Timestamp;
use tokio::{sync::mpsc::unbounded_channel, time::timeout};
use tokio_postgres::{Client, error::SqlState};

use crate::{
    place::{Kind, PATIENCE, Place, QUICK, eventually},
    server::{PASSWORD, Server, connect},
    trail::toil,
    world::*,
};

/// So slow that only a notification can explain a prompt start.
const NO_POLL: Duration = secs(3600);

async fn call(application: &Client, function: &str) -> String {
    application.query_one(&format!("SELECT chime.{function}"), &[]).await.unwrap().get(0)
}

/// A replica on the real clock.
async fn replica(place: &Place) -> (Jobs, Log) {
    let (timers, log) = (TimerActor::builder().start().unwrap(), Log::default());
    (log.builder(&timers, place.store()).poll(NO_POLL).start().await.unwrap(), log)
}

#[actix::test]
async fn a_job_is_enqueued_and_cancelled_with_the_applications_transaction() {
    let place = Place::new(Kind::Postgres).await;
    let ((jobs, log), app) = (replica(&place).await, connect(&place.location).await);
    jobs.schedule(WORK, "later", Schedule::after(secs(3600)), &note("")).await.unwrap();
    for (end, key, later) in
        [("ROLLBACK", "undone", Some(JobState::Scheduled)), ("COMMIT", "done", None)]
    {
        app.batch_execute("BEGIN").await.unwrap();
        let enqueue = format!(r#"enqueue('work', '{key}', '{{"note": "from SQL"}}')"#);
        assert_eq!(call(&app, &enqueue).await, "queued");
        assert_eq!(call(&app, "cancel('work', 'later')").await, "queued");
        assert_eq!(state(&jobs, key).await, None);
        app.batch_execute(end).await.unwrap();
        assert_eq!(state(&jobs, "later").await, later);
    }
    eventually("the job runs", async || !log.keys().is_empty()).await;
    assert_eq!(log.map(|seen| (seen.key, seen.note)), [("done".into(), "from SQL".into())]);
}

#[actix::test]
async fn the_sql_functions_behave_as_the_api_does() {
    let world = World::new(Kind::Postgres).await;
    let pool = pool(&world.timers, Pool::builder().workers(4)).await;
    let jobs = world.builder().pool(&pool).poll(secs(1)).remember(secs(30)).start().await.unwrap();
    let app = connect(&world.place.location).await;
    // It returns when the job is then due.
    let reader = world.producer().await;
    let enqueue = async |key, delay, more| {
        let at = format!("'{}'", world.timers.wall_time() + secs(delay));
        call(&app, &format!("enqueue('work', '{key}', '{{}}', {at}{more})")).await;
        info(&reader, key).await.due_time().map(|it| it.as_second() - START.as_second())
    };
    jobs.schedule(WORK, "a", Schedule::every(secs(1)).limit(9), &takes(5)).await.unwrap();
    jobs.schedule(WORK, "b", Schedule::every(secs(2)), &takes(7)).await.unwrap();
    jobs.schedule(WORK, "c", Schedule::every(secs(3)), &takes(7)).await.unwrap();
    world.pass(3).await;
    assert_ne!(enqueue("a", 50, ", if_absent => true").await, Some(53));
    assert_eq!(enqueue("a", 1, ", priority => -3").await, Some(4));
    assert_eq!(info(&jobs, "a").await.priority(), -3);
    call(&app, "cancel('work', 'b')").await;
    assert_eq!(jobs.cancel(WORK, "b").await, Ok(CancelOutcome::Gone));
    assert_eq!(jobs.cancel(WORK, "c").await, Ok(CancelOutcome::Running));
    assert_eq!(enqueue("c", 1, ", if_absent => true").await, Some(4));
    world.pass(20).await;
    let runs = world.log.map(|seen| format!("{}{}", seen.key, seen.at));
    assert_eq!(runs, ["a1", "b2", "c3", "a6", "c10"]);

    call(&app, "cancel('work', 'a')").await;
    assert_eq!(enqueue("a", 1, ", if_absent => true").await, None);
    assert_eq!(enqueue("c", 99, "").await, Some(122));
    jobs.shutdown_now().await;
    world.jump(secs(30)).await;
    assert_eq!(enqueue("a", 1, ", if_absent => true").await, Some(54));
}

#[actix::test]
async fn the_sql_functions_keep_the_limits() {
    let world = World::new(Kind::Postgres).await;
    let app = connect(&world.place.location).await;
    let sized = |name, key, payload| {
        format!("repeat('n', {name}), repeat('k', {key}), to_json(repeat('x', {payload} - 2))")
    };
    for arguments in [
        sized(0, 1, 2),
        sized(MAX_NAME + 1, 1, 2),
        sized(1, MAX_KEY + 1, 2),
        sized(1, 1, MAX_PAYLOAD + 1),
        "'work', NULL".into(),
        "'work', 'key', priority => 128".into(),
        "'work', 'key', run_at => 'infinity'".into(),
    ] {
        let error =
            app.batch_execute(&format!("SELECT chime.enqueue({arguments})")).await.unwrap_err();
        assert_eq!(error.code(), Some(&SqlState::INVALID_PARAMETER_VALUE), "{arguments}");
    }
    let largest = format!("enqueue({}, '-infinity')", sized(MAX_NAME, MAX_KEY, MAX_PAYLOAD));
    assert_eq!(call(&app, &largest).await, "queued");
    let job = world.producer().await.get("n".repeat(MAX_NAME), &"k".repeat(MAX_KEY)).await;
    assert_eq!(job.unwrap().unwrap().due_time(), Some(Timestamp::UNIX_EPOCH));
}

/// Such a database stores any bytes, and then fails every statement that would send them here.
#[actix::test]
async fn text_that_is_not_utf8_is_refused_by_a_database_without_an_encoding() {
    let mut place = Place::new(Kind::Postgres).await;
    let name = format!("{}_ascii", place.location.rsplit('/').next().unwrap());
    let create = format!("CREATE DATABASE {name} ENCODING 'SQL_ASCII' TEMPLATE template0");
    place.sql().await.execute(&create).await;
    place.location += "_ascii";
    let ((_jobs, log), app) = (replica(&place).await, connect(&place.location).await);
    for arguments in [r"E'\xe9', 'key'", r"'work', E'\xe9'", r#"'work', 'key', E'"\xe9"'"#] {
        let error =
            app.batch_execute(&format!("SELECT chime.enqueue({arguments})")).await.unwrap_err();
        assert_eq!(error.code(), Some(&SqlState::CHARACTER_NOT_IN_REPERTOIRE), "{arguments}");
    }
    call(&app, "enqueue('work', 'é', '{}')").await;
    eventually("it runs", async || log.keys() == ["é"]).await;
}

#[actix::test]
async fn a_locked_row_holds_up_only_its_own_job() {
    let place = Place::new(Kind::Postgres).await;
    let ((jobs, log), app) = (replica(&place).await, connect(&place.location).await);
    let after = |seconds| Schedule::after(secs(seconds));
    jobs.schedule(WORK, "old", after(1), &note("")).await.unwrap();
    app.batch_execute("BEGIN; SELECT FROM chime.jobs FOR UPDATE").await.unwrap();

    let meanwhile = async {
        jobs.schedule(WORK, "free", after(2), &note("")).await.unwrap();
        eventually("the free job runs", async || log.keys().contains(&"free".into())).await;
        app.batch_execute("COMMIT").await.unwrap();
    };
    let (kept, ()) =
        tokio::join!(biased; jobs.schedule_if_absent(WORK, "old", after(0), &note("")), meanwhile);
    assert_eq!(kept, Ok(Stored::Kept));
    eventually("the held job runs", async || log.keys().contains(&"old".into())).await;
}

#[actix::test]
async fn a_key_that_another_transaction_inserts_first_fails_no_call_of_its_batch() {
    let world = World::new(Kind::Postgres).await;
    let jobs = world.producer().await;
    world.sql.execute("BEGIN").await;
    world.sql.fill(1, "0", "'{}'").await;
    world.sql.execute("UPDATE jobs SET key = '400'").await;
    let store =
        |n: u32| jobs.schedule_if_absent(WORK, &n.to_string(), Schedule::after(secs(9)), &note(""));
    let commit = async {
        // The batch has found the key free, and its insert waits for this transaction.
        let waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))";
        eventually("an insert waits", async || world.sql.number(waiting).await > 0).await;
        world.sql.execute("COMMIT").await;
    };
    let (answers, ()) = tokio::join!(futures::future::join_all((0..800).map(store)), commit);
    let expected = (0..800).map(|n| Ok(if n == 400 { Stored::Kept } else { Stored::Created }));
    assert_eq!(answers, Vec::from_iter(expected));
}

#[actix::test]
async fn a_delay_counts_on_the_databases_clock_in_any_zone() {
    let world = World::new(Kind::Postgres).await;
    let zone = "format('ALTER DATABASE %I SET timezone = ''Europe/Berlin''', current_database())";
    world.sql.execute(&format!("DO $$ BEGIN EXECUTE {zone}; END $$")).await;
    let jobs = world.producer().await;
    // Whatever the date here, one of these is in summer time and the other is not.
    for (key, days) in [("winter", 0), ("summer", 100)] {
        world.jump(secs(days * 86_400)).await;
        let delay = Duration::from_micros(1_234_567);
        jobs.schedule(WORK, key, Schedule::after(delay), &note("")).await.unwrap();
        assert_eq!(info(&jobs, key).await.due_time(), Some(world.timers.wall_time() + delay));
    }
}

#[actix::test]
async fn a_job_is_announced_to_its_own_replica_and_to_others() {
    const ODD: JobName<()> = JobName::new(r#"a "name" \ é"#);
    let place = Place::new(Kind::Postgres).await;
    let (timers, (ran, mut runs)) = (TimerActor::builder().start().unwrap(), unbounded_channel());
    let builder = || Jobs::builder(&timers, place.store()).poll(NO_POLL);
    let handler = move |run: Run<()>| {
        ran.send((run.due_time(), Timestamp::now())).unwrap();
        async { Ok(()) }
    };
    let replica = builder().handler(ODD, handler).start().await.unwrap();
    let callers = [builder().start().await.unwrap(), replica];
    for (caller, jobs) in callers.iter().enumerate() {
        for n in 0..40 {
            let (delay, called) = (Duration::from_millis(n % 2 * 20), Timestamp::now());
            let when = Schedule::after(delay).priority(-(n as i8) / 10);
            jobs.schedule(ODD, &format!("{caller} {n}"), when, &()).await.unwrap();
            let (due, began) = timeout(PATIENCE, runs.recv()).await.unwrap().unwrap();
            assert!(called + delay <= due && due <= began, "{called} {due} {began}");
        }
    }
}

#[actix::test]
async fn the_poll_finds_a_job_that_nothing_announced() {
    let world = World::new(Kind::Postgres).await;
    world
        .producer()
        .await
        .schedule(WORK, "key", Schedule::after(secs(999)), &note(""))
        .await
        .unwrap();
    let _jobs = world.start().await;
    world.pass(1).await;
    world.sql.execute("UPDATE jobs SET next_at = clock(), wake_at = clock()").await;
    world.pass(5).await;
    assert_eq!(world.log.keys(), ["key"]);
}

#[actix::test]
async fn a_delay_counts_on_the_databases_clock() {
    let place = Place::new(Kind::Postgres).await;
    let timers = TimerActor::builder().start().unwrap();
    let jobs = Jobs::builder(&timers, place.store()).start().await.unwrap();
    let ahead = "CREATE OR REPLACE FUNCTION clock() RETURNS timestamptz LANGUAGE sql
                 AS $$SELECT clock_timestamp() + interval '24 hours'$$";
    place.sql().await.execute(ahead).await;
    let before = Timestamp::now();
    jobs.schedule(WORK, "key", Schedule::after(secs(600)), &note("")).await.unwrap();
    let due = info(&jobs, "key").await.due_time().unwrap();
    assert!((before..=Timestamp::now()).contains(&(due - secs(DAY + 600))), "{due}");
}

/// A statement that locks a job sees the job's definition as it was when the statement began. It notices a change
/// since then only by the job's own row, so the transaction that wrote the one must have written the other.
#[actix::test]
async fn a_change_of_a_definition_alone_writes_the_jobs_row_too() {
    const LIST: JobName<Vec<u32>> = JobName::new("list");
    let world = World::new(Kind::Postgres).await;
    let work = async |run: Run<Vec<u32>>| {
        toil(&run, 5).await;
        Ok(())
    };
    let jobs = world.running(LIST, work).await;
    let together =
        "SELECT count(*) FROM jobs JOIN definitions USING (id) WHERE jobs.xmin = definitions.xmin";
    // First the payload of the job that waits, and then the successor of the one that runs.
    for _ in 0..2 {
        for item in 0..3 {
            jobs.gather(LIST, "a", Schedule::after(secs(1)), &item).await.unwrap();
            assert_eq!(world.sql.number(together).await, 1, "after item {item}");
        }
        world.advance(2).await;
    }
}

#[actix::test]
async fn a_crashed_server_gives_errors_loses_nothing_and_work_resumes() {
    // With this default, a commit that did not ask otherwise would be lost in the crash.
    let server =
        Server::start(&format!("{QUICK}\nsynchronous_commit = off\nwal_writer_delay = 10s"), &[]);
    let place = Place::on(&server).await;
    let (jobs, log) = replica(&place).await;
    jobs.schedule(WORK, "running", Schedule::after(secs(0)), &takes(1)).await.unwrap();
    eventually("it starts", async || !log.keys().is_empty()).await;
    jobs.schedule(WORK, "waiting", Schedule::after(secs(1)), &note("")).await.unwrap();
    server.crash();

    let refused = jobs.schedule(WORK, "refused", Schedule::after(secs(0)), &note("")).await;
    assert!(matches!(refused, Err(StoreError::Unavailable(_))), "{refused:?}");
    let timers = TimerActor::builder().start().unwrap();
    let late = Jobs::builder(&timers, place.store()).start().await;
    assert!(matches!(late, Err(StoreError::Unavailable(_))));
    eventually("it ends", async || !log.ended().is_empty()).await;
    server.recover();

    let sql = place.sql().await;
    let finished = "SELECT count(*) FROM jobs WHERE state = 'finished'";
    eventually("both are recorded", async || sql.number(finished).await == 2).await;
    sql.execute("SELECT enqueue('work', 'announced', '{}')").await;
    eventually("notifications are back", async || sql.number(finished).await == 3).await;
    assert_eq!(log.keys(), ["running", "waiting", "announced"]);
}

#[actix::test]
async fn a_full_database_gives_errors_loses_nothing_and_work_resumes() {
    let world = World::new(Kind::Postgres).await;
    let jobs = world.start().await;
    jobs.schedule(WORK, "running", Schedule::after(secs(0)), &takes(2)).await.unwrap();
    jobs.schedule(WORK, "waiting", Schedule::after(secs(3)), &note("")).await.unwrap();
    world.pass(1).await;
    // The error that the server gives when its disk is full.
    let fill = "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
                CREATE TRIGGER no_room BEFORE INSERT OR UPDATE ON jobs EXECUTE FUNCTION no_room()";
    world.sql.execute(fill).await;
    let refused = jobs.schedule(WORK, "refused", Schedule::after(secs(0)), &note("")).await;
    assert_eq!(refused, Err(StoreError::Full));
    // Longer than the lease, which nobody else can take either.
    world.pass(40).await;
    world.sql.execute("DROP TRIGGER no_room ON jobs").await;
    world.pass(3).await;
    assert_eq!(world.log.keys(), ["running", "waiting"]);
    let events =
        ["StoreFailed: the database is full", "work/running#1 Finished", "work/waiting#1 Finished"];
    assert_eq!(world.log.events(), events);
}

#[actix::test]
async fn a_schema_that_is_not_ours_is_refused_untouched() {
    let (place, timers) =
        (Place::new(Kind::Postgres).await, TimerActor::builder().start().unwrap());
    let sql = place.sql().await;
    sql.execute("CREATE SCHEMA chime; CREATE TABLE chime.bells (pitch int)").await;
    let start = || Jobs::builder(&timers, place.store()).start();
    assert_eq!(start().await.unwrap_err(), StoreError::NotOurs);
    let tables = "SELECT count(*) FROM pg_tables WHERE schemaname = 'chime'";
    assert_eq!(sql.number(tables).await, 1);
    // An empty one is what an administrator would prepare.
    sql.execute("DROP TABLE chime.bells").await;
    start().await.unwrap();
    assert_eq!(sql.number(tables).await, 13);
}

#[actix::test]
async fn the_documented_grants_are_enough() {
    let place = Place::new(Kind::Postgres).await;
    replica(&place).await.0.shutdown_now().await;
    let page = include_str!("../../docs/databases.md");
    let grants = page.split("```sql").nth(1).unwrap().split("```").next().unwrap();
    place
        .sql()
        .await
        .execute(&format!("CREATE ROLE app LOGIN PASSWORD '{PASSWORD}'; {grants}"))
        .await;
    let (url, log) = (place.location.replace("//chime:", "//app:"), Log::default());
    let timers = TimerActor::builder().start().unwrap();
    let builder = log.builder(&timers, Store::postgres(&url));
    let jobs = builder.start().await.unwrap();
    call(&connect(&url).await, "enqueue('work', 'key', '{}')").await;
    eventually("it runs", async || state(&jobs, "key").await == Some(JobState::Finished)).await;
}

#[actix::test]
async fn no_error_or_debug_form_shows_a_password() {
    let (place, timers) =
        (Place::new(Kind::Postgres).await, TimerActor::builder().start().unwrap());
    let wrong = place.location.replace(PASSWORD, &format!("{PASSWORD}-not"));
    for url in [wrong, format!("{}-gone", place.location), format!("{}?port=x", place.location)] {
        let builder = Jobs::builder(&timers, Store::postgres(url));
        let shown = format!("{builder:?}");
        let error = builder.start().await.unwrap_err();
        assert!(!format!("{shown} {error} {error:?}").contains(PASSWORD), "{shown} {error}");
    }
    assert!(!format!("{:?}", replica(&place).await.0).contains(PASSWORD));
}

#[actix::test]
async fn a_refusal_is_told_from_an_outage_and_keeps_the_servers_error() {
    let world = World::new(Kind::Postgres).await;
    let jobs = world.producer().await;
    world.sql.execute("ALTER TABLE jobs ADD CHECK (key <> 'forbidden')").await;
    let statement = jobs.schedule(WORK, "forbidden", Schedule::after(secs(0)), &note("")).await;
    let start = |url: String| Jobs::builder(&world.timers, Store::postgres(url)).start();
    let login = start(world.place.location.replace(PASSWORD, "wrong")).await;
    for (error, code) in [
        (statement.unwrap_err(), SqlState::CHECK_VIOLATION),
        (login.unwrap_err(), SqlState::INVALID_PASSWORD),
    ] {
        assert!(matches!(error, StoreError::Rejected(_)) && !error.is_outage(), "{error}");
        let source = std::error::Error::source(&error).unwrap();
        assert_eq!(source.downcast_ref::<tokio_postgres::Error>().unwrap().code(), Some(&code));
    }
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let down = start(format!("postgres://chime@{closed}/db")).await.unwrap_err();
    assert!(down.is_outage() && std::error::Error::source(&down).is_some(), "{down}");
}
