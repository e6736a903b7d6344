//! Finding each kind of concern.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

use super::{
    concern::{Concern, ConcernKind, Severity},
    failures::{FailureGroup, PAGE},
};
use crate::{
    durable::{
        api::{
            counts::JobCounts,
            history::{History, RunRecord},
            job_info::JobInfo,
            jobs::Jobs,
            listing::{MAX_PAGE, Query},
            waiting::WaitReason,
        },
        error::StoreError,
        format::{JobState, ReplicaInfo, RunOutcome, Scope},
        model::{ControlPage, ControlRead},
    },
    words::{lapse, several},
};

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

/// The most jobs that one check reads.
const MOST_READ: usize = 20_000;

/// The most overdue schedules whose histories are read.
const MOST_OVERDUE: usize = 200;

/// The most paused groups whose jobs are taken off a name's backlog.
const MOST_PAUSED_GROUPS: usize = 20;

pub(super) struct HealthCheck<'a> {
    pub(super) jobs: &'a Jobs,
    /// On the store's clock.
    pub(super) now: Timestamp,
    pub(super) counts: &'a [JobCounts],
    pub(super) found: Vec<Concern>,
}

fn first_line(error: &str) -> String {
    let line = error.lines().map(str::trim).find(|it| !it.is_empty()).unwrap_or("(no message)");
    line[..line.floor_char_boundary(300)].into()
}

/// A first attempt that was lost with its replica does not count, since one crash loses every attempt that is running.
fn has_failed(run: &RunRecord) -> bool {
    match run.outcome() {
        RunOutcome::TakenOver => run.attempt() > Some(1),
        outcome => matches!(outcome, RunOutcome::Failed | RunOutcome::Retrying),
    }
}

fn by_name(jobs: &[JobInfo]) -> impl Iterator<Item = &[JobInfo]> {
    jobs.chunk_by(|a, b| a.name() == b.name())
}

