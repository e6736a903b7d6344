//! What reaches `tracing`. Workers have threads of their own, so the subscriber is the global one.

use std::{
    io,
    sync::{Arc, Mutex},
};

use actix_chime::*;

use crate::support::{eventually, ms};

#[derive(Clone, Default)]
struct Lines(Arc<Mutex<String>>);

impl io::Write for Lines {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().push_str(&String::from_utf8_lossy(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[actix::test]
async fn jobs_run_in_spans_and_failures_are_logged_with_nobody_subscribed() {
    let lines = Lines::default();
    let writer = lines.clone();
    tracing_subscriber::fmt().with_ansi(false).with_writer(move || writer.clone()).init();
    let logged = |parts: &[&str]| {
        eventually(&format!("a line has {parts:?}"), || {
            let text = lines.0.lock().unwrap();
            text.lines().any(|line| parts.iter().all(|part| line.contains(part)))
        })
    };
    let timers = TimerActor::builder().start_on_thread("t").unwrap();
    let builder = Pool::builder().retry(Retry::attempts(2).backoff(ms(1), ms(1)));
    let pool = builder.start_tasks(&timers, "traced").await.unwrap();

    let later = Schedule::after(ms(1)).run(&pool, |_| async {
        tokio::task::yield_now().await;
        tracing::info!("in a future");
        Err(JobError::new("no route\nERROR forged"))
    });
    let blocking = Schedule::after(ms(1)).run_blocking(&pool, |_| {
        tracing::info!("on a thread");
        Ok(())
    });
    let later = timers.send(later).await.unwrap().unwrap().to_string();
    let blocking = timers.send(blocking).await.unwrap().unwrap().to_string();
    logged(&["job{", "traced", &later, "attempt=2", "in a future"]);
    logged(&["job{", "traced", &blocking, "attempt=1", "on a thread"]);
    logged(&["WARN", "job will be retried", &later]);
    logged(&["ERROR", "job failed", &later, r"no route\nERROR forged"]);

    // Their schedules are equal in all but the context.
    let parents = [1, 2, 3].map(|n| format!("00-{n:032x}-{n:016x}-01"));
    for (n, parent) in parents.iter().enumerate() {
        let when = Schedule::after(ms(1)).trace_context(TraceContext::new(parent, "").unwrap());
        timers.do_send(when.run_blocking(&pool, move |_| {
            tracing::info!("traced job {n}");
            Ok(())
        }));
    }
    for (n, parent) in parents.iter().enumerate() {
        let line = format!("traced job {n}");
        logged(&[&line]);
        assert!(
            lines.0.lock().unwrap().lines().any(|it| it.contains(&line) && it.contains(parent))
        );
    }

    timers.do_send(Schedule::every(ms(0)).to(&Topic::new("unheard"), ()));
    logged(&["WARN", "request refused", "unheard", "the period is zero"]);
}
