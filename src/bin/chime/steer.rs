//! The commands that change jobs.

use std::error::Error;

use actix_chime::{
    Schedule,
    durable::{
        Action, ActionPlan, JobName, JobState, Jobs, Limit, LimitFor, Query, Scope, Signal, Stored,
    },
    jiff::Timestamp,
};
use serde_json::{json, value::RawValue};

use crate::{
    arguments::{Backfill, Enqueue, Filter, LimitChange, PauseTarget, Selection, Steer},
    output::{Outcome, Output, cell, table, time},
};

/// How many of a preview's jobs are listed.
const LISTED: usize = 10;

/// An action on more jobs than this shows its progress.
const MANY: u64 = 500;

/// What an action is called as a command, and once it is done.
type Words = [&'static str; 2];

struct Steering<'a> {
    jobs: &'a Jobs,
    output: Output,
}

pub async fn run(jobs: &Jobs, steer: Steer, output: Output) -> Outcome {
    let steering = Steering { jobs, output };
    match steer {
        Steer::Enqueue(job) => steering.enqueue(job).await,
        Steer::Signal { name, key, signal, value, id } => {
            let signal = Signal::from_json(name, &key, &signal, &value)?;
            let is_new = jobs.signal(&id.iter().try_fold(signal, |it, id| it.id(id))?).await?;
            steering.report(
                is_new,
                if is_new { "The job has the signal." } else { "The job had that signal already." },
            )
        }
        Steer::Run(which) => steering.act(which, Action::RunNow, ["Run", "Triggered"]).await,
        Steer::Retry(which) => steering.act(which, Action::Retry, ["Retry", "Retried"]).await,
        Steer::Dismiss(which) => {
            steering.act(which, Action::Dismiss, ["Dismiss", "Dismissed"]).await
        }
        Steer::Cancel(which) => steering.act(which, Action::Cancel, ["Cancel", "Cancelled"]).await,
        Steer::Pause(which) => steering.pause(which, Action::Pause, ["Pause", "Paused"]).await,
        Steer::Resume(which) => steering.pause(which, Action::Resume, ["Resume", "Resumed"]).await,
        Steer::Backfill(backfill) => steering.backfill(backfill).await,
        Steer::Refused { dismiss, yes } => steering.refused(dismiss, yes).await,
        Steer::Limit(change) => steering.limit(change).await,
    }
}

fn job_count(count: u64) -> String {
    format!("{count} job{}", if count == 1 { "" } else { "s" })
}

