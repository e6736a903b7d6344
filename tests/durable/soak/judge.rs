//! The promises of docs/durable.md, docs/workflows.md and docs/limits.md.
//!
//! A replica says when an attempt began, and not when it was claimed. So a rule about claims uses
//! only that the claim came between the due time and the beginning, which holds on a busy machine too.

use std::collections::{BTreeMap, HashMap};

use actix_chime::CancelOutcome;

use super::{
    ledger::{Attempt, Job, LEASE_US, Ledger, SILENCE_US, Version},
    load::{MOST_CAPPED, MOST_IN_GROUP, PACED_BURST, PACED_PER_SECOND},
    replica::{CAPPED, PACED},
};

struct Judge<'a> {
    ledger: &'a Ledger,
    /// How many cases each promise was checked on, and in how many it was broken.
    cases: BTreeMap<&'static str, (u64, u64)>,
    broken: Vec<String>,
}

/// Prints the counts, and returns the first few cases of each promise that was broken.
pub fn judge(ledger: &Ledger) -> Vec<String> {
    let mut judge = Judge { ledger, cases: BTreeMap::new(), broken: Vec::new() };
    let mut all = Vec::from_iter(&ledger.attempts);
    all.sort_by_key(|it| it.began);
    let mut by_key = HashMap::<&str, Vec<&Attempt>>::new();
    all.iter().for_each(|it| by_key.entry(&it.key).or_default().push(it));
    for (key, job) in &ledger.jobs {
        let attempts = by_key.remove(key.as_str()).unwrap_or_default();
        attempts.iter().for_each(|attempt| judge.attempt(job, attempt));
        judge.repeats(job, &attempts);
        match job.versions[0].period {
            None => judge.one_shot(key, job, &attempts),
            Some(_) => judge.series(key, job, &attempts),
        }
        if !job.is_burst {
            judge.at_most("one run of a job at a time", 1, &attempts);
        }
    }
    for key in &ledger.rolled_back {
        judge
            .check("what was rolled back never runs", !by_key.contains_key(&**key), || key.clone());
    }
    judge.limits(&all);
    for effect in &ledger.promised {
        let promise = if effect.starts_with("item") {
            "a gathered item is kept"
        } else {
            "a workflow ends as it should"
        };
        judge.check(promise, ledger.effects.contains_key(effect), || effect.clone());
    }
    for (effect, &count) in &ledger.effects {
        judge.check("an effect happens once", count == 1, || format!("{effect}: {count} times"));
    }

    let silences: usize = ledger.processes.iter().map(|it| it.silences.len()).sum();
    println!("{} jobs, {} attempts", ledger.jobs.len(), all.len());
    println!("{} processes, out of touch {silences} times", ledger.processes.len());
    println!("  checked  broken");
    for (promise, (cases, broken)) in &judge.cases {
        println!("{cases:>9} {broken:>7}  {promise}");
    }
    judge.broken
}