impl HealthCheck<'_> {
    fn age(&self, time: Timestamp) -> Duration {
        self.now.duration_since(time).try_into().unwrap_or_default()
    }

    pub(super) async fn read(
        &self,
        query: Query,
        takes: impl Fn(&JobInfo) -> bool,
    ) -> Result<Vec<JobInfo>, StoreError> {
        let (mut found, mut next) = (Vec::new(), Some(query.without_payloads().limit(PAGE)));
        for _ in 0..MOST_READ / PAGE {
            let Some(query) = next else { break };
            let page = self.jobs.list(query).await?;
            found.extend(page.jobs().iter().filter(|job| takes(job)).cloned());
            next = page.next();
        }
        Ok(found)
    }

    /// Of the recent successes: the longest attempt, and the median time from due to done, with a workflow's waits.
    async fn usual_times(
        &self,
        history: History,
    ) -> Result<Option<(Duration, Duration)>, StoreError> {
        let page = self.jobs.history(history.limit(100)).await?;
        let done = page.runs().iter().filter(|it| it.outcome() == RunOutcome::Finished);
        let mut spans = Vec::from_iter(
            done.clone().map(|it| it.ended_at().duration_since(it.due_time()).unsigned_abs()),
        );
        spans.sort_unstable();
        Ok(done.filter_map(RunRecord::duration).max().zip(spans.get(spans.len() / 2).copied()))
    }

    /// Returns the pauses of names and groups.
    pub(super) async fn pauses(&mut self) -> Result<Vec<Scope>, StoreError> {
        let page = ControlRead::Pauses(ControlPage { from: Scope::all(), most: MAX_PAGE });
        let pauses = self.jobs.ask(|database| database.controls(page)).await?;
        for (scope, control) in &pauses {
            let (what, cause) = (
                format!("There is a pause on {scope}"),
                "None of them starts until it is resumed.",
            );
            let concern = Concern::new(
                ConcernKind::Pause,
                what,
                cause.into(),
                control.paused_at.map(|at| at.timestamp()),
            );
            self.add_pause(Concern { name: scope.job_name().map(Into::into), ..concern });
        }
        let names = self.counts.iter().filter(|it| it.in_state(JobState::Paused) > 0);
        for (name, count) in names.map(|it| (it.name(), it.in_state(JobState::Paused))) {
            let page = self
                .jobs
                .list(Query::in_state(JobState::Paused).name(name).without_payloads())
                .await?;
            let Some(oldest) = page.jobs().iter().min_by_key(|job| job.paused_at()) else {
                continue;
            };
            let (what, cause) = (
                format!("{name} has {}", several(count, "paused job")),
                format!("Such as {}.", oldest.key()),
            );
            self.add_pause(
                Concern::new(ConcernKind::Pause, what, cause, oldest.paused_at())
                    .about(name, Some(oldest.key())),
            );
        }
        Ok(pauses.into_iter().map(|(scope, _)| scope).collect())
    }

    fn add_pause(&mut self, concern: Concern) {
        let is_forgotten = concern.since.is_some_and(|since| self.age(since) >= HOUR);
        self.found.push(Concern {
            severity: if is_forgotten { Severity::Warning } else { Severity::Note },
            ..concern
        });
    }

    /// Jobs that are due and do not start, unless a pause explains that.
    pub(super) async fn queues(
        &mut self,
        pauses: &[Scope],
        replicas: &[ReplicaInfo],
    ) -> Result<(), StoreError> {
        for counts in self.counts {
            let (name, Some(wait)) = (counts.name(), counts.oldest_due()) else { continue };
            let is_handled = replicas.iter().any(|it| it.handlers().iter().any(|it| it == name));
            if pauses.iter().any(|it| it.covers(name, None)) || is_handled && wait < MINUTE {
                continue;
            }
            let (mut due, mut oldest) = (counts.due(), Some(wait));
            let groups = pauses
                .iter()
                .filter(|it| it.covers(name, it.job_group()))
                .filter_map(Scope::job_group);
            for group in BTreeSet::from_iter(groups).into_iter().take(MOST_PAUSED_GROUPS) {
                for paused in self.jobs.counts(Scope::all().name(name).group(group)).await? {
                    due = due.saturating_sub(paused.due());
                    oldest.take_if(|wait| paused.oldest_due().is_some_and(|it| it >= *wait));
                }
            }
            // If the oldest is a paused one, only a long queue shows that the others wait too.
            if due == 0 || oldest.is_none() && is_handled && due < 1000 {
                continue;
            }
            let (kind, what) = match is_handled {
                true => (ConcernKind::Backlog, format!("{name} is behind")),
                false => (ConcernKind::NoHandler, format!("No replica handles {name}")),
            };
            let cause = format!("{} due, the oldest for {}.", several(due, "job"), lapse(wait));
            let concern = Concern::new(kind, what, cause, self.now.checked_sub(wait).ok());
            self.found.push(Concern { weight: due as i64, ..concern.about(name, None) });
        }
        Ok(())
    }

    pub(super) async fn attempts(&mut self) -> Result<(), StoreError> {
        for counts in self
            .counts
            .iter()
            .filter(|it| it.in_state(JobState::Retrying) + it.in_state(JobState::Running) > 0)
        {
            let (name, mut history) =
                (counts.name(), Some(History::of_name(counts.name()).limit(50)));
            let mut attempts = Vec::new();
            // It reads on only to find where an unbroken row of failures began.
            while let Some(part) =
                history.filter(|_| attempts.len() < MAX_PAGE && attempts.iter().all(has_failed))
            {
                let page = self.jobs.history(part).await?;
                let (before, runs) = (attempts.len(), page.runs().iter());
                attempts.extend(
                    runs.filter(|it| has_failed(it) || it.outcome() == RunOutcome::Finished)
                        .cloned(),
                );
                history =
                    page.next().filter(|_| attempts.len() > before).map(|next| next.limit(PAGE));
            }
            let in_a_row = attempts.iter().take_while(|it| has_failed(it)).count();
            let this_hour =
                attempts.iter().take(50).take_while(|it| self.age(it.ended_at()) < HOUR).count();
            let recent = &attempts[..this_hour.max(in_a_row)];
            let failed = Vec::from_iter(recent.iter().filter(|it| has_failed(it)));
            let is_retried = failed.iter().any(|it| it.outcome() != RunOutcome::Failed);
            let (what, first) = if in_a_row >= 3 {
                (
                    format!(
                        "The last {} of {name} have failed",
                        several(in_a_row as u64, "attempt")
                    ),
                    failed[in_a_row - 1],
                )
            } else if recent.len() >= 20 && 2 * failed.len() >= recent.len() {
                (
                    format!(
                        "{} of the last {} attempts of {name} have failed",
                        failed.len(),
                        recent.len()
                    ),
                    failed[failed.len() - 1],
                )
            } else {
                continue;
            };
            let cause = failed[0].error().map_or("Its replica died or stalled.".into(), first_line);
            let concern =
                Concern::new(ConcernKind::AttemptsFailing, what, cause, Some(first.ended_at()));
            self.found.extend(
                is_retried
                    .then(|| Concern { weight: failed.len() as i64, ..concern.about(name, None) }),
            );
        }
        Ok(())
    }

    pub(super) async fn hanging(&mut self) -> Result<(), StoreError> {
        let is_old =
            |job: &JobInfo| job.running_since().is_some_and(|since| self.age(since) >= 5 * MINUTE);
        let old = [
            self.read(Query::in_state(JobState::Running), is_old).await?,
            self.read(Query::stopping(), is_old).await?,
        ];
        for jobs in old.iter().flat_map(|jobs| by_name(jobs)) {
            let Some((since, job)) =
                jobs.iter().filter_map(|it| Some((it.running_since()?, it))).min_by_key(|it| it.0)
            else {
                continue;
            };
            let usual =
                self.usual_times(History::of_name(job.name())).await?.map(|(longest, _)| longest);
            if self.age(since) >= usual.map_or(30 * MINUTE, |usual| 5 * usual) {
                let what = format!(
                    "{} / {} has been running for {}",
                    job.name(),
                    job.key(),
                    lapse(self.age(since))
                );
                let usual = usual.map_or("None has finished lately.".into(), |it| {
                    format!("Others took at most {}.", lapse(it))
                });
                let told = if job.is_stopping() { " It was told to stop." } else { "" };
                let cause =
                    format!("It is on {}. {usual}{told}", job.replica().unwrap_or("some replica"));
                self.found.push(
                    Concern::new(ConcernKind::Hanging, what, cause, Some(since))
                        .about(job.name(), Some(job.key())),
                );
            }
        }
        Ok(())
    }

    pub(super) async fn schedules(&mut self, declared: &[JobInfo]) -> Result<(), StoreError> {
        let late = declared.iter().filter_map(|job| {
            let (due, times) = (job.success_due?, job.next_times(2));
            let period =
                times.get(1).map_or(HOUR, |second| second.duration_since(times[0]).unsigned_abs());
            Some((job, due, self.age(due).checked_sub(period.clamp(5 * MINUTE, HOUR))?))
        });
        for (job, due, over) in Vec::from_iter(late.take(MOST_OVERDUE)) {
            let (name, key) = (job.name(), job.key());
            let (longest, whole) =
                self.usual_times(History::of_job(name, key)).await?.unwrap_or_default();
            let is_under_way = matches!(job.state(), JobState::Running | JobState::Waiting);
            if is_under_way && over < 2 * longest.max(whole) {
                continue;
            }
            let waits = self.jobs.why_waiting(name, key).await.or_else(|error| match error {
                StoreError::Unreadable(_) => Ok(None),
                error => Err(error),
            })?;
            let cause = match (waits.filter(|it| !matches!(it, WaitReason::NotDue(_))), job.error())
            {
                (Some(reason), _) => reason.to_string(),
                (None, _) if is_under_way => "It is still running.".into(),
                (None, Some(error)) => first_line(error),
                (None, None) => "That run was missed or skipped.".into(),
            };
            let what = format!(
                "{name} / {key} was due {} ago, and has not succeeded",
                lapse(self.age(due))
            );
            self.found.push(
                Concern::new(ConcernKind::ScheduleOverdue, what, cause, Some(due))
                    .about(name, Some(key)),
            );
        }
        Ok(())
    }

    pub(super) fn failures(&mut self, groups: &[FailureGroup]) {
        for group in groups {
            let count = format!(
                "{}{}",
                if group.is_partial { "At least " } else { "" },
                several(group.count, "job")
            );
            let what = format!("{count} of {} failed for good", group.name);
            let concern =
                Concern::new(ConcernKind::Failures, what, group.cause.clone(), group.first_at);
            let weight = group.last_at().map_or(0, |at| at.as_microsecond());
            self.found.push(Concern { weight, ..concern.about(&group.name, None) });
        }
    }

    pub(super) async fn unreadable(&mut self) -> Result<(), StoreError> {
        let erring = Query::in_state(JobState::Scheduled).error_containing("");
        for jobs in by_name(&self.read(erring, |job| job.is_unreadable).await?) {
            let (job, count) = (&jobs[0], several(jobs.len() as u64, "job"));
            let (what, cause) = (
                format!("{count} of {} cannot be read", job.name()),
                first_line(job.error().unwrap_or_default()),
            );
            self.found.push(
                Concern::new(ConcernKind::Unreadable, what, cause, None)
                    .about(job.name(), Some(job.key())),
            );
        }
        Ok(())
    }

    pub(super) async fn messages(&mut self) -> Result<(), StoreError> {
        let refused = self.jobs.refused_messages().await?;
        // A webhook that comes late is an everyday thing.
        let kinds = [
            (false, "Messages from the application's transactions were refused", Severity::Urgent),
            (true, "Signals were not received", Severity::Note),
        ];
        for (is_signal, what, severity) in kinds {
            let mut alike = refused.iter().filter(|it| it.is_signal == is_signal);
            let Some((latest, first)) = alike.clone().next().zip(alike.next_back()) else {
                continue;
            };
            let cause = format!(
                "The latest was for {} / {}: {}",
                latest.name(),
                latest.key(),
                first_line(latest.reason())
            );
            let concern = Concern::new(
                ConcernKind::RefusedMessages,
                what.into(),
                cause,
                Some(first.sent_at()),
            );
            self.found.push(Concern { severity, ..concern });
        }
        Ok(())
    }

    pub(super) async fn replicas(&mut self, alive: &[ReplicaInfo]) -> Result<(), StoreError> {
        // Heartbeats go by the real clock.
        let recently = Timestamp::now() - 15 * MINUTE;
        for dead in self.jobs.dead_replicas().await?.iter().filter(|it| it.seen_at() >= recently) {
            let (what, cause) = (
                format!("The replica {} has died", dead.name()),
                "Its heartbeats ended without a shutdown.",
            );
            let concern =
                Concern::new(ConcernKind::DeadReplica, what, cause.into(), Some(dead.seen_at()));
            self.found.push(Concern { weight: -concern.weight, ..concern });
        }
        let workers = alive.iter().filter(|it| !it.handlers().is_empty());
        let versions = BTreeMap::from_iter(workers.map(|it| (it.version(), it.started_at())));
        if versions.len() > 1 {
            let (what, cause) =
                ("Replicas run different versions", "That is expected during a deploy.");
            self.found.push(Concern::new(
                ConcernKind::MixedVersions,
                what.into(),
                cause.into(),
                versions.into_values().max(),
            ));
        }
        Ok(())
    }
}
