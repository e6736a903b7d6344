//! The links from attempts to what scheduled them.

use std::time::Duration;

use actix_chime::{durable::*, *};
use tracing::info_span;

use crate::{
    recorded::{lines_with, listen},
    server::Server,
    site::{HOUR, MAIL, Site, eventually},
};

const PARENT: &str = "00-5ca1ab1e5ca1ab1e5ca1ab1e5ca1ab1e-0123456789abcdef-01";

#[actix::test]
async fn each_attempt_follows_from_the_span_that_scheduled_it_which_is_not_held_open() {
    listen();
    let site = Site::start().await;
    let twice = Retry::attempts(2).backoff(HOUR, HOUR);
    let pool = Pool::builder().retry(twice).start_tasks(&site.timers, "linked").await.unwrap();
    let fails = || Task::new(async |_| Err(JobError::new("no")));

    let request = info_span!("the_request");
    let caller = request.id().unwrap();
    let stored = request.in_scope(|| {
        site.timers.do_send(Schedule::after(HOUR).run(&pool, async |_| Err(JobError::new("no"))));
        site.timers.do_send(Schedule::after(HOUR).traced().to(pool.topic(), fails()));
        pool.post(fails()).detach().unwrap();
        site.jobs.schedule(MAIL, "linked-key", Schedule::after(HOUR).retry(twice), &"no".into())
    });
    stored.await.unwrap();
    drop(request);
    assert!(lines_with(&["the_request"])[0].is_closed);

    site.clock.advance(3 * HOUR).await;
    let in_pool = lines_with(&["job topic=\"linked\""]);
    let stored = lines_with(&["job topic=", "name=\"mail\"", "linked-key"]);
    assert_eq!((in_pool.len(), stored.len()), (6, 2));
    assert!(in_pool.iter().chain(&stored).all(|it| it.follows.contains(&caller)));
    let waited = lines_with(&["scheduled"]).into_iter().filter(|it| it.follows == [caller.clone()]);
    let waited = Vec::from_iter(waited.filter_map(|it| it.id));
    assert!(in_pool.iter().all(|it| waited.contains(&it.follows[1])));
}

#[actix::test]
async fn a_trace_context_reaches_another_replica_and_is_no_part_of_a_declaration() {
    listen();
    let (server, folder) = (Server::start("", &[]), tempfile::tempdir().unwrap());
    let timers = TimerActor::builder().start().unwrap();
    let context = TraceContext::new(PARENT, "shop=eu").unwrap();
    let stores =
        [Store::sqlite(folder.path().join("db")), Store::postgres(server.database().await)];
    for (store, key) in stores.into_iter().zip(["traced-file", "traced-server"]) {
        let producer = Jobs::builder(&timers, store.clone()).start().await.unwrap();
        let when = Schedule::after(Duration::ZERO).trace_context(context.clone());
        producer.schedule(MAIL, key, when, &String::new()).await.unwrap();
        assert_eq!(producer.get(MAIL, key).await.unwrap().unwrap().trace_context(), Some(&context));

        let declare = |when| producer.declare(MAIL, "hourly", 1, when, &String::new());
        assert_eq!(declare(Schedule::every(HOUR)).await, Ok(Stored::Created));
        let again = info_span!("start")
            .in_scope(|| declare(Schedule::every(HOUR).trace_context(context.clone())));
        assert_eq!(again.await, Ok(Stored::Unchanged));

        let (tell, mut told) = tokio::sync::mpsc::unbounded_channel();
        let consumer = Jobs::builder(&timers, store).handler(MAIL, move |run: Run<String>| {
            tell.send(run.trace_context().cloned()).unwrap();
            async { Ok(()) }
        });
        let consumer = consumer.start().await.unwrap();
        assert_eq!(told.recv().await, Some(Some(context.clone())));
        eventually("the span has it", async || lines_with(&["job topic=", key, PARENT]).len() == 1)
            .await;
        consumer.shutdown(HOUR).await;
    }
}

#[test]
fn a_trace_context_is_read_as_it_is_pasted_or_refused() {
    let read =
        |parent: &str| TraceContext::new(parent, "").map(|it| it.traceparent().to_owned()).ok();
    assert_eq!(read(&format!(" {}\r\n", PARENT.to_uppercase())).unwrap(), PARENT);
    assert_eq!(read(&format!("01{}-more", &PARENT[2..])).unwrap(), PARENT);
    let zeros = PARENT.replace("0123456789abcdef", &"0".repeat(16));
    for bad in ["", &PARENT[1..], &format!("{PARENT}-more"), &format!("ff{}", &PARENT[2..]), &zeros]
    {
        assert_eq!(read(bad), None, "{bad}");
    }
    assert_eq!(TraceContext::new(PARENT, "a=1\nb=2"), TraceContext::new(PARENT, ""));
    let long = format!("a=1,b={}", "x".repeat(600));
    assert_eq!(TraceContext::new(PARENT, &long).unwrap().tracestate(), "a=1");
}