impl Judge<'_> {
    fn check(&mut self, promise: &'static str, holds: bool, evidence: impl FnOnce() -> String) {
        let (cases, broken) = self.cases.entry(promise).or_default();
        (*cases, *broken) = (*cases + 1, *broken + u64::from(!holds));
        if !holds && *broken <= 3 {
            self.broken.push(format!("{promise}: {}", evidence()));
        }
    }

    fn attempt(&mut self, job: &Job, it: &Attempt) {
        let evidence = || format!("{it:?} of {:?} in {:?}", job.versions[it.version], job.group);
        self.check("not early", it.began >= it.due, evidence);
        if it.number > 1 {
            let waited = i64::from(it.number - 1) * LEASE_US;
            self.check("a takeover waits for the lease", it.began >= it.due + waited, evidence);
        }
        let pauses = self.ledger.pauses.iter().filter(|(scope, span)| {
            span.contains(&it.due)
                && scope.job_name().is_none_or(|name| name == job.name)
                && scope.job_group().is_none_or(|group| job.group.as_deref() == Some(group))
        });
        for (_, span) in pauses {
            // One that was just about to start may go on.
            let holds = !(span.start + SILENCE_US..span.end).contains(&it.began)
                || self.ledger.was_silent(it, it.began);
            self.check("a pause holds", holds, || format!("{} {span:?}", evidence()));
        }
    }

    fn repeats(&mut self, job: &Job, attempts: &[&Attempt]) {
        let mut attempts = attempts.to_vec();
        attempts.sort_by_key(|it| (it.due, it.number));
        for pair in attempts.windows(2).filter(|pair| pair[0].due == pair[1].due) {
            let holds = pair[0].number < pair[1].number
                && self.ledger.may_have_lost(pair[0], pair[1].began);
            self.check("a repeat follows a lost lease", holds, || format!("{pair:?}"));
            self.check("a repeat has the same id", pair[0].id == pair[1].id, || {
                format!("{pair:?}")
            });
        }
        if let ([Version { period: None, .. }], Some(last)) = (&job.versions[..], attempts.last()) {
            let holds = job.recorded.len() <= 1 && job.recorded.iter().all(|&it| it >= last.number);
            self.check("only the last attempt is recorded", holds, || {
                format!("{job:?} {attempts:?}")
            });
        }
    }

    fn one_shot(&mut self, key: &str, job: &Job, attempts: &[&Attempt]) {
        let evidence = || format!("{key} {job:?} {attempts:?}");
        let holds = attempts.iter().all(|it| it.due == job.versions[it.version].due);
        self.check("due when it was asked for", holds, evidence);

        let (latest, version) = (job.versions.len() - 1, job.versions.last().unwrap());
        let is_wanted = matches!(job.cancel, None | Some((Some(CancelOutcome::Gone), _)));
        if version.acknowledged.is_some() && is_wanted {
            let has_run = attempts.iter().any(|it| it.version == latest && it.ended.is_some());
            self.check("what was acknowledged runs", has_run, evidence);
        }
        if let Some((Some(outcome), at)) = job.cancel {
            // An attempt that has lost its lease is no longer known to be running.
            let is_allowed = |it: &&Attempt| {
                it.due <= at
                    && (outcome != CancelOutcome::Cancelled || self.ledger.may_have_lost(it, at))
            };
            let holds = attempts.iter().all(is_allowed);
            self.check("a cancel tells the truth", holds, evidence);
        }
        if let Some(at) = version.acknowledged.filter(|_| latest > 0) {
            let holds = attempts.iter().all(|it| it.version == latest || it.due <= at);
            self.check("a replaced job does not come due", holds, evidence);
        }
    }

    /// An edit applies at some moment between its call and its answer.
    fn series(&mut self, key: &str, job: &Job, attempts: &[&Attempt]) {
        let mut runs = BTreeMap::<i64, bool>::new();
        attempts.iter().for_each(|it| *runs.entry(it.due).or_default() |= it.ended.is_some());
        let mut strays = runs.clone();
        for (edits, pair) in job.versions.windows(2).enumerate() {
            let (version, next) = (pair[0], pair[1]);
            let surely = version.acknowledged.unwrap() + 1..next.sent;
            let times = version.due..=next.acknowledged.unwrap();
            let times = times.step_by(version.period.unwrap() as usize);
            // An edit's own past never runs.
            for due in times.filter(|&it| edits == 0 || it >= version.sent) {
                strays.remove(&due);
                if job.is_burst && surely.contains(&due) {
                    let has_run = runs.get(&due) == Some(&true);
                    self.check("a burst runs each occurrence", has_run, || {
                        format!("{key} {due} {pair:?}")
                    });
                }
            }
            let mut within = Vec::from_iter(attempts.iter().filter(|it| surely.contains(&it.due)));
            within.sort_by_key(|it| it.due);
            within.dedup_by_key(|it| it.due);
            for runs in within.windows(2) {
                let holds =
                    runs[1].due - runs[0].due == (runs[1].missed + 1) * version.period.unwrap();
                self.check("what did not run is counted", holds, || format!("{runs:?} {pair:?}"));
            }
        }
        for it in attempts {
            let holds = !strays.contains_key(&it.due);
            self.check("a series follows the schedule in force", holds, || format!("{it:?}"));
        }
    }

    fn limits(&mut self, all: &[&Attempt]) {
        let jobs = &self.ledger.jobs;
        let of = |name: &str| {
            Vec::from_iter(all.iter().copied().filter(|it| jobs[&it.key].name == name))
        };
        let mut capped = of(CAPPED.as_str());
        self.at_most("a name's concurrency", MOST_CAPPED, &capped);
        capped.sort_by_key(|it| &jobs[&it.key].group);
        for group in capped.chunk_by(|a, b| jobs[&a.key].group == jobs[&b.key].group) {
            self.at_most("a group's concurrency", MOST_IN_GROUP, group);
        }

        let paced = of(PACED.as_str());
        let mut starts = Vec::from_iter(paced.iter().map(|it| it.due));
        starts.sort_unstable();
        starts.dedup();
        for from in starts {
            let allowed =
                |to: i64| i64::from(PACED_BURST) + (to - from) * PACED_PER_SECOND / 1_000_000;
            let mut since = (1..).zip(paced.iter().filter(|it| it.due >= from));
            let excess = since.find(|(count, it)| *count > allowed(it.began));
            self.check("a name's rate", excess.is_none(), || format!("{excess:?} since {from}"));
        }
    }

    /// Of these attempts, in the order in which they began, no more than `most` that surely had their
    /// leases ran together.
    fn at_most(&mut self, promise: &'static str, most: u32, attempts: &[&Attempt]) {
        let mut running = Vec::<&Attempt>::new();
        for &it in attempts {
            if it.ended.is_some_and(|ended| !self.ledger.may_have_lost(it, ended)) {
                running.retain(|earlier| earlier.ended > Some(it.began));
                running.push(it);
                self.check(promise, running.len() <= most as usize, || format!("{running:?}"));
            }
        }
    }
}
