//! Calls that join the job which waits under their key, and do not replace it.
//!
//! A key has one job. If that has begun, the call joins its *successor*, which takes its place when it ends.
//!
//! | The call | Does to the job that waits |
//! |---|---|
//! | unless waiting | nothing |
//! | debounce | gives it the new payload, and puts it off, but not past the first call's longest wait |
//! | gather | adds its items to the payload |
//!
//! A successor that is full of items moves to a key of its own, so no item is refused for lack of room.

use std::{sync::Arc, time::Duration};

use fastrand::Rng;

use super::{
    change::SideEffect,
    definition::{Coalesce, Definition, Stored},
    job::DecodedJob,
};
use crate::durable::{
    error::StoreError,
    format::{
        JobKey, MessageBody, MessageDetails, Micros, Moment, Progress, Row, RunKey, Spec, Stage,
        Successor, key_stem,
    },
    sizes::MAX_PAYLOAD,
};

fn refuse<T>(why: &str) -> Result<T, StoreError> {
    Err(StoreError::CannotCoalesce(why.into()))
}

/// What is between the brackets of a JSON array.
fn items(list: &str) -> Result<&str, StoreError> {
    let inside = list.trim().strip_prefix('[').and_then(|it| it.strip_suffix(']'));
    inside.map_or_else(|| refuse("a payload is not a list"), |it| Ok(it.trim()))
}

impl Successor {
    /// That of a call which finds nothing to join.
    fn first(call: &Definition, how: Coalesce, now: Micros) -> Result<Self, StoreError> {
        let latest = match how {
            _ if call.spec.repeats() => return refuse("the call's schedule repeats"),
            Coalesce::Debounce { longest_us } => Some(now.plus(Duration::from_micros(longest_us))),
            Coalesce::Gather => items(&call.payload).map(|_| None)?,
            Coalesce::UnlessWaiting => None,
        };
        let due = call.first.map_or(now, |first| first.resolve(now));
        Ok(Successor {
            spec: call.spec_json.clone(),
            payload: call.payload.clone(),
            priority: call.priority,
            group: call.group.clone(),
            ticket: call.ticket,
            due: latest.map_or(due, |latest| due.min(latest)),
            latest,
            gathers: how == Coalesce::Gather,
        })
    }

    /// What it becomes when a call joins it.
    fn join(self, call: Successor, how: Coalesce) -> Result<(Stored, Successor), StoreError> {
        Ok(match how {
            Coalesce::UnlessWaiting => (Stored::Kept, self),
            Coalesce::Debounce { .. } if self.gathers => return refuse("it has gathered items"),
            Coalesce::Debounce { .. } => {
                let latest = self.latest.or(call.latest);
                let due = latest.map_or(call.due, |latest| call.due.min(latest));
                (Stored::Replaced, Successor { due, latest, ..call })
            }
            Coalesce::Gather => {
                let parts = [items(&self.payload)?, items(&call.payload)?];
                let parts = Vec::from_iter(parts.into_iter().filter(|it| !it.is_empty()));
                let payload = format!("[{}]", parts.join(","));
                if payload.len() > MAX_PAYLOAD {
                    return Err(StoreError::PayloadTooLarge(payload.len()));
                }
                (Stored::Gathered, Successor { payload: payload.into(), gathers: true, ..self })
            }
        })
    }

    /// The message that stores this successor as a separate job, under `job`'s key with the random `number` added.
    pub(crate) fn overflow(self, job: &JobKey, number: u64) -> (JobKey, MessageBody) {
        let key = format!("{}/{number:016x}", key_stem(&job.key)).into();
        let body = MessageBody {
            priority: self.priority.into(),
            job_group: self.group.as_deref().map(Into::into),
            run_at: Some(self.due.timestamp().to_string()),
            spec: Some(self.spec.to_string()),
            payload: Some(self.payload.to_string()),
            ..MessageBody::of(MessageBody::ENQUEUE)
        };
        let details = MessageDetails { own_key: Some(job.key.clone()), ..Default::default() };
        (JobKey { name: job.name.clone(), key }, body.with(&details))
    }

    /// The job that it is, in the place of `old`.
    pub(crate) fn begin(
        self,
        old: Option<&Row>,
        now: Micros,
        mut random: Rng,
    ) -> Result<DecodedJob, StoreError> {
        let (latest, gathers) = (self.latest, self.gathers);
        let definition = Definition {
            spec: Spec::parse(&self.spec)?,
            spec_json: self.spec,
            first: Some(Moment::AtUs(self.due)),
            priority: self.priority,
            payload: self.payload,
            group: self.group,
            ticket: self.ticket,
            generation: random.i64(..),
            parent: None,
            own_key: None,
            remember: None,
        };
        let mut job = definition.begin(old, false, now, random)?;
        job.keep_coalescing(latest, gathers);
        Ok(job)
    }
}

