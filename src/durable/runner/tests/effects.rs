//! What the simulated jobs have done, checked against the promises of exactly once.

use std::collections::BTreeMap;

use super::flow::CHILDREN;
use crate::durable::{
    format::{JobKey, RunOutcome, StepStage, StoredStep},
    model::{Claim, Ending, LeaseStatus},
    transaction::{Answer, Applied, Op, Transaction, tests::table::Table},
};

#[derive(Default)]
pub(super) struct Effects {
    pub(super) workflows: Vec<JobKey>,
    /// What each step of each workflow has given its handler.
    given: BTreeMap<(JobKey, &'static str), String>,
    /// For each claim, the steps that had their results when it was made.
    recorded: BTreeMap<i64, Vec<String>>,
    /// For each job that completes in a transaction, how many of those have committed.
    pub(super) completions: BTreeMap<JobKey, u32>,
    /// The items that were gathered, those of each claim, and those of the runs that have succeeded.
    pub(super) gathered: Vec<u32>,
    claimed_items: BTreeMap<i64, Vec<u32>>,
    handled_items: Vec<u32>,
    /// The runs of the name `b` that have failed for good, the jobs of its failure handler, and the children.
    failures: usize,
    failures_handled: usize,
    children: usize,
}

impl Effects {
    pub(super) fn committed(
        &mut self,
        table: &Table,
        transaction: &Transaction,
        applied: &Applied,
    ) {
        for claim in applied.claimed.iter().flat_map(|it| &it.claims) {
            let steps = table.saved.steps.get(&(table.rows[&claim.job].id.unwrap(), claim.run));
            let has_result = |value: &str| {
                serde_json::from_str::<StoredStep>(value)
                    .is_ok_and(|it| matches!(it.state, StepStage::Finished(_)))
            };
            let names = steps.into_iter().flatten().filter(|(_, value)| has_result(value));
            self.recorded.insert(claim.token, names.map(|(name, _)| name.to_string()).collect());
            self.claimed_items
                .extend(serde_json::from_str(&claim.payload).ok().map(|it| (claim.token, it)));
        }
        for ((_, op), answer) in transaction.ops.iter().zip(&applied.answers) {
            if let (
                Op::End { token, ending: Ending::Done(_), .. },
                Answer::Lease(LeaseStatus::Held),
            ) = (op, answer)
            {
                self.handled_items.extend(self.claimed_items.get(token).into_iter().flatten());
            }
        }
        for (job, record) in applied.history.iter() {
            match (&*job.name, job.key.contains('/'), record.outcome) {
                ("b", _, RunOutcome::Failed) => self.failures += 1,
                ("a", true, RunOutcome::Finished) => self.failures_handled += 1,
                ("hook", true, RunOutcome::Finished) => self.children += 1,
                _ => {}
            }
        }
    }

    pub(super) fn ran(&self, claim: &Claim, step: &str) {
        assert!(
            !self.recorded[&claim.token].iter().any(|it| it == step),
            "a recorded step ran again"
        );
    }

    pub(super) fn given(&mut self, claim: &Claim, step: &'static str, value: String) {
        let first = self.given.entry((claim.job.clone(), step)).or_insert_with(|| value.clone());
        assert_eq!(*first, value, "two attempts were given different outcomes of {step:?}");
    }

    pub(super) fn settle(&mut self) {
        for job in &self.workflows {
            let given =
                ["signal 1", "signal 2", "children"].map(|step| &*self.given[&(job.clone(), step)]);
            assert_eq!(
                given,
                ["1", "2", &CHILDREN.to_string()],
                "a signal was lost or received twice"
            );
        }
        assert_eq!(
            self.children,
            CHILDREN * self.workflows.len(),
            "a child was lost or started twice"
        );
        assert!(self.completions.values().all(|&count| count == 1), "{:?}", self.completions);
        assert_eq!(self.failures_handled, self.failures, "a failure was not handled once");
        self.handled_items.sort_unstable();
        assert_eq!(self.handled_items, self.gathered, "an item was lost or doubled");
    }
}
