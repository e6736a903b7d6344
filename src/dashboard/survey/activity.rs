//! The trend of stored jobs, from the history that all replicas write.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;

use crate::{
    dashboard::trend::{STEP, STEPS_KEPT, Sample, Trend, step_of},
    durable::{History, JobCounts, Jobs, RunOutcome, RunRecord, StoreError},
};

/// The pages of history that one survey reads of a name. Most names need only the first, and none
/// is so large that a page's look-up waits long behind it.
const PAGES: [usize; 11] = [50, 200, 250, 250, 250, 250, 250, 250, 250, 250, 250];

/// Steps are read again for this long, since a line is committed after the time that it carries.
const STEPS_AGAIN: i64 = 2;

/// A backlog stands for the steps since the last survey, but not for those of an outage.
const STEPS_OF_A_BACKLOG: i64 = 60 / STEP;

/// A name's lines from the step `from` on, newest first, and whether they are all.
async fn read(jobs: &Jobs, name: &str, from: i64) -> Result<(Vec<RunRecord>, bool), StoreError> {
    let (mut lines, mut next) = (Vec::new(), Some(History::of_name(name)));
    for size in PAGES {
        let Some(history) = next else { break };
        let page = jobs.history(history.limit(size)).await?;
        let wanted = page.runs().partition_point(|run| step_of(run.ended_at()) >= from);
        lines.extend_from_slice(&page.runs()[..wanted]);
        next = page.next().filter(|_| wanted == page.runs().len());
    }
    Ok((lines, next.is_none()))
}

fn sample_of(run: &RunRecord) -> Sample {
    let has_failed =
        matches!(run.outcome(), RunOutcome::Failed | RunOutcome::Retrying | RunOutcome::TakenOver);
    let started = run.started_at().filter(|_| run.attempt() == Some(1));
    Sample {
        done: f64::from(run.outcome() == RunOutcome::Finished),
        failed: f64::from(has_failed),
        backlog: None,
        lateness: started.and_then(|at| at.duration_since(run.due_time()).try_into().ok()),
    }
}

/// Brings the trend from the `last` survey up to `now`.
///
/// Where a name has more new lines than are read, the steps before them are given their average
/// rate. The first survey guesses nothing: its trend begins where every name's lines do.
pub(super) async fn record(
    jobs: &Jobs,
    counts: &[JobCounts],
    (last, now): (Option<Timestamp>, Timestamp),
    trend: &Mutex<Trend>,
) -> Result<(), StoreError> {
    let end = step_of(now);
    let mut from = last.map_or(0, |last| step_of(last) - STEPS_AGAIN).clamp(end - STEPS_KEPT, end);
    let mut steps = BTreeMap::<i64, (Sample, Vec<Duration>)>::new();
    for name in counts {
        let (lines, is_whole) = read(jobs, name.name(), from).await?;
        let cut = lines.last().filter(|_| !is_whole).map(RunRecord::ended_at);
        let mut sum = Sample::default();
        for run in &lines {
            let (sample, step) = (sample_of(run), step_of(run.ended_at()));
            sum.add(&sample);
            let (total, lateness) = steps.entry(step).or_default();
            total.add(&sample);
            lateness.extend(sample.lateness);
        }
        let Some(cut) = cut else { continue };
        if last.is_none() {
            from = from.max(step_of(cut) + 1);
            continue;
        }
        let seconds = now.duration_since(cut).as_secs_f64().max(1.0);
        // The steps that are only read again keep what the last survey found.
        from = from.max(last.map_or(from, step_of)).min(end);
        for step in from..=step_of(cut) {
            let unread =
                (cut.as_millisecond() as f64 / 1000.0 - (step * STEP) as f64).min(STEP as f64);
            let (total, _) = steps.entry(step).or_default();
            total.done += sum.done * unread / seconds;
            total.failed += sum.failed * unread / seconds;
        }
    }
    let backlog = counts.iter().map(JobCounts::due).sum();
    let mut trend = trend.lock();
    for step in from.min(end)..=end {
        let (sample, mut lateness) = steps.remove(&step).unwrap_or_default();
        lateness.sort_unstable();
        let p99 = lateness.get((lateness.len() * 99).div_ceil(100).saturating_sub(1)).copied();
        let kept = trend.step(step);
        let is_new = step >= step_of(last.unwrap_or(now)).max(end - STEPS_OF_A_BACKLOG);
        *kept = Sample {
            backlog: kept.backlog.max(is_new.then_some(backlog)),
            lateness: p99,
            ..sample
        };
    }
    Ok(())
}

#[cfg(all(test, feature = "sqlite"))]
mod tests {
    use super::*;
    use crate::{
        ManualClock, Schedule, TimerActor,
        durable::{JobName, Scope, Store},
    };

    #[actix::test]
    async fn more_lines_than_are_read_are_estimated_but_not_by_the_first_survey() {
        const TICK: JobName<()> = JobName::new("tick");
        let clock = ManualClock::new();
        let timers = TimerActor::builder().clock(&clock).start().unwrap();
        let jobs = Jobs::builder(&timers, Store::memory()).handler(TICK, async |_| Ok(()));
        let (jobs, began) = (jobs.start().await.unwrap(), timers.wall_time());
        // 100 a second, for 40 s.
        let when = |number: u64| Schedule::after(Duration::from_secs(number / 100));
        let stored = (0..4000).map(|it| jobs.schedule(TICK, &it.to_string(), when(it), &()));
        futures::future::try_join_all(stored).await.unwrap();
        clock.advance(Duration::from_secs(40)).await;

        let (counts, now) = (jobs.counts(Scope::all()).await.unwrap(), timers.wall_time());
        let sum = async |last| {
            let trend = Mutex::default();
            record(&jobs, &counts, (last, now), &trend).await.unwrap();
            trend.into_inner().over(0..i64::MAX).unwrap()
        };
        let (estimated, _) = sum(Some(began)).await;
        assert!((3900.0..4600.0).contains(&estimated.done), "{estimated:?}");
        let (read, seconds) = sum(None).await;
        assert!(
            (2000.0..=2500.0).contains(&read.done) && seconds <= 30.0,
            "{read:?} in {seconds} s"
        );
    }
}
