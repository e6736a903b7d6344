//! Why a job is not running.

use fastrand::Rng;
use jiff::Timestamp;

use crate::durable::{
    error::StoreError,
    format::{JobKey, LimitFor, Micros, ReplicaInfo, Row, Scope},
    model::DecodedJob,
    store::Database,
};

/// Why a job [waits](crate::durable::Jobs::why_waiting). Where several hold, it is the first in this list.
///
/// [`Jobs::why_waiting`](crate::durable::Jobs::why_waiting) has an example.
#[derive(Debug, Clone, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum WaitReason {
    /// The job itself is paused.
    Paused,
    /// All the jobs of this scope are paused.
    PausedWith(Scope),
    /// Its payload, or something that its workflow has recorded or was sent, did not decode on the replica that last claimed it, for this reason. It is offered
    /// again at least every five minutes, and uses no attempt.
    Unreadable(String),
    /// Its workflow waits in these steps, of which at most eight are named.
    /// [`Jobs::steps`](crate::durable::Jobs::steps) says for what.
    #[non_exhaustive]
    Steps {
        /// Their names.
        names: Vec<String>,
        /// When the first of their sleeps, timeouts and retries is due.
        until: Option<Timestamp>,
    },
    /// Its next occurrence or retry comes at this time.
    NotDue(Timestamp),
    /// No replica that is alive has a handler for its name.
    NoHandler,
    /// As many are running as this limit's concurrency allows.
    Limit(LimitFor),
    /// Jobs are starting as quickly as a limit's rate allows.
    #[non_exhaustive]
    Rate {
        /// Whose limit it is.
        applies_to: LimitFor,
        /// Its rate.
        per_second: f64,
    },
    /// The workers are busy with jobs that are ahead of it.
    NoFreeWorker,
}

// A stored rate is never NaN.
impl Eq for WaitReason {}

pub(super) async fn why_waiting(
    database: &dyn Database,
    (key, row): (JobKey, Row),
    has_handler_here: bool,
) -> Result<Option<WaitReason>, StoreError> {
    let job = DecodedJob::decode(&row, Rng::with_seed(0))?;
    let ready_at = match job.times() {
        (Some(_lease), _) => return Ok(None),
        (None, None) if job.is_paused() || job.awaiting().is_none() => {
            return Ok(job.is_paused().then_some(WaitReason::Paused));
        }
        (None, at) => at.unwrap_or(Micros::NEVER),
    };
    let scope = Scope::of(&key.name, row.group.as_ref());
    let (now, budgets) = database.budgets(scope.clone()).await?;
    let mut scopes =
        [Scope::all(), scope.whole_name(), scope.in_any_name(), scope.clone()].into_iter();
    if let Some(scope) = scopes.find(|it| budgets.controls.get(it).is_some_and(|it| it.is_paused()))
    {
        return Ok(Some(WaitReason::PausedWith(scope)));
    }
    if let Some(error) = job.unreadable() {
        return Ok(Some(WaitReason::Unreadable(error.into())));
    }
    if let Some((awaited, until)) =
        job.awaiting().filter(|(_, until)| until.is_none_or(|at| now < at))
    {
        let names = awaited.steps.iter().map(|name| name.to_string()).collect();
        return Ok(Some(WaitReason::Steps { names, until: until.map(Micros::timestamp) }));
    }
    if now < ready_at {
        return Ok(Some(WaitReason::NotDue(Micros::timestamp(ready_at))));
    }
    let handles = |replica: &ReplicaInfo| replica.handlers.iter().any(|name| **name == *key.name);
    if !has_handler_here && !database.replicas().await?.iter().any(handles) {
        return Ok(Some(WaitReason::NoHandler));
    }
    let has_own_limit =
        budgets.controls.get(&scope).is_some_and(|it| it.limits.own.in_force().is_some());
    let of_group = scope.job_group().map(|group| match has_own_limit {
        true => (LimitFor::Group(group.into()), &budgets.open[&scope]),
        false => (LimitFor::EachGroup, &budgets.open[&scope]),
    });
    let limits = of_group.into_iter().chain([(LimitFor::Name, &budgets.open[&scope.whole_name()])]);
    let full = limits.clone().find(|(_, it)| it.is_full()).map(|(of, _)| WaitReason::Limit(of));
    let mut rates = limits.filter_map(|(applies_to, budget)| {
        Some(WaitReason::Rate { applies_to, per_second: budget.binding_rate(now)? })
    });
    Ok(full.or(rates.next()).or(Some(WaitReason::NoFreeWorker)))
}