impl DecodedJob {
    fn keep_coalescing(&mut self, latest: Option<Micros>, gathers: bool) {
        if latest.is_some() || gathers {
            let ties = self.progress.ties_mut();
            (ties.latest, ties.gathers) = (latest, gathers);
        }
    }

    /// The job itself as a call can join it, unless it has begun.
    fn as_waiting(&self) -> Option<Successor> {
        let run = self.progress.runs.iter().find(|run| run.generation == self.row.generation);
        let ties = self.progress.ties.as_deref();
        Some(Successor {
            due: run.map_or(self.row.next_at, |run| run.is_waiting().then_some(run.due))?,
            spec: self.row.spec.clone(),
            payload: self.row.payload.clone().expect("a job to coalesce with is read whole"),
            priority: self.row.priority,
            group: self.row.group.clone(),
            ticket: self.row.ticket,
            latest: ties.and_then(|it| it.latest),
            gathers: ties.is_some_and(|it| it.gathers),
        })
    }

    fn wait_as(&mut self, new: Successor, due_was: Micros) -> Result<(), StoreError> {
        self.spec = Spec::parse(&new.spec)?;
        if new.due != due_was {
            self.progress.runs.retain(|run| run.lease.is_some());
            self.row.next_at = Some(new.due);
        }
        (self.row.spec, self.row.payload) = (new.spec, Some(new.payload));
        (self.row.priority, self.row.group, self.row.ticket) =
            (new.priority, new.group, new.ticket);
        self.keep_coalescing(new.latest, new.gathers);
        Ok(())
    }

    fn successor(&self) -> Result<Option<Successor>, StoreError> {
        self.row
            .successor
            .as_deref()
            .map(Successor::parse)
            .transpose()
            .map_err(StoreError::unreadable)
    }

    /// The successor, if the job has ended and that is to take its place.
    pub(crate) fn take_successor(&mut self) -> Option<Successor> {
        if self.row.successor.is_none() || !matches!(self.stage(), Stage::Finished | Stage::Failed)
        {
            return None;
        }
        let successor = self.successor().ok()??;
        self.row.successor = None;
        Some(successor)
    }

    /// Joins the job, which has not ended, or its successor. An error changes nothing.
    fn join(&mut self, call: Successor, how: Coalesce) -> Result<Stored, StoreError> {
        let (stored, successor) = match (self.successor()?, self.as_waiting()) {
            (Some(successor), _) => match successor.clone().join(call.clone(), how) {
                Err(StoreError::PayloadTooLarge(_)) => {
                    self.effects.push(SideEffect::Overflow(Box::new(successor)));
                    (Stored::Created, call)
                }
                joined => joined?,
            },
            (None, None) => (Stored::Created, call),
            (None, Some(own)) => match (own.due, own.join(call.clone(), how)) {
                (due, Ok((stored, own))) => return self.wait_as(own, due).map(|()| stored),
                // The items that do not fit go in the run after.
                (_, Err(StoreError::PayloadTooLarge(_))) => (Stored::Created, call),
                (_, Err(error)) => return Err(error),
            },
        };
        self.row.successor = Some(successor.to_text().into());
        Ok(stored)
    }
}

/// Returns the job as it now is. `present` is the row if users can see it.
pub(super) fn coalesce(
    (old, present): (Option<&Row>, Option<&Row>),
    (definition, how): (&Definition, Coalesce),
    now: Micros,
    random: Rng,
) -> Result<(Stored, DecodedJob), StoreError> {
    let call = Successor::first(definition, how, now)?;
    let job = present.map(|row| DecodedJob::decode(row, random.clone())).transpose()?;
    match job {
        Some(job) if job.spec.repeats() => refuse("it repeats"),
        Some(mut job) if !matches!(job.stage(), Stage::Finished | Stage::Failed) => {
            Ok((job.join(call, how)?, job))
        }
        _ => Ok((Stored::Created, call.begin(old, now, random)?)),
    }
}

/// A job that has failed with gathered items is not replaced by later ones, which would lose its own. This is
/// its row under another key, where it stays a failure that can be retried.
pub(crate) fn set_aside(job: &JobKey, row: &Row) -> Option<(Arc<str>, Row)> {
    let progress = (row.stage == Stage::Failed).then(|| Progress::parse(row.progress.as_deref()));
    let mut progress = progress?.ok()?;
    let run = progress.failed.as_ref()?.run.key();
    let ties = progress.ties.as_mut().filter(|it| it.gathers && it.own_key.is_none())?;
    ties.own_key = Some(job.key.clone());
    Some((aside_key(job, run), Row { progress: progress.to_json(), ..row.clone() }))
}

pub(crate) fn aside_key(job: &JobKey, run: RunKey) -> Arc<str> {
    format!("{}/{run}", key_stem(&job.key)).into()
}
