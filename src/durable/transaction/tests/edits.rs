//! Random edits at random times, with downtime, against a model that looks at every minute.

use std::time::Duration;

use fastrand::Rng;

use super::{storing, table::Table};
use crate::{
    calendar::Cron,
    durable::{format::Micros, model::Mode, transaction::op::Answer},
    schedule::{Cadence, Missed, Overlap, When},
};

const MINUTE: Duration = Duration::from_secs(60);

/// Times are minutes since the epoch.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Edited {
    period: u32,
    /// With this, `period` is a cron step, in UTC or in a zone that is half an hour off.
    zone: Option<(&'static str, u32)>,
    first: Option<u32>,
    until: Option<u32>,
    limit: Option<u64>,
    overlap: Overlap,
    payload: u8,
}

impl Edited {
    fn change(&mut self, random: &mut Rng, now: u32) {
        let near =
            |random: &mut Rng| random.bool().then(|| (now + random.u32(..60)).saturating_sub(20));
        match random.u8(..7) {
            0 => self.period = random.u32(2..12),
            1 => {
                self.zone = random
                    .choice([None, None, Some(("UTC", 0)), Some(("Asia/Kolkata", 30))])
                    .unwrap()
            }
            2 => self.first = near(random),
            3 => self.until = near(random),
            4 => self.limit = random.bool().then(|| random.u64(1..40)),
            5 => {
                self.overlap =
                    random.choice([Overlap::Skip, Overlap::QueueOne, Overlap::Allow]).unwrap()
            }
            _ => self.payload = random.u8(..),
        }
    }

    fn store(&self, table: &mut Table, mode: Mode) -> bool {
        let at = |minutes: u32| Micros(0).plus(minutes * MINUTE).timestamp();
        let cron = |(zone, _)| {
            Cadence::Calendar(
                Cron::new(&format!("*/{} * * * *", self.period), zone).unwrap().into(),
            )
        };
        let mut when = When::repeating(self.zone.map_or(Cadence::Rate(self.period * MINUTE), cron));
        when = when.missed(Missed::Burst(1000)).overlap(self.overlap);
        when = self.first.into_iter().fold(when, |when, first| when.first(at(first)));
        when = self.until.into_iter().fold(when, |when, until| when.until(at(until)));
        when = self.limit.into_iter().fold(when, |when, limit| when.limit(limit));
        matches!(
            table.change([storing(when.plan, &self.payload.to_string(), mode)]).answers[0],
            Answer::Stored(_)
        )
    }

    /// `since` is when its times were last changed.
    fn is_due(&self, minute: u32, since: u32, so_far: usize) -> bool {
        let is_time = match (self.zone, self.first) {
            (Some((_, offset)), first) => {
                ((minute + offset) % 60).is_multiple_of(self.period)
                    && minute >= first.unwrap_or(since + 1)
            }
            (None, Some(first)) => minute >= first && (minute - first).is_multiple_of(self.period),
            (None, None) => minute > since && (minute - since).is_multiple_of(self.period),
        };
        is_time
            && self.until.is_none_or(|it| minute <= it)
            && self.limit.is_none_or(|it| (so_far as u64) < it)
    }
}

fn compare(seed: u64) -> usize {
    let (mut random, mut table) = (Rng::with_seed(seed), Table::default());
    let mut job = Edited {
        period: 5,
        zone: None,
        first: None,
        until: None,
        limit: None,
        overlap: Overlap::Skip,
        payload: 0,
    };
    job.store(&mut table, Mode::Declare { revision: 0 });
    let (mut expected, mut ran, mut since, mut is_up, mut edits) =
        (Vec::new(), Vec::new(), 0, true, Vec::new());
    let mut due = Vec::new();
    for minute in 0..300 {
        table.now = Micros(0).plus(minute * MINUTE);
        let look = |due: &mut Vec<u32>, expected: &[u32], job: &Edited, since| {
            let is_new = due.last().or(expected.last()) != Some(&minute);
            due.extend((is_new && job.is_due(minute, since, expected.len())).then_some(minute));
        };
        // Of more than its limit allows, a burst runs the latest.
        let admit = |due: &mut Vec<u32>, expected: &mut Vec<u32>, job: &Edited| {
            let left =
                job.limit.map_or(usize::MAX, |it| (it as usize).saturating_sub(expected.len()));
            expected.extend(due.drain(due.len().saturating_sub(left)..));
            due.clear();
        };
        look(&mut due, &expected, &job, since);
        is_up = minute == 299 || is_up != (random.u8(..15) == 0);
        let edits_first = random.bool();
        for is_edit in [edits_first, !edits_first] {
            if is_edit && minute < 299 && random.u8(..8) == 0 {
                let mut edited = job;
                (0..random.u8(1..3)).for_each(|_| edited.change(&mut random, minute));
                // To store a job that has ended is to begin a new one.
                let goes_on = table.rows.values().any(|row| row.next_at > Some(table.now));
                let mode = if goes_on && random.bool() {
                    Mode::Replace
                } else {
                    Mode::Declare { revision: 0 }
                };
                if edited.store(&mut table, mode) {
                    if mode == Mode::Replace || edited != job {
                        admit(&mut due, &mut expected, &job);
                    }
                    let times = |it: Edited| (it.period, it.zone, it.first);
                    since = if mode == Mode::Replace || times(edited) != times(job) {
                        minute
                    } else {
                        since
                    };
                    job = edited;
                    edits.push((minute, mode, job));
                    look(&mut due, &expected, &job, since);
                }
            }
            if !is_edit && is_up {
                admit(&mut due, &mut expected, &job);
            }
            while !is_edit
                && is_up
                && let claims @ [_, ..] = &table.claim(3)[..]
            {
                assert!(claims.iter().all(|it| *it.payload == job.payload.to_string()));
                ran.extend(claims.iter().map(|it| (it.run.due.0 / 60_000_000) as u32));
                table.finish(claims);
            }
        }
    }
    assert_eq!(ran, expected, "seed {seed}: {edits:?}");
    ran.len()
}

#[test]
fn no_edit_repeats_an_occurrence_loses_one_or_refills_a_limit() {
    assert!((0..300).map(compare).sum::<usize>() > 3000);
}
