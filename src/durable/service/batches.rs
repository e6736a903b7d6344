//! Cuts the calls that wait into batches, which several writers can commit side by side.
//!
//! One job's calls apply in the order in which they were made, and so do those that store jobs in
//! one group. A call therefore waits, with all behind it, while a batch under way has such a call.

use std::{collections::VecDeque, hash::BuildHasher};

use foldhash::{HashSet, HashSetExt, fast::RandomState};

use crate::durable::{format::JobKey, transaction::Op};

/// About the most payload bytes in one transaction.
const BATCH_BYTES: usize = 4 << 20;

/// While a smaller batch is under way, the next waits for this many calls. A burst would otherwise
/// begin by giving every writer a commit to wait for (the row `postgres_empty_store` of the benchmark).
const LARGE_BATCH: usize = 512;

/// How many of these calls fit one transaction of at most `most`.
pub(super) fn fitting<'a>(ops: impl Iterator<Item = &'a Op>, most: usize) -> usize {
    let mut bytes = 0;
    let fits = |op: &&Op| {
        bytes += op.weight();
        bytes <= BATCH_BYTES
    };
    ops.take(most).take_while(fits).count()
}

/// For each writer that is busy, the hashes of its calls' jobs and groups.
pub(super) struct Writers {
    busy: Vec<Option<HashSet<u64>>>,
    hasher: RandomState,
    /// The writer whose batch is not large.
    small: Option<usize>,
}

impl Writers {
    pub(super) fn new(count: usize) -> Self {
        Writers { busy: vec![None; count], hasher: RandomState::default(), small: None }
    }

    pub(super) fn has_free(&self) -> bool {
        self.busy.iter().any(Option::is_none)
    }

    /// Takes a batch off the front for a free writer, and says which.
    pub(super) fn take<C>(
        &mut self,
        waiting: &mut VecDeque<C>,
        most: usize,
        parts: impl Fn(&C) -> (&JobKey, &Op),
    ) -> Option<(usize, Vec<C>)> {
        let writer = self.busy.iter().position(Option::is_none)?;
        if self.small.is_some() && waiting.len() < LARGE_BATCH {
            return None;
        }
        let fit = fitting(waiting.iter().map(|call| parts(call).1), most);
        let (mut own, mut count) = (HashSet::with_capacity(fit), 0);
        for (job, op) in waiting.iter().take(fit).map(parts) {
            let group = op.group().map(|group| self.hasher.hash_one((&job.name, 0, group)));
            let hashes = group.into_iter().chain([self.hasher.hash_one(job)]);
            if self.busy.iter().flatten().any(|it| hashes.clone().any(|hash| it.contains(&hash))) {
                break;
            }
            own.extend(hashes);
            count += 1;
        }
        if (1..LARGE_BATCH).contains(&count) {
            self.small.get_or_insert(writer);
        }
        self.busy[writer] = (count > 0).then_some(own);
        (count > 0).then(|| (writer, waiting.drain(..count).collect()))
    }

    pub(super) fn free(&mut self, writer: usize) {
        self.busy[writer] = None;
        self.small.take_if(|it| *it == writer);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{
        Schedule,
        durable::{MAX_PAYLOAD, model::Mode, transaction::tests::storing},
    };

    fn call(key: &str, group: Option<&str>, payload: &str) -> (JobKey, Op) {
        let when = group.into_iter().fold(Schedule::after(Duration::ZERO), |it, to| it.group(to));
        (JobKey::new("name", key).unwrap(), storing(when.plan, payload, Mode::Replace))
    }

    fn take(
        writers: &mut Writers,
        waiting: &mut VecDeque<(JobKey, Op)>,
    ) -> Option<(usize, String)> {
        let (writer, batch) = writers.take(waiting, 2, |(job, op)| (job, op))?;
        Some((writer, batch.iter().map(|(job, _)| &*job.key).collect()))
    }

    #[test]
    fn a_call_waits_for_a_batch_with_its_job_or_its_group() {
        for (key, group) in [("a", None), ("d", Some("one"))] {
            let calls = [("a", None), ("b", Some("one")), ("c", Some("two")), (key, group)];
            let calls = calls.into_iter().chain([("z", None); LARGE_BATCH]);
            let mut waiting = calls.map(|(key, group)| call(key, group, "0")).collect();
            let mut writers = Writers::new(3);
            assert_eq!(take(&mut writers, &mut waiting), Some((0, "ab".into())));
            assert_eq!(take(&mut writers, &mut waiting), Some((1, "c".into())));
            writers.free(1);
            assert_eq!(take(&mut writers, &mut waiting), None);
            writers.free(0);
            assert_eq!(take(&mut writers, &mut waiting), Some((0, format!("{key}z"))));
        }
    }

    #[test]
    fn a_second_writer_waits_for_a_large_batch() {
        let (mut writers, mut waiting) = (Writers::new(2), [call("a", None, "0")].into());
        assert_eq!(take(&mut writers, &mut waiting), Some((0, "a".into())));
        for _ in 0..LARGE_BATCH {
            assert_eq!(take(&mut writers, &mut waiting), None);
            waiting.push_back(call("b", None, "0"));
        }
        assert_eq!(take(&mut writers, &mut waiting), Some((1, "bb".into())));
    }

    #[test]
    fn a_batch_needs_a_free_writer_and_is_limited_in_bytes() {
        let large = "1".repeat(MAX_PAYLOAD);
        let mut waiting =
            VecDeque::from_iter(('a'..='z').map(|key| call(&key.to_string(), None, &large)));
        assert_eq!(fitting(waiting.iter().map(|(_, op)| op), 99), 16);
        let mut writers = Writers::new(1);
        assert_eq!(take(&mut writers, &mut waiting), Some((0, "ab".into())));
        assert!(!writers.has_free() && take(&mut writers, &mut waiting).is_none());
    }
}
