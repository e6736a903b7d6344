//! The replica of `format_1`, with what the second release added: history, checkpoints, groups, pauses
//! and limits.
//!
//! `.ci/released` builds this file against that release, so it uses only its API.

use std::{future::pending, time::Duration};

use actix::System;
use actix_chime::{
    JobResult, Schedule,
    durable::{Action, History, JobName, JobState, Jobs, Limit, LimitFor, Query, Run, Scope},
};

use super::format_1::{self, HOUR, WORK};

pub const EXPORT: JobName<()> = JobName::new("export");

#[allow(dead_code, reason = "it is the `main` of a release's program")]
pub fn main() {
    System::new().block_on(async {
        let jobs = format_1::start(|it| it.replica_name("old-timer").handler(EXPORT, export)).await;
        format_1::fill(&jobs).await;
        fill(&jobs).await;
        format_1::report(describe(&jobs).await).await;
    });
}

async fn export(run: Run<()>) -> JobResult {
    println!("began {} {}", run.key(), run.id());
    run.report_progress(7, 9);
    run.save_checkpoint(&"page 7").await?;
    pending().await
}

async fn fill(jobs: &Jobs) {
    let (now, ends) = (|| Schedule::after(Duration::ZERO), String::from("ends"));
    jobs.schedule(EXPORT, "exporting", now(), &()).await.unwrap();
    while jobs.get(EXPORT, "exporting").await.unwrap().unwrap().progress().is_none() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }

    jobs.pause(Scope::all().group("unpaid")).await.unwrap();
    jobs.schedule(WORK, "in a paused group", now().group("unpaid"), &ends).await.unwrap();
    jobs.schedule(WORK, "paused", Schedule::every(HOUR), &ends).await.unwrap();
    jobs.act(WORK, "paused", Action::Pause).await.unwrap();

    // The second job waits for the rate that the first has used up.
    let hourly = Limit::none().concurrency(2).rate(1.0 / 3600.0, 1);
    jobs.set_limit(WORK, LimitFor::Group("slow".into()), Some(hourly)).await.unwrap();
    jobs.schedule(WORK, "within the rate", now().group("slow"), &ends).await.unwrap();
    format_1::until(jobs, WORK.as_str(), "within the rate", JobState::Finished).await;
    jobs.schedule(WORK, "past the rate", now().group("slow"), &ends).await.unwrap();
}

/// All that the API tells of the store.
pub async fn describe(jobs: &Jobs) -> Vec<String> {
    let mut lines = format_1::describe(jobs).await;
    for it in jobs.list(Query::all()).await.unwrap().jobs() {
        let job = (it.key(), it.group(), it.paused_at(), it.progress(), it.revision());
        lines.push(format!(
            "{job:?} {:?}",
            (it.last_outcome(), it.last_ended_at(), it.next_times(2))
        ));
    }
    for it in jobs.history(History::of_name(WORK)).await.unwrap().runs() {
        let run = (it.key(), it.outcome(), it.attempt(), it.error(), it.replica());
        lines.push(format!("{run:?} {:?}", (it.due_time(), it.started_at(), it.ended_at())));
    }
    for it in jobs.pauses().await.unwrap() {
        lines.push(format!("{:?}", (it.job_name(), it.job_group())));
    }
    for it in jobs.limits().await.unwrap() {
        lines.push(format!("{:?}", (it.name(), it.applies_to(), it.limit())));
    }
    lines
}
