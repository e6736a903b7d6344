//! How long the calls that only look take, on a million jobs and a million history entries.

use std::time::Instant;

use actix_chime::durable::{History, HistoryPage, JobPage, JobState, Query, Scope};
use jiff::Timestamp;

use super::{JOB, MONTH, Place, median, ours, server::Server, sql::Sql};

const CALLS: usize = 5;

/// Half of the jobs have finished, a quarter are in 1,000 groups, and a few have failed.
async fn fill(sql: &Sql) {
    sql.fill(1_000_000, Timestamp::now() + MONTH).await;
    sql.execute(
        r#"UPDATE chime.jobs SET state = 'finished', forget_at = wake_at, next_at = NULL, wake_at = NULL,
               progress = '{"latest":["finished",3]}' WHERE generation > 500000;
           UPDATE chime.jobs SET job_group = 'tenant-' || (generation % 1000), ready_at = wake_at, wake_at = NULL WHERE generation <= 250000;
           UPDATE chime.jobs SET state = 'failed', failed_at = forget_at, forget_at = NULL WHERE generation > 999900;
           INSERT INTO chime.history (name, key, outcome, count, attempt, due_at, ended_at)
           SELECT name, key, 'retrying', 1, 1, coalesce(next_at, forget_at, failed_at), coalesce(next_at, forget_at, failed_at) FROM chime.jobs"#,
    )
    .await;
    sql.settle().await;
}

pub async fn measure(row: &str, server: Option<&Server>) {
    let place = Place::new(server).await;
    fill(&Sql::open(&place).await).await;
    let jobs = ours::producer(&place).await;
    let time = async |what: &str, call: &dyn Fn() -> futures::future::BoxFuture<'static, usize>| {
        let mut millis = Vec::new();
        for _ in 0..CALLS {
            let began = Instant::now();
            assert!(call().await > 0, "{what} found nothing");
            millis.push(began.elapsed().as_secs_f64() * 1e3);
        }
        println!("{row:<22} {:>9.1}  ms for {what}", median(millis));
    };
    macro_rules! time {
        ($what:expr, $call:expr, $size:expr) => {
            time($what, &|| Box::pin(futures::FutureExt::map($call, |found| $size(found.unwrap()))))
                .await
        };
    }
    time!("counts", jobs.counts(Scope::all()), |it: Vec<_>| it.len());
    time!("counts of a group", jobs.counts(Scope::all().group("tenant-7")), |it: Vec<_>| it.len());
    for (what, query) in [
        ("finished jobs", Query::in_state(JobState::Finished)),
        ("failed jobs", Query::in_state(JobState::Failed)),
        ("a key prefix", Query::all().key_prefix("user-9999")),
        ("a state and a key prefix", Query::in_state(JobState::Scheduled).key_prefix("user-9")),
        ("a group", Query::all().group("tenant-7")),
    ] {
        time!(&format!("a page of {what}"), jobs.list(query.clone()), |it: JobPage| it
            .jobs()
            .len());
        time!(&format!("the count of {what}"), jobs.count(query.clone()), |it| it as usize);
    }
    for (what, history) in
        [("a name", History::of_name(JOB)), ("a job", History::of_job(JOB, "user-7"))]
    {
        time!(
            &format!("the history of {what}"),
            jobs.history(history.clone()),
            |it: HistoryPage| it.runs().len()
        );
    }
    jobs.shutdown(MONTH).await;
}