impl Steering<'_> {
    /// For a command that has left things as they were asked for, whether or not they were so already.
    fn report(&self, has_changed: bool, said: &str) -> Outcome {
        self.output.say(
            said.trim_end(),
            &json!({ "said": said.trim_end(), "changed": u8::from(has_changed) }),
        )
    }

    /// A name that nothing has is most likely misspelt.
    async fn check_name(&self, name: &str) -> Result<(), Box<dyn Error>> {
        let is_handled =
            self.jobs.replicas().await?.iter().any(|it| it.handlers().iter().any(|it| it == name));
        if is_handled
            || !self
                .jobs
                .list(Query::all().name(name).without_payloads().limit(1))
                .await?
                .jobs()
                .is_empty()
        {
            return Ok(());
        }
        Err(format!("there is no such name: no job or replica has {name:?}").into())
    }

    async fn enqueue(&self, job: Enqueue) -> Outcome {
        let payload = RawValue::from_string(job.payload)
            .map_err(|why| format!("the payload is not JSON: {why}"))?;
        if self.check_name(&job.name).await.is_err() {
            self.output.note(&format!("warning: no replica that is alive handles {:?}", job.name));
        }
        let when = job
            .at
            .map_or(Schedule::after(job.after.unwrap_or_default()), Schedule::at)
            .priority(job.priority);
        let (name, when) = (
            JobName::new(job.name.leak()),
            job.group.iter().fold(when, |when, group| when.group(&**group)),
        );
        let stored = match job.replace {
            true => self.jobs.schedule(name, &job.key, when, &payload).await?,
            false => self.jobs.schedule_if_absent(name, &job.key, when, &payload).await?,
        };
        match stored {
            Stored::Kept => self
                .report(
                    false,
                    "That key has a job, which is left as it is. To replace it, pass --replace.",
                )
                .map(|_| false),
            _ => self.report(true, &format!("Stored {name} / {}.", job.key)),
        }
    }

    async fn act(&self, which: Selection, action: Action, words: Words) -> Outcome {
        if let Some((name, key)) = which.name.as_deref().zip(which.key.as_deref()) {
            return self.carry_out(self.jobs.plan_for([(name, key)], action).await?, words).await;
        } else if which.name.is_none() && which.filter == Filter::default() && !which.all {
            return Err("say which jobs, with a name or a filter, or pass --all".into());
        }
        let base = if matches!(action, Action::Retry | Action::Dismiss) {
            Query::failures()
        } else {
            Query::all()
        };
        let plan = self.jobs.plan(which.filter.query(base, which.name.as_deref()), action).await?;
        Ok(self.preview(&plan, words, which.yes)? && self.carry_out(plan, words).await?)
    }

    /// Returns whether to go ahead.
    fn preview(&self, plan: &ActionPlan, [command, _]: Words, is_confirmed: bool) -> Outcome {
        let count = plan.summary().changed();
        if count == 0 {
            return Ok(true);
        }
        plan.jobs()
            .take(LISTED)
            .for_each(|(name, key)| self.output.note(&format!("  {name} / {key}")));
        let notes = [
            count.checked_sub(LISTED as u64 + 1).map(|more| format!("  and {} more", more + 1)),
            Some(plan.summary().to_string()).filter(|it| !it.is_empty()),
            plan.is_partial().then(|| "More may match: repeat the command for those.".into()),
        ];
        notes.iter().flatten().for_each(|note| self.output.note(note));
        Ok(is_confirmed || self.output.confirm(&format!("{command} {}?", job_count(count)))?)
    }

    async fn carry_out(&self, plan: ActionPlan, [_, past]: Words) -> Outcome {
        let total = plan.summary().changed();
        let progress = |done| {
            if total > MANY {
                self.output.progress(done, total)
            }
        };
        let done = self.jobs.carry_out(plan, progress).await?;
        self.output
            .say(format!("{past} {}. {done}", job_count(done.changed())).trim_end(), &done)?;
        Ok(done.changed() > 0)
    }

    async fn pause(
        &self,
        which: PauseTarget,
        action: Action,
        words @ [command, past]: Words,
    ) -> Outcome {
        if let Some((name, key)) = which.name.as_deref().zip(which.key.as_deref()) {
            return self.carry_out(self.jobs.plan_for([(name, key)], action).await?, words).await;
        }
        let scope = which
            .group
            .iter()
            .fold(which.name.iter().fold(Scope::all(), Scope::name), Scope::group);
        if let Some(name) = which.name.as_deref().filter(|_| action == Action::Pause) {
            self.check_name(name).await?;
        }
        let within = |query: Query| {
            which.group.iter().fold(which.name.iter().fold(query, Query::name), Query::group)
        };
        if which.each {
            let plan = self.jobs.plan(within(Query::all()), action).await?;
            return Ok(self.preview(&plan, words, which.yes)? && self.carry_out(plan, words).await?);
        }
        let stored: u64 = self.jobs.counts(scope.clone()).await?.iter().map(|it| it.total()).sum();
        let question = format!(
            "{command} {scope}? That is {} now, and those that are stored later.",
            job_count(stored)
        );
        if !which.yes && !self.output.confirm(&question)? {
            return Ok(false);
        }
        let has_changed = match action {
            Action::Pause => self.jobs.pause(scope.clone()).await?,
            _ => self.jobs.resume(scope.clone()).await?,
        };
        let other = self
            .jobs
            .pauses()
            .await?
            .into_iter()
            .find(|it| action == Action::Resume && it.overlaps(&scope));
        let mut other =
            other.map(|it| format!("The pause on {it} still holds. ")).unwrap_or_default();
        let alone = self.jobs.count(within(Query::in_state(JobState::Paused))).await?;
        if action == Action::Resume && alone > 0 {
            other += &format!(
                "Still paused one by one: {}. To resume those, pass --each.",
                job_count(alone)
            );
        }
        match has_changed {
            true => self.report(true, &format!("{past} {scope}. {other}")),
            false => self
                .report(false, &format!("Nothing changed for {scope}: it was so already. {other}")),
        }
    }

    async fn backfill(&self, it: Backfill) -> Outcome {
        let (action, words) = match it.from {
            Some(from) => (
                Action::backfill(from..=it.to.unwrap_or_else(Timestamp::now), it.pace),
                ["Backfill", "Began a backfill of"],
            ),
            None => (Action::StopBackfill, ["Stop the backfill of", "Stopped the backfill of"]),
        };
        let plan = self.jobs.plan_for([(&*it.name, &*it.key)], action).await?;
        Ok((it.stop || self.preview(&plan, words, it.yes)?) && self.carry_out(plan, words).await?)
    }

    async fn limit(&self, change: LimitChange) -> Outcome {
        let is_set = change.concurrency.is_some() || change.per_second.is_some();
        let Some(name) = change.name.as_deref().filter(|_| is_set || change.clear) else {
            return self.list_limits(change.name.as_deref()).await;
        };
        let whole = if change.each_group { LimitFor::EachGroup } else { LimitFor::Name };
        let applies_to = change.group.map_or(whole, LimitFor::Group);
        let limit = change.concurrency.into_iter().fold(Limit::none(), Limit::concurrency);
        let limit = change
            .per_second
            .into_iter()
            .fold(limit, |it, rate| it.rate(rate, change.burst.unwrap_or(1)));
        if is_set {
            self.check_name(name).await?;
        }
        let limit = is_set.then_some(limit);
        self.output
            .note(&self.jobs.preview_limit(name, applies_to.clone(), limit).await?.to_string());
        if !change.yes && !self.output.confirm(&format!("Change the limit of {name}?"))? {
            return Ok(false);
        }
        let has_changed = self.jobs.set_limit(name, applies_to, limit).await?;
        self.report(
            has_changed,
            if has_changed { "The limit has changed." } else { "The limit was so already." },
        )
    }

    async fn refused(&self, dismiss: bool, is_confirmed: bool) -> Outcome {
        let messages = self.jobs.refused_messages().await?;
        let rows = messages.iter().map(|it| {
            [time(Some(it.sent_at())), it.name().into(), it.key().into(), it.reason().into()]
        });
        let text =
            table([["SENT", "NAME", "KEY", "REASON"].map(String::from)].into_iter().chain(rows))?;
        if !dismiss {
            return self.output.show(&text, &json!({ "messages": messages }));
        }
        text.lines().for_each(|line| self.output.note(line));
        if messages.is_empty()
            || !is_confirmed
                && !self.output.confirm(&format!("Dismiss these {}?", messages.len()))?
        {
            return Ok(false);
        }
        let mut changed = 0;
        for message in &messages {
            changed += u64::from(self.jobs.dismiss_message(message.id()).await?);
        }
        self.output.say(&format!("Dismissed {changed}."), &json!({ "changed": changed }))
    }

    async fn list_limits(&self, name: Option<&str>) -> Outcome {
        let mut limits = self.jobs.limits().await?;
        limits.retain(|it| name.is_none_or(|name| it.name() == name));
        let rows = limits.iter().map(|it| {
            let (limit, from) =
                (it.limit(), if it.is_declared() { "declared" } else { "set while running" });
            let whom = match it.applies_to() {
                LimitFor::Group(group) => format!("the group {group}"),
                LimitFor::EachGroup => "each group".into(),
                _ => "all together".into(),
            };
            [
                it.name().into(),
                whom,
                cell(limit.max_concurrency()),
                cell(limit.per_second()),
                cell(limit.burst()),
                from.into(),
            ]
        });
        let head = ["NAME", "FOR", "AT ONCE", "PER SECOND", "BURST", "FROM"].map(String::from);
        self.output.show(&table([head].into_iter().chain(rows))?, &json!({ "limits": limits }))
    }
}
